//! `TFWorkspaceClaim` files.

mod desired;
mod reader;
pub mod references;
mod schema;
mod yaml;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use cellfence_core::workspaces::policy::Policies;

use self::reader::Reader;
use crate::{schedule::Schedule, text};

pub const MAX_BYTES: usize = 2 << 20;
const MAX_TOTAL_BYTES: usize = 96 << 20;
const PLACES_SHOWN: usize = 5;
const MAX_DEPTH: usize = 32;
/// Named one by one, so that a slip in a claim's kind is an error and not a deletion.
const OTHER_KINDS: [&str; 8] = [
    "ArgoDeployClaim",
    "ComponentClaim",
    "DomainClaim",
    "GroupClaim",
    "OrgWebhookClaim",
    "SecretsClaim",
    "SystemClaim",
    "UserClaim",
];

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
}

/// With the claim's `module`, if it has one.
#[derive(Clone, Debug)]
pub enum Source {
    Inline(Option<String>),
    Remote(Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub file: String,
    pub line: u64,
    pub cause: String,
    pub fix: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        write!(f, "{}:{}: {severity}: {}; {}", self.file, self.line, self.cause, self.fix)
    }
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

    /// Adds every claim of one file. With `mixed`, documents of Firestartr's other kinds are passed over.
    pub fn read(&mut self, file: &str, source: impl Read, mixed: bool) -> io::Result<()> {
        let bytes = crate::file::read_from(source, MAX_BYTES)?;
        let documents = match text::decode(&bytes) {
            _ if bytes.len() > MAX_BYTES => Err((1, format!("the file is larger than {} MiB", MAX_BYTES >> 20))),
            Ok(text) => yaml::documents(&text),
            Err(error) => Err((1, error.to_string())),
        };
        let documents =
            documents.and_then(|all| if all.is_empty() { Err((1, "the file is empty".into())) } else { Ok(all) });
        for document in documents.unwrap_or_else(|(line, cause)| {
            self.reject(file, line, cause, "correct the YAML there");
            Vec::new()
        }) {
            let kind = document.get("kind").map(yaml::Node::to_json);
            if mixed && kind.is_some_and(|kind| OTHER_KINDS.iter().any(|other| kind == *other)) {
                continue;
            }
            self.hold(schema::weight(&document))?;
            let mut reader = Reader { file, findings: Vec::new() };
            let claims = schema::read(&mut reader, &document);
            reader.findings.sort_by_key(|finding| finding.line);
            let sound = reader.findings.iter().all(|finding| finding.severity == Severity::Warning);
            self.hold(reader.findings.iter().map(|it| size_of::<Finding>() + it.to_string().len()).sum())?;
            self.valid.extend(claims.filter(|_| sound).unwrap_or_default());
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
        for file in files.iter().filter(|it| !mixed || it.extension().is_some_and(|it| it == "yaml" || it == "yml")) {
            self.read(&file.display().to_string(), fs::File::open(top.join(file))?, mixed)?;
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

    /// Rejects every claim that shares its name or its state key with another. Call it after the last file.
    pub fn reject_duplicates(&mut self) {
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

/// Sorted, relative to `top`, and without what is hidden or behind a link to a directory.
fn files_below(top: &Path, dir: &Path) -> io::Result<Vec<PathBuf>> {
    let (mut files, mut dirs) = (Vec::new(), vec![(dir.to_owned(), 0)]);
    while let Some((dir, depth)) = dirs.pop() {
        if depth > MAX_DEPTH {
            return Err(io::Error::other(format!("directories are nested more than {MAX_DEPTH} deep")));
        }
        for entry in fs::read_dir(top.join(&dir))? {
            let entry = entry?;
            match dir.join(entry.file_name()) {
                _ if entry.file_name().to_string_lossy().starts_with('.') => {}
                path if entry.file_type()?.is_dir() => dirs.push((path, depth + 1)),
                path => files.extend(entry.path().is_file().then_some(path)),
            }
        }
    }
    files.sort();
    Ok(files)
}
