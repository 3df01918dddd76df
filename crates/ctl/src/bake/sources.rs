//! Which providers and modules the files of one Terraform module ask for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::FromStr;
use std::{fmt, fs, io, iter};

use cellfence_formats::{bulk, file, text};
use hcl::{Block, Body, Expression};

const MAX_FILE_BYTES: usize = 8 << 20;
const PUBLIC_REGISTRIES: [&str; 2] = ["registry.terraform.io/", "registry.opentofu.org/"];
const BUILT_IN: &str = "terraform.io/builtin/terraform";

/// `namespace/name`, after a host unless that is a public registry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Provider(String);

impl Provider {
    fn new(source: &str) -> Self {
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

pub fn needs_of(directory: &Path) -> io::Result<Needs> {
    let mut bodies = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_source = [".tf", ".tofu"].iter().any(|end| name.trim_end_matches(".json").ends_with(end));
        if is_source && !name.starts_with('.') && !entry.path().is_dir() {
            bodies.push(parse(&file::read(&entry.path(), MAX_FILE_BYTES)?));
        }
    }
    Ok(needs(&bodies))
}

/// Only what [`needs`] looks at is kept, so that a module of many files takes little memory.
fn parse(bytes: &[u8]) -> Option<Body> {
    let text = text::decode(bytes).ok().filter(|_| bytes.len() <= MAX_FILE_BYTES)?;
    bulk::at_most(bulk::MAX_MARKS, &text).ok()?;
    let outline = |mut block: Block| {
        if block.identifier() != "terraform" {
            let attributes = block.body.into_attributes();
            block.body = attributes.filter(|it| ["source", "provider"].contains(&it.key())).collect();
        }
        block
    };
    Some(hcl::parse(&text).ok()?.into_blocks().map(outline).collect())
}

/// `None` stands for a file that could not be parsed.
fn needs(files: &[Option<Body>]) -> Needs {
    let is_complete = files.iter().all(Option::is_some);
    let blocks = || files.iter().flatten().flat_map(Body::blocks);
    let mut needs = Needs { may_call_remote_modules: !is_complete, ..Needs::default() };
    for source in blocks().filter(|block| block.identifier() == "module").filter_map(|it| attribute(it, "source")) {
        match source {
            Expression::String(path) if path.starts_with("./") || path.starts_with("../") => {
                needs.local_modules.push(path.clone());
            }
            _ => needs.may_call_remote_modules = true,
        }
    }
    let declared: BTreeMap<_, _> = blocks().flat_map(declared_providers).collect();
    // An unread file may declare what a name means.
    let implied = blocks().filter_map(provider_name).filter(|name| is_complete && !declared.contains_key(name));
    needs.providers = implied.chain(declared.values().copied()).map(Provider::new).collect();
    needs.providers.remove(&Provider::new(BUILT_IN));
    needs
}

/// Local names and their sources.
fn declared_providers(block: &Block) -> impl Iterator<Item = (&str, &str)> {
    let inner = iter::once(block).filter(|it| it.identifier() == "terraform").flat_map(|it| it.body.blocks());
    let entries = inner.filter(|it| it.identifier() == "required_providers").flat_map(|it| it.body.attributes());
    entries.map(|entry| (entry.key(), source_in(entry.expr()).unwrap_or(entry.key())))
}

fn source_in(requirement: &Expression) -> Option<&str> {
    let Expression::Object(fields) = requirement else { return None };
    fields.iter().find_map(|(key, value)| match value {
        Expression::String(source) if key.to_string().trim_matches('"') == "source" => Some(source.as_str()),
        _ => None,
    })
}

/// The local name of the provider that a block uses.
fn provider_name(block: &Block) -> Option<&str> {
    let label = block.labels.first()?.as_str();
    match (block.identifier(), attribute(block, "provider")) {
        ("provider", _) => Some(label),
        ("resource" | "data" | "ephemeral", None) => label.split('_').next(),
        ("resource" | "data" | "ephemeral", Some(reference)) => first_name(reference),
        _ => None,
    }
}

fn first_name(reference: &Expression) -> Option<&str> {
    match reference {
        Expression::Variable(name) => Some(name.as_str()),
        Expression::Traversal(traversal) => first_name(&traversal.expr),
        _ => None,
    }
}

fn attribute<'a>(block: &'a Block, key: &str) -> Option<&'a Expression> {
    block.body.attributes().find(|attribute| attribute.key() == key).map(hcl::Attribute::expr)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs_in(files: &[&str]) -> Needs {
        needs(&files.iter().map(|text| parse(text.as_bytes())).collect::<Vec<_>>())
    }

    #[test]
    fn providers_are_found_whether_declared_or_implied() {
        let declare = |entry: &str| format!("terraform {{\n required_providers {{\n {entry}\n }}\n}}");
        let group = "resource \"google_compute_instance\" \"a\" {}";
        let cases: [(&[&str], &[&str]); 8] = [
            (&[group], &["hashicorp/google"]),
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
