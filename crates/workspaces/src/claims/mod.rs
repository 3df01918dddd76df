//! `TFWorkspaceClaim` files.

mod defaults;
mod desired;
mod mistakes;
mod reader;
pub mod references;
mod repository;
mod schema;
mod state;
mod yaml;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use cellfence_core::workspaces::policy::Policies;
use cellfence_formats::{file, text};
use walkdir::{DirEntry, WalkDir};

pub use self::repository::{Repository, configuration};
use self::{reader::Reader, references::Reference, yaml::Node};
use crate::schedule::Schedule;

pub const MAX_BYTES: usize = 2 << 20;
const MAX_TOTAL_BYTES: usize = 96 << 20;
const PLACES_SHOWN: usize = 5;
const MAX_DEPTH: usize = 32;

/// The file in the service's image that holds a claim to its providers' versions.
pub fn baked_lock_file(claim: &str) -> String {
    format!("locks/{claim}.hcl")
}

/// In the image, if `bake` could not fetch the claim's modules or would not take them. It holds the cause.
pub fn refusal_file(claim: &str) -> String {
    format!("refused/{claim}.txt")
}

/// One workspace: a claim, or one variant of it.
#[derive(Clone, Debug)]
pub struct Claim {
    pub file: String,
    pub line: u64,
    pub claim: String,
    pub name: String,
    pub source: Source,
    pub values: serde_json::Value,
    pub providers: Vec<String>,
    pub backend: Option<String>,
    pub state_key: Option<String>,
    /// Source, relative to the claim, and destination.
    pub files: Vec<(String, String)>,
    pub policies: Policies,
    pub schedule: Option<Schedule>,
    pub allowed_deletes: BTreeSet<String>,
    /// What Firestartr calls a variant: its claim's Terraform name, as written or normalised, and its own.
    aliases: Vec<String>,
    lines: Lines,
}

/// Where a claim's parts are in its file.
#[derive(Clone, Debug, Default)]
struct Lines {
    /// Of the keys under `providers.terraform`.
    keys: BTreeMap<String, u64>,
    values: BTreeMap<String, u64>,
    /// The module is a block after `|`, so each of its lines is one of the file's.
    module_is_block: bool,
}

impl Claim {
    fn line_of(&self, key: &str) -> u64 {
        self.lines.keys.get(key).copied().unwrap_or(self.line)
    }

    /// The line of the file that has this value.
    pub fn line_of_value(&self, key: &str) -> u64 {
        self.lines.values.get(key).copied().unwrap_or_else(|| self.line_of("values"))
    }

    /// The line of the file that has this line of an inline module, or else the line that names the module.
    pub fn line_of_module(&self, line: u64) -> u64 {
        self.line_of("module") + if self.lines.module_is_block { line } else { 0 }
    }

    pub fn finding(&self, severity: Severity, line: u64, cause: impl ToString, fix: impl ToString) -> Finding {
        Finding { severity, file: self.file.clone(), line, cause: cause.to_string(), fix: fix.to_string() }
    }
}

/// With the claim's `module`, if it has one.
#[derive(Clone, Debug)]
pub enum Source {
    Inline(Option<String>),
    Remote(Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{file}:{line}: {severity}: {cause}; {fix}")]
pub struct Finding {
    pub severity: Severity,
    pub file: String,
    pub line: u64,
    pub cause: String,
    pub fix: String,
}

/// The valid claims of some files, and what is wrong with the rest.
#[derive(Clone, Debug, Default)]
pub struct Claims {
    pub valid: Vec<Claim>,
    pub findings: Vec<Finding>,
    held_bytes: usize,
}

impl Claims {
    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Error)
    }

    /// Adds every claim of one file.
    pub fn read(&mut self, file: &str, source: impl Read) -> io::Result<()> {
        self.read_with(file, source, false, None)
    }

    /// The text and its documents. What is wrong with either becomes a finding.
    fn documents(&mut self, file: &str, source: impl Read) -> io::Result<Option<(String, Vec<Node>)>> {
        let bytes = file::read_from(source, MAX_BYTES)?;
        let read = match text::decode(&bytes) {
            _ if bytes.len() > MAX_BYTES => Err((1, format!("the file is larger than {} MiB", MAX_BYTES >> 20))),
            Ok(text) => yaml::documents(&text).map(|documents| (text, documents)),
            Err(error) => Err((1, error.to_string())),
        };
        Ok(read.map_err(|(line, cause)| self.reject(file, line, cause, "correct the YAML there")).ok())
    }

    /// With `mixed`, documents of Firestartr's other kinds are passed over.
    fn read_with(&mut self, file: &str, source: impl Read, mixed: bool, defaults: Option<&Node>) -> io::Result<()> {
        let Some((text, documents)) = self.documents(file, source)? else { return Ok(()) };
        if documents.is_empty() {
            self.reject(file, 1, "the file is empty".into(), "correct the YAML there");
        }
        let blocks =
            BTreeSet::from_iter((1..).zip(text.lines()).filter(|(_, it)| starts_a_block(it)).map(|(at, _)| at));
        for mut document in documents.into_iter().filter(|it| !mixed || !is_of_another_kind(it)) {
            if let Some(defaults) = defaults {
                defaults::fill(&mut document, defaults);
            }
            self.hold(schema::weight(&document))?;
            let mut reader = Reader { file, findings: Vec::new() };
            let claims = schema::read(&mut reader, &document);
            reader.findings.sort_by_key(|finding| finding.line);
            let sound = reader.findings.iter().all(|finding| finding.severity == Severity::Warning);
            self.hold(reader.findings.iter().map(|it| size_of::<Finding>() + it.to_string().len()).sum())?;
            for mut claim in claims.filter(|_| sound).unwrap_or_default() {
                claim.lines.module_is_block = claim.lines.keys.get("module").is_some_and(|line| blocks.contains(line));
                self.valid.push(claim);
            }
            self.findings.extend(reader.findings);
        }
        Ok(())
    }

    fn hold(&mut self, bytes: usize) -> io::Result<()> {
        self.held_bytes += bytes;
        if self.held_bytes <= MAX_TOTAL_BYTES {
            return Ok(());
        }
        let limit = MAX_TOTAL_BYTES >> 20;
        Err(io::Error::other(format!(
            "the claims and their variants take over {limit} MiB; move large values to files"
        )))
    }

    /// Adds a file, or every `.yaml` and `.yml` below a directory. `path` is relative to `top`.
    pub fn read_path(&mut self, top: &Path, path: &Path) -> io::Result<()> {
        let mixed = top.join(path).is_dir();
        let files = if mixed { files_below(top, path)? } else { vec![path.to_owned()] };
        let mut known: BTreeMap<PathBuf, Option<Vec<Node>>> = BTreeMap::new();
        for file in files.iter().filter(|it| !mixed || it.extension().is_some_and(|it| it == "yaml" || it == "yml")) {
            let place = defaults::candidates(file).find(|it| top.join(it).is_file());
            if let Some(place) = place.as_ref().filter(|it| !known.contains_key(*it)) {
                let read = self.documents(&place.display().to_string(), fs::File::open(top.join(place))?)?;
                known.insert(place.clone(), read.map(|(_, documents)| documents));
            }
            // Without its defaults a claim could have another policy, so it is not read at all.
            let Some(documents) = place.map_or(Some(&[][..]), |it| known[&it].as_deref()) else { continue };
            let (name, source) = (file.display().to_string(), fs::File::open(top.join(file))?);
            self.read_with(&name, source, mixed, defaults::section(documents).as_ref())?;
        }
        // A YAML file that a claim copies into its workspace is no claim.
        let sources = self.valid.iter().flat_map(|claim| {
            claim
                .files
                .iter()
                .filter_map(|(source, _)| top.join(&claim.file).parent()?.join(source).canonicalize().ok())
        });
        let sources: BTreeSet<PathBuf> = sources.collect();
        self.findings
            .retain(|finding| !top.join(&finding.file).canonicalize().is_ok_and(|file| sources.contains(&file)));
        Ok(())
    }

    /// Rejects every claim that shares its name or its state key with another, and gives each reference to a variant
    /// that variant's own name. References may lead to `others` too. Call it after the last file.
    pub fn reject_duplicates(&mut self, others: &[Claim]) {
        let keys =
            |claim: &Claim| [Some(("name", claim.claim.clone())), claim.state_key.clone().map(|it| ("tfStateKey", it))];
        let mut users: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for claim in &self.valid {
            for key in keys(claim).into_iter().flatten() {
                users.entry(key).or_default().push(format!("{}:{}", claim.file, claim.line));
            }
        }
        for claim in std::mem::take(&mut self.valid) {
            match keys(&claim).into_iter().flatten().find(|key| users[key].len() > 1) {
                Some(key) => {
                    let places: Vec<&str> = users[&key].iter().take(PLACES_SHOWN).map(String::as_str).collect();
                    let cause = format!("the {} {} is used at {}", key.0, key.1, places.join(" and "));
                    self.reject(&claim.file, claim.line, cause, "give each workspace its own");
                }
                None => self.valid.push(claim),
            }
        }
        self.resolve_aliases(others);
    }

    fn resolve_aliases(&mut self, others: &[Claim]) {
        // For each name that a reference may use, the claims that it could mean and where they are.
        let mut meanings: BTreeMap<String, BTreeMap<String, String>> = BTreeMap::new();
        for claim in others.iter().chain(&self.valid) {
            for name in claim.aliases.iter().chain([&claim.claim]) {
                let place = format!("{} ({}:{})", claim.claim, claim.file, claim.line);
                meanings.entry(name.clone()).or_default().insert(claim.claim.clone(), place);
            }
        }
        for mut claim in std::mem::take(&mut self.valid) {
            let (mut names, known) = (BTreeMap::new(), self.findings.len());
            for (key, value) in claim.values.as_object().into_iter().flatten() {
                for reference in references::all(value) {
                    let Reference::Output { claim: name, .. } = reference else { continue };
                    let Some(meant) = meanings.get(&name) else { continue };
                    if meant.len() == 1 {
                        names.extend(meant.keys().map(|own| (name.clone(), own.clone())));
                    } else if self.findings.len() == known {
                        let places = Vec::from_iter(meant.values().take(PLACES_SHOWN).map(String::as_str));
                        let cause = format!("{name} could mean {}", places.join(" or "));
                        let fix = "name a variant as CLAIM-VARIANT, or rename one of them";
                        self.reject(&claim.file, claim.line_of_value(key), cause, fix);
                    }
                }
            }
            references::redirect(&mut claim.values, &names);
            self.valid.extend((self.findings.len() == known).then_some(claim));
        }
    }

    fn reject(&mut self, file: &str, line: u64, cause: String, fix: &str) {
        self.findings.push(Finding {
            severity: Severity::Error,
            file: file.to_owned(),
            line,
            cause,
            fix: fix.to_owned(),
        });
    }
}

/// A slip in a workspace's kind must be an error, or it would be a deletion.
fn is_of_another_kind(document: &Node) -> bool {
    let kind = document.get("kind").map(Node::to_json).unwrap_or_default();
    let is_other = kind.as_str().is_some_and(|kind| kind.ends_with("Claim") && !kind.to_lowercase().starts_with("tf"));
    is_other && document.get("providers").and_then(|it| it.get("terraform")).is_none()
}

fn starts_a_block(line: &str) -> bool {
    line.split_once("module:").is_some_and(|(_, rest)| rest.trim_start().starts_with('|'))
}

/// Sorted, relative to `top`, and without what is hidden or behind a link to a directory.
fn files_below(top: &Path, dir: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, start) = (Vec::new(), top.join(dir));
    let is_shown = |entry: &DirEntry| !entry.file_name().to_string_lossy().starts_with('.');
    for entry in WalkDir::new(&start).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let entry = entry?;
        if entry.file_type().is_dir() && entry.depth() > MAX_DEPTH {
            return Err(io::Error::other(format!("directories are nested more than {MAX_DEPTH} deep")));
        }
        files.extend(entry.path().strip_prefix(&start).ok().filter(|_| entry.path().is_file()).map(|it| dir.join(it)));
    }
    Ok(files)
}
