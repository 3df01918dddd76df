//! What a root needs from whoever runs it: providers, a backend, an identity, values.

use std::collections::{BTreeMap, BTreeSet};

use hcl::Expression;

use super::{
    Place, Sources,
    module::Module,
    outline::{Attribute, Block},
    plain,
};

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
        let block = self.module(&self.root).settings().rfind(|it| it.kind == "backend" || it.kind == "cloud")?;
        let kind = block.labels.first().unwrap_or(&block.kind).clone();
        Some(Backend { kind, place: block.place.clone(), settings: self.settings(block, true).collect() })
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

    pub fn configures_a_provider(&self) -> bool {
        self.module(&self.root).top.all("provider").next().is_some()
    }

    /// What the blocks of the providers `google` and `google-beta` set.
    pub fn google_settings(&self) -> Vec<Setting> {
        let mut all = Vec::new();
        for call in self.root.descendants() {
            let (module, is_root) = (self.module(call), call.places.is_empty());
            let sources = providers(module);
            let is_google = |block: &&Block| {
                let source = sources.get(block.name()).map_or("", |(source, _)| source.as_str());
                source.ends_with("/google") || source.ends_with("/google-beta")
            };
            let settings = module.top.all("provider").filter(is_google).flat_map(|it| self.settings(it, is_root));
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
    pub fn possible_fence_sets(&self) -> Result<Vec<String>, super::Error> {
        let inputs: BTreeSet<String> = self.declarations()?.into_iter().flat_map(|it| it.size_inputs).collect();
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
        Ok(lists.into_iter().map(|(.., name)| name).collect())
    }

    fn settings(&self, block: &Block, is_root: bool) -> impl Iterator<Item = Setting> {
        let is_set = move |attribute: &&Attribute| {
            let value = if is_root { plain::value_in_root(self, attribute) } else { attribute.expression() };
            value.is_none_or(|value| value != Expression::Null && value != Expression::String(String::new()))
        };
        block.attributes.iter().filter(is_set).map(|it| Setting { name: it.name.clone(), place: it.place.clone() })
    }
}

/// The source of each provider that a module names or implies, by its name in that module.
pub(super) fn providers(module: &Module) -> BTreeMap<String, (String, Place)> {
    let mut all = BTreeMap::new();
    for block in &module.top.blocks {
        let name = match (block.kind.as_str(), block.get("provider")) {
            ("provider", _) => Some(block.name()),
            ("resource" | "data" | "ephemeral", Some(chosen)) => chosen.source.trim_matches('"').split('.').next(),
            ("resource" | "data" | "ephemeral", None) => block.first_label().split('_').next(),
            _ => None,
        };
        if let Some(name) = name {
            all.entry(name.to_owned()).or_insert_with(|| (format!("hashicorp/{name}"), block.place.clone()));
        }
    }
    for required in module.settings().filter(|it| it.kind == "required_providers").flat_map(|it| &it.attributes) {
        let source = source_of(required).unwrap_or_else(|| format!("hashicorp/{}", required.name));
        all.insert(required.name.clone(), (source.to_lowercase(), required.place.clone()));
    }
    all.remove(BUILT_IN);
    all
}

fn source_of(required: &Attribute) -> Option<String> {
    let Expression::Object(fields) = required.expression()? else { return None };
    match fields.into_iter().find(|(key, _)| key.to_string().trim_matches('"') == "source")?.1 {
        Expression::String(source) if source.contains('/') => Some(source),
        Expression::String(name) => Some(format!("hashicorp/{name}")),
        _ => None,
    }
}
