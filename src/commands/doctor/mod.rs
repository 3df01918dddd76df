//! The checks that need only a checkout: no credentials, no state and no cloud.

pub(super) mod cli;
mod groups;
mod needs;
mod roots;
pub mod terraform;
mod workflows;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::ensure;
use cellfence_core::{Check, Reason, fences::doctor};
use cellfence_formats::config::{self, Root};
use cellfence_formats::sources::{self, Place};
use derive_more::Display;

use self::terraform::{Engine, Survey};
pub(crate) use self::{groups::size_fix, needs::excluded_engine, roots::TERRAGRUNT_FILE};

#[derive(Clone, Debug, PartialEq, Eq, Display)]
#[display("{place}: {reason}: {problem}")]
pub struct Finding {
    pub place: Place,
    pub reason: Reason,
    pub problem: String,
    pub fix: String,
}

impl Finding {
    fn new(reason: Reason, place: &Place, problem: impl ToString) -> Self {
        Self { place: place.clone(), problem: problem.to_string(), fix: doctor::fix(&reason).to_owned(), reason }
    }

    fn check(&self) -> Check {
        Check::new(&self.place.to_string(), self.reason.clone(), &self.fix, &self.problem, false)
    }
}

#[derive(Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    /// The findings that `[[doctor.accept]]` names, each with the team's reason.
    pub accepted: Vec<(Finding, String)>,
    /// What could not be checked, and why.
    pub unchecked: Vec<String>,
    /// No workflow applies the root behind `plan guard`.
    pub sees_no_guard: bool,
}

impl Report {
    /// For mode `doctor`, which has no engine. There the broker's plans stand in for it, so a gap is no failure.
    pub(crate) fn checks(&self) -> Vec<Check> {
        let accepted = |(finding, why): &(Finding, String)| {
            let observed = format!("accepted: {why}");
            Check::new(&finding.place.to_string(), finding.reason.clone(), &finding.fix, observed, true)
        };
        let mut checks: Vec<Check> =
            self.findings.iter().map(Finding::check).chain(self.accepted.iter().map(accepted)).collect();
        let gaps: String = self.unchecked.iter().map(|gap| format!("; not checked here: {gap}")).collect();
        let observed = format!("{} in its text{gaps}", doctor::count(self.findings.len()));
        checks.push(Check::new("checkout", Reason::ConfigInvalid, "read", observed, true));
        checks
    }
}

/// Asks the engine, unless `known` has its answer. Fails only if there is no configuration to examine.
pub(crate) fn report(checkout: &Path, engine: &Engine, known: Option<&(Root, Survey)>) -> anyhow::Result<Report> {
    let name = config::FILE_NAME;
    ensure!(
        checkout.join(name).is_file(),
        "{} has no {name}; give the top of the repository, or run `cellfence init` there",
        checkout.display()
    );
    let text = sources::read_text(checkout, Path::new(name))?;
    let (mut report, config) = (Report::default(), config::read(text.as_bytes()));
    let roots = match &config {
        Ok(config) => roots::Examiner { checkout, config, text: &text, engine, known }.examine(&mut report),
        Err(error) => {
            report.findings.push(invalid_configuration(error));
            BTreeSet::new()
        }
    };
    workflows::examine(checkout, &roots, config.as_ref().is_ok_and(config::Config::has_cells), &mut report);
    let mut findings = std::mem::take(&mut report.findings);
    findings.sort_by(|a, b| (&a.place, a.reason.code()).cmp(&(&b.place, b.reason.code())));
    // The instances of one resource share their lines, and one finding there is enough.
    let is_of_a_group = |it: &Finding| it.place.file != Path::new(name) && it.reason == Reason::SizeNotDerived;
    findings.dedup_by(|a, b| a == b || (is_of_a_group(a) && (&a.place, &a.reason) == (&b.place, &b.reason)));
    let accepted = config.map(|config| config.doctor.accept).unwrap_or_default();
    for finding in findings {
        let is_here = |file: &String| sources::tidy(Path::new(file)) == finding.place.file;
        match accepted.iter().find(|it| it.finding == finding.reason.code() && it.file.as_ref().is_none_or(is_here)) {
            Some(entry) => report.accepted.push((finding, entry.reason.clone())),
            None => report.findings.push(finding),
        }
    }
    let mut seen = BTreeSet::new();
    report.unchecked.retain(|line| seen.insert(line.clone()));
    Ok(report)
}

fn invalid_configuration(error: &config::Error) -> Finding {
    let (line, problem) = match error {
        config::Error::Syntax { line, cause } => (Some(*line), cause),
        config::Error::Invalid(cause) => (None, cause),
    };
    Finding::new(Reason::ConfigInvalid, &Place { file: config::FILE_NAME.into(), line }, problem)
}
