//! Heartbeats and admission.

use cellfence_core::{
    CellId, Incarnation, Reason,
    api::audit::{Action, Event},
    api::director::{Heartbeat, HeartbeatAnswer, MAX_KEYS},
};

use super::{Locked, Store, cell, millis};
use crate::Error;

impl Store {
    /// Refused or not, the heartbeat is recorded as contact: a cell that still calls is not off.
    pub async fn heartbeat(&self, cell: &CellId, beat: &Heartbeat) -> Result<HeartbeatAnswer, Error> {
        let stale_after_ms = millis(self.terms.stale_after);
        if let Some(admitting) = self.batches.accept(cell, beat).await {
            return Ok(HeartbeatAnswer { admitting, release: Vec::new(), stale_after_ms });
        }
        let _slot = self.lone_heartbeats.acquire().await;
        let mut locked = self.lock(cell).await?;
        if locked.row.is_none() {
            register(locked, cell, beat).await?;
            locked = self.lock(cell).await?;
        }
        let row = locked.known()?;
        sqlx::query(
            "UPDATE cells SET contact_incarnation = $2, contact_instance_id = $3, contact_at = $4 WHERE id = $1",
        )
        .bind(cell.as_str())
        .bind(beat.incarnation.as_str())
        .bind(beat.instance_id.as_str())
        .bind(locked.now.millis())
        .execute(&mut *locked.db)
        .await?;
        let refused = is_refused(&mut locked, cell, &beat.incarnation).await?;
        let verdict = row.require_open().and_then(|()| match refused {
            true => Err(Error::refused(Reason::IncarnationFenced, format!("{} was fenced", beat.incarnation))),
            false => Ok(()),
        });
        let release = if verdict.is_ok() { accept(&mut locked, cell, beat).await? } else { Vec::new() };
        locked.commit().await?;
        verdict.map(|()| HeartbeatAnswer { admitting: row.record.admitting, release, stale_after_ms })
    }

    pub async fn set_admission(&self, cell: &CellId, admitting: bool) -> Result<(), Error> {
        let mut locked = self.lock(cell).await?;
        let row = locked.known()?;
        if admitting {
            row.require_open()?;
        }
        let update = sqlx::query("UPDATE cells SET admitting = $2 WHERE id = $1");
        update.bind(cell.as_str()).bind(i64::from(admitting)).execute(&mut *locked.db).await?;
        if row.record.admitting != admitting {
            let action = if admitting { Action::AdmissionOn } else { Action::AdmissionOff };
            self.note(&mut locked, Event::new(action, Some(cell), "")).await?;
        }
        locked.commit().await
    }
}

async fn register(mut locked: Locked, cell: &CellId, beat: &Heartbeat) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO cells (id, incarnation, instance_id, origin, heartbeat_at,
                            contact_incarnation, contact_instance_id, contact_at)
         VALUES ($1, $2, $3, $4, $5, $2, $3, $5) ON CONFLICT (id) DO NOTHING",
    )
    .bind(cell.as_str())
    .bind(beat.incarnation.as_str())
    .bind(beat.instance_id.as_str())
    .bind(beat.origin.as_str())
    .bind(locked.now.millis())
    .execute(&mut *locked.db)
    .await?;
    is_refused(&mut locked, cell, &beat.incarnation).await?;
    locked.commit().await
}

/// Also remembers an incarnation that is new, so that a later fence can cover it.
async fn is_refused(locked: &mut Locked, cell: &CellId, incarnation: &Incarnation) -> Result<bool, Error> {
    let select = sqlx::query_scalar("SELECT refused FROM incarnations WHERE cell = $1 AND incarnation = $2");
    let refused: Option<i64> =
        select.bind(cell.as_str()).bind(incarnation.as_str()).fetch_optional(&mut *locked.db).await?;
    if refused.is_none() {
        let insert = sqlx::query("INSERT INTO incarnations (cell, incarnation) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(cell.as_str()).bind(incarnation.as_str()).execute(&mut *locked.db).await?;
    }
    Ok(refused == Some(1))
}

/// Stores the heartbeat, and returns the keys that are migrating away.
async fn accept(locked: &mut Locked, cell: &CellId, beat: &Heartbeat) -> Result<Vec<cellfence_core::WorkKey>, Error> {
    sqlx::query(
        "UPDATE cells SET incarnation = $2, instance_id = $3, origin = $4, leases = $5, connections = $6,
                          capacity = $7, own_assignments = $8, heartbeat_at = $9
         WHERE id = $1",
    )
    .bind(cell.as_str())
    .bind(beat.incarnation.as_str())
    .bind(beat.instance_id.as_str())
    .bind(beat.origin.as_str())
    .bind(beat.leases.map(i64::from))
    .bind(beat.connections.map(i64::from))
    .bind(beat.capacity.map(i64::from))
    .bind(beat.assignments.map(i64::from))
    .bind(locked.now.millis())
    .execute(&mut *locked.db)
    .await?;
    let leaving = sqlx::query("SELECT work_key FROM assignments WHERE cell = $1 AND migrating_to IS NOT NULL LIMIT $2");
    let rows = leaving.bind(cell.as_str()).bind(MAX_KEYS as i64).fetch_all(&mut *locked.db).await?;
    rows.iter().map(|row| cell::text(row, "work_key")).collect()
}
