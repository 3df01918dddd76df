//! The fleet in a few numbers, for dashboards and alerts.

use cellfence_core::api::director::Standing;
use cellfence_service::metrics::Gauges;

use crate::store::Store;

pub async fn read(store: Store) -> anyhow::Result<Gauges> {
    let census = store.census().await?;
    let with = |standing| census.iter().filter(move |group| group.standing == standing);
    let mut gauges = Gauges::default();
    gauges.set_by(
        "cells",
        "Cells by standing",
        "standing",
        Standing::ALL.map(|it| (it.as_str(), with(it).map(|group| group.cells).sum())),
    );
    let silent = with(Standing::Open).map(|group| group.silent).sum();
    gauges.set("silent_cells", "Open cells whose heartbeat is stale", silent);
    let attempts = census.iter().map(|group| group.open_attempts).sum();
    gauges.set("open_attempts", "Attempts that are pending or started", attempts);
    let restored = usize::from(store.is_restored().await?);
    gauges.set("ledger_restored", "1 while a restored database waits for `cellfence-ctl recover`", restored);
    Ok(gauges)
}

/// One log line with the numbers that alerts need.
pub async fn log(store: &Store) -> anyhow::Result<()> {
    let census = store.census().await?;
    let silent_cells: usize = census.iter().filter(|it| it.standing == Standing::Open).map(|it| it.silent).sum();
    let (broken_fences, oldest_attempt) = store.troubles().await?;
    let (oldest_attempt_seconds, ledger_restored) = (oldest_attempt.as_secs(), store.is_restored().await?);
    tracing::info!(silent_cells, broken_fences, oldest_attempt_seconds, ledger_restored, "census");
    Ok(())
}
