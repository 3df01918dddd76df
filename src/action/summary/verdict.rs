//! The first line of a summary.

use cellfence_core::Reason;
use cellfence_core::api::broker::{Mode, Outcome, Report, Request};

use crate::action::task::Task;

pub(super) fn words(report: &Report, task: Option<&Task>) -> String {
    match task {
        None => "Invalid: nothing was sent".to_owned(),
        Some(Task::Fence(request)) => of_fence(report.result, request),
        Some(Task::Status(_)) => of_status(report).to_owned(),
        Some(Task::Propose(_)) => of_proposal(report.result).to_owned(),
        Some(Task::Doctor(_)) => diagnosis(report).to_owned(),
        Some(Task::Workspaces { .. }) => workspaces_verdict(report.result).to_owned(),
    }
}

fn of_fence(result: Outcome, Request { mode, cell, .. }: &Request) -> String {
    match result {
        Outcome::Drained => format!("Drained: {cell} takes no more work"),
        Outcome::Prepared => format!("Prepared: {cell} is ready to fence, and is not fenced yet"),
        Outcome::Fenced => format!("Fenced: {cell} is off"),
        Outcome::Aborted => format!("Aborted: the fence of {cell} was called off"),
        Outcome::Observed => format!("Observed: {cell} is not fenced"),
        Outcome::Refused => format!("Refused: this {mode} of {cell} changed nothing"),
        _ if *mode == Mode::Drain => format!("Unfinished: {cell} is not drained yet"),
        _ => format!("Unfinished: do not treat {cell} as fenced yet"),
    }
}

fn of_proposal(result: Outcome) -> &'static str {
    match result {
        Outcome::Proposed => "Proposed: the pull request needs an approval and a merge",
        Outcome::Observed => "Observed: there is nothing to propose",
        Outcome::Refused => "Refused: no pull request was opened",
        _ => "Unfinished: the pull request may not be open yet",
    }
}

fn of_status(report: &Report) -> &'static str {
    match (report.result, &report.reason) {
        (Outcome::Alarm, _) => "Alarm: a fence is broken",
        (Outcome::Observed, Reason::FleetPartlySeen) => "Observed in part: something is down",
        (Outcome::Observed, _) => "Observed: no fence is broken",
        (Outcome::Refused, _) => "Refused: the cells were not looked at",
        _ => "Unfinished: the cells could not be seen",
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

pub(super) fn icon(result: Outcome) -> &'static str {
    match result {
        Outcome::Fenced | Outcome::InSync => "✅",
        Outcome::Drifted => "⚠️",
        Outcome::Failed => "❌",
        Outcome::Alarm => "🚨",
        Outcome::Prepared | Outcome::Observed | Outcome::Proposed | Outcome::Drained => "📋",
        Outcome::Aborted => "↩️",
        Outcome::Refused | Outcome::Invalid => "⛔",
        Outcome::Unfinished => "⏳",
    }
}
