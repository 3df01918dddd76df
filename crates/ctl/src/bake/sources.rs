//! Which providers and modules the files of one Terraform module ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs, io};

use cellfence_formats::outline::{self, Item};
use cellfence_formats::{bulk, file, text};
use hcl::Expression;

use super::engine::Engine;

const MAX_FILE_BYTES: usize = 8 << 20;
const PUBLIC_REGISTRIES: [&str; 2] = ["registry.terraform.io/", "registry.opentofu.org/"];
const BUILT_IN: &str = "terraform.io/builtin/terraform";

/// `namespace/name`, after a host unless that is a public registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Provider(String);

impl Provider {
    pub fn new(source: &str) -> Self {
        let source = source.to_lowercase();
        let short = PUBLIC_REGISTRIES.iter().find_map(|host| source.strip_prefix(host)).unwrap_or(&source);
        Self(match short {
            "terraform" => BUILT_IN.to_owned(),
            _ if short.contains('/') => short.to_owned(),
            _ => format!("hashicorp/{short}"),
        })
    }
}

impl FromStr for Provider {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = text.split('/').count() <= 3 && text.split('/').all(|part| !part.is_empty());
        is_valid.then(|| Self::new(text)).ok_or("expected a provider's source, such as hashicorp/google")
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, Default)]
pub struct Needs {
    pub providers: BTreeSet<Provider>,
    /// Relative to the module's directory.
    pub local_modules: Vec<String>,
    /// Also set if a file is JSON or was not understood, since only Terraform can then tell.
    pub may_call_remote_modules: bool,
}

pub fn needs_of(directory: &Path, engine: Engine) -> io::Result<Needs> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let (native, json) = name.strip_suffix(".json").map_or((name.as_str(), ""), |native| (native, ".json"));
        let is_source = match native.strip_suffix(".tf") {
            // For OpenTofu, a.tofu takes the place of a.tf.
            Some(stem) => engine != Engine::Tofu || !directory.join(format!("{stem}.tofu{json}")).exists(),
            None => native.ends_with(".tofu"),
        };
        if is_source && !name.starts_with('.') && !entry.path().is_dir() {
            files.push(Mentions::of(&file::read(&entry.path(), MAX_FILE_BYTES)?));
        }
    }
    Ok(needs(&files))
}

/// What one file says about providers and modules. No other value is parsed, so none can get in the way.
#[derive(Default)]
struct Mentions {
    /// `None` for a source that is no plain string.
    module_sources: Vec<Option<String>>,
    /// Local names and their sources.
    declared: BTreeMap<String, String>,
    /// The local names of the providers that blocks use.
    used: BTreeSet<String>,
}

impl Mentions {
    fn of(bytes: &[u8]) -> Option<Self> {
        let text = text::decode(bytes).ok().filter(|_| bytes.len() <= MAX_FILE_BYTES)?;
        let mut found = Self::default();
        for item in outline::items(&text) {
            let Item::Block { name, labels, body } = item.ok()? else { return None };
            let value = |key| attributes(body).find(|(name, _)| *name == key).map(|(_, value)| value);
            match (name, labels.first()) {
                ("terraform", _) => found.declare(body)?,
                ("module", _) => found.module_sources.extend(value("source").map(|source| match parse(source) {
                    Some(Expression::String(source)) => Some(source),
                    _ => None,
                })),
                ("provider", Some(label)) => found.used.extend([(*label).to_owned()]),
                ("resource" | "data" | "ephemeral", Some(label)) => {
                    let name = match value("provider") {
                        Some(reference) => reference.trim_matches('"').split(['.', '[']).next(),
                        None => label.split('_').next(),
                    };
                    found.used.extend(name.map(str::to_owned));
                }
                _ => {}
            }
        }
        Some(found)
    }

    fn declare(&mut self, settings: &str) -> Option<()> {
        for item in outline::items(settings) {
            let Item::Block { name: "required_providers", body, .. } = item.ok()? else { continue };
            for (name, requirement) in attributes(body) {
                self.declared.insert(name.to_owned(), source_in(&parse(requirement)?).unwrap_or(name).to_owned());
            }
        }
        Some(())
    }
}

/// Names, and the text of their values.
fn attributes(body: &str) -> impl Iterator<Item = (&str, &str)> {
    outline::items(body).filter_map(|item| match item {
        Ok(Item::Attribute { name, value, .. }) => Some((name, &body[value])),
        _ => None,
    })
}

fn parse(value: &str) -> Option<Expression> {
    bulk::at_most(bulk::MAX_MARKS, value).ok()?;
    Some(hcl::edit::parser::parse_expr(value).ok()?.into())
}

/// `None` stands for a file that was not understood.
fn needs(files: &[Option<Mentions>]) -> Needs {
    let is_complete = files.iter().all(Option::is_some);
    let mut needs = Needs { may_call_remote_modules: !is_complete, ..Needs::default() };
    for source in files.iter().flatten().flat_map(|file| &file.module_sources) {
        match source {
            Some(path) if path.starts_with("./") || path.starts_with("../") => needs.local_modules.push(path.clone()),
            _ => needs.may_call_remote_modules = true,
        }
    }
    let declared: Vec<_> = files.iter().flatten().flat_map(|file| &file.declared).collect();
    let names: BTreeSet<_> = declared.iter().map(|(name, _)| *name).collect();
    // An unread file may declare what a name means.
    let used = files.iter().flatten().flat_map(|file| &file.used);
    let implied = used.filter(|name| is_complete && !names.contains(name));
    needs.providers = implied.chain(declared.iter().map(|(_, source)| *source)).map(|it| Provider::new(it)).collect();
    needs.providers.remove(&Provider::new(BUILT_IN));
    needs
}

fn source_in(requirement: &Expression) -> Option<&str> {
    let Expression::Object(fields) = requirement else { return None };
    fields.iter().find_map(|(key, value)| match value {
        Expression::String(source) if key.to_string().trim_matches('"') == "source" => Some(source.as_str()),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs_in(files: &[&str]) -> Needs {
        needs(&files.iter().map(|text| Mentions::of(text.as_bytes())).collect::<Vec<_>>())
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
            let found: Vec<_> = needs_in(files).providers.iter().map(Provider::to_string).collect();
            assert_eq!(found, expected, "{files:?}");
        }
    }

    #[test]
    fn only_a_relative_path_is_a_local_module() {
        let calling = |source: &str| needs_in(&[&format!("module \"a\" {{ source = {source} }}")]);
        assert_eq!(calling("\"../cells\"").local_modules, ["../cells"]);
        assert!(!calling("\"./cells\"").may_call_remote_modules);
        assert!(calling("\"example/cells/google\"").may_call_remote_modules);
        assert!(calling("var.source").may_call_remote_modules);
        assert!(needs_in(&["{\"module\": {}}"]).may_call_remote_modules);
    }
}
