//! The fleet in a few numbers, for dashboards and alerts.

use std::time::Duration;

use axum::extract::State;
use cellfence_core::{
    api::director::{CellStatus, Standing},
    fences::{life::Condition, status::MAX_CELLS_IN_A_RUN},
};
use cellfence_service::metrics::Gauges;
use tokio::time::timeout;

use crate::Error;
use crate::store::{Overview, Store};

/// Several censuses, so that the alert sees a failover even if the cell has healed since.
const RECENT: Duration = Duration::from_secs(300);
/// Prometheus gives up on a scrape after 10 s.
const SCRAPE_DEADLINE: Duration = Duration::from_secs(5);

struct Counts {
    silent_cells: usize,
    broken_fences: usize,
    unserved_keys: usize,
}

impl Counts {
    fn of(cells: &[CellStatus]) -> Self {
        let count = |wanted: &[Condition]| cells.iter().filter(|cell| wanted.contains(&cell.condition)).count();
        Self {
            silent_cells: count(&[Condition::Silent, Condition::Refused]),
            broken_fences: count(&[Condition::Broken]),
            unserved_keys: cells.iter().map(|cell| cell.unserved as usize).sum(),
        }
    }
}

/// If they cannot be read, the scrape has no gauges, and never old ones.
pub(crate) async fn scrape(State(store): State<Store>) -> Gauges {
    let read = timeout(SCRAPE_DEADLINE, read(store)).await.unwrap_or(Err(sqlx::Error::PoolTimedOut.into()));
    read.inspect_err(|error| tracing::warn!(%error, "cannot read the gauges")).unwrap_or_default()
}

async fn read(store: Store) -> Result<Gauges, Error> {
    let cells = store.census().await?;
    let (counts, mut gauges) = (Counts::of(&cells), Gauges::default());
    let by_standing = Standing::ALL.map(|it| (it.as_str(), cells.iter().filter(|cell| cell.standing == it).count()));
    gauges.set_by("cells", "Cells by standing", "standing", by_standing);
    gauges.set("silent_cells", "Open cells whose heartbeat is stale", counts.silent_cells);
    gauges.set("broken_fences", "Fences that have an alarm", counts.broken_fences);
    gauges.set("unserved_keys", "Keys on a cell that does not serve them", counts.unserved_keys);
    let attempts = cells.iter().filter(|cell| cell.open_attempt.is_some()).count();
    gauges.set("open_attempts", "Attempts that are pending or started", attempts);
    let restored = usize::from(store.is_restored().await?);
    gauges.set("ledger_restored", "1 while a restored database waits for `cellfence-ctl recover`", restored);
    Ok(gauges)
}

/// The module's alerts read this line, and its absence.
pub async fn log(store: Store) -> Result<(), Error> {
    let cells = store.overview(None).await?;
    let statuses = Vec::from_iter(cells.iter().map(Overview::status));
    let Counts { silent_cells, broken_fences, unserved_keys } = Counts::of(&statuses);
    let recent_failovers = cells.iter().filter_map(Overview::since_failover).filter(|age| *age < RECENT).count();
    let (oldest_attempt_seconds, ledger_restored) =
        (store.oldest_attempt().await?.as_secs(), store.is_restored().await?);
    let unwatched_seconds = store.unwatched().await?.unwrap_or_default().as_secs();
    // The alert's text has this in its command.
    let silent = statuses.iter().filter(|cell| cell.condition == Condition::Silent).take(MAX_CELLS_IN_A_RUN);
    let silent = Vec::from_iter(silent.map(|it| it.cell.as_str())).join(" ");
    tracing::info!(
        silent_cells,
        silent,
        broken_fences,
        unserved_keys,
        recent_failovers,
        oldest_attempt_seconds,
        unwatched_seconds,
        ledger_restored,
        "census"
    );
    Ok(())
}
