//! A restored database: noticing it, bringing its lost fences back, and handing out work again.

use std::time::Duration;

use cellfence_core::{
    Attempt, Reason, Status, Time,
    api::{
        audit::{Action, Event},
        director::{Comparison, Heartbeat, LostFence, MAX_KEYS, Recovered, SeenFence, Standing},
    },
    fences::target::{BoundRoute, Proof},
    ownership::CellRecord,
};
use serde_json::json;

use super::{Locked, Store, attempts, closing, millis};
use crate::Error;

/// As in the migration that made the epochs.
const EPOCHS_AHEAD: Duration = Duration::from_secs(24 * 3600);

impl Store {
    pub(super) async fn notice_restore(&self, locked: &mut Locked, how: &str) -> Result<(), Error> {
        let update =
            sqlx::query("UPDATE generation SET restored_at = $1 WHERE restored_at IS NULL AND generation = $2");
        let update = update.bind(locked.now.millis()).bind(locked.generation.number as i64);
        if update.execute(&mut *locked.db).await?.rows_affected() > 0 {
            tracing::error!(cell = %locked.cell, how, "the database was restored; run `cellfence-ctl recover`");
            self.note(locked, Action::RestoreNoticed, how).await?;
        }
        Ok(())
    }

    pub async fn is_restored(&self) -> Result<bool, Error> {
        self.probe(async |store| Ok(store.generation().await?.1.restored_at.is_some())).await
    }

    /// Fences are never pruned, so one that the broker has and the database lacks was lost.
    pub async fn compare(&self, seen: &[SeenFence]) -> Result<Comparison, Error> {
        if seen.len() > MAX_KEYS {
            return Err(Error::refused(Reason::BadRequest, format!("name at most {MAX_KEYS} fences at a time")));
        }
        let oldest = seen.iter().map(|fence| fence.at.millis()).min().unwrap_or(i64::MAX);
        let select = sqlx::query_as("SELECT cell, created_at FROM fences WHERE created_at >= $1").bind(oldest);
        let known: std::collections::HashSet<(String, i64)> = select.fetch_all(&self.pool).await?.into_iter().collect();
        let lost =
            Vec::from_iter(seen.iter().filter(|it| !known.contains(&(it.cell.to_string(), it.at.millis()))).cloned());
        if let Some(SeenFence { cell, at }) = lost.first() {
            let mut locked = self.lock(cell).await?;
            self.notice_restore(&mut locked, &format!("the broker has a fence of {at}")).await?;
            locked.commit().await?;
        }
        Ok(Comparison { restored: self.generation().await?.1.restored_at.is_some(), lost })
    }

    /// The work of a cell that is fenced again is placed by the sweep, once work resumes.
    pub async fn recover_fence(&self, LostFence { record, stands }: &LostFence) -> Result<(), Error> {
        let (attempt, bound) = (&record.attempt, &record.attempt.binding);
        let (Some(at), Status::Completed) = (attempt.ended_at, attempt.status) else {
            return Err(Error::refused(Reason::BadRequest, "only a completed attempt is a fence"));
        };
        let not_restored = || Error::refused(Reason::Conflict, "the database is not known to have been restored");
        self.generation().await?.1.restored_at.ok_or_else(not_restored)?;
        let (beat, heard_at) = last_heartbeat(attempt);
        let mut locked = self.lock_registered(&bound.cell, &beat, Some(heard_at)).await?;
        locked.generation.restored_at.ok_or_else(not_restored)?;
        let select = locked.query("SELECT 1 FROM fences WHERE cell = $1 AND created_at = $2");
        if select.bind(at.millis()).fetch_optional(&mut *locked.db).await?.is_some() {
            return Ok(());
        }
        // The backup may hold the attempt, or an earlier one, as still open.
        let open = self.read_ledger(&mut locked, &[]).await?.attempt.filter(|it| it.status.is_open());
        if let Some(open) = open.filter(|it| it.id != attempt.id) {
            let ended = Attempt { status: Status::Superseded, ended_at: Some(locked.now), ..open };
            attempts::save(&mut locked.db, &ended).await?;
        }
        attempts::save(&mut locked.db, attempt).await?;
        // The watch needs an attempt for a cell that the backup has fenced, also to find that fence broken.
        let is_fenced = *stands || locked.known()?.closed == Some(Standing::Fenced);
        let update = locked.query("UPDATE cells SET fencing = 0, attempt_id = NULLIF($2, '') WHERE id = $1");
        update.bind(if is_fenced { attempt.id.as_str() } else { "" }).execute(&mut *locked.db).await?;
        let fence = json!({ "attempt": attempt, "recovered": true });
        match stands {
            true => {
                closing::close(&mut locked, Standing::Fenced, at, &fence).await?;
                let update = locked.query("UPDATE cells SET contact_incarnation = $2 WHERE id = $1");
                update.bind(bound.incarnation.as_str()).execute(&mut *locked.db).await?;
            }
            false => closing::add_fence(&mut locked, Standing::Fenced, at, &fence).await?,
        }
        let detail = format!("the fence of {at} {}", if *stands { "stands" } else { "has ended since" });
        self.note(&mut locked, Action::FenceRecovered, &detail).await?;
        locked.commit().await?;
        match &record.evidence {
            Some(evidence) => self.keep_evidence(&attempt.id, evidence).await.map(drop),
            None => Ok(()),
        }
    }

    /// Every service must start again, since nobody knows any more which keys each has taken up. Every fence has an
    /// alarm until the broker has seen it hold, since the cell may have been brought back after the backup.
    pub async fn recover(&self, force: bool) -> Result<Recovered, Error> {
        let (now, generation) = self.generation().await?;
        if generation.restored_at.is_none() && !force {
            return Ok(Recovered { work_resumes_at: generation.work_resumes_at });
        }
        let mut db = self.pool.begin_with(self.dialect.begin).await?;
        let select = sqlx::query_scalar("SELECT COALESCE(MAX(heartbeat_at + COALESCE(permit_ms, $1)), 0) FROM cells");
        let last_permit = select.bind(millis(self.terms.stale_after) as i64).fetch_one(&mut *db).await?;
        let next = generation.recovered(now, self.terms.permit_term, Time::from_millis(last_permit));
        let doubt =
            sqlx::query("UPDATE cells SET broken = COALESCE(broken, $1), broken_at = $2 WHERE closed = 'fenced'");
        doubt
            .bind("it has not been seen off since the database was restored")
            .bind(now.millis())
            .execute(&mut *db)
            .await?;
        sqlx::query("UPDATE incarnations SET refused = 1 WHERE held = 1 AND refused = 0").execute(&mut *db).await?;
        let update = sqlx::query(
            "UPDATE generation SET generation = $1, restored_at = NULL, claimant = NULL, work_resumes_at = $2",
        );
        update.bind(next.number as i64).bind(next.work_resumes_at.millis()).execute(&mut *db).await?;
        // Epochs are drawn far more slowly than the clock runs, so this is above all that the restore has lost.
        sqlx::query(self.dialect.raise_epochs).bind(now.plus(EPOCHS_AHEAD).millis() * 1000).execute(&mut *db).await?;
        let detail = format!("work resumes at {}", next.work_resumes_at);
        self.append(&mut db, now, Event::new(Action::LedgerRecovered, None, detail)).await?;
        db.commit().await?;
        Ok(Recovered { work_resumes_at: next.work_resumes_at })
    }
}

/// For a cell that the backup did not know yet.
fn last_heartbeat(attempt: &Attempt) -> (Heartbeat, Time) {
    let (bound, none) = (&attempt.binding, CellRecord::never_called().heartbeat);
    if bound.target.proof != Proof::Heartbeat {
        return (none, CellRecord::NEVER);
    }
    let machine = bound.machines.iter().find_map(|machine| machine.name().parse().ok());
    // Nobody is sent to a fenced cell, and its next heartbeat brings the true origin.
    let origin = match &bound.target.route {
        BoundRoute::HostRule(route) => route.origin.clone(),
        _ => none.origin.clone(),
    };
    let (incarnation, instance_id) = (bound.incarnation.clone(), machine.unwrap_or_else(|| bound.group.id.clone()));
    (Heartbeat { incarnation, instance_id, origin, ..none }, attempt.last_heartbeat_at.unwrap_or(attempt.created_at))
}
