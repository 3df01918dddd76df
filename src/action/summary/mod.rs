//! How a run ended, for somebody with ten seconds: the verdict, the cause, the next step, and only then the details.

mod picture;
mod steps;
mod tables;
mod verdict;

use cellfence_core::api::broker::{Answer, Outcome, Report};
use cellfence_core::{Check, Reason, blocking};
use cellfence_github::markdown::{prose, text};
use cellfence_github::next_step::Workflows;
use cellfence_process::log::clip;
use cellfence_process::{log, table};

use self::steps::Step;
use super::Ended;
use super::task::Task;
use crate::commands::status;

/// With these two bounds only the tables can outgrow a summary.
const MAX_PARAGRAPH_BYTES: usize = 8 << 10;
const MAX_CELL_BYTES: usize = 2 << 10;

pub(super) struct Summary<'a> {
    report: &'a Report,
    /// Empty unless the run was for several cells.
    cells: &'a [Ended<'a>],
    verdict: String,
    message: String,
    checks: Vec<Check>,
    steps: Vec<Step>,
    /// Of a proposal's pull request, or of the page that opens it.
    link: Option<&'a str>,
}

impl<'a> Summary<'a> {
    /// `origin` is absent when the inputs could not be read.
    pub fn new(report: &'a Report, origin: Option<(&'a [Ended<'a>], &Workflows)>) -> Self {
        let ended = origin.map(|(ended, _)| ended).unwrap_or_default();
        let steps = match origin {
            Some((ended, workflows)) => steps::after(ended, workflows),
            None => vec![Step { advice: clip(&report.advice, MAX_PARAGRAPH_BYTES), commands: Vec::new() }],
        };
        Self {
            report,
            cells: if ended.len() > 1 { ended } else { &[] },
            verdict: verdict::words(report, ended),
            message: Vec::from_iter(report.lead().into_iter().chain([message(report)])).join("\n"),
            checks: sorted_checks(report, ended.first().map(|it| it.task)),
            steps,
            link: ended
                .first()
                .and_then(|it| it.pull_request.as_deref())
                .filter(|_| report.result == Outcome::Proposed),
        }
    }

    /// The job summary, in at most `max_bytes`. The verdict and the next step are the last to be cut.
    pub fn markdown(&self, max_bytes: usize) -> String {
        let report = self.report;
        let mut page =
            format!("## {} {}\n\n{}\n", verdict::icon(report.result), text(&self.verdict), prose(&self.message));
        let gaps = report.fleet().into_iter().flat_map(|fleet| &fleet.gaps);
        page.extend(gaps.map(|gap| format!("\n⚠️ Not seen: {}\n", text(&clip(gap, MAX_CELL_BYTES)))));
        page.push_str(&tables::results(self.cells));
        page.push_str("\n### Next step\n");
        page.extend(self.link.map(|url| format!("\n**[Open the pull request](<{url}>)**\n")));
        for Step { advice, commands } in &self.steps {
            page.push_str(&format!("\n{}\n", prose(advice)));
            page.extend(commands.iter().map(|(purpose, command)| format!("\n{purpose}:\n\n```sh\n{command}\n```\n")));
        }
        let room = max_bytes.saturating_sub(page.len());
        match (report.fleet(), self.cells) {
            (Some(fleet), _) => page.push_str(&tables::cells(&fleet.cells, room)),
            (None, []) => page.push_str(&details(report, &self.checks, room)),
            (None, cells) => {
                for Ended { task, report, .. } in cells {
                    let heading = format!("\n## {}\n", text(task.fence().map_or("", |it| it.cell.as_str())));
                    let room = (room / cells.len()).saturating_sub(heading.len());
                    page.extend([heading, details(report, &sorted_checks(report, Some(task)), room)]);
                }
            }
        }
        clip(&page, max_bytes)
    }

    /// The same for the job log, without the checks that passed.
    pub fn print(&self) {
        log::line("");
        log::line(&self.verdict);
        self.message.lines().for_each(|line| log::line(&format!("  {line}")));
        for [cell, result, why, _] in self.cells.iter().map(tables::result_row) {
            log::line(&format!("  {cell}: {result}: {why}"));
        }
        for check in self.checks.iter().filter(|check| !check.passed()) {
            log::line(&clip(&format!("  - {check}"), MAX_CELL_BYTES));
        }
        if let Some(fleet) = self.report.fleet() {
            fleet
                .gaps
                .iter()
                .for_each(|gap| log::annotate("warning", "cellfence: not seen", &clip(gap, MAX_CELL_BYTES)));
            let lines = table::aligned(status::HEADINGS, fleet.cells.iter().map(status::row));
            lines.iter().for_each(|line| log::line(&format!("  {line}")));
        }
        self.link.iter().for_each(|url| log::line(&format!("Link: {url}")));
        for Step { advice, commands } in &self.steps {
            log::line(&format!("Next: {advice}"));
            for (purpose, command) in commands {
                command.lines().for_each(|command| log::line(&format!("  {purpose}: {command}")));
            }
        }
        if self.report.result.exit_code() != 0 {
            let title = format!(
                "cellfence {} ({})",
                self.report.result.as_str(),
                clip(self.report.reason.code(), MAX_CELL_BYTES)
            );
            let advice = self.steps.first().map_or("", |step| &step.advice);
            log::annotate(
                "error",
                &title,
                &format!("{} Next: {advice}", self.message.lines().next().unwrap_or_default()),
            );
        }
    }
}

/// The failed ones first.
fn sorted_checks(report: &Report, task: Option<&Task>) -> Vec<Check> {
    // A finding shows its code, which leads to its fix in the message.
    let labelled = |check: &Check| match matches!(task, Some(Task::Doctor(_))) && !check.passed() {
        true => Check { name: format!("{} ({})", check.name, check.reason), ..check.clone() },
        false => check.clone(),
    };
    let mut checks: Vec<_> = report.checks.iter().map(labelled).collect();
    checks.sort_by_key(|check| (check.passed(), !check.failed()));
    checks
}

fn details(report: &Report, checks: &[Check], max_bytes: usize) -> String {
    let (picture, timeline) = report.fence().map(|it| (it.picture.as_ref(), &it.timeline[..])).unwrap_or_default();
    let picture = picture.map(|it| picture::mermaid(it, report.result == Outcome::Prepared));
    let mut rest = picture.unwrap_or_default() + &tables::timeline(timeline) + "\n### Record\n\n";
    rest.extend(record(report).iter().map(|(name, value)| format!("- {name}: {}\n", text(value))));
    tables::checks(checks, max_bytes.saturating_sub(rest.len())) + &rest
}

fn record(report: &Report) -> Vec<(&'static str, String)> {
    let mut record = vec![("Reason", clip(report.reason.code(), MAX_CELL_BYTES))];
    // Any other attempt is of an earlier incident.
    let is_its_subject = matches!(report.result, Outcome::Fenced | Outcome::Restored | Outcome::Aborted)
        || matches!(report.reason, Reason::AlreadyFenced | Reason::FenceBroken);
    if let Some(attempt) = report.attempt().filter(|it| it.status.is_open() || is_its_subject) {
        let expiry = if attempt.status.is_open() { format!(", expires {}", attempt.expires_at) } else { String::new() };
        record.push(("Attempt", format!("{} ({}{expiry})", attempt.id, attempt.status)));
        record.push(("Incarnation", attempt.incarnation.to_string()));
        record.push(("Fence commit", attempt.fence_commit.to_string()));
        record.push(("Plan SHA-256", attempt.plan_digest.to_string()));
        record.extend(attempt.operation.as_ref().map(|operation| ("Operation", operation.to_string())));
    }
    record
}

/// If a check gave the reason, the message's first line gives way to the reason in plain words: the check is listed
/// right below.
fn message(report: &Report) -> String {
    let gave_the_reason = |check: &Check| check.reason == report.reason || report.reason == Reason::FenceBroken;
    let mut message = report.message.clone();
    // These list several things that are wrong, so their first line is a tally.
    let is_tally = report.result == Outcome::Invalid || matches!(report.answer, Answer::Workspaces(_));
    if !is_tally && blocking(&report.checks).is_some_and(gave_the_reason) {
        message = Vec::from_iter([report.reason.meaning()].into_iter().chain(message.lines().skip(1))).join("\n");
    }
    if let Some(commit) = &report.broker_commit
        && report.reason == Reason::WrongCommit
    {
        message.push_str(&format!(" The broker is at {commit}."));
    }
    clip(&message, MAX_PARAGRAPH_BYTES)
}

fn is_signed(report: &Report) -> bool {
    report.evidence().is_some_and(|evidence| evidence["signatures"][0].is_object())
}
