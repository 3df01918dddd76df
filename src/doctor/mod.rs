//! The checks that need only a checkout: no Terraform, no credentials and no network.

mod roots;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use cellfence_core::{Check, Reason, checkup};
use cellfence_formats::config;
use cellfence_formats::sources::{self, Place};
use cellfence_formats::workflow;

pub(crate) use self::roots::size_fix;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub place: Place,
    pub reason: Reason,
    pub problem: String,
    pub fix: String,
}

impl Finding {
    fn new(reason: Reason, place: &Place, problem: impl ToString) -> Self {
        Self { place: place.clone(), problem: problem.to_string(), fix: checkup::fix(&reason).to_owned(), reason }
    }

    pub(crate) fn check(&self) -> Check {
        Check::new(&self.place.to_string(), self.reason.clone(), &self.fix, &self.problem, false)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.place, self.reason, self.problem)
    }
}

/// Fails only if there is no configuration to examine.
pub fn examine(checkout: &Path) -> anyhow::Result<Vec<Finding>> {
    let name = config::FILE_NAME;
    ensure!(
        checkout.join(name).is_file(),
        "{} has no {name}; give the top of the repository, or run `cellfence init` there",
        checkout.display()
    );
    let text = sources::read_text(checkout, Path::new(name))?;
    let (mut findings, roots) = match config::read(text.as_bytes()) {
        Ok(config) => roots::examine(checkout, &config, &text),
        Err(error) => (vec![invalid_configuration(&error)], BTreeSet::new()),
    };
    findings.extend(workflows(checkout, &roots));
    findings.sort_by(|a, b| (&a.place, a.reason.code()).cmp(&(&b.place, b.reason.code())));
    // The instances of one resource share their lines, and one finding there is enough.
    let is_in_sources = |finding: &Finding| finding.place.file != Path::new(name);
    findings.dedup_by(|a, b| a == b || (is_in_sources(a) && (&a.place, &a.reason) == (&b.place, &b.reason)));
    Ok(findings)
}

fn invalid_configuration(error: &config::Error) -> Finding {
    let text = error.to_string();
    let text = text.trim_start_matches(config::FILE_NAME).trim_start_matches(": ");
    let located = text.strip_prefix("line ").and_then(|rest| rest.split_once(": "));
    let place = Place { file: config::FILE_NAME.into(), line: located.and_then(|(line, _)| line.parse().ok()) };
    Finding::new(Reason::ConfigInvalid, &place, located.map_or(text, |(_, problem)| problem))
}

/// An apply is passed over only if it plainly is of another root than those in `roots`.
fn workflows(checkout: &Path, roots: &BTreeSet<PathBuf>) -> Vec<Finding> {
    let dir = Path::new(workflow::DIR);
    let unreadable = |error: sources::Error| Finding::new(Reason::WorkflowUnreadable, &error.place, error.cause);
    let names = match sources::file_names(checkout, dir) {
        Ok(names) => names,
        Err(_) if !checkout.join(dir).exists() => Vec::new(),
        Err(error) => return vec![unreadable(error)],
    };
    let mut findings = Vec::new();
    for name in names.iter().filter(|name| name.ends_with(".yml") || name.ends_with(".yaml")) {
        let workflow = workflow::read(checkout, &dir.join(name)).unwrap_or_else(|error| {
            findings.push(unreadable(error));
            workflow::Workflow::default()
        });
        for place in &workflow.without_id_token {
            findings.push(Finding::new(Reason::OidcNotPermitted, place, "this step's job lacks `id-token: write`"));
        }
        for apply in &workflow.unguarded_applies {
            if apply.dir.as_ref().is_none_or(|dir| roots.contains(dir) || !checkout.join(dir).is_dir()) {
                let problem = "this step applies Terraform, and no `plan guard` comes before it";
                findings.push(Finding::new(Reason::ApplyUnguarded, &apply.place, problem));
            }
        }
    }
    findings
}
