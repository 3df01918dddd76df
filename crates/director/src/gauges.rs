//! The fleet in a few numbers, for dashboards and alerts.

use cellfence_core::api::director::Standing;
use cellfence_service::metrics::Gauges;

use crate::store::Store;

const STANDINGS: [(&str, Standing); 4] = [
    ("open", Standing::Open),
    ("fencing", Standing::Fencing),
    ("fenced", Standing::Fenced),
    ("unproven", Standing::Unproven),
];

pub async fn read(store: Store) -> anyhow::Result<Gauges> {
    let census = store.census().await?;
    let with = |standing| census.iter().filter(move |group| group.standing == standing);
    let mut gauges = Gauges::default();
    gauges.set_by(
        "cells",
        "Cells by standing",
        "standing",
        STANDINGS.map(|(name, it)| (name, with(it).map(|group| group.cells).sum())),
    );
    let silent = with(Standing::Open).map(|group| group.silent).sum();
    gauges.set("silent_cells", "Open cells whose heartbeat is stale", silent);
    let attempts = census.iter().map(|group| group.open_attempts).sum();
    gauges.set("open_attempts", "Attempts that are pending or started", attempts);
    Ok(gauges)
}
