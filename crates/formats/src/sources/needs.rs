//! What a root needs from whoever runs it: providers, a backend, an identity, values.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hcl::Expression;

use super::{
    Call, Error, Place, Program, Sources,
    module::{Module, Reader},
    outline::{Attribute, Block},
};
use crate::provider::Provider;

const BUILT_IN: &str = "terraform";

/// An attribute of a provider or backend block that is neither null nor empty.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub struct Backend {
    /// Such as `gcs`. A `cloud` block gives `cloud`.
    pub kind: String,
    pub place: Place,
    pub settings: Vec<Setting>,
}

impl Sources {
    pub fn backend(&self) -> Option<Backend> {
        let block = self.module(&self.root).backend()?;
        let kind = block.labels.first().unwrap_or(&block.kind).clone();
        Some(Backend { kind, place: block.place.clone(), settings: self.settings(&self.root, block).collect() })
    }

    /// Each provider's source as it is written, with the first place that asks for it.
    pub fn providers(&self) -> BTreeMap<String, Place> {
        let mut all = BTreeMap::new();
        for call in self.root.descendants() {
            for (source, place) in providers(self.module(call)).into_values() {
                all.entry(source).or_insert_with(|| call.shown(&place));
            }
        }
        all
    }

    /// Where OpenTofu is told to encrypt the state.
    pub fn state_encryption(&self) -> Option<&Place> {
        let mut blocks = self.module(&self.root).settings().filter(|it| it.kind == "encryption");
        blocks.find(|it| it.all("state").count() > 0).map(|block| &block.place)
    }

    pub fn configures_a_provider(&self) -> bool {
        self.module(&self.root).top.all("provider").next().is_some()
    }

    /// What the blocks of the providers `google` and `google-beta` set.
    pub fn google_settings(&self) -> Vec<Setting> {
        let mut all = Vec::new();
        for call in self.root.descendants() {
            let module = self.module(call);
            let sources = providers(module);
            let is_google = |block: &&Block| {
                let source = sources.get(block.name()).map_or("", |(source, _)| source.as_str());
                source.ends_with("/google") || source.ends_with("/google-beta")
            };
            let settings = module.top.all("provider").filter(is_google).flat_map(|it| self.settings(call, it));
            all.extend(settings.map(|it| Setting { place: call.shown(&it.place), ..it }));
        }
        all
    }

    /// The root's variables that have no default and are given no value.
    pub fn unset_variables(&self) -> impl Iterator<Item = (&str, &Place)> {
        let is_unset = |it: &&Block| {
            it.get("default").is_none() && !self.values.contains_key(it.name()) && !self.secrets.contains(it.name())
        };
        self.module(&self.root).top.all("variable").filter(is_unset).map(|it| (it.name(), &it.place))
    }

    /// The root's variables that could hold a list of ids and could bear on a size. The likeliest comes first.
    pub fn possible_fence_sets(&self) -> Vec<String> {
        let inputs: BTreeSet<String> = self.declarations().into_iter().flat_map(|it| it.size_inputs).collect();
        let source = |it: Option<&Attribute>| it.map(|it| it.source.replace([' ', '"', '\n'], ""));
        let mut lists = Vec::new();
        for block in self.module(&self.root).top.all("variable").filter(|it| inputs.contains(it.name())) {
            let value = source(self.values.get(block.name()).or(block.get("default"))).unwrap_or_default();
            let is_list = match source(block.get("type")).as_deref() {
                None | Some("any") => value.starts_with('['),
                Some(kind) => ["list", "list(string)", "list(any)", "set(string)", "set(any)"].contains(&kind),
            };
            let starts_empty = value == "[]" || source(block.get("default")).as_deref() == Some("[]");
            lists.extend(is_list.then(|| (!block.name().contains("fence"), !starts_empty, block.name().to_owned())));
        }
        lists.sort();
        lists.into_iter().map(|(.., name)| name).collect()
    }

    fn settings(&self, call: &Call, block: &Block) -> impl Iterator<Item = Setting> {
        let is_set = move |attribute: &&Attribute| {
            let value = self.written_out(call, attribute).and_then(Attribute::expression);
            value.is_none_or(|value| value != Expression::Null && value != Expression::String(String::new()))
        };
        block.attributes.iter().filter(is_set).map(|it| Setting { name: it.name.clone(), place: it.place.clone() })
    }
}

/// What the `gcs` backend of the root in `dir` sets. A setting is `None` if it is no literal.
pub(crate) fn gcs_settings(checkout: &Path, dir: &Path) -> Result<BTreeMap<String, Option<String>>, Error> {
    let module = Reader::new(checkout, Program::Tofu).module(dir, &mut Vec::new())?;
    let settings = module.backend().filter(|it| it.name() == "gcs").into_iter().flat_map(|it| &it.attributes);
    Ok(settings.map(|it| (it.name.clone(), it.string())).collect())
}

/// The bucket and prefix in a file for `-backend-config`. `None` if it names no bucket.
pub fn backend_file(checkout: &Path, file: &Path) -> Option<BTreeMap<String, String>> {
    let all = Reader::new(checkout, Program::Tofu).variables(file).ok()?;
    let wanted = all.iter().filter(|it| ["bucket", "prefix"].contains(&it.name.as_str()));
    let settings = BTreeMap::from_iter(wanted.filter_map(|it| Some((it.name.clone(), it.string()?))));
    settings.contains_key("bucket").then_some(settings)
}

/// The source of each provider that a module names or implies, by its name in that module.
pub(super) fn providers(module: &Module) -> BTreeMap<String, (String, Place)> {
    let mut all = BTreeMap::new();
    // An unread file may declare what a provider's name means.
    for block in module.top.blocks.iter().filter(|_| module.is_whole) {
        let name = match (block.kind.as_str(), block.get("provider")) {
            ("provider", _) => Some(block.name()),
            ("resource" | "data" | "ephemeral", Some(chosen)) => {
                chosen.source.trim_matches('"').split(['.', '[']).next()
            }
            ("resource" | "data" | "ephemeral", None) => block.first_label().split('_').next(),
            _ => None,
        };
        if let Some(name) = name {
            all.entry(name.to_owned()).or_insert_with(|| (format!("hashicorp/{name}"), block.place.clone()));
        }
    }
    all.extend(declared(module));
    all.remove(BUILT_IN);
    all
}

/// The entries of `required_providers`.
fn declared(module: &Module) -> impl Iterator<Item = (String, (String, Place))> {
    module.settings().filter(|it| it.kind == "required_providers").flat_map(|it| &it.attributes).map(|required| {
        let source = source_of(required).unwrap_or_else(|| Provider::new(&required.name).to_string());
        (required.name.clone(), (source.to_lowercase(), required.place.clone()))
    })
}

fn source_of(required: &Attribute) -> Option<String> {
    let Expression::Object(fields) = required.expression()? else { return None };
    match fields.into_iter().find(|(key, _)| key.to_string().trim_matches('"') == "source")?.1 {
        Expression::String(source) if source.contains('/') => Some(source),
        Expression::String(name) => Some(Provider::new(&name).to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs_in(files: &[&str]) -> Sources {
        let top = tempfile::tempdir().unwrap();
        std::fs::create_dir(top.path().join("cells")).unwrap();
        for (number, text) in files.iter().enumerate() {
            std::fs::write(top.path().join(format!("{number}.tf")), text).unwrap();
        }
        Sources::modules_only(top.path(), Path::new(""), Program::Terraform).unwrap()
    }

    #[test]
    fn providers_are_found_whether_declared_or_implied() {
        let declare = |entry: &str| format!("terraform {{\n required_providers {{\n {entry}\n }}\n}}");
        let group = "resource \"google_compute_instance\" \"a\" {}";
        let cases: [(&[&str], &[&str]); 9] = [
            (&[group], &["hashicorp/google"]),
            (&["data \"external\" \"a\" {\n query = { a = 1, a = 2 }\n}"], &["hashicorp/external"]),
            (&["data \"external\" \"a\" {}", "provider \"random\" {}"], &["hashicorp/external", "hashicorp/random"]),
            (&["resource \"google_x\" \"a\" { provider = google-beta.west }"], &["hashicorp/google-beta"]),
            (&["data \"terraform_remote_state\" \"a\" {}"], &[]),
            (&[group, &declare("google = { source = \"other/google\" }")], &["other/google"]),
            (&[&declare("g = { source = \"registry.terraform.io/HashiCorp/google\" }")], &["hashicorp/google"]),
            (&[&declare("tls = \"~> 4.0\"")], &["hashicorp/tls"]),
            (&["resource \"mine_x\" \"a\" {}", "{\"terraform\": {}}"], &[]),
        ];
        for (files, expected) in cases {
            let found: Vec<_> = needs_in(files).providers().keys().map(|it| Provider::new(it).to_string()).collect();
            assert_eq!(found, expected, "{files:?}");
        }
    }

    #[test]
    fn only_a_relative_path_is_a_local_module() {
        let calling = |source: &str| needs_in(&[&format!("module \"a\" {{ source = {source} }}")]);
        assert_eq!(Vec::from_iter(calling("\"./cells\"").local_modules()), [Path::new("cells")]);
        assert_eq!(calling("\"./missing\"").absent_modules, [Path::new("./missing")]);
        assert!(calling("\"./cells\"").is_complete());
        assert!(!calling("\"example/cells/google\"").is_complete());
        assert!(!calling("var.source").is_complete());
        assert!(!needs_in(&["{\"module\": {}}"]).is_complete());
    }
}
