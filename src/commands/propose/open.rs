//! Tells `status` of a proposal that is open already, so that it does not advise a second.

use std::time::Duration;

use cellfence_core::api::broker::{Mode, Next, PullRequestLink, Report};
use cellfence_github::api::GitHub;

use super::joined;

const DEADLINE: Duration = Duration::from_secs(5);

/// A job that may not read pull requests gets the report as it was.
pub(crate) async fn with_open_proposal(github: &GitHub, mut report: Report) -> Report {
    let Some(fleet) = report.fleet.as_mut().filter(|_| report.next == Some(Next::Propose)) else { return report };
    let Some(focus) = fleet.cells.iter().find(|view| Some(&view.cell) == fleet.focus.as_ref() && !view.called_off)
    else {
        return report;
    };
    let open = tokio::time::timeout(DEADLINE, async { github.open_pulls(&github.repository().await?).await }).await;
    let mut open = open.into_iter().flatten().flatten();
    let Some(pull) = open.find(|pull| [&focus.cell].into_iter().chain(&fleet.also).all(|it| pull.fences.contains(it)))
    else {
        return report;
    };
    let mode = if fleet.has_mode_fence { Mode::Fence } else { Mode::Drain };
    report.message +=
        &format!("\nPull request #{} proposes {} already: {}", pull.number, joined(&pull.fences), pull.url);
    Report {
        advice: format!("Have somebody else approve and merge #{}, then run `{mode}`.", pull.number),
        next: Some(Next::Run(mode)),
        pull_request: Some(PullRequestLink { number: pull.number, url: pull.url }),
        ..report
    }
}
