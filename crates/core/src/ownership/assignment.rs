//! A key leaves its cell in two ways only: the cell releases it, or the cell is closed.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::CellId;

/// Tells one assignment of a key from every other. A key gets a new one whenever it is given to a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct Epoch(pub u64);

/// A key on the cell that releases it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Held {
    pub epoch: Epoch,
    /// The cell to which it is migrating, if that is still open.
    pub target: Option<CellId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Released {
    /// The release was for an earlier assignment, and has come late.
    Stays,
    MovesTo(CellId),
    Unassigned,
}

impl Held {
    /// `named` is `None` from an agent that knows no epochs.
    ///
    /// Once a key has left, every earlier holder of the cell's permit must be refused: it would serve that key again.
    pub fn release(&self, named: Option<Epoch>) -> Released {
        match &self.target {
            _ if named.is_some_and(|epoch| epoch != self.epoch) => Released::Stays,
            Some(target) => Released::MovesTo(target.clone()),
            None => Released::Unassigned,
        }
    }
}

/// How many more keys fit on a cell. `held` counts its own, those on their way to it, and those that it reports.
pub fn room(capacity: Option<u32>, held: u64) -> Option<u64> {
    capacity.map(|capacity| u64::from(capacity).saturating_sub(held))
}
