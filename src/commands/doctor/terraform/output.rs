//! The lines that `init -json` and `test -json -verbose` print.

use std::io::{self, BufRead, Read};

use cellfence_core::fences::preserved::{KEEP_RULE, Preserved, PreservedKind};
use cellfence_formats::sources::{MACHINE, NO_SIZE, STATEFUL_BLOCKS, size_attribute};
use serde::Deserialize;
use serde_json::Value;

/// A plan's line repeats the schemas of its providers, at 8 MB for Google's.
const MAX_LINE_BYTES: u64 = 512 << 20;
/// The details of these name no value.
const SAFE_DETAILS: [&str; 7] = [
    "Failed to query available provider packages",
    "Failed to install provider",
    "Unsupported Terraform Core version",
    "Unsupported OpenTofu Core version",
    "Missing required argument",
    "Unsupported argument",
    "Unsupported block type",
];

#[derive(Default)]
pub(super) struct Output {
    /// The changes of each `run` block, in order.
    pub plans: Vec<Vec<Change>>,
    /// The first that has a place, if any has: `init` starts with a general one.
    pub first_error: Option<Diagnostic>,
}

#[derive(Deserialize)]
struct Line {
    test_plan: Option<Plan>,
    diagnostic: Option<Diagnostic>,
}

#[derive(Deserialize)]
struct Plan {
    #[serde(default)]
    resource_changes: Vec<Change>,
}

#[derive(Deserialize)]
pub(super) struct Change {
    pub address: String,
    pub mode: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub index: Value,
    pub change: Values,
}

#[derive(Deserialize)]
pub(super) struct Values {
    /// What is not known before an apply is null.
    #[serde(default)]
    pub after: Value,
    #[serde(default)]
    after_unknown: Value,
}

#[derive(Deserialize)]
pub(super) struct Diagnostic {
    severity: String,
    summary: String,
    #[serde(default)]
    detail: String,
    pub range: Option<Range>,
}

#[derive(Deserialize)]
pub(super) struct Range {
    pub filename: String,
    pub start: Position,
}

#[derive(Deserialize)]
pub(super) struct Position {
    pub line: usize,
}

/// A data source that some group depends on.
#[derive(Clone, Debug)]
pub(crate) struct DataSource {
    pub address: String,
    pub kind: String,
    pub place: cellfence_formats::sources::Place,
    /// Its arguments, as far as they are known.
    pub arguments: Value,
}

impl Change {
    pub fn text(&self, attribute: &str) -> Option<&str> {
        self.change.after[attribute].as_str()
    }

    pub fn preserved(&self) -> Vec<Preserved> {
        let of_kind = |(block, key, kind): (&str, &'static str, PreservedKind)| {
            self.change.after[block].as_array().into_iter().flatten().map(move |it| Preserved {
                kind,
                name: it[key].as_str().unwrap_or("nic0").to_owned(),
                link: None,
                deleted: it["delete_rule"].as_str().is_some_and(|rule| rule != KEEP_RULE),
            })
        };
        let local_ssd = |number| Preserved::local_ssd(format!("local-ssd-{number}"));
        let local_ssds = (0..self.change.after["scratch_disk"].as_array().map_or(0, Vec::len)).map(local_ssd);
        STATEFUL_BLOCKS.into_iter().flat_map(of_kind).chain(local_ssds).collect()
    }

    /// `None` if it is null or unknown.
    pub fn size(&self) -> Option<u64> {
        let size = &self.change.after[size_attribute(&self.kind)];
        size.as_u64().filter(|size| *size != NO_SIZE).or(size.as_str().map(|status| (status != "TERMINATED").into()))
    }

    pub fn has_unknown_size(&self) -> bool {
        let attribute = size_attribute(&self.kind);
        self.change.after[attribute].is_null() && (self.kind != MACHINE || self.change.after_unknown[attribute] == true)
    }

    pub fn has_standby_pool(&self) -> bool {
        ["target_stopped_size", "target_suspended_size"].iter().any(|size| self.change.after[size].as_u64() > Some(0))
    }
}

impl Diagnostic {
    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }

    /// Terraform's own titles are plain words. A provider's may quote a value, as may any detail.
    pub fn without_values(&self) -> String {
        let is_title = self.summary.starts_with(|it: char| it.is_ascii_uppercase())
            && self.summary.chars().all(|it| it.is_ascii_alphabetic() || " _-".contains(it));
        if SAFE_DETAILS.contains(&self.summary.as_str()) {
            let detail = self.detail.split("\n\n").next().unwrap_or_default().replace('\n', " ");
            format!("{}: {}", self.summary, detail.trim_end_matches('.'))
        } else if is_title {
            self.summary.clone()
        } else {
            "an error that may quote values; `terraform validate` or `terraform plan` shows it".to_owned()
        }
    }

    /// Whether the cause may lie in this machine: its network, its mirror or its engine's version.
    pub fn may_be_local(&self) -> bool {
        ["Failed", "Error", "version", "Module not found"].iter().any(|word| self.summary.contains(word))
    }
}

pub(super) fn read(mut lines: impl BufRead) -> io::Result<Output> {
    let (mut output, mut line) = (Output::default(), Vec::new());
    while lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        // A version manager may print lines of its own.
        if let Ok(Line { test_plan, diagnostic }) = serde_json::from_slice(&line) {
            output.plans.extend(test_plan.map(|plan| plan.resource_changes));
            let errors = output.first_error.into_iter().chain(diagnostic.filter(Diagnostic::is_error));
            output.first_error = errors.min_by_key(|error| error.range.is_none());
        }
        line.clear();
    }
    Ok(output)
}
