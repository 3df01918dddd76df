//! How a run ended, for somebody with ten seconds: the verdict, the checks with failures first, the next step.

use cellfence_core::api::broker::{Mode, Outcome, Report, Request};
use cellfence_core::{Check, CheckStatus, Reason};

use super::next_step::Workflow;
use super::task::Task;
use crate::log;
use crate::markdown::{clip, prose, text};

/// With these two bounds only the table of checks can outgrow a summary.
const MAX_PARAGRAPH_BYTES: usize = 8 << 10;
const MAX_CELL_BYTES: usize = 2 << 10;
const CUT_NOTICE: &str = "\nMore checks are left out, because GitHub limits a summary to 1 MiB.\n";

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
    pub fn new(report: &'a Report, origin: Option<(&Task, &Workflow)>) -> Self {
        let is_doctor = matches!(origin, Some((Task::Doctor(_), _)));
        let is_about_workspaces = matches!(origin, Some((Task::Workspaces { .. }, _)));
        let origin = origin.and_then(|(task, workflow)| Some((task.fence()?, workflow)));
        // A finding shows its code, which leads to its fix in the message.
        let labelled = |check: &Check| match is_doctor && !check.passed() {
            true => Check { name: format!("{} ({})", check.name, check.reason), ..check.clone() },
            false => check.clone(),
        };
        let mut checks: Vec<_> = report.checks.iter().map(labelled).collect();
        checks.sort_by_key(|check| (check.passed(), !check.failed()));
        let mut commands = Vec::new();
        // The command names this workflow, which is no help if this workflow is what was refused.
        if let Some((request, workflow)) = origin.filter(|_| report.reason != Reason::WrongWorkflow) {
            commands
                .extend(report.next.map(|mode| (format!("To run {mode}"), workflow.command(mode, request, report))));
            if report.result == Outcome::Prepared {
                commands.push(("To call it off instead".to_owned(), workflow.command(Mode::Abort, request, report)));
            }
        }
        let message = message(report);
        let verdict = if is_doctor {
            diagnosis(report).to_owned()
        } else if is_about_workspaces {
            workspaces_verdict(report.result).to_owned()
        } else {
            verdict(report.result, origin.map(|(request, _)| request))
        };
        // Advice names its commands with a placeholder; filled in, they can be pasted.
        let cell = origin.map_or("CELL", |(request, _)| request.cell.as_str());
        let advice = clip(&report.advice.replace(" CELL", &format!(" {cell}")), MAX_PARAGRAPH_BYTES);
        Self { report, verdict, message, advice, checks, commands }
    }

    /// The job summary, in at most `max_bytes`. The verdict and the next step are the last to be cut.
    pub fn markdown(&self, max_bytes: usize) -> String {
        let mut head = format!("## {} {}\n\n{}\n", icon(self.report.result), text(&self.verdict), prose(&self.message));
        if let Some(mode) = self.report.next.filter(|_| !self.checks.is_empty() && !self.commands.is_empty()) {
            // A full table pushes the next step off the screen.
            head.push_str(&format!("\n**Next: `{mode}`.** The steps and the command are below the checks.\n"));
        }
        let mut tail = format!("\n### Next step\n\n{}\n", prose(&self.advice));
        for (purpose, command) in &self.commands {
            tail.push_str(&format!("\n{purpose}:\n\n```sh\n{command}\n```\n"));
        }
        tail.push_str("\n### Record\n\n");
        tail.extend(self.record().iter().map(|(name, value)| format!("- {name}: {}\n", text(value))));
        let table = self.table(max_bytes.saturating_sub(head.len() + tail.len()));
        clip(&[head, table, tail].concat(), max_bytes)
    }

    /// The same for the job log, without the checks that passed.
    pub fn print(&self) {
        log::line("");
        log::line(&self.verdict);
        self.message.lines().for_each(|line| log::line(&format!("  {line}")));
        for check in self.checks.iter().filter(|check| !check.passed()) {
            log::line(&clip(&format!("  - {check}"), MAX_CELL_BYTES));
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

    fn table(&self, max_bytes: usize) -> String {
        if self.checks.is_empty() {
            return String::new();
        }
        let mut table =
            format!("\n### Checks: {}\n\n| | Check | Expected | Observed |\n|---|---|---|---|\n", self.tally());
        for check in &self.checks {
            let mark = match check.status {
                CheckStatus::Failed => "❌ failed",
                CheckStatus::Unknown => "❓ unknown",
                CheckStatus::Passed => "✅",
            };
            let [name, expected, observed] =
                [&check.name, &check.expected, &check.observed].map(|it| text(&clip(it, MAX_CELL_BYTES)));
            let row = format!("| {mark} | {name} | {expected} | {observed} |\n");
            if table.len() + row.len() + CUT_NOTICE.len() > max_bytes {
                return table + CUT_NOTICE;
            }
            table.push_str(&row);
        }
        table
    }

    fn tally(&self) -> String {
        let kinds =
            [(CheckStatus::Failed, "failed"), (CheckStatus::Unknown, "unknown"), (CheckStatus::Passed, "passed")];
        let counts =
            kinds.map(|(status, word)| (self.checks.iter().filter(|check| check.status == status).count(), word));
        counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| format!("{count} {word}"))
            .collect::<Vec<_>>()
            .join(", ")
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

fn verdict(result: Outcome, request: Option<&Request>) -> String {
    let (mode, cell) = request.map_or(("run", "the cell"), |request| (request.mode.as_str(), request.cell.as_str()));
    match result {
        Outcome::Prepared => format!("Prepared: {cell} is ready to fence, and is not fenced yet"),
        Outcome::Fenced => format!("Fenced: {cell} is off"),
        Outcome::Aborted => format!("Aborted: the fence of {cell} was called off"),
        Outcome::Observed => format!("Observed: {cell} is not fenced"),
        Outcome::Refused => format!("Refused: this {mode} of {cell} changed nothing"),
        Outcome::Invalid => "Invalid: nothing was sent".to_owned(),
        Outcome::InSync | Outcome::Drifted | Outcome::Failed => workspaces_verdict(result).to_owned(),
        Outcome::Unfinished => format!("Unfinished: do not treat {cell} as fenced yet"),
    }
}

fn workspaces_verdict(result: Outcome) -> &'static str {
    match result {
        Outcome::InSync => "In sync: every workspace matches its claim",
        Outcome::Drifted => "Drifted: a workspace differs from its claim",
        Outcome::Failed => "Failed: a workspace needs attention",
        Outcome::Refused => "Refused: this run changed no workspace",
        _ => "Unfinished: not every workspace has been dealt with",
    }
}

fn diagnosis(report: &Report) -> &'static str {
    match report.reason {
        Reason::NoFindings => "Observed: doctor found nothing that would stop a fence",
        Reason::DoctorFindings => "Refused: doctor has findings",
        _ if report.result == Outcome::Refused => "Refused: doctor could not check the cells",
        _ => "Unfinished: doctor has not checked every cell",
    }
}

fn icon(result: Outcome) -> &'static str {
    match result {
        Outcome::Fenced | Outcome::InSync => "✅",
        Outcome::Drifted => "⚠️",
        Outcome::Failed => "❌",
        Outcome::Prepared | Outcome::Observed => "📋",
        Outcome::Aborted => "↩️",
        Outcome::Refused | Outcome::Invalid => "⛔",
        Outcome::Unfinished => "⏳",
    }
}
