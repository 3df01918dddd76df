//! The GitHub action: read the inputs, follow the broker, and leave outputs and a summary however the run ends.

mod commits;
#[cfg(test)]
mod escape_tests;
mod identity;
mod inputs;
mod outputs;
mod run;
mod runner_files;
mod several;
mod summary;
mod task;

use std::process::ExitCode;
use std::time::Duration;

use cellfence_core::api::broker::{Outcome, Report};
use cellfence_core::{Check, Commit, Reason};
use cellfence_process::{log, stop_signal};
use futures_util::future::join_all;

use self::commits::Commits;
use self::inputs::Settings;
use self::run::Job;
use self::runner_files::RunnerFiles;
use self::summary::Summary;
use self::task::Task;

/// GitHub kills a cancelled step 10 s after its first signal, and the outputs must be written by then.
const STOP_DEADLINE: Duration = Duration::from_secs(6);

/// How one task ended.
struct Ended<'a> {
    task: &'a Task,
    /// The commit that was given, or else the checkout's.
    commit: Option<Commit>,
    report: Report,
    /// The URL of the pull request that must be merged before the next step.
    pull_request: Option<String>,
}

/// Runs the action with the process's environment.
pub fn main() -> ExitCode {
    let (files, file_faults) = RunnerFiles::open();
    let settings = match Settings::from_env() {
        Ok(settings) if file_faults.is_empty() => settings,
        other => return finish(files, &invalid(other.err().unwrap_or_default(), file_faults), None),
    };
    let commits = Commits::default();
    let mut jobs = Vec::from_iter(settings.tasks.iter().map(|task| Job::new(&settings, task, &commits)));
    let is_cancelled = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
        let is_cancelled = runtime.block_on(run_until_stopped(&settings, &mut jobs));
        // Dropping it would wait for a name lookup that may hang.
        runtime.shutdown_background();
        is_cancelled
    });
    let unended = |job: &Job| match &is_cancelled {
        Ok(true) => job.cancelled(),
        Ok(false) => job.timed_out(),
        Err(error) => {
            Report::new(Outcome::Refused, Reason::RunnerUnusable, format!("The action cannot start: {error}."))
        }
    };
    let ended = Vec::from_iter(jobs.into_iter().map(|job| job.end(unended)));
    finish(files, &several::overall(&ended), Some((&settings, &ended)))
}

/// Returns whether a signal stopped it. In its container this is process 1, which gets no signal
/// that it has not asked for.
async fn run_until_stopped(settings: &Settings, jobs: &mut [Job<'_>]) -> std::io::Result<bool> {
    let stop = stop_signal()?;
    let is_cancelled = tokio::select! {
        biased;
        () = stop.cancelled() => true,
        _ = join_all(jobs.iter_mut().map(Job::perform)) => false,
        () = tokio::time::sleep(settings.timeout) => false,
    };
    if is_cancelled {
        let _ = tokio::time::timeout(STOP_DEADLINE, join_all(jobs.iter_mut().map(Job::stop_the_broker))).await;
    }
    Ok(is_cancelled)
}

fn invalid(mut checks: Vec<Check>, file_faults: Vec<Check>) -> Report {
    checks.extend(file_faults);
    let reason = checks.first().map_or(Reason::InvalidInput, |check| check.reason.clone());
    let names: Vec<_> = checks.iter().map(|check| format!("`{}`", check.name)).collect();
    let message = format!("Missing or not usable: {}.", names.join(", "));
    Report { checks, ..Report::new(Outcome::Invalid, reason, message) }
}

fn finish(mut files: RunnerFiles, report: &Report, run: Option<(&Settings, &[Ended])>) -> ExitCode {
    let ended = run.map(|(_, ended)| ended).unwrap_or_default();
    let summary = Summary::new(report, run.map(|(settings, ended)| (ended, &settings.workflows)));
    files.write(&outputs::render(report, ended), |room| summary.markdown(room));
    summary.print();
    if run.is_none() && std::env::var_os("GITHUB_ACTIONS").is_none() {
        log::line("With no command, cellfence runs as a GitHub action. `cellfence --help` lists the commands.");
    }
    ExitCode::from(ended.first().map_or(report.result.exit_code(), |first| first.task.exit_code(report.result)))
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
