//! What `status` leads with: cells that have died, or a director that has.

use std::collections::BTreeMap;

use crate::{
    Reason,
    api::{
        broker::{Outcome, Report},
        fleet::CellView,
    },
};

const CELLS_NAMED_PER_ZONE: usize = 20;

/// One sentence that names them by zone. Empty if there is none.
pub(super) fn dead_cells(cells: &[CellView]) -> String {
    let mut zones: BTreeMap<Option<&str>, Vec<&str>> = BTreeMap::new();
    for view in cells.iter().filter(|view| view.is_dead()) {
        zones.entry(view.zone.as_deref()).or_default().push(view.cell.as_str());
    }
    let in_zone = |(zone, dead): (&Option<&str>, &Vec<&str>)| {
        let (named, more) = dead.split_at(dead.len().min(CELLS_NAMED_PER_ZONE));
        let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        let is_whole =
            dead.len() > 1 && cells.iter().all(|view| view.zone.as_deref() != *zone || view.healthy != Some(true));
        let place = zone.map(|zone| format!(" in {zone}{}", if is_whole { ", where no cell is healthy" } else { "" }));
        format!("{}{more}{}", named.join(", "), place.unwrap_or_default())
    };
    match Vec::from_iter(zones.iter().map(in_zone)).join("; ") {
        listed if listed.is_empty() => listed,
        listed => format!("Silent: {listed}."),
    }
}

pub fn with_director_down(mut seen: Report) -> Report {
    seen.fleet.iter_mut().for_each(|fleet| fleet.director_down = true);
    let message = "The director gives no answer. Every cell stops serving when its permit runs out, and nothing can be \
                   fenced until the director is back.";
    let advice = "Check the director and its database now, as the runbook \"The director is down\" says. Do not fence or \
                  restart cells. When it answers, run `status`.";
    Report { message: message.to_owned(), advice: advice.to_owned(), ..seen }
}

/// For the watch, to which dead cells or a dead director are as bad as a broken fence.
pub fn outage_as_alarm(seen: Report) -> Report {
    let reason = match &seen.fleet {
        _ if seen.result != Outcome::Observed => return seen,
        Some(fleet) if fleet.director_down => Reason::DirectorUnavailable,
        Some(fleet) if fleet.cells.iter().any(CellView::is_dead) => Reason::CellsSilent,
        _ => return seen,
    };
    Report { result: Outcome::Alarm, reason, ..seen }
}
