//! `cellfence-ctl audit`: the director's trail, oldest first.

use cellfence_client::director::{Director, Error};
use cellfence_core::{CellId, api::audit::Entry};

const HEADINGS: [&str; 6] = ["number", "time", "cell", "who", "what", "detail"];

/// The last `count` entries.
pub(super) async fn entries(director: &Director, cell: Option<&CellId>, count: usize) -> Result<Vec<Entry>, Error> {
    let filter = cell.map(|cell| format!("&cell={cell}")).unwrap_or_default();
    let mut entries: Vec<Entry> = Vec::new();
    while entries.len() < count {
        let before = entries.last().map_or(i64::MAX.unsigned_abs(), |entry| entry.number);
        let page: Vec<Entry> = director.get(&format!("/v1/audit?before={before}{filter}")).await?;
        if page.is_empty() {
            break;
        }
        entries.extend(page);
    }
    entries.truncate(count);
    entries.reverse();
    Ok(entries)
}

pub(super) fn render(entries: &[Entry]) -> String {
    let row = |Entry { number, at, account, event }: &Entry| {
        let reason = event.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        [
            number.to_string(),
            at.to_string(),
            event.cell.as_ref().map(ToString::to_string).unwrap_or_default(),
            event.actor.as_ref().unwrap_or(account).clone(),
            format!("{}{reason}", event.action.words()),
            event.detail.clone(),
        ]
    };
    cellfence_process::table::aligned(HEADINGS, entries.iter().map(row)).join("\n")
}
