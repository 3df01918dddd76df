//! Planning one cell's fence and throwing the plan away. The lease is held for one plan at a time.

use std::{sync::Arc, time::Duration};

use cellfence_core::{
    CellId, Change, Check, Reason, Sizes,
    fences::{doctor, next::Obstacle, plan},
};
use cellfence_engine::lease::{Held, Taking};
use tokio::time::{Instant, sleep};

use crate::{broker::Broker, outage::storage_unknown, root::PlanRequest};

const PAUSES_PER_TERM: u32 = 4;
/// A waiting fence asks less often the longer it has waited, and always more often than this share of its wait.
const PAUSES_PER_PLAN: u32 = 25;

pub(super) struct TrialPlans {
    broker: Arc<Broker>,
    /// Here and not on the stack, so that it can be given back when the run is dropped in the middle of a plan.
    lease: Option<Held>,
    last_plan_took: Duration,
}

impl TrialPlans {
    pub(super) fn new(broker: Arc<Broker>) -> Self {
        Self { broker, lease: None, last_plan_took: Duration::ZERO }
    }

    pub(super) async fn checks(&mut self, cell: &CellId, sizes: Sizes) -> Vec<Check> {
        let mut checks = self.plan(cell, sizes).await;
        // Releasing the lease has removed any lock that a dead run of ours left.
        if checks.as_ref().is_err_and(|obstacle| obstacle.reason == Reason::StateLocked) {
            checks = self.plan(cell, sizes).await;
        }
        checks.unwrap_or_else(|obstacle| vec![doctor::no_plan(&obstacle)])
    }

    pub(super) async fn release_lease(&mut self) {
        if let Some(held) = self.lease.take() {
            let _ = self.broker.release(held).await;
        }
    }

    async fn plan(&mut self, cell: &CellId, sizes: Sizes) -> Result<Vec<Check>, Obstacle> {
        let (target, root) = self.broker.locate(cell).await?;
        let mut fenced = root.fence_set().await?.cells.clone();
        fenced.insert(cell.to_string());
        let request = PlanRequest {
            address: &target.address,
            change: Change::Off,
            true_size: (sizes.state == 0).then_some(sizes.live),
            fence_set: Some(serde_json::json!(fenced).to_string()),
        };
        root.ready().await?;

        let held = self.take_lease_last().await?;
        let (lease_guard, began) = (&self.lease.insert(held).lease_guard, Instant::now());
        let planned = root.plan(lease_guard, request).await;
        self.release_lease().await;
        self.last_plan_took = began.elapsed();
        let planned = planned?;
        let violations = plan::fence_checks(&planned.plan, &target.address, Change::Off, &fenced);
        Ok(doctor::plan(violations, &planned.held_back, target.is_machine()))
    }

    /// Leaves a lease that has just become free alone for a whole pause, so that a waiting fence gets it first.
    async fn take_lease_last(&self) -> Result<Held, Obstacle> {
        let (lease, waits) = (&self.broker.lease, self.broker.waits);
        let end = Instant::now() + waits.terraform;
        while Instant::now() < end {
            let was_taken = lease.is_taken().await.map_err(storage_unknown)?;
            sleep(waits.lease_term / PAUSES_PER_TERM + self.last_plan_took / PAUSES_PER_PLAN).await;
            if was_taken && !lease.is_taken().await.map_err(storage_unknown)? {
                continue;
            }
            if let Taking::Taken(held) = lease.try_take().await.map_err(storage_unknown)? {
                return Ok(*held);
            }
        }
        Err(Obstacle::new(Reason::LeaseBusy, "other runs kept the lease"))
    }
}
