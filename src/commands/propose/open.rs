//! Finds a proposal that is open already, so that no summary advises a second.

use std::time::Duration;

use cellfence_core::api::broker::{Mode, Next, Report};
use cellfence_core::{CellId, Reason, api::fleet::CellView};
use cellfence_github::api::GitHub;

use super::joined;

const DEADLINE: Duration = Duration::from_secs(5);

/// For the report of `status`. Returns the pull request's URL.
pub(crate) async fn add_open_proposal(github: &GitHub, report: &mut Report) -> Option<String> {
    let fleet = report.fleet()?;
    let focus = fleet.cells.iter().find(|view| Some(&view.cell) == fleet.focus.as_ref() && !view.called_off)?;
    let cells = Vec::from_iter([&focus.cell].into_iter().chain(&fleet.also).cloned());
    advise_merge(github, report, &cells).await
}

/// For a `fence` that somebody started before the merge. Returns the pull request's URL.
pub(crate) async fn add_unmerged_proposal(github: &GitHub, report: &mut Report, cell: &CellId) -> Option<String> {
    if ![Reason::CellNotInIncident, Reason::NotInFenceSet].contains(&report.reason) {
        return None;
    }
    advise_merge(github, report, std::slice::from_ref(cell)).await
}

/// A job that may not read pull requests keeps the report as it was.
async fn advise_merge(github: &GitHub, report: &mut Report, cells: &[CellId]) -> Option<String> {
    if report.next != Some(Next::Propose) {
        return None;
    }
    let open = tokio::time::timeout(DEADLINE, async { github.open_pulls(&github.repository().await?).await }).await;
    let mut open = open.into_iter().flatten().flatten();
    let pull = open.find(|pull| cells.iter().all(|cell| pull.fences().contains(cell)))?;
    if tokio::time::timeout(DEADLINE, github.conflicts(pull.number)).await.is_ok_and(|it| it.unwrap_or(false)) {
        report.message += &format!("\nPull request #{} conflicts with a later merge, so propose again.", pull.number);
        return None;
    }
    report.message +=
        &format!("\nPull request #{} proposes {} already: {}", pull.number, joined(pull.fences()), pull.html_url);
    let is_stranded = |view: &CellView| cells.contains(&view.cell) && view.zone_down && view.unserved > 0;
    let mode =
        if report.fleet().is_some_and(|it| it.cells.iter().any(is_stranded)) { Mode::Release } else { Mode::Fence };
    report.advice = format!("Have somebody else approve and merge #{}, then run `{mode}`.", pull.number);
    report.next = Some(Next::Run(mode));
    Some(pull.html_url)
}
