//! The usual heartbeat, many to a commit: from an open cell, in a known incarnation, with no work to hand back.
//!
//! Any other is left untouched, for [`Store::heartbeat`] to judge alone.

use std::{collections::HashMap, time::Duration};

use cellfence_core::{CellId, api::director::Heartbeat};
use serde_json::{Value, json};
use sqlx::AnyPool;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout},
};

use super::Dialect;

const MAX_BEATS: usize = 500;
/// From one batch's start to the next one's, so that a busy director commits less often, not more.
const SPACING: Duration = Duration::from_millis(5);
/// A connection that hangs must not hold up every cell.
const DEADLINE: Duration = Duration::from_secs(5);

/// `$beats` is a table of the elements of the JSON array `$1`. The limit tells the planner that they are few.
macro_rules! statements {
    (beats: $beats:literal, lock: $lock:literal, now: $now:expr) => {
        batches::Statements {
            lock: concat!(
                "SELECT id FROM cells WHERE id IN (SELECT value ->> 'cell' FROM ",
                $beats,
                " LIMIT $2) ",
                $lock
            ),
            accept: concat!(
                "UPDATE cells SET incarnation = beat ->> 'incarnation', contact_incarnation = beat ->> 'incarnation',
                    instance_id = beat ->> 'instance_id', contact_instance_id = beat ->> 'instance_id',
                    origin = beat ->> 'origin', leases = CAST(beat ->> 'leases' AS BIGINT),
                    connections = CAST(beat ->> 'connections' AS BIGINT), capacity = CAST(beat ->> 'capacity' AS BIGINT),
                    own_assignments = CAST(beat ->> 'assignments' AS BIGINT), heartbeat_at = moment, contact_at = moment
                FROM (SELECT value AS beat FROM ",
                $beats,
                " LIMIT $2) AS beats, (SELECT (",
                $now,
                ") AS moment) AS clock
                WHERE id = beat ->> 'cell' AND fencing = 0 AND closed IS NULL
                    AND (SELECT refused FROM incarnations i
                        WHERE i.cell = cells.id AND i.incarnation = beat ->> 'incarnation') = 0
                    AND (SELECT 1 FROM assignments a WHERE a.cell = cells.id AND a.migrating_to IS NOT NULL LIMIT 1) IS NULL
                RETURNING id, admitting"
            ),
        }
    };
}
pub(super) use statements;

pub(super) struct Statements {
    /// Passes over a row that is held, so a batch waits for nobody.
    pub lock: &'static str,
    /// A statement of its own, so that it sees all that was committed before the rows were taken.
    pub accept: &'static str,
}

struct Waiting {
    cell: CellId,
    beat: Value,
    admitting: oneshot::Sender<bool>,
}

#[derive(Clone)]
pub(super) struct Batches(mpsc::Sender<Waiting>);

impl Batches {
    pub(super) fn start(pool: AnyPool, dialect: &'static Dialect) -> Self {
        let (sender, queue) = mpsc::channel(MAX_BEATS);
        tokio::spawn(write_all(pool, dialect, queue));
        Self(sender)
    }

    /// Whether the cell is admitting, once the heartbeat is committed. `None` if it was not.
    pub(super) async fn accept(&self, cell: &CellId, beat: &Heartbeat) -> Option<bool> {
        let ((admitting, answer), mut beat) = (oneshot::channel(), json!(beat));
        beat["cell"] = json!(cell);
        self.0.send(Waiting { cell: cell.clone(), beat, admitting }).await.ok()?;
        answer.await.ok()
    }
}

async fn write_all(pool: AnyPool, dialect: &'static Dialect, mut queue: mpsc::Receiver<Waiting>) {
    let mut arrived = Vec::new();
    while queue.recv_many(&mut arrived, MAX_BEATS).await > 0 {
        let next = Instant::now() + SPACING;
        // Of two from one cell, only one stays.
        let mut batch: HashMap<_, _> = arrived.drain(..).map(|it| (it.cell.to_string(), it)).collect();
        match timeout(DEADLINE, write(&pool, dialect, &batch)).await.unwrap_or(Err(sqlx::Error::PoolTimedOut)) {
            Ok(accepted) => {
                for (cell, admitting) in accepted {
                    batch.remove(&cell).map(|waiting| waiting.admitting.send(admitting != 0));
                }
            }
            Err(error) => tracing::warn!(%error, "cannot write heartbeats together, so each is tried alone"),
        }
        drop(batch);
        sleep_until(next).await;
    }
}

async fn write(
    pool: &AnyPool,
    dialect: &Dialect,
    batch: &HashMap<String, Waiting>,
) -> Result<Vec<(String, i64)>, sqlx::Error> {
    let (statements, count) = (&dialect.batches, batch.len() as i64);
    let cells = Value::from_iter(batch.keys().map(|cell| json!({ "cell": cell }))).to_string();
    let mut db = pool.begin_with(dialect.begin).await?;
    let held: Vec<String> = sqlx::query_scalar(statements.lock).bind(cells).bind(count).fetch_all(&mut *db).await?;
    let beats = Value::from_iter(held.iter().filter_map(|cell| Some(batch.get(cell)?.beat.clone()))).to_string();
    let accepted = sqlx::query_as(statements.accept).bind(beats).bind(count).fetch_all(&mut *db).await?;
    db.commit().await?;
    Ok(accepted)
}
