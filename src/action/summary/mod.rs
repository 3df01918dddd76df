//! How a run ended, for somebody with ten seconds: the verdict, a picture, the checks with failures first, the next step.

mod picture;
mod tables;
mod verdict;

use cellfence_core::api::broker::{AttemptSummary, Mode, Next, Outcome, Report, Request};
use cellfence_core::{Check, Reason};
use cellfence_github::markdown::{prose, text};
use cellfence_github::next_step::{Revision, Subject, Workflows};
use cellfence_process::log::clip;
use cellfence_process::{log, table};

use super::task::Task;
use crate::commands::status;

/// With these two bounds only the tables can outgrow a summary.
const MAX_PARAGRAPH_BYTES: usize = 8 << 10;
const MAX_CELL_BYTES: usize = 2 << 10;

pub(super) struct Summary<'a> {
    report: &'a Report,
    verdict: String,
    message: String,
    advice: String,
    checks: Vec<Check>,
    /// What each command is for, and the command.
    commands: Vec<(String, String)>,
}

impl<'a> Summary<'a> {
    /// `origin` is absent when the inputs could not be read.
    pub fn new(report: &'a Report, origin: Option<(&'a Task, &Workflows)>) -> Self {
        let task = origin.map(|(task, _)| task);
        // A finding shows its code, which leads to its fix in the message.
        let labelled = |check: &Check| match matches!(task, Some(Task::Doctor(_))) && !check.passed() {
            true => Check { name: format!("{} ({})", check.name, check.reason), ..check.clone() },
            false => check.clone(),
        };
        let mut checks: Vec<_> = report.checks.iter().map(labelled).collect();
        checks.sort_by_key(|check| (check.passed(), !check.failed()));
        let subject = match task {
            Some(Task::Fence(request)) => subject_after(request, report),
            Some(Task::Propose(request)) => Subject {
                cell: request.cells.first(),
                commit: report.pull_request.as_ref().map(|pull| Revision::MergeOf(pull.number)),
                attempt_id: None,
            },
            _ => status::subject(report),
        };
        let when = if report.pull_request.is_some() { " after the merge" } else { "" };
        let mut steps = Vec::from_iter(report.next.map(|next| (format!("To run {next}{when}"), next)));
        // Only the engineer has all the inputs of a proposal that must be repeated.
        steps.retain(|(_, next)| !matches!((task, next), (Some(Task::Propose(_)), Next::Propose)));
        steps.extend(
            (report.result == Outcome::Prepared).then(|| ("To call it off instead".to_owned(), Next::Run(Mode::Abort))),
        );
        // The command names this workflow, which is no help if this workflow is what was refused.
        let workflows = origin.map(|(_, workflows)| workflows).filter(|_| report.reason != Reason::WrongWorkflow);
        let commands =
            steps.into_iter().filter_map(|(purpose, next)| Some((purpose, workflows?.command(next, subject)?)));
        // Advice names its commands with a placeholder; filled in, they can be pasted.
        let cell = subject.cell.map_or("CELL", |cell| cell.as_str());
        let advice = clip(&report.advice.replace(" CELL", &format!(" {cell}")), MAX_PARAGRAPH_BYTES);
        let mut commands: Vec<_> = commands.collect();
        commands.extend(verify_command(report));
        Self { report, verdict: verdict::words(report, task), message: message(report), advice, checks, commands }
    }

    /// The job summary, in at most `max_bytes`. The verdict and the next step are the last to be cut.
    pub fn markdown(&self, max_bytes: usize) -> String {
        let report = self.report;
        let mut head =
            format!("## {} {}\n\n{}\n", verdict::icon(report.result), text(&self.verdict), prose(&self.message));
        let mut next_step = format!("\n### Next step\n\n{}\n", prose(&self.advice));
        for (purpose, command) in &self.commands {
            next_step.push_str(&format!("\n{purpose}:\n\n```sh\n{command}\n```\n"));
        }
        if let Some(fleet) = &report.fleet {
            head.extend(fleet.gaps.iter().map(|gap| format!("\n⚠️ Not seen: {}\n", text(&clip(gap, MAX_CELL_BYTES)))));
            let cells = tables::cells(&fleet.cells, max_bytes.saturating_sub(head.len() + next_step.len()));
            return clip(&[head, next_step, cells].concat(), max_bytes);
        }
        if let Some(next) = report.next.filter(|_| !self.checks.is_empty() && !self.commands.is_empty()) {
            // The picture and the tables push the next step off a phone's screen.
            head.push_str(&format!("\n**Next: `{next}`.** The steps and the command are below the checks.\n"));
        }
        head.extend(report.picture.as_ref().map(|it| picture::mermaid(it, report.result == Outcome::Prepared)));
        head.push_str(&tables::timeline(&report.timeline));
        let mut tail = next_step + "\n### Record\n\n";
        tail.extend(self.record().iter().map(|(name, value)| format!("- {name}: {}\n", text(value))));
        let checks = tables::checks(&self.checks, max_bytes.saturating_sub(head.len() + tail.len()));
        clip(&[head, checks, tail].concat(), max_bytes)
    }

    /// The same for the job log, without the checks that passed.
    pub fn print(&self) {
        log::line("");
        log::line(&self.verdict);
        self.message.lines().for_each(|line| log::line(&format!("  {line}")));
        for check in self.checks.iter().filter(|check| !check.passed()) {
            log::line(&clip(&format!("  - {check}"), MAX_CELL_BYTES));
        }
        if let Some(fleet) = &self.report.fleet {
            fleet.gaps.iter().for_each(|gap| log::warning("cellfence: not seen", &clip(gap, MAX_CELL_BYTES)));
            let lines = table::aligned(status::HEADINGS, fleet.cells.iter().map(status::row));
            lines.iter().for_each(|line| log::line(&format!("  {line}")));
        }
        log::line(&format!("Next: {}", self.advice));
        for (purpose, command) in &self.commands {
            log::line(&format!("  {purpose}: {command}"));
        }
        if self.report.result.exit_code() != 0 {
            let title = format!(
                "cellfence {} ({})",
                self.report.result.as_str(),
                clip(self.report.reason.code(), MAX_CELL_BYTES)
            );
            log::error(&title, &format!("{} Next: {}", self.message.lines().next().unwrap_or_default(), self.advice));
        }
    }

    fn record(&self) -> Vec<(&'static str, String)> {
        let mut record = vec![("Reason", clip(self.report.reason.code(), MAX_CELL_BYTES))];
        if let Some(attempt) = &self.report.attempt {
            let expiry =
                if attempt.status.is_open() { format!(", expires {}", attempt.expires_at) } else { String::new() };
            record.push(("Attempt", format!("{} ({}{expiry})", attempt.id, attempt.status)));
            record.push(("Incarnation", attempt.incarnation.to_string()));
            record.push(("Fence commit", attempt.fence_commit.to_string()));
            record.push(("Plan SHA-256", attempt.plan_digest.to_string()));
            record.extend(attempt.operation.as_ref().map(|operation| ("Operation", operation.to_string())));
        }
        record
    }
}

/// A message that opens with a failed check gets the reason in plain words instead: the check is listed right below.
fn message(report: &Report) -> String {
    let mut failed = report.checks.iter().filter(|check| !check.passed());
    let rest = failed.find_map(|check| report.message.strip_prefix(&check.to_string()));
    let mut message = match rest {
        Some(rest) => format!("{}{}", report.reason.meaning(), rest.trim_start_matches('.')),
        None => report.message.clone(),
    };
    if let Some(commit) = &report.broker_commit
        && report.reason == Reason::WrongCommit
        && !message.contains(commit.as_str())
    {
        message.push_str(&format!(" The broker is at {commit}."));
    }
    clip(&message, MAX_PARAGRAPH_BYTES)
}

fn subject_after<'a>(request: &'a Request, report: &'a Report) -> Subject<'a> {
    let commit = report.broker_commit.as_ref().filter(|_| report.reason == Reason::WrongCommit);
    let repeats = report.next == Some(Next::Run(request.mode)) && request.mode != Mode::Prepare;
    // The id makes sure that what is applied is the plan that was shown. Later, a successor may have another id.
    let attempt_id = match report.result {
        Outcome::Prepared | Outcome::Fenced | Outcome::Aborted => report.attempt.as_ref().map(|attempt| &attempt.id),
        _ => request.attempt_id.as_ref().filter(|_| repeats && report.reason != Reason::AttemptMismatch),
    };
    Subject {
        cell: Some(&request.cell),
        commit: Some(Revision::Known(commit.unwrap_or(&request.fence_commit))),
        attempt_id,
    }
}

fn verify_command(report: &Report) -> Option<(String, String)> {
    let is_signed = report.evidence.as_ref().is_some_and(|evidence| evidence["signatures"][0].is_object());
    let AttemptSummary { id, cell, .. } = report.attempt.as_ref().filter(|_| is_signed)?;
    let verify =
        format!("cellfence evidence verify --key evidence.pub --cell {cell} --result {}", report.result.as_str());
    let command = format!("cellfence-ctl evidence {id} | {verify} -");
    Some(("To verify the signed evidence".to_owned(), command))
}
