//! How much of the director each kind of request may use. No bulkhead can take another's database connections.

use std::time::Duration;

use axum::{
    body::{Body, to_bytes},
    extract::Request,
};
use cellfence_core::Reason;
use cellfence_service::limiter::{FairLimiter, Quota, Slot};

use crate::Error;

const MAX_BODY_BYTES: usize = 512 << 10;
/// Every connection may hold a body of this size without filling the memory.
const SMALL_BODY_BYTES: u64 = 16 << 10;
const BODY_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) enum Bulkhead {
    Heartbeats,
    Releases,
    /// What the broker needs for a fence.
    Ledger,
    /// Reads that grow with the fleet.
    FleetReads,
    Assignments,
    Rest,
    Forbidden,
}

pub(super) struct Bulkheads {
    /// In the order of [`Bulkhead`].
    slots: [FairLimiter; 7],
    large_bodies: FairLimiter,
}

impl Bulkheads {
    /// A slot is one connection of the store's pool, but for heartbeats, which the store bounds itself.
    pub(super) fn new() -> Self {
        let quota = |at_once, under_way, per_second| Quota { at_once, under_way, per_second };
        let slots = [
            FairLimiter::new(2048, quota(4, 16, 20)), // Heartbeats
            FairLimiter::new(2, quota(1, 16, 20)),    // Releases
            FairLimiter::new(4, quota(4, 512, 5000)), // Ledger
            FairLimiter::new(2, quota(1, 32, 50)),    // FleetReads
            FairLimiter::new(4, quota(3, 256, 5000)), // Assignments
            FairLimiter::new(2, quota(1, 64, 200)),   // Rest
            FairLimiter::new(1, quota(1, 16, 1)),     // Forbidden
        ];
        Self { slots, large_bodies: FairLimiter::new(64, quota(8, 64, 5000)) }
    }

    pub(super) async fn slot(&self, bulkhead: Bulkhead, account: &str) -> Result<Slot, Error> {
        Ok(self.slots[bulkhead as usize].take(account).await?)
    }

    /// The room that a body needs in memory, if that is much.
    pub(super) async fn room_for(&self, most_bytes: Option<u64>, account: &str) -> Result<Option<Slot>, Error> {
        match most_bytes {
            Some(..=SMALL_BODY_BYTES) => Ok(None),
            _ => Ok(Some(self.large_bodies.take(account).await?)),
        }
    }
}

/// Comes before the request's slot, so that a slow sender holds up nobody.
pub(super) async fn with_whole_body(request: Request) -> Result<Request, Error> {
    let (head, body) = request.into_parts();
    match tokio::time::timeout(BODY_DEADLINE, to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(body)) => Ok(Request::from_parts(head, Body::from(body))),
        Ok(Err(_)) => Err(format!("the body must arrive whole, within {MAX_BODY_BYTES} bytes")),
        Err(_) => Err(format!("the body must arrive within {} seconds", BODY_DEADLINE.as_secs())),
    }
    .map_err(|message| Error::refused(Reason::BadRequest, message))
}
