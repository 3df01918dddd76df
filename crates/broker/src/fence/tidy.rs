//! Leaving nothing behind: no lock of ours, no plan that no attempt binds, no lease. This also clears up after
//! runs that died. A failure here changes no verdict, and the next run tries again.

use std::sync::Arc;

use cellfence_core::{
    api::broker::Mode,
    facts::{Fact, Facts, Lock},
};
use cellfence_engine::{lease::Held, plans::Stored};

use tokio::task::JoinHandle;
use tracing::Instrument;

use super::Fence;
use crate::{
    broker::Broker,
    outage::{director_unknown, storage_unknown},
    root::TerraformRoot,
};

impl Fence {
    /// Giving the lease back sweeps. A run that ends with none on its way back looks for leftovers itself.
    pub(super) async fn tidy(&self, returning: Option<JoinHandle<()>>, facts: &Facts) {
        if let Some(returning) = returning {
            let _ = returning.await;
        } else if self.request.mode != Mode::Drain {
            match self.journal.stop.run_until_cancelled(lease_if_untidy(&self.broker, facts)).await {
                Some(Ok(Some(held))) => give_back(self.broker.clone(), held).await,
                Some(Err(unknown)) => tracing::warn!(%unknown, "cannot look for leftovers"),
                Some(Ok(None)) | None => {}
            }
        }
    }

    pub(super) fn start_giving_back(&mut self) {
        if let Some(held) = self.lease.take() {
            // The sweep deletes a plan that no attempt binds yet.
            self.memory.draft = None;
            // Detached, so that a stop in the middle cannot leave the lease half given back.
            self.returning = Some(tokio::spawn(give_back(self.broker.clone(), held).in_current_span()));
        }
    }

    pub(super) async fn give_lease_back(&mut self) {
        self.start_giving_back();
        self.finish_giving_back().await;
    }

    pub(super) async fn finish_giving_back(&mut self) {
        if let Some(returning) = &mut self.returning {
            let _ = returning.await;
        }
        self.returning = None;
    }
}

pub(crate) async fn give_back(broker: Arc<Broker>, held: Held) {
    if let Err(unknown) = sweep(&broker, &held).await {
        tracing::warn!(%unknown, "cannot sweep");
    }
    if let Err(error) = held.release().await {
        tracing::warn!(%error, "cannot release the lease; it lapses after its term");
    }
}

async fn sweep(broker: &Broker, held: &Held) -> Fact<()> {
    // Locks go by themselves: they hold up other people, and need no director.
    let locks = async {
        let locks = own_locks(broker).await?;
        if !locks.is_empty() && held.confirm().await.map_err(storage_unknown)? {
            for (site, generation) in locks {
                site.unlock(generation).await?;
            }
        }
        Ok(())
    };
    let plans = async {
        let plans = unbound_plans(broker).await?;
        if !plans.is_empty() && held.confirm().await.map_err(storage_unknown)? {
            for plan in plans {
                broker.plans.delete(&plan).await.map_err(storage_unknown)?;
            }
        }
        Ok(())
    };
    let (locks, plans): (Fact<()>, Fact<()>) = tokio::join!(locks, plans);
    locks.and(plans)
}

/// Takes the lease if there is something to sweep and no living holder will do it.
async fn lease_if_untidy(broker: &Broker, facts: &Facts) -> Fact<Option<Held>> {
    let Ok(ledger) = &facts.ledger else { return Ok(None) };
    let (locks, mut plans) = tokio::try_join!(own_locks(broker), unbound_plans(broker))?;
    // An ended attempt's plan is nobody's draft, so it can go without the lease.
    if let Some(ended) = ledger.attempt.as_ref().filter(|attempt| !attempt.status.is_open()) {
        let (cell, digest) = (&ended.binding.cell, &ended.binding.plan_digest);
        for plan in plans.extract_if(.., |plan| plan.is(cell, digest)).collect::<Vec<_>>() {
            broker.plans.delete(&plan).await.map_err(storage_unknown)?;
        }
    }
    if locks.is_empty() && plans.is_empty() && !broker.lease.is_taken().await.map_err(storage_unknown)? {
        return Ok(None);
    }
    broker.lease.take_unless_alive().await.map_err(storage_unknown)
}

async fn own_locks(broker: &Broker) -> Fact<Vec<(Arc<TerraformRoot>, i64)>> {
    let mut locks = Vec::new();
    for site in broker.located_roots().await {
        if let Lock::Ours { generation } = site.lock().await? {
            locks.push((site, generation));
        }
    }
    Ok(locks)
}

/// Plans are listed before attempts, so a plan that is bound in between is not taken for unbound.
async fn unbound_plans(broker: &Broker) -> Fact<Vec<Stored>> {
    let mut plans = broker.plans.list().await.map_err(storage_unknown)?;
    if !plans.is_empty() {
        let open = broker.director.open_attempts().await.map_err(director_unknown)?;
        plans.retain(|plan| !open.iter().any(|attempt| plan.is(&attempt.cell, &attempt.plan_digest)));
    }
    Ok(plans)
}
