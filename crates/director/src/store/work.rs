//! Assignments and migrations. Work leaves a cell in two ways only: the cell releases it, or the cell is closed.

use cellfence_core::{
    CellId, Reason, WorkKey,
    api::{
        audit::{Action, Event},
        director::{Assign, Assignment, MAX_KEYS, Moved, Release},
    },
    ownership::Work,
};
use sqlx::Row;

use super::{Locked, Store, cell};
use crate::Error;

impl Store {
    pub async fn assignment(&self, key: &WorkKey) -> Result<Assignment, Error> {
        self.owner(key).await?.ok_or_else(|| Error::refused(Reason::NotFound, format!("{key} has no owner")))
    }

    pub async fn assign(&self, assign: &Assign) -> Result<Assignment, Error> {
        if let Some(owner) = self.owner(&assign.key).await?
            && self.lock(&owner.cell).await?.known()?.closed.is_none()
        {
            return Ok(owner);
        }
        let candidates = match &assign.cell {
            Some(cell) => vec![cell.clone()],
            None => self.selector().await?.cells.into_iter().map(|candidate| candidate.cell).collect(),
        };
        for cell in &candidates {
            let mut locked = self.lock(cell).await?;
            if self.can_take(&mut locked, cell, 1).await? {
                let insert = sqlx::query(
                    "INSERT INTO assignments (work_key, cell) VALUES ($1, $2)
                     ON CONFLICT (work_key) DO UPDATE SET cell = $2, migrating_to = NULL
                     WHERE EXISTS (SELECT 1 FROM cells c WHERE c.id = assignments.cell AND c.closed IS NOT NULL)",
                );
                insert.bind(assign.key.as_str()).bind(cell.as_str()).execute(&mut *locked.db).await?;
                locked.commit().await?;
                return self.assignment(&assign.key).await;
            }
        }
        Err(Error::refused(Reason::NoRoom, format!("no cell can take {}", assign.key)))
    }

    pub async fn migrate(&self, from: &CellId, to: &CellId) -> Result<(), Error> {
        let mut locked = self.lock(from).await?;
        let closed = locked.known()?.closed.is_some();
        let unowned = self.work(&mut locked, from).await?.unowned;
        if from == to || !self.can_take(&mut locked, to, unowned).await? {
            let message = format!("{to} is not another healthy, admitting cell with room for {unowned}");
            return Err(Error::refused(Reason::NoRoom, message));
        }
        self.own_the_rest(&mut locked, from, to).await?;
        if closed {
            complete_migrations(&mut locked, from).await?;
        }
        self.note(&mut locked, Event::new(Action::Migration, Some(from), format!("{unowned} assignments to {to}")))
            .await?;
        locked.commit().await
    }

    pub async fn release(&self, cell: &CellId, release: &Release) -> Result<Moved, Error> {
        if release.keys.len() > MAX_KEYS {
            return Err(Error::refused(Reason::BadRequest, format!("release at most {MAX_KEYS} keys at a time")));
        }
        let mut locked = self.lock(cell).await?;
        // An earlier incarnation cannot speak for work that its successor may have taken up.
        if locked.known()?.record.heartbeat.incarnation != release.incarnation {
            return Err(Error::refused(
                Reason::Conflict,
                "only the incarnation of the last heartbeat may release work",
            ));
        }
        let mut released = 0;
        for key in &release.keys {
            let moved = sqlx::query(
                "UPDATE assignments SET cell = migrating_to, migrating_to = NULL
                 WHERE cell = $1 AND work_key = $2
                   AND EXISTS (SELECT 1 FROM cells t WHERE t.id = migrating_to AND t.fencing = 0 AND t.closed IS NULL)",
            );
            released += moved.bind(cell.as_str()).bind(key.as_str()).execute(&mut *locked.db).await?.rows_affected();
            released += unassign(&mut locked, cell, key).await?;
        }
        locked.commit().await?;
        Ok(Moved { released })
    }

    /// For a cell that has just been closed. What finds no room stays for `migrate` or `assign`.
    pub(super) async fn hand_over(
        &self,
        locked: &mut Locked,
        cell: &CellId,
        replacement: Option<&CellId>,
    ) -> Result<(), Error> {
        if let Some(replacement) = replacement {
            let unowned = self.work(locked, cell).await?.unowned;
            if self.can_take(locked, replacement, unowned).await? {
                self.own_the_rest(locked, cell, replacement).await?;
            }
        }
        complete_migrations(locked, cell).await
    }

    pub(super) async fn work(&self, locked: &mut Locked, cell: &CellId) -> Result<Work, Error> {
        // Postgres may answer a join or EXISTS by reading every cell. A scalar subquery goes by the key.
        let counts = sqlx::query(
            "SELECT COUNT(*) AS assignments, COUNT((SELECT 1 FROM cells t
                 WHERE t.id = a.migrating_to AND t.heartbeat_at > $2 AND t.fencing = 0 AND t.closed IS NULL)) AS owned
             FROM assignments a WHERE a.cell = $1",
        );
        let row =
            counts.bind(cell.as_str()).bind(self.stale_at(locked.now).millis()).fetch_one(&mut *locked.db).await?;
        let count = |name| row.try_get(name).map(i64::unsigned_abs);
        Ok(Work { assignments: count("assignments")?, unowned: count("assignments")?.saturating_sub(count("owned")?) })
    }

    /// Points every assignment that no migration to a healthy cell owns at `to`.
    async fn own_the_rest(&self, locked: &mut Locked, from: &CellId, to: &CellId) -> Result<(), Error> {
        let update = sqlx::query(
            "UPDATE assignments SET migrating_to = $3 WHERE cell = $1 AND (SELECT 1 FROM cells t
                 WHERE t.id = migrating_to AND t.heartbeat_at > $2 AND t.fencing = 0 AND t.closed IS NULL) IS NULL",
        );
        let stale_at = self.stale_at(locked.now).millis();
        update.bind(from.as_str()).bind(stale_at).bind(to.as_str()).execute(&mut *locked.db).await?;
        Ok(())
    }

    async fn can_take(&self, locked: &mut Locked, cell: &CellId, assignments: u64) -> Result<bool, Error> {
        Ok(self.overview_in(&mut locked.db, cell, locked.now).await?.is_some_and(|cell| cell.can_take(assignments)))
    }

    async fn owner(&self, key: &WorkKey) -> Result<Option<Assignment>, Error> {
        let select = sqlx::query(
            "SELECT a.cell, a.migrating_to, c.origin FROM assignments a JOIN cells c ON c.id = a.cell
             WHERE a.work_key = $1",
        );
        let Some(row) = select.bind(key.as_str()).fetch_optional(&self.pool).await? else { return Ok(None) };
        Ok(Some(Assignment {
            key: key.clone(),
            cell: cell::text(&row, "cell")?,
            origin: cell::text(&row, "origin")?,
            migrating_to: cell::optional_text(&row, "migrating_to")?,
        }))
    }
}

async fn unassign(locked: &mut Locked, cell: &CellId, key: &WorkKey) -> Result<u64, Error> {
    let delete = sqlx::query("DELETE FROM assignments WHERE cell = $1 AND work_key = $2");
    Ok(delete.bind(cell.as_str()).bind(key.as_str()).execute(&mut *locked.db).await?.rows_affected())
}

async fn complete_migrations(locked: &mut Locked, closed_cell: &CellId) -> Result<(), Error> {
    let update = sqlx::query(
        "UPDATE assignments SET cell = migrating_to, migrating_to = NULL
         WHERE cell = $1 AND EXISTS (SELECT 1 FROM cells t WHERE t.id = migrating_to AND t.fencing = 0 AND t.closed IS NULL)",
    );
    update.bind(closed_cell.as_str()).execute(&mut *locked.db).await?;
    Ok(())
}
