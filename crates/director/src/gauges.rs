//! The fleet in a few numbers, for dashboards and alerts.

use cellfence_core::api::director::{CellStatus, Standing};
use cellfence_service::metrics::Gauges;

use crate::store::{Overview, Store};

const STANDINGS: [(&str, Standing); 4] = [
    ("open", Standing::Open),
    ("fencing", Standing::Fencing),
    ("fenced", Standing::Fenced),
    ("unproven", Standing::Unproven),
];

pub async fn read(store: Store) -> anyhow::Result<Gauges> {
    let cells: Vec<CellStatus> = store.overview(None).await?.iter().map(Overview::status).collect();
    let with = |standing| cells.iter().filter(move |cell| cell.standing == standing);
    let mut gauges = Gauges::default();
    gauges.set_by("cells", "Cells by standing", "standing", STANDINGS.map(|(name, it)| (name, with(it).count())));
    let silent = with(Standing::Open).filter(|cell| !cell.healthy).count();
    gauges.set("silent_cells", "Open cells whose heartbeat is stale", silent);
    let attempts = cells.iter().filter(|cell| cell.open_attempt.is_some()).count();
    gauges.set("open_attempts", "Attempts that are pending or started", attempts);
    Ok(gauges)
}
