//! One answer for a `fence` of several cells.

use cellfence_core::Reason;
use cellfence_core::api::broker::{Outcome, Report};

use super::Ended;

/// It is `fenced` only if all are, and `refused` only if nothing changed. The first cell with something left to do
/// gives the reason and the next step.
pub(super) fn overall(ended: &[Ended]) -> Report {
    if let [only] = ended {
        return only.report.clone();
    }
    let (fenced, others): (Vec<_>, Vec<_>) = ended.iter().partition(|it| it.report.result == Outcome::Fenced);
    let names = |cells: &[&Ended]| {
        Vec::from_iter(cells.iter().filter_map(|it| Some(it.task.fence()?.cell.as_str()))).join(", ")
    };
    let result = match () {
        () if others.is_empty() => Outcome::Fenced,
        () if ended.iter().all(|it| it.report.result == Outcome::Refused) => Outcome::Refused,
        () => Outcome::Unfinished,
    };
    let lines = [("Not fenced", &others), ("Fenced", &fenced)].into_iter().filter(|(_, cells)| !cells.is_empty());
    let message = Vec::from_iter(lines.map(|(what, cells)| format!("{what}: {}.", names(cells)))).join("\n");
    let lead = others.first().copied().or(ended.iter().find(|it| it.report.next.is_some())).map(|it| &it.report);
    let report = Report::new(result, lead.map_or(Reason::Attested, |it| it.reason.clone()), message);
    Report {
        next: lead.and_then(|it| it.next),
        advice: lead.map_or(report.advice.clone(), |it| it.advice.clone()),
        ..report
    }
}
