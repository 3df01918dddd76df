//! Cells with their counts.

use cellfence_core::{
    AttemptId, CellId, Time,
    api::director::{Candidate, CellStatus, Evacuation, Runtime, Selector, Standing},
    ownership::Replacement,
};
use sqlx::{AnyConnection, Row, any::AnyRow};

use super::{
    Store,
    cell::{self, CellRow},
    millis,
};
use crate::Error;

macro_rules! overview {
    ($rest:literal) => {
        concat!(
            "SELECT c.*,
                (SELECT COUNT(*) FROM assignments a WHERE a.cell = c.id) AS assigned,
                (SELECT COUNT(*) FROM assignments a WHERE a.cell = c.id AND a.migrating_to IS NOT NULL) AS migrating,
                (SELECT COUNT(*) FROM assignments a WHERE a.migrating_to = c.id) AS incoming,
                (SELECT t.id FROM attempts t WHERE t.id = c.attempt_id AND t.ended_at IS NULL) AS open_attempt
            FROM cells c ",
            $rest
        )
    };
}

#[derive(Clone, Debug)]
pub struct Overview {
    row: CellRow,
    fresh: bool,
    calling: bool,
    now: Time,
    assigned: u64,
    migrating: u64,
    incoming: u64,
    open_attempt: Option<AttemptId>,
}

impl Overview {
    fn read(row: &AnyRow, now: Time, stale_at: Time) -> Result<Self, Error> {
        let count = |name| row.try_get(name).map(i64::unsigned_abs);
        let cell = CellRow::read(row)?;
        Ok(Self {
            fresh: cell.record.heartbeat_at > stale_at,
            calling: cell.record.contact.at > stale_at,
            now,
            row: cell,
            assigned: count("assigned")?,
            migrating: count("migrating")?,
            incoming: count("incoming")?,
            open_attempt: cell::optional_text(row, "open_attempt")?,
        })
    }

    fn healthy(&self) -> bool {
        self.fresh && self.row.standing() == Standing::Open
    }

    fn room(&self) -> Option<u64> {
        let beat = &self.row.record.heartbeat;
        let held = self.assigned + self.incoming + u64::from(beat.assignments.unwrap_or(0));
        beat.capacity.map(|capacity| u64::from(capacity).saturating_sub(held))
    }

    /// Whether this much more work may be sent here.
    pub(super) fn can_take(&self, assignments: u64) -> bool {
        self.healthy() && self.row.record.admitting && self.room().is_some_and(|room| room >= assignments)
    }

    pub(super) fn as_replacement(&self) -> Replacement {
        Replacement { admitting: self.row.record.admitting, healthy: self.healthy(), room: self.room() }
    }

    pub fn status(&self) -> CellStatus {
        CellStatus {
            cell: self.row.id.clone(),
            admitting: self.row.record.admitting,
            healthy: self.healthy(),
            standing: self.row.standing(),
            fenced: self.row.standing() == Standing::Fenced,
            capacity: self.row.record.heartbeat.capacity,
            assignments: self.assigned,
            open_attempt: self.open_attempt.clone(),
        }
    }

    pub fn evacuation(&self) -> Evacuation {
        let Self { assigned, migrating, incoming, .. } = *self;
        Evacuation { cell: self.row.id.clone(), assignments: assigned, migrating, incoming }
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
            fresh: self.fresh,
            last_contact_age_ms: millis(self.now.since(record.contact.at)),
            calling: self.calling,
        }
    }
}

/// Some of the cells that have one standing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Census {
    pub standing: Standing,
    pub cells: usize,
    pub silent: usize,
    pub open_attempts: usize,
}

impl Census {
    fn read(row: &AnyRow) -> Result<Self, Error> {
        let count = |name| row.try_get::<i64, _>(name).map(|count| usize::try_from(count).unwrap_or(usize::MAX));
        Ok(Self {
            standing: cell::standing(count("fencing")? != 0, cell::closed(row)?),
            cells: count("cells")?,
            silent: count("silent")?,
            open_attempts: count("open_attempts")?,
        })
    }
}

impl Store {
    /// Every cell, or just one.
    pub async fn overview(&self, only: Option<&CellId>) -> Result<Vec<Overview>, Error> {
        if let Some(cell) = only {
            return Ok(vec![self.overview_of(cell).await?]);
        }
        let now = self.now().await?;
        let read = |row: AnyRow| Overview::read(&row, now, self.stale_at(now));
        sqlx::query(overview!("ORDER BY c.id")).map(read).fetch_all(&self.pool).await?.into_iter().collect()
    }

    /// Counts the cells without reading an assignment.
    pub async fn census(&self) -> Result<Vec<Census>, Error> {
        self.probe(async |store| {
            let select = sqlx::query(
                "SELECT fencing, closed, COUNT(*) AS cells, COUNT(CASE WHEN heartbeat_at <= $1 THEN 1 END) AS silent,
                    COUNT(t.id) AS open_attempts
                FROM cells c LEFT JOIN attempts t ON t.id = c.attempt_id AND t.ended_at IS NULL GROUP BY fencing, closed",
            );
            let rows = select.bind(store.stale_at(store.now().await?).millis()).fetch_all(&store.pool).await?;
            rows.iter().map(Census::read).collect()
        })
        .await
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
        let mut cells: Vec<_> = self.overview(None).await?.iter().filter(|it| it.can_take(1)).map(candidate).collect();
        cells.sort_by_key(|candidate| std::cmp::Reverse(candidate.room));
        Ok(Selector { cells })
    }

    pub(super) async fn overview_in(
        &self,
        db: &mut AnyConnection,
        cell: &CellId,
        now: Time,
    ) -> Result<Option<Overview>, Error> {
        let row = sqlx::query(overview!("WHERE c.id = $1")).bind(cell.as_str()).fetch_optional(db).await?;
        row.map(|row| Overview::read(&row, now, self.stale_at(now))).transpose()
    }
}
