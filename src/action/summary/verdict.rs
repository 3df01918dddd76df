//! The first line of a summary.

use cellfence_core::Reason;
use cellfence_core::api::broker::{Mode, Outcome, Report};
use cellfence_core::api::workspaces;

use crate::action::Ended;
use crate::action::task::{Fence, Task};

pub(super) fn words(report: &Report, ended: &[Ended]) -> String {
    match ended.first().map(|it| it.task) {
        _ if ended.len() > 1 => of_several(report.result, ended),
        None => "Invalid: nothing was sent".to_owned(),
        Some(Task::Fence(request)) => of_fence(report.result, request),
        Some(Task::Status { .. }) => of_status(report),
        Some(Task::Propose(_)) => of_proposal(report.result).to_owned(),
        Some(Task::Doctor(_)) => diagnosis(report).to_owned(),
        Some(Task::Workspaces { request, .. }) => workspaces_verdict(request.mode, report.result).to_owned(),
    }
}

fn of_fence(result: Outcome, Fence { mode, cell, .. }: &Fence) -> String {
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

fn of_several(result: Outcome, ended: &[Ended]) -> String {
    let (all, fenced) = (ended.len(), ended.iter().filter(|it| it.report.result == Outcome::Fenced).count());
    match result {
        Outcome::Fenced => format!("Fenced: all {all} cells are off"),
        Outcome::Refused => format!("Refused: this fence of {all} cells changed nothing"),
        _ => format!("Unfinished: {fenced} of {all} cells are fenced"),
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

fn of_status(report: &Report) -> String {
    let dead = report.fleet.iter().flat_map(|fleet| &fleet.cells).filter(|view| view.is_dead()).count();
    let word = if report.result == Outcome::Alarm { "Alarm" } else { "Observed" };
    match (report.result, &report.reason) {
        (Outcome::Alarm, Reason::FenceBroken) => "Alarm: a fence is broken".to_owned(),
        (Outcome::Alarm, Reason::LedgerRestored) => "Alarm: the director's database was restored".to_owned(),
        _ if report.fleet.as_ref().is_some_and(|fleet| fleet.director_down) => format!("{word}: the director is down"),
        _ if dead == 1 => format!("{word}: a cell is silent"),
        _ if dead > 1 => format!("{word}: {dead} cells are silent"),
        (Outcome::Observed, Reason::FleetPartlySeen) => "Observed in part: something is down".to_owned(),
        (Outcome::Observed, _) => "Observed: no fence is broken".to_owned(),
        (Outcome::Refused, _) => "Refused: the cells were not looked at".to_owned(),
        _ => "Unfinished: the cells could not be seen".to_owned(),
    }
}

fn workspaces_verdict(mode: workspaces::Mode, result: Outcome) -> &'static str {
    match result {
        Outcome::Observed => "Paused: the service can be deployed",
        Outcome::InSync if mode == workspaces::Mode::Forget => "Forgotten: nothing was destroyed",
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
