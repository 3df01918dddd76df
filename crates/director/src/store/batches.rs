//! Routine heartbeats, many to a commit. Any other is left untouched, for [`Store::answer`](super::Store::answer).

use std::{collections::HashMap, time::Duration};

use cellfence_core::api::director::HeartbeatAnswer;
use serde_json::{Value, json};
use sqlx::AnyPool;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout},
};

use super::{
    Dialect,
    heartbeats::{Judged, Pending},
};
use crate::Error;

const MAX_BEATS: usize = 500;
/// From one batch's start to the next one's, so that a busy director commits less often, not more.
const SPACING: Duration = Duration::from_millis(5);
/// A connection that hangs must not hold up every cell.
const DEADLINE: Duration = Duration::from_secs(5);

type Waiting = (Pending, oneshot::Sender<HeartbeatAnswer>);

#[derive(Clone)]
pub(super) struct Batches(mpsc::Sender<Waiting>);

impl Batches {
    pub(super) fn start(pool: AnyPool, dialect: &'static Dialect) -> Self {
        let (sender, queue) = mpsc::channel(MAX_BEATS);
        tokio::spawn(write_all(pool, dialect, queue));
        Self(sender)
    }

    /// The answer, once the heartbeat is committed. `None` if it was not.
    pub(super) async fn accept(&self, call: Pending) -> Option<HeartbeatAnswer> {
        let (reply, answer) = oneshot::channel();
        self.0.send((call, reply)).await.ok()?;
        answer.await.ok()
    }
}

async fn write_all(pool: AnyPool, dialect: &'static Dialect, mut queue: mpsc::Receiver<Waiting>) {
    let mut arrived = Vec::new();
    while queue.recv_many(&mut arrived, MAX_BEATS).await > 0 {
        let next = Instant::now() + SPACING;
        // Of two from one cell, only one stays.
        let mut batch: HashMap<_, _> = arrived.drain(..).map(|it| (it.0.call.cell.to_string(), it)).collect();
        match timeout(DEADLINE, write(&pool, dialect, &batch)).await.unwrap_or(Err(sqlx::Error::PoolTimedOut.into())) {
            Ok(accepted) => {
                for Judged { after, answer, .. } in accepted {
                    batch.remove(after.id.as_str()).zip(answer.ok()).map(|((_, reply), answer)| reply.send(answer));
                }
            }
            Err(error) => tracing::warn!(%error, "cannot write heartbeats together, so each is tried alone"),
        }
        drop(batch);
        sleep_until(next).await;
    }
}

async fn write(pool: &AnyPool, dialect: &Dialect, batch: &HashMap<String, Waiting>) -> Result<Vec<Judged>, Error> {
    let statements = &dialect.heartbeats;
    let cells = Value::from_iter(batch.keys().map(|cell| json!({ "cell": cell }))).to_string();
    let mut db = pool.begin_with(dialect.begin).await?;
    let lock = sqlx::query_scalar(statements.lock).bind(cells).bind(batch.len() as i64);
    let held: Vec<String> = lock.fetch_all(&mut *db).await?;
    let calls: Vec<&Pending> = held.iter().filter_map(|cell| Some(&batch.get(cell)?.0)).collect();
    let mut judged = statements.judge(&mut db, &calls).await?;
    judged.retain(Judged::is_routine);
    statements.write(&mut db, &judged).await?;
    db.commit().await?;
    Ok(judged)
}
