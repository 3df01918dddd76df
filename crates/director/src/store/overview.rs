//! Cells with their counts.

use std::time::Duration;

use cellfence_core::{
    AttemptId, CellId, Time,
    api::director::{Candidate, CellStatus, Evacuation, Runtime, Selector},
    fences::life::{self, Condition, Look, Recorded},
    ownership::{
        Replacement, assignment,
        failover::{Coverage, Failover},
    },
};
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    Store,
    cell::{self, CellRow},
    millis,
};
use crate::Error;

/// A new key goes to the cell with the most room among this many of those that hold least.
const SHORTLIST: i64 = 32;

macro_rules! overview {
    ($rest:literal) => {
        concat!(
            "SELECT c.*, l.assigned, l.migrating, l.incoming, g.restored_at,
                (SELECT t.id FROM attempts t WHERE t.id = c.attempt_id AND t.ended_at IS NULL) AS open_attempt,
                (SELECT COUNT(*) FROM release_votes v WHERE v.cell = c.id AND v.voted_at > c.heartbeat_at) AS votes
            FROM cells c JOIN loads l ON l.cell = c.id CROSS JOIN generation g ",
            $rest
        )
    };
}

#[derive(Clone, Debug)]
pub struct Overview {
    row: CellRow,
    /// A heartbeat must be later than this to be fresh.
    stale_at: Time,
    condition: Condition,
    restored: bool,
    now: Time,
    pub evacuation: Evacuation,
    open_attempt: Option<AttemptId>,
    votes: u64,
    failover: Failover,
}

impl Overview {
    fn read(row: &AnyRow, now: Time, store: &Store) -> Result<Self, Error> {
        let stale_after = store.terms.stale_after;
        let count = |name| row.try_get(name).map(i64::unsigned_abs);
        let (assignments, migrating, incoming) = (count("assigned")?, count("migrating")?, count("incoming")?);
        let cell = CellRow::read(row, stale_after)?;
        let restored = row.try_get::<Option<i64>, _>("restored_at")?.is_some();
        let (standing, has_alarm) = (cell.standing(), cell.broken.is_some());
        let recorded = Recorded { cell: &cell.record, standing, has_alarm, restored, now, stale_after };
        Ok(Self {
            stale_at: store.stale_at(now),
            condition: life::condition(Some(recorded), &Look::default()),
            restored,
            now,
            evacuation: Evacuation { cell: cell.id.clone(), assignments, migrating, incoming, is_partial: false },
            row: cell,
            open_attempt: cell::optional_text(row, "open_attempt")?,
            votes: count("votes")?,
            failover: store.terms.failover,
        })
    }

    fn healthy(&self) -> bool {
        self.condition == Condition::Healthy
    }

    fn room(&self) -> Option<u64> {
        let (beat, Evacuation { assignments, incoming, .. }) = (&self.row.record.heartbeat, &self.evacuation);
        assignment::room(beat.capacity, assignments + incoming + u64::from(beat.assignments.unwrap_or(0)))
    }

    /// Whether one more key may be sent here.
    pub(super) fn has_room(&self) -> bool {
        self.as_replacement().usable_room().is_some_and(|room| room > 0)
    }

    pub(super) fn as_replacement(&self) -> Replacement {
        Replacement {
            admitting: self.row.record.admitting && !self.row.ownerless,
            healthy: self.healthy(),
            room: self.room(),
        }
    }

    pub fn status(&self) -> CellStatus {
        let assignments = self.evacuation.assignments;
        CellStatus {
            cell: self.row.id.clone(),
            condition: self.condition,
            unserved: if self.row.ownerless {
                assignments
            } else {
                self.condition.unserved(assignments, &self.row.record)
            },
            confirms: self.row.habits.confirms,
            failover: Coverage::of(self.failover, self.row.habits),
            failed_over: self.row.failed_over_at >= Some(self.row.record.heartbeat_at) && self.row.closed.is_none(),
            votes: if self.row.closed.is_some() { 0 } else { self.votes },
            admitting: self.row.record.admitting,
            healthy: self.healthy(),
            standing: self.row.standing(),
            fenced: self.condition == Condition::Fenced,
            capacity: self.row.record.heartbeat.capacity,
            assignments,
            open_attempt: self.open_attempt.clone(),
            room: self.room(),
            broken: self.row.broken.clone(),
            restored: self.restored,
        }
    }

    /// How long ago it lost its keys by failover, if it ever did.
    pub(crate) fn since_failover(&self) -> Option<Duration> {
        self.row.failed_over_at.map(|at| self.now.since(at))
    }

    /// False for a cell that the broker registered, until something calls.
    pub(crate) fn has_called(&self) -> bool {
        self.row.record.last_contact().is_some()
    }

    pub fn runtime(&self) -> Runtime {
        let record = &self.row.record;
        Runtime {
            cell: self.row.id.clone(),
            incarnation: record.heartbeat.incarnation.clone(),
            leases: record.heartbeat.leases,
            connections: record.heartbeat.connections,
            heartbeat_at: record.heartbeat_at,
            last_contact_at: record.contact.at,
            fresh: record.heartbeat_at > self.stale_at,
            last_contact_age_ms: millis(self.now.since(record.contact.at)),
            calling: record.contact.at > self.stale_at,
        }
    }
}

impl Store {
    /// Every cell, or just one.
    pub async fn overview(&self, only: Option<&CellId>) -> Result<Vec<Overview>, Error> {
        if let Some(cell) = only {
            return Ok(vec![self.overview_of(cell).await?]);
        }
        let now = self.now().await?;
        let read = |row: AnyRow| Overview::read(&row, now, self);
        sqlx::query(overview!("ORDER BY c.id")).map(read).fetch_all(&self.pool).await?.into_iter().collect()
    }

    /// Every cell, for a caller that has no token.
    pub async fn census(&self) -> Result<Vec<CellStatus>, Error> {
        self.probe(async |store| Ok(store.overview(None).await?.iter().map(Overview::status).collect())).await
    }

    /// How long the oldest open attempt has been open.
    pub(crate) async fn oldest_attempt(&self) -> Result<Duration, Error> {
        let (now, open) = (self.now().await?, self.open_attempts().await?);
        Ok(open.iter().map(|it| now.since(it.started_at.unwrap_or(it.created_at))).max().unwrap_or_default())
    }

    pub async fn overview_of(&self, cell: &CellId) -> Result<Overview, Error> {
        let now = self.now().await?;
        self.overview_in(&mut *self.pool.acquire().await?, cell, now).await?.ok_or_else(cell::unknown)
    }

    pub async fn selector(&self) -> Result<Selector, Error> {
        let candidate = |cell: &Overview| Candidate {
            cell: cell.row.id.clone(),
            origin: cell.row.record.heartbeat.origin.clone(),
            room: cell.room().unwrap_or(0),
        };
        let mut cells: Vec<_> =
            self.overview(None).await?.iter().filter(|it| it.has_room() && !it.restored).map(candidate).collect();
        cells.sort_by_key(|candidate| std::cmp::Reverse(candidate.room));
        Ok(Selector { cells })
    }

    /// Cells to try for a new key, the one with most room first. It reads a few, however large the fleet is.
    pub(super) async fn emptiest(&self) -> Result<Vec<CellId>, Error> {
        let (now, generation) = self.generation().await?;
        generation.require_work(now)?;
        // The scalar subqueries make Postgres walk the index of loads and stop early.
        let select = sqlx::query_as(
            "SELECT cell, room FROM (
                SELECT cell, assigned + incoming AS held, (SELECT capacity - COALESCE(own_assignments, 0) FROM cells c
                    WHERE c.id = l.cell AND admitting = 1 AND ownerless = 0 AND heartbeat_at > $1) - assigned - incoming AS room FROM loads l
            ) AS rooms WHERE room > 0 ORDER BY held, cell LIMIT $2",
        );
        let mut rooms: Vec<(String, i64)> =
            select.bind(self.stale_at(now).millis()).bind(SHORTLIST).fetch_all(&self.pool).await?;
        rooms.sort_by_key(|(_, room)| std::cmp::Reverse(*room));
        Ok(rooms.into_iter().filter_map(|(cell, _)| cell.parse().ok()).collect())
    }

    pub(super) async fn overview_in(
        &self,
        db: &mut AnyConnection,
        cell: &CellId,
        now: Time,
    ) -> Result<Option<Overview>, Error> {
        let row = sqlx::query(overview!("WHERE c.id = $1")).bind(cell.as_str()).fetch_optional(db).await?;
        row.map(|row| Overview::read(&row, now, self)).transpose()
    }
}
