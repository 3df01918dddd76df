//! Assignments and migrations. Work leaves a cell in two ways only: the cell releases it, or the cell is closed.

use cellfence_core::{
    CellId, Reason, WorkKey,
    api::{
        audit::{Action, Event},
        director::{Assign, Assignment},
    },
    ownership::Work,
};
use sqlx::Row;

use super::{Locked, Store, cell};
use crate::Error;

impl Store {
    pub async fn assignment(&self, key: &WorkKey) -> Result<Assignment, Error> {
        let (now, generation) = self.generation().await?;
        generation.require_work(now)?;
        self.owner(key).await?.ok_or_else(|| Error::refused(Reason::NotFound, format!("{key} has no owner")))
    }

    pub async fn assign(&self, Assign { key, cell }: &Assign) -> Result<Assignment, Error> {
        let earlier = self.owner(key).await?;
        if let Some(owner) = &earlier {
            let locked = self.lock(&owner.cell).await?;
            locked.generation.require_work(locked.now)?;
            if locked.known()?.closed.is_none() {
                return Ok(owner.clone());
            }
        }
        let candidates = match cell {
            Some(cell) => vec![cell.clone()],
            None => self.emptiest().await?,
        };
        for cell in &candidates {
            let mut locked = self.lock(cell).await?;
            locked.generation.require_work(locked.now)?;
            if self.can_take(&mut locked, cell, 1).await? {
                let change = sqlx::query(match earlier {
                    None => {
                        "INSERT INTO assignments (work_key, cell, epoch) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
                    }
                    Some(_) => {
                        "UPDATE assignments SET cell = $2, migrating_to = NULL, epoch = $3 WHERE work_key = $1
                         AND (SELECT closed FROM cells c WHERE c.id = assignments.cell) IS NOT NULL"
                    }
                });
                let change = change.bind(key.as_str()).bind(cell.as_str()).bind(locked.new_epoch().0 as i64);
                change.execute(&mut *locked.db).await?;
                locked.commit().await?;
                return self.owner(key).await?.ok_or_else(|| Error::Unavailable(format!("{key} was released at once")));
            }
        }
        Err(Error::refused(Reason::NoRoom, format!("no cell can take {key}")))
    }

    pub async fn migrate(&self, from: &CellId, to: &CellId) -> Result<(), Error> {
        let mut locked = self.lock(from).await?;
        locked.generation.require_whole()?;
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

async fn complete_migrations(locked: &mut Locked, closed_cell: &CellId) -> Result<(), Error> {
    let update = sqlx::query(
        "UPDATE assignments SET cell = migrating_to, migrating_to = NULL, epoch = $2
         WHERE cell = $1 AND EXISTS (SELECT 1 FROM cells t WHERE t.id = migrating_to AND t.fencing = 0 AND t.closed IS NULL)",
    );
    update.bind(closed_cell.as_str()).bind(locked.new_epoch().0 as i64).execute(&mut *locked.db).await?;
    Ok(())
}
