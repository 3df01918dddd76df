//! The GitHub action: read the inputs, follow the broker, and leave outputs and a summary however the run ends.

#[cfg(test)]
mod escape_tests;
mod identity;
mod inputs;
mod outputs;
mod run;
mod runner_files;
mod summary;
mod task;

use std::process::ExitCode;

use cellfence_core::api::broker::{Outcome, Report};
use cellfence_core::{Check, Reason};
use cellfence_process::log;
use tokio::signal::unix::{SignalKind, signal};

use self::inputs::Settings;
use self::run::Job;
use self::runner_files::RunnerFiles;
use self::summary::Summary;

/// Runs the action with the process's environment.
pub fn main() -> ExitCode {
    let (files, file_faults) = RunnerFiles::open();
    let settings = match Settings::from_env() {
        Ok(settings) if file_faults.is_empty() => settings,
        other => return finish(files, &invalid(other.err().unwrap_or_default(), file_faults), None),
    };
    let unusable =
        |error| Report::new(Outcome::Refused, Reason::RunnerUnusable, format!("The action cannot start: {error}."));
    match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let report = runtime.block_on(run_until_stopped(&settings)).unwrap_or_else(unusable);
            // Dropping it would wait for a name lookup that may hang.
            runtime.shutdown_background();
            finish(files, &report, Some(&settings))
        }
        Err(error) => finish(files, &unusable(error), Some(&settings)),
    }
}

/// In its container this is process 1, which gets no signal that it has not asked for.
async fn run_until_stopped(settings: &Settings) -> std::io::Result<Report> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut run = Job::new(settings);
    Ok(tokio::select! {
        biased;
        _ = interrupt.recv() => run.cancelled(),
        _ = terminate.recv() => run.cancelled(),
        report = run.perform() => report,
        () = tokio::time::sleep(settings.timeout) => run.timed_out(),
    })
}

fn invalid(mut checks: Vec<Check>, file_faults: Vec<Check>) -> Report {
    checks.extend(file_faults);
    let reason = checks.first().map_or(Reason::InvalidInput, |check| check.reason.clone());
    let names: Vec<_> = checks.iter().map(|check| format!("`{}`", check.name)).collect();
    let message = format!("Missing or not usable: {}.", names.join(", "));
    Report { checks, ..Report::new(Outcome::Invalid, reason, message) }
}

fn finish(mut files: RunnerFiles, report: &Report, settings: Option<&Settings>) -> ExitCode {
    let summary = Summary::new(report, settings.map(|settings| (&settings.task, &settings.workflows)));
    files.write(&outputs::render(report, settings.map(|settings| &settings.task)), |room| summary.markdown(room));
    summary.print();
    if settings.is_none() && std::env::var_os("GITHUB_ACTIONS").is_none() {
        log::line("With no command, cellfence runs as a GitHub action. `cellfence --help` lists the commands.");
    }
    ExitCode::from(settings.map_or(report.result.exit_code(), |settings| settings.task.exit_code(report.result)))
}

/// Why the action ends without a report from the broker.
#[derive(Clone, Debug)]
struct Stop {
    reason: Reason,
    message: String,
    /// Somebody said no, as opposed to saying nothing.
    is_definite: bool,
}

impl Stop {
    fn definite(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), is_definite: true }
    }

    fn unknown(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), is_definite: false }
    }
}
