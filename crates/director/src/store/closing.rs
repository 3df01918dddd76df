//! Closing a cell, with proof or without or for good, and opening it again.

use cellfence_core::{
    CellId, Reason, Status, Time,
    api::audit::Action,
    api::director::{ReviewedRelease, Standing, Votes},
    fences::{
        ledger::Ledger,
        stops::{self, Runs},
        way_back::{WayBack, WayBackStage},
    },
};
use serde_json::{Value, json};

use super::{ATTEMPT_FORMAT, Locked, Store, cell::CellRow, runs};
use crate::Error;

const OPERATORS_NEEDED: usize = 2;
const MAX_REASON_BYTES: usize = 1000;

impl Store {
    /// By an operator's hand. `restore` can still take the steps that are left.
    pub async fn reopen(&self, cell: &CellId) -> Result<(), Error> {
        let mut locked = self.lock(cell).await?;
        let ledger = self.read_ledger(&mut locked, &[]).await?;
        require_no_fence(cell, &ledger)?;
        if self.open_again(&mut locked).await? {
            let way_back =
                ledger.way_back().map(|it| if it.is_open() { it.at(WayBackStage::Reopened) } else { it.used(false) });
            runs::set_way_back(&mut locked, way_back).await?;
        }
        locked.commit().await
    }

    /// Returns whether it was closed. Every incarnation heard from so far stays refused.
    pub(super) async fn open_again(&self, locked: &mut Locked) -> Result<bool, Error> {
        if locked.known()?.closed.is_none() {
            return Ok(false);
        }
        for statement in [
            "UPDATE incarnations SET refused = 1 WHERE cell = $1",
            "UPDATE assignments SET migrating_to = NULL WHERE cell = $1",
            "DELETE FROM release_votes WHERE cell = $1",
            "DELETE FROM machines WHERE cell = $1",
            // A restore that was under way when votes closed the cell stays its latest attempt.
            "UPDATE cells SET attempt_id = NULL WHERE id = $1 AND attempt_id NOT IN (SELECT id FROM attempts WHERE ended_at IS NULL)",
        ] {
            locked.query(statement).execute(&mut *locked.db).await?;
        }
        let update = locked.query(
            "UPDATE cells SET closed = NULL, retired_at = NULL, ownerless = 0, broken = NULL, reopened_at = $2 WHERE id = $1",
        );
        update.bind(locked.now.millis()).execute(&mut *locked.db).await?;
        let update = locked
            .query("UPDATE fences SET reopened_at = $2, reopened_by = $3 WHERE cell = $1 AND reopened_at IS NULL");
        update.bind(locked.now.millis()).bind(&self.author.account).execute(&mut *locked.db).await?;
        // A run that is still listed died before the cell was closed.
        let known = runs::load(locked).await?;
        runs::save(locked, &Runs { under_way: Vec::new(), ..known }).await?;
        self.note(locked, Action::Reopened, "").await?;
        Ok(true)
    }

    /// One operator may do this, so it takes no work from the cell and stops nothing that runs.
    pub async fn retire(&self, cell: &CellId) -> Result<(), Error> {
        self.note_listening().await?;
        let mut locked = self.lock(cell).await?;
        locked.generation.require_whole()?;
        let (row, ledger) = (locked.known()?, self.read_ledger(&mut locked, &[]).await?);
        if ledger.retired {
            return Ok(());
        }
        require_no_fence(cell, &ledger)?;
        let refuse = |why: &str| Err(Error::refused(Reason::CellInUse, format!("{cell} {why}")));
        if ledger.attempt.as_ref().is_some_and(|attempt| attempt.status.is_open()) {
            return refuse("is being restored");
        }
        if row.record.contact.at > self.stale_at(locked.now) {
            return refuse("still calls the director");
        }
        if !ledger.closed && ledger.work.assignments + u64::from(row.record.heartbeat.assignments.unwrap_or(0)) > 0 {
            return refuse("still holds work");
        }
        if !ledger.closed {
            row.permit().require_ended(locked.now, self.silence(&mut locked).await?, self.terms.stale_after)?;
        }
        let update = locked.query(
            "UPDATE cells SET closed = 'unproven', closed_at = $2, retired_at = $2, admitting = 0, broken = NULL WHERE id = $1",
        );
        update.bind(locked.now.millis()).execute(&mut *locked.db).await?;
        runs::set_way_back(&mut locked, ledger.way_back().map(|it| it.used(false))).await?;
        self.note(&mut locked, Action::CellRetired, "").await?;
        locked.commit().await
    }

    /// A vote may come before the permit has run out. It lapses with an attempt's lifetime, and as soon as the cell has
    /// a heartbeat accepted.
    pub async fn vote_to_release(&self, cell: &CellId, operator: &str, reason: &str) -> Result<Votes, Error> {
        if reason.trim().is_empty() || reason.len() > MAX_REASON_BYTES || reason.contains('\0') {
            return Err(Error::refused(Reason::BadRequest, format!("give a reason of 1 to {MAX_REASON_BYTES} bytes")));
        }
        self.note_listening().await?;
        let mut locked = self.lock(cell).await?;
        locked.generation.require_whole()?;
        let row = locked.known()?;
        if row.closed == Some(Standing::Fenced) {
            return Err(Error::refused(Reason::Conflict, format!("{cell} is fenced, so its work can move already")));
        }
        require_agent(&row)?;
        let upsert = locked.query(
            "INSERT INTO release_votes (cell, operator, reason, voted_at) VALUES ($1, $2, $3, $4)
             ON CONFLICT (cell, operator) DO UPDATE SET reason = $3, voted_at = $4",
        );
        upsert.bind(operator).bind(reason).bind(locked.now.millis()).execute(&mut *locked.db).await?;
        let detail = format!("vote {} of {OPERATORS_NEEDED}: {reason}", self.standing_votes(&mut locked).await?.len());
        self.note(&mut locked, Action::Voted, &detail).await?;
        locked.commit().await?;
        let votes = self.count_votes(cell).await?;
        self.place(cell, &[]).await?;
        Ok(votes)
    }

    /// Closes the cell if two votes stand and its permit has run out.
    pub(super) async fn count_votes(&self, cell: &CellId) -> Result<Votes, Error> {
        let mut locked = self.lock(cell).await?;
        let (votes, mut waiting) = (self.standing_votes(&mut locked).await?, None);
        let mut released = locked.known()?.closed.is_some();
        if votes.len() >= OPERATORS_NEEDED && !released {
            let said: Vec<_> = votes.iter().map(|(who, why)| json!({ "operator": who, "reason": why })).collect();
            match self.close_unproven(&mut locked, &json!({ "votes": said }), "by two operators' votes", None).await {
                Ok(()) => released = true,
                Err(Error::Refused(refusal)) => waiting = Some(refusal.message),
                Err(error) => return Err(error),
            }
        }
        locked.commit().await?;
        Ok(Votes { operators: votes.into_iter().map(|(operator, _)| operator).collect(), released, waiting })
    }

    /// Each operator with their reason. Votes that have lapsed are deleted.
    async fn standing_votes(&self, locked: &mut Locked) -> Result<Vec<(String, String)>, Error> {
        let row = locked.known()?;
        let lapsed = row.record.heartbeat_at.max(locked.now.minus(self.terms.attempt_lifetime));
        let delete = locked.query("DELETE FROM release_votes WHERE cell = $1 AND voted_at <= $2");
        delete.bind(lapsed.millis()).execute(&mut *locked.db).await?;
        let select = sqlx::query_as("SELECT operator, reason FROM release_votes WHERE cell = $1 ORDER BY operator");
        Ok(select.bind(row.id.as_str()).fetch_all(&mut *locked.db).await?)
    }

    /// For mode `release`, in which a merged review and a confirmed run stand for the two votes.
    pub async fn release_reviewed(&self, cell: &CellId, release: &ReviewedRelease) -> Result<(), Error> {
        let mut locked = self.lock(cell).await?;
        let row = locked.known()?;
        require_agent(&row)?;
        let ledger = self.read_ledger(&mut locked, &[]).await?;
        stops::require_unstopped(&ledger, release.run.as_ref())?;
        if row.closed.is_none() {
            let how = format!("at {}, by pull request {}", release.commit, release.review.pull_request);
            let way_back = Some(WayBack::opened(&ledger, release.commit.clone()));
            self.close_unproven(&mut locked, &json!({ "release": release }), &how, way_back).await?;
        }
        locked.commit().await?;
        self.place(cell, &release.replacements).await
    }

    async fn close_unproven(
        &self,
        locked: &mut Locked,
        record: &Value,
        how: &str,
        way_back: Option<WayBack>,
    ) -> Result<(), Error> {
        let (row, now) = (locked.known()?, locked.now);
        locked.generation.require_whole()?;
        row.permit().require_ended(now, self.silence(locked).await?, self.terms.stale_after)?;
        close(locked, Standing::Unproven, now, record).await?;
        runs::set_way_back(locked, way_back).await?;
        self.note(locked, Action::Released, how).await
    }
}

fn require_no_fence(cell: &CellId, ledger: &Ledger) -> Result<(), Error> {
    let Some(status) = ledger.status().filter(|it| it.is_open()) else { return Ok(()) };
    let way_out = if status == Status::Started { "`resume`" } else { "`apply` or `abort`" };
    Err(Error::refused(Reason::Conflict, format!("{cell} has a {status} attempt; run {way_out} first")))
}

fn require_agent(row: &CellRow) -> Result<(), Error> {
    let refusal =
        || Error::refused(Reason::Conflict, format!("{} has no agent, so it holds no work to release", row.id));
    row.record.last_heartbeat().map(drop).ok_or_else(refusal)
}

/// No permit is left: its machine is gone, or it has run out.
pub(super) async fn close(locked: &mut Locked, standing: Standing, at: Time, record: &Value) -> Result<(), Error> {
    add_fence(locked, standing, at, record).await?;
    let update = locked.query(
        "UPDATE cells SET closed = $2, closed_at = $3, admitting = 0, permit_ms = 0, earlier_permit_ends = 0,
            broken = NULL, retired_at = NULL WHERE id = $1",
    );
    update.bind(standing.as_str()).bind(locked.now.millis()).execute(&mut *locked.db).await?;
    Ok(())
}

pub(super) async fn add_fence(locked: &mut Locked, standing: Standing, at: Time, record: &Value) -> Result<(), Error> {
    let row = locked.known()?;
    let insert = locked.query(
        "INSERT INTO fences (cell, kind, incarnation, created_at, format, record) VALUES ($1, $2, $3, $4, $5, $6)",
    );
    insert
        .bind(standing.as_str())
        .bind(row.record.contact.incarnation.as_str())
        .bind(at.millis())
        .bind(ATTEMPT_FORMAT)
        .bind(record.to_string())
        .execute(&mut *locked.db)
        .await?;
    Ok(())
}
