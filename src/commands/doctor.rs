//! `cellfence doctor`

use std::path::{Path, PathBuf};

use cellfence::{doctor, log};
use cellfence_core::checkup;

use super::Answer;

#[derive(clap::Args)]
pub struct Args {
    /// The top of the repository
    #[arg(default_value = ".")]
    checkout: PathBuf,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    examine(&args.checkout)
}

pub(super) fn examine(checkout: &Path) -> anyhow::Result<Answer> {
    let findings = doctor::examine(checkout)?;
    for finding in &findings {
        log::line(&finding.to_string());
        log::line(&format!("  fix: {}", finding.fix));
    }
    if findings.is_empty() {
        log::line("No findings in the checkout. The action's mode `doctor` also checks the broker and the cloud.");
        return Ok(Answer::Yes);
    }
    log::line(&format!("{}.", checkup::count(findings.len())));
    Ok(Answer::No)
}
