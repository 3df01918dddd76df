//! All the workspaces of one checkout, as the service, `claims diff` and `bake` see them.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use cellfence_core::{
    Digest, Time,
    inputs::Inputs,
    workspaces::{
        Desired, Merge, Module,
        preview::{Change, preview},
        run_plan::{Facts, Wanted},
    },
};
use cellfence_formats::{
    bake,
    config::{self, Config, Root},
    file,
    inputs::{self, Survey},
    workspaces::Workspaces,
};
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::{Claim, Claims, Source, defaults, files_below, mistakes, references, state};

#[derive(Clone, Debug, Default)]
pub struct Repository {
    pub wanted: Vec<Wanted>,
    /// One for each of `wanted`.
    pub claims: Vec<Claim>,
    /// The file or the claim, and what is wrong with it.
    pub unread: Vec<(String, String)>,
    own: BTreeSet<String>,
    top: PathBuf,
    settings: Option<Workspaces>,
}

/// `None` if the directory has none.
pub fn configuration(top: &Path) -> anyhow::Result<Option<Config>> {
    let path = top.join(config::FILE_NAME);
    let read = || anyhow::Ok(config::read(&file::read(&path, config::MAX_BYTES)?)?);
    path.exists().then(read).transpose().with_context(|| format!("cannot use {}", config::FILE_NAME))
}

impl Claims {
    /// A path that is missing is an error, or a slip in a directory's name would delete every workspace in it.
    pub fn configured(checkout: &Path, settings: &Workspaces) -> io::Result<Self> {
        let mut claims = Self::default();
        for path in &settings.claims {
            claims.read_path(checkout, Path::new(path)).map_err(|error| {
                let advice = "an empty directory needs a .gitkeep";
                io::Error::other(format!("cannot read {path}, which workspaces.claims names ({error}); {advice}"))
            })?;
        }
        claims.reject_duplicates(&[]);
        Ok(claims)
    }
}

impl Repository {
    /// Empty if the configuration has no `[workspaces]`.
    pub fn read(checkout: &Path, config: &Config) -> io::Result<Self> {
        let Some(settings) = &config.workspaces else { return Ok(Self::default()) };
        let (claims, top) = (Claims::configured(checkout, settings)?, checkout.canonicalize()?);
        let unread = claims.errors().map(|it| (it.file.clone(), it.to_string())).collect();
        let mut all = Self {
            unread,
            own: settings.own.keys().cloned().collect(),
            top: top.clone(),
            settings: Some(settings.clone()),
            ..Self::default()
        };
        for claim in claims.valid {
            match wanted(&top, config, settings, &claim) {
                Ok(wanted) => {
                    all.wanted.push(wanted);
                    all.claims.push(claim);
                }
                Err(why) => all.unread.push((claim.claim, format!("{}:{}: {why}", claim.file, claim.line))),
            }
        }
        Ok(all)
    }

    /// Empty if there is no configuration there.
    pub fn read_if_any(checkout: &Path) -> anyhow::Result<Self> {
        Ok(configuration(checkout)?.map(|config| Self::read(checkout, &config)).transpose()?.unwrap_or_default())
    }

    pub fn facts<'a>(&'a self, named: Option<&'a str>, merges: &'a [Merge], now: Time) -> Facts<'a> {
        Facts {
            claims: &self.wanted,
            some_unread: !self.unread.is_empty(),
            named,
            own: &self.own,
            sources: |desired| references::sources(&desired.spec.values),
            lacks: Box::new(|desired| self.lacks(desired)),
            merges,
            states: BTreeMap::new(),
            now,
        }
    }

    /// What a merge that leads here from `before` does. Without `[workspaces]` the service does not run at all.
    pub fn preview(&self, before: &Self) -> Vec<Change> {
        let facts = self.facts(None, &[], Time::from_millis(0));
        self.settings.as_ref().map(|it| preview(&before.wanted, &facts, it.inspect_plans)).unwrap_or_default()
    }

    fn lacks(&self, desired: &Desired) -> Option<String> {
        let (settings, spec) = (self.settings.as_ref()?, &desired.spec);
        if let Module::Local { dir, .. } = &spec.module
            && !self.top.join(dir).is_dir()
        {
            return Some(format!("its root {dir}"));
        }
        let provider = spec.providers.iter().find(|name| !settings.providers.contains_key(*name));
        let secret = || references::secrets(&spec.values).find(|name| !settings.secrets.contains_key(name));
        let provider = provider.map(|name| format!("[workspaces.providers.{name}] in cellfence.toml"));
        provider.or_else(|| secret().map(|name| format!("{name} under [workspaces.secrets] in cellfence.toml")))
    }

    /// What the workspaces service reads of the checkout.
    pub fn inputs(&self, checkout: &Path, config: &Config) -> Inputs {
        let survey = || {
            let mut survey = Survey::new(checkout)?;
            let paths = config.workspaces.iter().flat_map(|it| &it.claims).map(PathBuf::from);
            let mut paths = BTreeSet::from_iter(
                paths.flat_map(|it| Vec::from_iter(defaults::candidates(&it)).into_iter().chain([it])),
            );
            for (claim, wanted) in self.claims.iter().zip(&self.wanted) {
                let dir = Path::new(&claim.file).parent()?;
                paths.extend(claim.files.iter().map(|(source, _)| dir.join(source)));
                paths.extend(matches!(claim.source, Source::Inline(None)).then(|| dir.to_owned()));
                if let Module::Local { dir, .. } = &wanted.desired.spec.module {
                    claim.survey(&mut survey, &config.root_at(dir).unwrap_or_else(|| Root::plain(dir, "")))?;
                }
            }
            paths.iter().try_for_each(|path| survey.path(path))?;
            // It must know where the cells' roots keep their state.
            let Inputs { paths, modules } = inputs::of_broker(checkout, config);
            survey.inputs.paths.extend(paths);
            survey.inputs.modules.extend(modules);
            survey.certain().filter(|_| self.unread.is_empty())
        };
        survey().unwrap_or_else(Inputs::whole_repository)
    }

    /// Whether the module of `desired` declares this output. A remote one is read from the image.
    pub fn declares_output(&self, image: &Path, desired: &Desired, key: &str) -> bool {
        let (mut desired, mut top) = (desired.clone(), self.top.as_path());
        if let Module::Remote(_) = desired.spec.module {
            let dir = bake::modules_of(&desired.spec);
            (desired.spec.module, top) = (Module::Local { dir, digest: desired.digest.clone() }, image);
        }
        mistakes::interface(top, &desired).and_then(Result::ok).is_some_and(|it| it.outputs.contains(key))
    }

    /// The two digests that a record of version 1 has for this claim: of its spec, with every visible file under its
    /// root, and of the local modules beside that root.
    pub fn first_digests(&self, desired: &Desired) -> Option<(Digest, Option<Digest>)> {
        let mut spec = desired.spec.clone();
        let Module::Local { dir, digest } = &mut spec.module else { return Some((desired.digest.clone(), None)) };
        let of_tree = |dir: &Path| {
            let mut hash = Sha256::new();
            for name in files_below(&self.top, dir).ok()? {
                let mut content = Sha256::new();
                io::copy(&mut file::open(&self.top.join(&name)).ok()?, &mut content).ok()?;
                hash.update(Sha256::digest(name.as_os_str().as_encoded_bytes()));
                hash.update(content.finalize());
            }
            Some(Digest::from_sha256(hash.finalize().into()))
        };
        let (mut survey, mut modules) = (Survey::new(&self.top)?, None::<Sha256>);
        survey.root(&Root::plain(dir, ""));
        let beside =
            BTreeSet::from_iter(survey.inputs.modules.iter().map(Path::new).filter(|it| !it.starts_with(&dir)));
        for module in beside.into_iter().filter(|it| !self.top.join(it).is_symlink()) {
            modules.get_or_insert_default().update(of_tree(module)?.as_str());
        }
        *digest = of_tree(Path::new(dir))?;
        Some((Digest::of(json!(spec).to_string()), modules.map(|hash| Digest::from_sha256(hash.finalize().into()))))
    }
}

fn wanted(top: &Path, config: &Config, settings: &Workspaces, claim: &Claim) -> Result<Wanted, String> {
    let desired = claim.desired(top)?;
    let own = settings.own.get(&desired.claim);
    let existing = state::existing(top, config, own, &desired)?;
    let interface = mistakes::interface(top, &desired).and_then(Result::ok);
    let mut given = Vec::from_iter(desired.spec.providers.iter().map(|name| json!(settings.providers.get(name))));
    given.extend(references::secrets(&desired.spec.values).map(|name| json!(settings.secrets.get(&name))));
    if let Module::Local { dir, .. } = &desired.spec.module
        && let Some(root) = config.root_at(dir)
    {
        given.push(json!([claim.digest_of_root(top, &root)?, root.var_files, root.secret_variables]));
    }
    Ok(Wanted {
        is_handed_over: existing.is_some(),
        state: existing.map_or_else(|| state::fresh(settings, &desired), Ok)?,
        has_own: own.is_some(),
        service_account: own.and_then(|own| own.service_account.clone()),
        settings: (!given.is_empty()).then(|| Digest::of(json!(given).to_string())),
        mistake: claim.silent_mistakes(interface.as_ref()).first().map(ToString::to_string),
        desired,
    })
}
