//! What to do next, with commands that are ready to paste.

use cellfence_core::api::broker::{AttemptSummary, Mode, Next, Outcome, Report};
use cellfence_core::{Reason, Status};
use cellfence_github::next_step::{Subject, Workflows};
use cellfence_process::log::clip;

use super::{MAX_PARAGRAPH_BYTES, is_signed};
use crate::action::Ended;
use crate::action::task::{Fence, Task};
use crate::commands::status;

pub(super) struct Step {
    pub advice: String,
    /// What each command is for, and the command.
    pub commands: Vec<(String, String)>,
}

/// Cells that need the same step share it. Those that are done need none while another is not.
pub(super) fn after(ended: &[Ended], workflows: &Workflows) -> Vec<Step> {
    let is_done =
        |it: &Ended| matches!(it.report.result, Outcome::Fenced | Outcome::Restored) && it.report.next.is_none();
    let mut groups: Vec<Vec<&Ended>> = Vec::new();
    for one in ended.iter().filter(|it| !is_done(it) || ended.iter().all(is_done)) {
        let is_alike = |group: &&mut Vec<&Ended>| {
            (&group[0].report.advice, group[0].report.next) == (&one.report.advice, one.report.next)
        };
        match groups.iter_mut().find(is_alike) {
            Some(group) => group.push(one),
            None => groups.push(vec![one]),
        }
    }
    groups.iter().map(|group| step(group, groups.len() > 1, workflows)).collect()
}

fn step(group: &[&Ended], names_its_cells: bool, workflows: &Workflows) -> Step {
    let first @ Ended { task, report, .. } = group[0];
    let mut subject = match task {
        Task::Fence(fence) => subject_after(fence, group),
        Task::Propose(request) => Subject { cells: request.cells.iter().collect(), ..status::subject(report) },
        _ => status::subject(report),
    };
    // The merge makes the newest commit, which an empty input stands for.
    subject.commit = subject.commit.filter(|_| first.pull_request.is_none());
    let is_restore = task.fence().is_some_and(|fence| fence.mode == Mode::Restore);
    let is_called_off = report.result == Outcome::Aborted || (report.reason == Reason::RunStopped && !is_restore);
    subject.unfence |= is_called_off || report.reason == Reason::StillInFenceSet;

    let when = if first.pull_request.is_some() { " after the merge" } else { "" };
    let mut steps = Vec::from_iter(report.next.map(|next| (format!("To run {next}{when}"), next)));
    // Only the engineer has all the inputs of a proposal that must be repeated.
    steps.retain(|(_, next)| !matches!((task, next), (Task::Propose(_), Next::Propose)));
    let is_pending = report.attempt().is_some_and(|attempt| attempt.status == Status::Pending);
    match report.result {
        Outcome::Prepared => steps.push(("To call it off instead".to_owned(), Next::Run(Mode::Abort))),
        _ if is_called_off && is_pending => steps.push(("To end its attempt".to_owned(), Next::Run(Mode::Abort))),
        _ if is_called_off => steps.push(("To take it out of the fence set".to_owned(), Next::Propose)),
        _ => {}
    }
    // The command names this workflow, which is no help if this workflow is what was refused.
    steps.retain(|_| report.reason != Reason::WrongWorkflow);
    let commands = steps.into_iter().filter_map(|(purpose, next)| Some((purpose, workflows.command(next, &subject)?)));
    let first_back = match task {
        Task::Propose(request) if report.result == Outcome::Proposed => {
            let subject = Subject { cells: request.unfenced.iter().collect(), ..subject };
            workflows.command(Next::Run(Mode::Restore), &subject).map(|it| (format!("To run restore{when}, first"), it))
        }
        _ => None,
    };
    let commands = first_back.into_iter().chain(commands).chain(verify_commands(group)).collect();

    // Advice names its commands with a placeholder; filled in, they can be pasted.
    let cell = if let [only] = subject.cells[..] { only.as_str() } else { "CELL" };
    let mut advice = clip(&report.advice.replace(" CELL", &format!(" {cell}")), MAX_PARAGRAPH_BYTES);
    if names_its_cells {
        advice = format!("{}: {advice}", Vec::from_iter(subject.cells.iter().map(|it| it.as_str())).join(", "));
    }
    Step { advice, commands }
}

fn subject_after<'a>(fence: &'a Fence, group: &[&'a Ended]) -> Subject<'a> {
    let Ended { commit, report, .. } = group[0];
    let commit = commit.as_ref().filter(|_| report.reason != Reason::WrongCommit).or(report.broker_commit.as_ref());
    let repeats = report.next == Some(Next::Run(fence.mode)) && fence.mode != Mode::Prepare;
    // The id makes sure that what is applied is the plan that was shown. Later, a successor may have another id.
    let attempt_id = match report.result {
        Outcome::Prepared | Outcome::Fenced | Outcome::Aborted => report.attempt().map(|attempt| &attempt.id),
        _ => fence.attempt_id.as_ref().filter(|_| repeats && report.reason != Reason::AttemptMismatch),
    };
    let cells = group.iter().filter_map(|it| Some(&it.task.fence()?.cell)).collect();
    Subject { cells, commit, attempt_id: attempt_id.filter(|_| group.len() == 1), force: fence.force, unfence: false }
}

fn verify_commands(group: &[&Ended]) -> Option<(String, String)> {
    let commands = Vec::from_iter(group.iter().filter_map(|it| verify_command(&it.report)));
    (!commands.is_empty()).then(|| ("To verify the signed evidence".to_owned(), commands.join("\n")))
}

fn verify_command(report: &Report) -> Option<String> {
    let AttemptSummary { id, cell, .. } = report.attempt().filter(|_| is_signed(report))?;
    let verify =
        format!("cellfence evidence verify --key evidence.pub --cell {cell} --result {}", report.result.as_str());
    Some(format!("cellfence-ctl evidence {id} | {verify} -"))
}
