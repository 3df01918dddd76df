//! The sweep: what happens to silent cells' keys while nobody asks. [`cellfence_core::ownership::failover`] decides.

use cellfence_core::{
    CellId,
    api::audit::Action,
    format_duration,
    ownership::failover::{Coverage, Failover, Lapse, OpenCells},
};

use super::{Store, cell, work::BATCHES_FOR};
use crate::Error;

impl Store {
    /// Fails over, carries out votes whose wait has ended, and places ownerless keys. Several directors may do so at once.
    pub async fn sweep(&self) -> Result<(), Error> {
        // The call that closes a cell knows best where its keys should go, so it has them to itself at first.
        let select = sqlx::query(
            "SELECT id FROM cells c JOIN loads l ON l.cell = c.id
             WHERE ownerless = 1 OR (assigned > 0 AND closed IS NULL AND supervised = $2 AND heartbeat_at <= $1)
                OR (assigned > 0 AND closed IS NOT NULL AND closed_at <= $3)
                OR (closed IS NULL AND id IN (SELECT cell FROM release_votes))",
        );
        let covered = if self.terms.failover == Failover::Permit { 1_i64 } else { -1 };
        let now = self.now().await?;
        let rows =
            select.bind(now.minus(self.terms.permit_term).millis()).bind(covered).bind(now.minus(BATCHES_FOR).millis());
        let cells = rows.fetch_all(&self.pool).await?.into_iter().map(|row| cell::text(&row, "id"));
        let cells: Vec<CellId> = cells.collect::<Result<_, _>>()?;
        // Every cell loses its keys before any are placed, since placing takes time.
        for cell in &cells {
            self.fail_over(cell).await?;
            self.count_votes(cell).await?;
        }
        for cell in &cells {
            self.place(cell, &[]).await?;
        }
        Ok(())
    }

    async fn fail_over(&self, cell: &CellId) -> Result<(), Error> {
        let mut locked = self.lock(cell).await?;
        let row = locked.known()?;
        if row.has_lost_its_keys() || self.work(&mut locked).await?.assignments == 0 {
            return Ok(());
        }
        let count = sqlx::query_as(
            "SELECT COUNT(*), COUNT(CASE WHEN heartbeat_at <= $1 THEN 1 END) FROM cells
             WHERE closed IS NULL AND fencing = 0 AND heartbeat_at > 0",
        );
        let (all, silent): (i64, i64) =
            count.bind(self.stale_at(locked.now).millis()).fetch_one(&mut *locked.db).await?;
        let cells = OpenCells { all: all.unsigned_abs(), silent: silent.unsigned_abs() };
        let silence = self.silence(&mut locked).await?;
        let lapse = Lapse { coverage: Coverage::of(self.terms.failover, row.habits), permit: &row.permit(), silence };
        if !lapse.is_due(cells, &locked.generation, locked.now, self.terms.permit_term.max(self.terms.stale_after)) {
            return Ok(());
        }
        let update = locked.query("UPDATE cells SET ownerless = 1, failed_over_at = $2 WHERE id = $1");
        update.bind(locked.now.millis()).execute(&mut *locked.db).await?;
        let refuse = locked.query("UPDATE incarnations SET refused = 1 WHERE cell = $1 AND held = 1");
        refuse.execute(&mut *locked.db).await?;
        let detail = format!("it was silent for {}", format_duration(silence));
        self.note(&mut locked, Action::FailedOver, &detail).await?;
        locked.commit().await?;
        tracing::warn!(%cell, "failover");
        Ok(())
    }
}
