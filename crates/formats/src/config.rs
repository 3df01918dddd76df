//! `cellfence.toml`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use cellfence_core::{
    CellId, Commit, Digest, Environment, Link, PLACEHOLDER, Role,
    api::director::MAX_REPLACEMENTS,
    fences::{
        plan::is_machine_address,
        target::{ProofKind, RouteKind},
    },
    id_in,
    workspaces::policy::Policy,
};
use serde::Deserialize;

use self::Error::Invalid;
use crate::{
    bulk,
    cells::{ids_in, is_same_dir},
    text, tfvars,
    workspaces::Workspaces,
};

pub const FILE_NAME: &str = "cellfence.toml";
pub const MAX_BYTES: usize = 1 << 20;
const MAX_MARKS: usize = 100_000;
/// Ids to fill the placeholder with when `[terraform]` is read for no particular cell.
const STAND_IN_IDS: [&str; 2] = ["cell-1", "cell-2"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{FILE_NAME}: line {line}: {cause}")]
    Syntax { line: usize, cause: String },
    #[error("{FILE_NAME}: {0}")]
    Invalid(String),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub environment: Environment,
    #[serde(default)]
    terraform: RootKeys,
    /// Keys of `[terraform]` that differ for one cell.
    #[serde(default)]
    cells: BTreeMap<CellId, RootKeys>,
    #[serde(default)]
    pub incident: Incident,
    #[serde(default)]
    pub gate: GateReads,
    #[serde(default)]
    pub providers: Providers,
    #[serde(default)]
    pub modules: Modules,
    #[serde(default)]
    pub doctor: Doctor,
    pub workspaces: Option<Workspaces>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct RootKeys {
    root: Option<String>,
    var_files: Option<Vec<String>>,
    fence_set_variable: Option<String>,
    group_address: Option<String>,
    instance_address: Option<String>,
    policy: Option<String>,
    workspace: Option<String>,
    backend: Option<BTreeMap<String, String>>,
    secret_variables: Option<BTreeMap<String, String>>,
    url_map: Option<String>,
    route: Option<RouteKind>,
    proof: Option<ProofKind>,
    allow_data_loss: Option<bool>,
}

impl RootKeys {
    fn address(&self) -> Option<&String> {
        self.group_address.as_ref().or(self.instance_address.as_ref())
    }

    fn validate(&self) -> Result<(), Error> {
        let fault = match (&self.group_address, &self.instance_address) {
            (Some(_), Some(_)) => "a table has both group_address and instance_address; keep one",
            (Some(address), _) if is_machine_address(address) => {
                "group_address names a plain machine; call it instance_address"
            }
            (_, Some(address)) if !is_machine_address(address) => {
                "instance_address must name a google_compute_instance, as `terraform state list` prints it"
            }
            _ => return Ok(()),
        };
        Err(Invalid(fault.to_owned()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Incident {
    #[serde(deserialize_with = "one_or_many")]
    pub source: BTreeSet<CellId>,
    #[serde(deserialize_with = "one_or_many")]
    pub failed_target: BTreeSet<CellId>,
    #[serde(rename = "replacement_target", deserialize_with = "one_or_many")]
    pub replacements: BTreeSet<CellId>,
}

/// What Terraform may read through the gate, besides Compute and its own state.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateReads {
    /// `gs://BUCKET/PREFIX` of each other root whose state is read.
    pub remote_state: Vec<String>,
    /// Base URLs, by the name that the provider gives the service: `dns` for `dns_custom_endpoint`.
    pub services: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Providers {
    /// Providers that `bake` allows besides its own list, as `NAMESPACE/NAME` or `HOST/NAMESPACE/NAME`.
    pub allow: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Modules {
    /// The reviewed digests of each remote module that no commit fixes, by its address. One for each version in use.
    pub digests: BTreeMap<String, Vec<Digest>>,
}

impl Modules {
    /// Whether git fetches this address at one commit. With `depth`, it takes `ref` for a branch or a tag.
    pub fn names_a_commit(address: &str) -> bool {
        let (place, query) = address.split_once('?').unwrap_or((address, ""));
        let is_git = ["git::", "git@", "github.com/"].iter().any(|start| place.starts_with(start));
        let mut parameters = query.split('&');
        let only = parameters.next().filter(|_| parameters.next().is_none());
        is_git && only.and_then(|it| it.strip_prefix("ref=")).is_some_and(|it| it.parse::<Commit>().is_ok())
    }

    /// For a `source` as it is written, which Terraform may lengthen.
    pub fn may_be_fixed(&self, source: &str) -> bool {
        Self::names_a_commit(source) || self.digests.keys().any(|address| address.contains(source))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Doctor {
    pub accept: Vec<Accepted>,
}

/// A finding of `doctor` that the team has decided to live with.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accepted {
    /// The finding's code, such as `apply-unguarded`.
    pub finding: String,
    /// Relative to the top of the repository. Without it, the finding is accepted in every file.
    pub file: Option<String>,
    pub reason: String,
}

/// One Terraform root, as the broker runs it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Root {
    /// Relative to the top of the repository.
    pub dir: String,
    /// Relative to `dir`.
    pub var_files: Vec<String>,
    pub fence_set_variable: String,
    pub workspace: String,
    /// Settings for `-backend-config`.
    pub backend: BTreeMap<String, String>,
    /// Variable name to Secret Manager version.
    pub secret_variables: BTreeMap<String, String>,
}

/// Where one cell's group or machine is declared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub root: Root,
    pub address: String,
    pub policy: Policy,
    /// For a URL map that another root owns.
    pub url_map: Option<Link>,
    pub route: RouteKind,
    pub proof: ProofKind,
    pub allow_data_loss: bool,
}

impl Target {
    pub fn is_machine(&self) -> bool {
        is_machine_address(&self.address)
    }
}

pub fn read(bytes: &[u8]) -> Result<Config, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Invalid(format!("is larger than {} MiB", MAX_BYTES >> 20)));
    }
    let text = text::decode(bytes).map_err(|error| Invalid(error.to_string()))?;
    bulk::at_most(MAX_MARKS, &text).map_err(|error| Invalid(error.to_string()))?;
    let config: Config = toml::from_str(&text).map_err(|error| {
        let line = error.span().map_or(1, |span| text.bytes().take(span.start).filter(|b| *b == b'\n').count() + 1);
        Error::Syntax { line, cause: error.message().to_owned() }
    })?;
    config.cells.values().chain([&config.terraform]).try_for_each(RootKeys::validate)?;
    config.incident.validate()?;
    config.validate_roles()?;
    config.gate.validate()?;
    if let Some(bare) = config.doctor.accept.iter().find(|accepted| accepted.reason.trim().is_empty()) {
        return Err(Invalid(format!("[[doctor.accept]] gives no reason for {:?}; say why it is safe", bare.finding)));
    }
    config.workspaces.iter().try_for_each(Workspaces::validate).map_err(Invalid)?;
    if config.terraform.address().is_some() || (config.cells.is_empty() && config.workspaces.is_none()) {
        config.resolve(&config.terraform, STAND_IN_IDS[0])?;
    }
    config.named_cells().iter().try_for_each(|cell| config.target(cell).map(drop))?;
    Ok(config)
}

impl Config {
    /// The cells that the file itself names.
    pub fn named_cells(&self) -> BTreeSet<CellId> {
        self.incident.to_fence().chain(self.cells.keys()).cloned().collect()
    }

    /// Those, and the replacements.
    pub fn mentioned_cells(&self) -> impl Iterator<Item = CellId> {
        self.named_cells().into_iter().chain(self.incident.replacements.clone())
    }

    pub fn has_cells(&self) -> bool {
        !self.cells.is_empty() || self.terraform.address().is_some()
    }

    /// The settings of the root in `dir`, if it is one that declares cells.
    pub fn root_at(&self, dir: &str) -> Option<Root> {
        let in_path = ids_in(self.terraform.root.as_deref().unwrap_or_default(), dir);
        let roots = self.named_cells().into_iter().chain(in_path).filter_map(|cell| self.target(&cell).ok());
        let roots = roots.chain(self.resolve(&self.terraform, STAND_IN_IDS[0]).ok());
        roots.map(|target| target.root).find(|root| is_same_dir(&root.dir, dir))
    }

    /// The root under `[terraform]` as it is written, with the placeholder left in.
    pub(crate) fn root_pattern(&self) -> Option<Root> {
        let keys = &self.terraform;
        let root = Root::plain(keys.address().and(keys.root.as_ref())?, keys.workspace.as_deref().unwrap_or("default"));
        Some(Root { backend: keys.backend.clone().unwrap_or_default(), ..root })
    }

    /// The root of every cell that has no table of its own, unless `[terraform]` gives each cell another.
    pub fn shared_root(&self) -> Option<Root> {
        let [one, other] = STAND_IN_IDS.map(|id| self.resolve(&self.terraform, id).ok().map(|it| it.root));
        if one == other { one } else { None }
    }

    /// The roots of the named cells, and the one that all other cells share if there is one.
    pub fn roots(&self) -> Result<BTreeSet<Root>, Error> {
        let named = self.named_cells().into_iter().map(|cell| Ok(self.target(&cell)?.root));
        named.chain(self.shared_root().map(Ok)).collect()
    }

    /// Whether some cells have roots that only their ids lead to.
    pub(crate) fn has_unlisted_roots(&self) -> bool {
        self.terraform.address().is_some() && self.shared_root().is_none()
    }

    /// The cell whose group has this address, if `[terraform]` spells addresses with the cell's id.
    pub fn cell_at(&self, address: &str) -> Option<CellId> {
        id_in(self.terraform.address()?, address)
    }

    /// The `group_address` or `instance_address` under `[terraform]`, as it is written.
    pub fn shared_address(&self) -> Option<&str> {
        self.terraform.address().map(String::as_str)
    }

    pub fn has_plain_machines(&self) -> bool {
        self.cells.values().chain([&self.terraform]).any(|keys| keys.instance_address.is_some())
    }

    /// Whether it has `proof = "compute"`.
    pub fn is_agentless(&self, cell: &CellId) -> bool {
        self.cells.get(cell).and_then(|own| own.proof).or(self.terraform.proof) == Some(ProofKind::Compute)
    }

    pub fn has_agentless_cells(&self) -> bool {
        self.cells.values().chain([&self.terraform]).any(|keys| keys.proof == Some(ProofKind::Compute))
    }

    /// Its role in `[incident]`, as its proof shapes it.
    pub fn role(&self, cell: &CellId) -> Option<Role> {
        let is_agentless = self.incident.failed_target.contains(cell) && self.is_agentless(cell);
        if is_agentless { Some(Role::Agentless) } else { self.incident.role(cell) }
    }

    fn validate_roles(&self) -> Result<(), Error> {
        let incident = &self.incident;
        let fault = if let Some(cell) = incident.source.iter().find(|cell| self.is_agentless(cell)) {
            format!("has the source {cell}, which cannot be drained with proof = \"compute\"; make it a failed_target")
        } else if let Some(cell) = incident.replacements.iter().find(|cell| self.is_agentless(cell)) {
            format!("has the replacement {cell}, which takes no work with proof = \"compute\"; name another, or none")
        } else if incident.failed_target.iter().any(|cell| self.role(cell).is_none()) {
            "has a failed_target, so name a replacement_target to take its work".to_owned()
        } else {
            return Ok(());
        };
        Err(Invalid(format!("[incident] {fault}")))
    }

    pub fn target(&self, cell: &CellId) -> Result<Target, Error> {
        self.resolve(self.cells.get(cell).unwrap_or(&self.terraform), cell.as_str())
    }

    fn resolve(&self, own: &RootKeys, cell: &str) -> Result<Target, Error> {
        let shared = &self.terraform;
        let fill = |text: &String| text.replace(PLACEHOLDER, cell);
        let text = |key: fn(&RootKeys) -> &Option<String>| key(own).as_ref().or(key(shared).as_ref()).map(fill);
        let table = |key: fn(&RootKeys) -> &Option<BTreeMap<String, String>>| {
            key(shared).iter().chain(key(own)).flatten().map(|(name, value)| (name.clone(), fill(value))).collect()
        };
        let missing = |key: &str, example: &str| Invalid(format!("[terraform] needs {key}, such as {key} = {example}"));
        let root = Root {
            dir: text(|keys| &keys.root).ok_or_else(|| missing("root", "\"infra\""))?,
            var_files: own.var_files.iter().chain(&shared.var_files).take(1).flatten().map(fill).collect(),
            fence_set_variable: text(|keys| &keys.fence_set_variable).unwrap_or(tfvars::DEFAULT_VARIABLE.to_owned()),
            workspace: text(|keys| &keys.workspace).unwrap_or("default".to_owned()),
            backend: table(|keys| &keys.backend),
            secret_variables: table(|keys| &keys.secret_variables),
        };
        root.validate()?;
        let example = "'google_compute_instance_group_manager.cell[\"{cell}\"]'";
        let policy = text(|keys| &keys.policy).map(|name| name.parse()).transpose();
        let url_map = text(|keys| &keys.url_map).map(|url| Link::from_url(&url)).transpose();
        let address = own.address().or(shared.address()).map(fill).ok_or_else(|| missing("group_address", example))?;
        // A machine among groups does not take their route.
        let route = match (is_machine_address(&address), own.route) {
            (false, route) => route.or(shared.route).unwrap_or_default(),
            (true, None | Some(RouteKind::None)) => RouteKind::None,
            (true, Some(_)) => {
                return Err(Invalid("a plain machine has no route to prove; set route = \"none\"".to_owned()));
            }
        };
        Ok(Target {
            root,
            address,
            route,
            policy: policy.map_err(|error| Invalid(format!("policy is {error}")))?.unwrap_or_default(),
            url_map: url_map.map_err(|error| Invalid(format!("url_map is {error}")))?,
            proof: own.proof.or(shared.proof).unwrap_or_default(),
            allow_data_loss: own.allow_data_loss.or(shared.allow_data_loss).unwrap_or(false),
        })
    }
}

impl Root {
    /// A root that needs no variables from us.
    pub fn plain(dir: &str, workspace: &str) -> Self {
        Self {
            dir: dir.to_owned(),
            var_files: Vec::new(),
            fence_set_variable: tfvars::DEFAULT_VARIABLE.to_owned(),
            workspace: workspace.to_owned(),
            backend: BTreeMap::new(),
            secret_variables: BTreeMap::new(),
        }
    }

    pub fn var_file_flags(&self) -> impl Iterator<Item = String> {
        self.var_files.iter().map(|file| format!("-var-file={file}"))
    }

    fn validate(&self) -> Result<(), Error> {
        let dir = Path::new(&self.dir);
        let mut paths = self.var_files.iter().map(|file| dir.join(file)).chain([dir.to_owned()]);
        if let Some(path) = paths.find(|path| !stays_inside(path)) {
            return Err(Invalid(format!(
                "{} is outside the repository; use a relative path within it",
                path.display()
            )));
        }
        let mut names = self.secret_variables.keys().chain([&self.fence_set_variable, &self.workspace]);
        if let Some(name) = names.find(|name| !is_word(name)) {
            return Err(Invalid(format!(
                "{name:?} is no variable or workspace name; use letters, digits, '_' and '-'"
            )));
        }
        match self.secret_variables.iter().find(|(_, version)| !is_secret_version(version)) {
            Some((name, _)) => {
                Err(Invalid(format!("secret_variables.{name} must look like projects/P/secrets/S/versions/latest")))
            }
            None => Ok(()),
        }
    }
}

impl Incident {
    pub fn to_fence(&self) -> impl Iterator<Item = &CellId> {
        self.source.iter().chain(&self.failed_target)
    }

    pub fn role(&self, cell: &CellId) -> Option<Role> {
        if self.source.contains(cell) {
            return Some(Role::Source);
        }
        let replacement = self.replacements.first().cloned().filter(|_| self.failed_target.contains(cell))?;
        Some(Role::FailedTarget { replacement })
    }

    fn validate(&self) -> Result<(), Error> {
        if self.replacements.len() > MAX_REPLACEMENTS {
            return Err(Invalid(format!(
                "[incident] has too many in replacement_target; name at most {MAX_REPLACEMENTS}"
            )));
        }
        let replaced = self.to_fence().find(|cell| self.replacements.contains(cell));
        if let Some(cell) = replaced.or(self.source.intersection(&self.failed_target).next()) {
            return Err(Invalid(format!("[incident] gives {cell} two roles; keep one")));
        }
        Ok(())
    }
}

impl GateReads {
    fn validate(&self) -> Result<(), Error> {
        if let Some(url) = self.remote_state.iter().find(|url| url.strip_prefix("gs://").is_none_or(str::is_empty)) {
            return Err(Invalid(format!("gate.remote_state has {url:?}; write it as gs://BUCKET/PREFIX")));
        }
        match self.services.iter().find(|(name, url)| !is_word(name) || !url.ends_with('/')) {
            Some((name, _)) => Err(Invalid(format!(
                "gate.services has {name:?}; write it like dns = \"https://dns.googleapis.com/dns/v1/\""
            ))),
            None => Ok(()),
        }
    }
}

pub(crate) fn is_word(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|each| each.is_ascii_alphanumeric() || "_-".contains(each))
}

pub(crate) fn is_secret_version(name: &str) -> bool {
    let parts: Vec<&str> = name.split('/').collect();
    matches!(parts[..], ["projects", _, "secrets", _, "versions", _]) && parts.iter().all(|part| is_word(part))
}

pub(crate) fn stays_inside(path: &Path) -> bool {
    path.is_relative() && !crate::sources::tidy(path).starts_with("..")
}

fn one_or_many<'de, D: serde::Deserializer<'de>>(input: D) -> Result<BTreeSet<CellId>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a cell id or a list of them, such as \"cell-1\"")]
    enum Cells {
        One(CellId),
        Many(BTreeSet<CellId>),
    }
    Ok(match Cells::deserialize(input)? {
        Cells::One(cell) => [cell].into(),
        Cells::Many(cells) => cells,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "environment = 'production'\n[terraform]\nroot = 'infra'\ngroup_address = 'g.c[\"{cell}\"]'\n";

    fn parse(rest: &str) -> Result<Config, Error> {
        read(format!("{HEAD}{rest}").as_bytes())
    }

    #[test]
    fn a_cell_overrides_only_the_keys_that_it_sets() {
        let config = parse(
            "var_files = ['{cell}.tfvars']\nbackend = { bucket = 'b', prefix = 'all' }\n\
             [cells.b]\nroot = 'legacy'\npolicy = 'apply'\nbackend = { prefix = '{cell}' }\n",
        )
        .unwrap();
        let (a, b) = (config.target(&"a".parse().unwrap()).unwrap(), config.target(&"b".parse().unwrap()).unwrap());
        assert_eq!((a.root.dir.as_str(), a.address.as_str(), a.policy), ("infra", "g.c[\"a\"]", Policy::Observe));
        assert_eq!((b.root.dir.as_str(), b.policy), ("legacy", Policy::Apply));
        assert_eq!(b.root.var_files, ["b.tfvars"]);
        assert_eq!((b.root.backend["bucket"].as_str(), b.root.backend["prefix"].as_str()), ("b", "b"));
    }

    #[test]
    fn the_shared_root_is_found_whatever_the_cells_are_called() {
        let url_map = "url_map = 'projects/p/global/urlMaps/{cell}'";
        let config = parse(&format!("{url_map}\n[cells.cell-1]\nroot = 'legacy'\n")).unwrap();
        assert_eq!(config.shared_root().unwrap().dir, "infra");
        assert_eq!(config.root_at("infra"), config.shared_root());
        assert_eq!(parse("var_files = ['{cell}.tfvars']").unwrap().shared_root(), None);
    }

    #[test]
    fn each_mistake_is_named() {
        for (rest, named) in [
            ("polcy = 'apply'", "line 5: unknown field `polcy`"),
            ("policy = 'Apply'", "policy is not a policy"),
            ("var_files = ['../../x.tfvars']", "outside the repository"),
            ("secret_variables = { a = 'hunter2' }", "secret_variables.a must look like"),
            ("[incident]\nsource = ['a', 'b']\nfailed_target = 'b'", "gives b two roles"),
            ("[incident]\nsource = 'a'\nreplacement_target = 'a'", "gives a two roles"),
            ("[incident]\nfailed_target = 'a'", "name a replacement_target"),
            ("route = 'path'", "expected one of `host-rule`, `url-map`, `forwarding-rule`, `none`"),
            ("proof = 'compute'\n[incident]\nsource = 'a'", "make it a failed_target"),
            ("[cells.b]\nproof = 'compute'\n[incident]\nsource = 'a'\nreplacement_target = 'b'", "takes no work"),
            ("[cells.b]\nproof = 'compute'\n[incident]\nfailed_target = ['a', 'b']", "name a replacement_target"),
            ("instance_address = 'google_compute_instance.a'", "both group_address and instance_address"),
            ("[cells.b]\ninstance_address = 'g.b'", "must name a google_compute_instance"),
            ("[cells.b]\ngroup_address = 'google_compute_instance.b'", "call it instance_address"),
            ("[cells.b]\ninstance_address = 'google_compute_instance.b'\nroute = 'url-map'", "has no route"),
            ("[incident]\nsource = 3", "a cell id or a list"),
            ("[[doctor.accept]]\nfinding = 'apply-unguarded'\nreason = ' '", "gives no reason"),
        ] {
            let error = parse(rest).unwrap_err().to_string();
            assert!(error.contains(named), "{rest}: {error}");
        }
    }
}
