//! Planning one cell's fence and throwing the plan away. The lease is held for one plan at a time.

use std::{sync::Arc, time::Duration};

use cellfence_core::{CellId, Check, Reason, checkup, next::Obstacle, plan};
use cellfence_engine::{
    lease::{Held, Taking},
    terraform::PlanOptions,
};
use cellfence_formats::root;
use tokio::time::{Instant, sleep};

use crate::{broker::Broker, fence, outage::storage_unknown};

const PAUSES_PER_TERM: u32 = 4;
/// A waiting fence asks less often the longer it has waited, and always more often than this share of its wait.
const PAUSES_PER_PLAN: u32 = 25;

pub(super) struct Rehearsal {
    broker: Arc<Broker>,
    /// Here and not on the stack, so that it can be given back when the run is dropped in the middle of a plan.
    lease: Option<Held>,
    last_plan_took: Duration,
}

impl Rehearsal {
    pub(super) fn new(broker: Arc<Broker>) -> Self {
        Self { broker, lease: None, last_plan_took: Duration::ZERO }
    }

    pub(super) async fn checks(&mut self, cell: &CellId) -> Vec<Check> {
        let mut refreshed = self.plan(cell, true).await;
        // Giving the lease back has swept up any lock that a dead run of ours left.
        if refreshed.as_ref().is_err_and(|obstacle| obstacle.reason == Reason::StateLocked) {
            refreshed = self.plan(cell, true).await;
        }
        match refreshed {
            Ok(refreshed) if checkup::needs_second_plan(&refreshed) => {
                checkup::plans(refreshed, self.plan(cell, false).await.ok().as_deref())
            }
            Ok(refreshed) => checkup::plans(refreshed, None),
            Err(obstacle) => vec![checkup::no_plan(&obstacle)],
        }
    }

    pub(super) async fn give_lease_back(&mut self) {
        if let Some(held) = self.lease.take() {
            // Detached, so that a stop in the middle cannot leave the lease half given back.
            let _ = tokio::spawn(fence::give_back(self.broker.clone(), held)).await;
        }
    }

    async fn plan(&mut self, cell: &CellId, refresh: bool) -> Result<Vec<Check>, Obstacle> {
        let broker = self.broker.clone();
        let (target, site) = broker.locate(cell).await?;
        let committed = root::fence_set(&broker.image.checkout, &target.root);
        let mut fenced = committed.map_err(|error| Obstacle::new(Reason::BrokerMisconfigured, error))?.cells;
        fenced.insert(cell.to_string());
        let fence_set = Some(serde_json::json!(fenced).to_string());
        site.ready(&broker).await?;
        let uses = site.used_by(&target.address).await;

        let held = self.take_lease_last().await?;
        let (tenure, began) = (self.lease.insert(held).tenure(), Instant::now());
        let planned =
            site.plan(&broker, tenure, &PlanOptions { target: &target.address, uses: &uses, refresh, fence_set }).await;
        self.give_lease_back().await;
        self.last_plan_took = began.elapsed();
        Ok(plan::fence_checks(&planned?.1, &target.address, &fenced))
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
