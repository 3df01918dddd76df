//! `cellfence doctor`

use std::path::PathBuf;

use cellfence_core::fences::doctor as findings;
use cellfence_process::log;

use super::terraform::{Engine, EngineChoice};
use crate::commands::Exit;
use crate::commands::doctor::{self, Report};

#[derive(clap::Args)]
pub struct Args {
    /// The top of the repository
    #[arg(default_value = ".")]
    checkout: PathBuf,
    /// The program that plans the root, with mock providers and in a copy
    #[arg(long, value_enum, default_value_t = EngineChoice::Auto)]
    engine: EngineChoice,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    Ok(print(&doctor::report(&args.checkout, &Engine::find(args.engine)?, None)?))
}

pub(crate) fn print(Report { findings, accepted, unchecked, sees_no_guard }: &Report) -> Exit {
    for finding in findings {
        log::line(&finding.to_string());
        log::line(&format!("  fix: {}", finding.fix));
    }
    for (finding, reason) in accepted {
        log::line(&format!("accepted: {finding}"));
        log::line(&format!("  reason: {reason}"));
    }
    unchecked.iter().for_each(|gap| log::line(&format!("not checked: {gap}")));
    if *sees_no_guard {
        log::line(
            "not seen: a workflow that applies the root behind `plan guard`. Whatever applies it may be unguarded.",
        );
    }
    if !findings.is_empty() {
        log::line(&format!("{}.", findings::count(findings.len())));
        return Exit::No;
    }
    let verdict = match (unchecked.is_empty(), accepted.is_empty()) {
        (true, true) if *sees_no_guard => "No findings in the root and its configuration. Its pipeline was not seen.",
        (true, true) => "No findings in the checkout.",
        (true, false) => "Every finding in the checkout is accepted.",
        (false, _) => "The check is incomplete. What could be checked would not stop a fence.",
    };
    log::line(&format!("{verdict} After the set-up, the workflow doctor.yml also checks the broker and the cloud."));
    Exit::Yes
}
