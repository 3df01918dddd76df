//! Storing attempts. What may happen to one is decided by [`cellfence_core::fences::ledger`].

use std::time::Duration;

use cellfence_core::{
    Attempt, AttemptId, CellId, Change, Reason, Status, Time,
    api::{
        audit::Event,
        director::{FencedGroup, Standing},
    },
    fences::ledger::{self, Ledger, Move},
    ownership::{Machine, Replacement},
};
use serde_json::json;
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    ATTEMPT_FORMAT, Locked, Store,
    cell::{self, CellRow},
    closing, millis, record, runs,
};
use crate::Error;

impl Store {
    pub async fn ledger(&self, cell: &CellId, replacements: &[CellId]) -> Result<Ledger, Error> {
        self.note_listening().await?;
        let mut locked = self.lock(cell).await?;
        let ledger = self.read_ledger(&mut locked, replacements).await?;
        locked.commit().await?;
        Ok(ledger)
    }

    /// An attestation completes the attempt, writes the fence and makes the keys ownerless, all or nothing.
    pub async fn make_move(&self, cell: &CellId, change: &Move) -> Result<Attempt, Error> {
        let mut locked = self.lock(cell).await?;
        locked.generation.require_whole()?;
        let before = self.read_ledger(&mut locked, &[]).await?;
        let written = ledger::apply(&before, change)?;
        let current = written.current;
        if current.binding.cell != *cell {
            return Err(Error::refused(Reason::BadRequest, "the attempt is for another cell than the path names"));
        }
        let is_fence = current.binding.change == Change::Off;
        if matches!(change, Move::Open { .. }) && !is_fence {
            self.open_again(&mut locked).await?;
        }
        if written.way_back.is_some() {
            runs::set_way_back(&mut locked, written.way_back).await?;
        }
        if let Some(superseded) = &written.superseded {
            save(&mut locked.db, superseded).await?;
        }
        save(&mut locked.db, &current).await?;
        let update = locked.query("UPDATE cells SET attempt_id = $2, fencing = $3 WHERE id = $1");
        let fencing = i64::from(is_fence && current.status == Status::Started);
        update.bind(current.id.as_str()).bind(fencing).execute(&mut *locked.db).await?;
        if let (Move::Attest { attestation, .. }, true) = (change, is_fence) {
            let record = json!({ "attempt": current, "attestation": attestation });
            let now = locked.now;
            closing::close(&mut locked, Standing::Fenced, now, &record).await?;
        }
        if before.attempt.as_ref() != Some(&current) {
            self.append(&mut locked.db, locked.now, Event::of_move(change, &current)).await?;
        }
        locked.commit().await?;
        if let (Move::Attest { replacements, .. }, true) = (change, is_fence) {
            self.place(cell, replacements).await?;
        }
        Ok(current)
    }

    pub(super) async fn latest_attempt(&self, locked: &mut Locked) -> Result<Option<Attempt>, Error> {
        match locked.row.as_ref().and_then(|row| row.attempt_id.as_ref()) {
            Some(id) => load(&mut locked.db, id).await,
            None => Ok(None),
        }
    }

    pub async fn attempt(&self, id: &AttemptId) -> Result<Attempt, Error> {
        let attempt = load(&mut *self.pool.acquire().await?, id).await?;
        attempt.ok_or_else(|| Error::refused(Reason::NotFound, format!("there is no attempt {id}")))
    }

    pub async fn open_attempts(&self) -> Result<Vec<Attempt>, Error> {
        let select = sqlx::query("SELECT * FROM attempts WHERE ended_at IS NULL ORDER BY cell");
        select.fetch_all(&self.pool).await?.iter().map(read).collect()
    }

    /// A restored database may have lost fences, so it gives no answer until it is recovered.
    pub async fn fenced_groups(&self) -> Result<Vec<FencedGroup>, Error> {
        self.generation().await?.1.require_whole()?;
        let select = sqlx::query(
            "SELECT c.id AS fenced_cell, t.* FROM cells c LEFT JOIN attempts t ON t.id = c.attempt_id
             WHERE c.fencing = 1 OR (c.closed IS NOT NULL AND c.retired_at IS NULL) ORDER BY c.id",
        );
        let mut fenced = Vec::new();
        for row in select.fetch_all(&self.pool).await? {
            let attempt = cell::optional_text::<AttemptId>(&row, "id")?.map(|_| read(&row)).transpose()?;
            let group = attempt.map(|it| it.binding.group.link);
            fenced.extend(cell::optional_text(&row, "fenced_cell")?.map(|cell| FencedGroup { cell, group }));
        }
        Ok(fenced)
    }

    /// Deletes ended attempts that are past retention, except those on which a standing fence rests.
    pub async fn prune(&self) -> Result<u64, Error> {
        let delete = sqlx::query(
            "DELETE FROM attempts WHERE ended_at <= $1
             AND NOT EXISTS (SELECT 1 FROM cells c WHERE c.attempt_id = attempts.id AND c.closed IS NOT NULL)",
        );
        let limit = self.now().await?.minus(self.terms.retention);
        sqlx::query("DELETE FROM outages WHERE ended <= $1").bind(limit.millis()).execute(&self.pool).await?;
        Ok(delete.bind(limit.millis()).execute(&self.pool).await?.rows_affected())
    }

    /// With no `replacements` named, they are those that the attempt binds.
    pub(super) async fn read_ledger(&self, locked: &mut Locked, replacements: &[CellId]) -> Result<Ledger, Error> {
        let attempt = self.latest_attempt(locked).await?;
        let bound = attempt.as_ref().map(|it| it.binding.replacements()).unwrap_or_default();
        let named = if replacements.is_empty() { &bound } else { replacements };
        let known = Vec::from_iter(self.replacements(locked, named).await?.into_iter().map(|(_, it)| it));
        // Admission is on only while a cell is open.
        let others = locked.query("SELECT COUNT(*) FROM cells WHERE id <> $1 AND admitting = 1 AND heartbeat_at > $2");
        let others: i64 =
            others.bind(self.stale_at(locked.now).millis()).fetch_one(&mut *locked.db).await?.try_get(0)?;
        let (mut machines, mut unheard) = (Vec::new(), Duration::ZERO);
        if let Some(row) = locked.row.clone() {
            machines = callers(&mut locked.db, &row).await?;
            unheard = self.unheard(locked, row.record.contact.at).await?;
        }
        Ok(Ledger {
            never_called: machines.is_empty(),
            machines,
            unheard_ms: millis(unheard),
            silence_ms: millis(self.silence(locked).await?),
            permit_ends: locked.row.as_ref().map(|row| row.permit_ends),
            broken: locked.row.as_ref().and_then(|row| row.broken.clone()),
            broken_at: locked.row.as_ref().and_then(|row| row.broken_at),
            closed_at: locked.row.as_ref().and_then(|row| row.closed_at),
            restored: locked.generation.restored_at.is_some(),
            now: locked.now,
            environment: self.terms.environment.clone(),
            stale_after_ms: millis(self.terms.stale_after),
            attempt_lifetime_ms: millis(self.terms.attempt_lifetime),
            cell: locked.row.as_ref().map(|row| row.record.clone()),
            work: self.work(locked).await?,
            replacement: Replacement::together(&known),
            replacements: named.to_vec(),
            runs: runs::load(locked).await?,
            permit_term_ms: millis(self.terms.permit_term),
            other_healthy_cells: others.unsigned_abs(),
            attempt,
            closed: locked.row.as_ref().is_some_and(|row| row.closed.is_some()),
            retired: locked.row.as_ref().is_some_and(|row| row.closed == Some(Standing::Retired)),
            fenced: locked.row.as_ref().is_some_and(|row| row.closed == Some(Standing::Fenced)),
        })
    }
}

/// Every machine that has called since the last reopen.
async fn callers(db: &mut AnyConnection, row: &CellRow) -> Result<Vec<Machine>, Error> {
    let select = sqlx::query("SELECT instance_id, link FROM machines WHERE cell = $1").bind(row.id.as_str());
    let read =
        |row: &AnyRow| Ok(Machine { id: cell::text(row, "instance_id")?, link: cell::optional_text(row, "link")? });
    let mut machines = select.fetch_all(db).await?.iter().map(read).collect::<Result<Vec<_>, Error>>()?;
    machines.extend(row.last_machine());
    machines.sort_by_key(|machine| (machine.id.clone(), machine.link.is_none()));
    machines.dedup_by_key(|machine| machine.id.clone());
    Ok(machines)
}

pub(super) async fn load(db: &mut AnyConnection, id: &AttemptId) -> Result<Option<Attempt>, Error> {
    let row = sqlx::query("SELECT * FROM attempts WHERE id = $1").bind(id.as_str()).fetch_optional(db).await?;
    row.as_ref().map(read).transpose()
}

pub(super) fn read(row: &AnyRow) -> Result<Attempt, Error> {
    Ok(Attempt { expires_at: Time::from_millis(row.try_get("expires_at")?), ..record(row)? })
}

pub(super) async fn save(db: &mut AnyConnection, attempt: &Attempt) -> Result<(), Error> {
    let saved = sqlx::query(
        "INSERT INTO attempts (id, cell, status, expires_at, ended_at, format, record) VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (id) DO UPDATE SET status = $3, ended_at = $5, format = $6, record = $7
         WHERE attempts.ended_at IS NULL AND attempts.cell = $2",
    )
    .bind(attempt.id.as_str())
    .bind(attempt.binding.cell.as_str())
    .bind(attempt.status.as_str())
    .bind(attempt.expires_at.millis())
    .bind(attempt.ended_at.map(Time::millis))
    .bind(ATTEMPT_FORMAT)
    .bind(json!(attempt).to_string())
    .execute(db)
    .await?;
    match saved.rows_affected() {
        0 => Err(Error::refused(Reason::Conflict, format!("the id {} has been used before", attempt.id))),
        _ => Ok(()),
    }
}
