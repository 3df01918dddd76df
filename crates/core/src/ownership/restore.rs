//! Noticing that the database has gone back in time, and what holds until an operator has recovered it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Reason, Time, api::director::Refusal};

/// Covers a heartbeat that was being written while the recovery ran.
const MARGIN: Duration = Duration::from_secs(1);

/// How far the ledger had got for one cell. It only rises, unless the database is restored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct Position {
    /// Rises with each recovery.
    pub generation: u64,
    /// Counts the permits that the cell was granted.
    pub serial: u64,
}

/// What an agent remembers of the last permit on its machine, and sends with each heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seen {
    pub generation: u64,
    pub serial: u64,
    pub permit: SeenPermit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum SeenPermit {
    Running,
    Ended,
    /// It was an earlier incarnation's.
    Earlier,
}

/// The ledger since its last recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Generation {
    pub number: u64,
    /// When a restore was noticed, until it has been recovered.
    pub restored_at: Option<Time>,
    /// By then every permit from before the recovery has run out.
    pub work_resumes_at: Time,
}

impl Generation {
    /// Whether a cell has seen more than this ledger, whose count for that cell is `serial`.
    pub fn is_behind(&self, seen: Seen, serial: u64) -> bool {
        (seen.generation, seen.serial) > (self.number, serial)
    }

    /// An incarnation from before a recovery serves keys that the ledger may have given to others.
    pub(super) fn has_outlived(&self, seen: Seen) -> bool {
        seen.generation < self.number && seen.permit != SeenPermit::Earlier
    }

    pub(super) fn refusal() -> Refusal {
        Refusal::new(Reason::LedgerRestored, Reason::LedgerRestored.meaning())
    }

    pub fn require_whole(&self) -> Result<(), Refusal> {
        self.restored_at.map_or(Ok(()), |_| Err(Self::refusal()))
    }

    /// Whether the director may say who owns a key.
    pub fn require_work(&self, now: Time) -> Result<(), Refusal> {
        self.require_whole()?;
        let waiting = || Refusal::new(Reason::PermitHeld, format!("work resumes at {}", self.work_resumes_at));
        (now >= self.work_resumes_at).then_some(()).ok_or_else(waiting)
    }

    /// `last_permit` is the latest end of any permit on record. One that the restore lost was granted before the restore
    /// was noticed.
    pub fn recovered(&self, now: Time, term: Duration, last_permit: Time) -> Self {
        let last_grant = if last_permit > now { now.plus(MARGIN) } else { self.restored_at.unwrap_or(now) };
        // The time, since the restore may have lost a higher number.
        let number = now.millis().unsigned_abs().max(self.number + 1);
        Self { number, restored_at: None, work_resumes_at: last_grant.plus(term).max(last_permit) }
    }
}
