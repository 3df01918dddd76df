//! How much of the director each kind of request may use. No lane can take another's database connections.

use std::time::Duration;

use axum::{
    body::{Body, to_bytes},
    extract::Request,
};
use cellfence_core::Reason;
use cellfence_service::turns::{Share, Turn, Turns};

use crate::Error;

const MAX_BODY_BYTES: usize = 512 << 10;
/// Every connection may hold a body of this size without filling the memory.
const SMALL_BODY_BYTES: u64 = 16 << 10;
const BODY_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) enum Lane {
    Heartbeats,
    Releases,
    /// What the broker needs for a fence.
    Ledger,
    /// Reads that grow with the fleet.
    Surveys,
    Assignments,
    Rest,
    Forbidden,
}

pub(super) struct Lanes {
    heartbeats: Turns,
    releases: Turns,
    ledger: Turns,
    surveys: Turns,
    assignments: Turns,
    rest: Turns,
    forbidden: Turns,
    large_bodies: Turns,
}

impl Lanes {
    /// A turn is one connection of the store's pool, but for heartbeats, which the store bounds itself.
    pub(super) fn new() -> Self {
        let share = |at_once, under_way, per_second| Share { at_once, under_way, per_second };
        Self {
            heartbeats: Turns::new(2048, share(4, 16, 20)),
            releases: Turns::new(2, share(1, 16, 20)),
            ledger: Turns::new(4, share(4, 512, 5000)),
            surveys: Turns::new(2, share(1, 32, 50)),
            assignments: Turns::new(4, share(3, 256, 5000)),
            rest: Turns::new(2, share(1, 64, 200)),
            forbidden: Turns::new(1, share(1, 16, 1)),
            large_bodies: Turns::new(64, share(8, 64, 5000)),
        }
    }

    pub(super) async fn turn(&self, lane: Lane, account: &str) -> Result<Turn, Error> {
        let turns = match lane {
            Lane::Heartbeats => &self.heartbeats,
            Lane::Releases => &self.releases,
            Lane::Ledger => &self.ledger,
            Lane::Surveys => &self.surveys,
            Lane::Assignments => &self.assignments,
            Lane::Rest => &self.rest,
            Lane::Forbidden => &self.forbidden,
        };
        Ok(turns.take(account).await?)
    }

    /// The room that a body needs in memory, if that is much.
    pub(super) async fn room_for(&self, most_bytes: Option<u64>, account: &str) -> Result<Option<Turn>, Error> {
        match most_bytes {
            Some(..=SMALL_BODY_BYTES) => Ok(None),
            _ => Ok(Some(self.large_bodies.take(account).await?)),
        }
    }
}

/// Comes before the request's turn, so that a slow sender holds up nobody.
pub(super) async fn with_whole_body(request: Request) -> Result<Request, Error> {
    let (head, body) = request.into_parts();
    match tokio::time::timeout(BODY_DEADLINE, to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(body)) => Ok(Request::from_parts(head, Body::from(body))),
        Ok(Err(_)) => Err(format!("the body must arrive whole, within {MAX_BODY_BYTES} bytes")),
        Err(_) => Err(format!("the body must arrive within {} seconds", BODY_DEADLINE.as_secs())),
    }
    .map_err(|message| Error::refused(Reason::BadRequest, message))
}
