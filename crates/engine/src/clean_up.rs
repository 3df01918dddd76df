//! Removing what runs leave behind, also runs that died: our own state locks, and plans that no attempt binds.
//!
//! A failure here changes no verdict, and the next run tries again.

use cellfence_core::{Attempt, api::broker::AttemptSummary, fences::facts::Lock, workspaces::StateLocation};
use cellfence_google::storage::{Bucket, Object, ObjectStore};

use crate::{
    lease::{Held, Lease},
    plans::{self, Plans},
    state_lock,
};

pub struct CleanUp<S = Bucket> {
    pub lease: Lease<S>,
    pub plans: Plans<S>,
    /// Each state that a run may have locked, with its bucket.
    pub states: Vec<(S, StateLocation)>,
    /// The mark on our own locks.
    pub owner: String,
}

/// Asks the director for the open attempts, when it is awaited.
pub trait OpenAttempts: Future<Output = anyhow::Result<Vec<AttemptSummary>>> {}
impl<F: Future<Output = anyhow::Result<Vec<AttemptSummary>>>> OpenAttempts for F {}

impl<S: ObjectStore> CleanUp<S> {
    /// Removes the leftovers while it still has the lease, and then releases that.
    pub async fn release(&self, held: Held<S>, open: impl OpenAttempts) {
        // Locks go by themselves: they hold up other people, and need no director.
        let (locks, plans) = tokio::join!(self.remove_locks(&held), self.remove_plans(&held, open));
        if let Err(error) = locks.and(plans) {
            tracing::warn!(%error, "cannot clean up");
        }
        if let Err(error) = held.release().await {
            tracing::warn!(%error, "cannot release the lease; it lapses after its term");
        }
    }

    /// For a run that ends without the lease: takes it if there are leftovers and no living holder will remove them.
    pub async fn lease_if_needed(
        &self,
        latest: Option<&Attempt>,
        open: impl OpenAttempts,
    ) -> anyhow::Result<Option<Held<S>>> {
        let (locks, plans) = tokio::join!(self.own_locks(), self.unbound_plans(open));
        let mut plans = plans?;
        // An ended attempt's plan is nobody's draft, so it can go without the lease.
        if let Some(bound) = latest.filter(|attempt| !attempt.status.is_open()).map(|attempt| &attempt.binding) {
            let name = plans::name(&bound.cell, &bound.plan_digest);
            for plan in Vec::from_iter(plans.extract_if(.., |plan| plan.name == name)) {
                self.plans.0.delete(&plan.name, plan.generation).await?;
            }
        }
        if locks.is_empty() && plans.is_empty() && !self.lease.is_taken().await? {
            return Ok(None);
        }
        Ok(self.lease.take_unless_alive().await?)
    }

    /// The lease is confirmed after the look, so what was seen is not a later holder's.
    async fn remove_locks(&self, held: &Held<S>) -> anyhow::Result<()> {
        let locks = self.own_locks().await;
        if !locks.is_empty() && held.confirm().await? {
            for (bucket, name, generation) in locks {
                bucket.delete(&name, generation).await?;
            }
        }
        Ok(())
    }

    async fn remove_plans(&self, held: &Held<S>, open: impl OpenAttempts) -> anyhow::Result<()> {
        let plans = self.unbound_plans(open).await?;
        if !plans.is_empty() && held.confirm().await? {
            for plan in plans {
                self.plans.0.delete(&plan.name, plan.generation).await?;
            }
        }
        Ok(())
    }

    /// A root that cannot be read does not keep the others locked.
    async fn own_locks(&self) -> Vec<(&S, String, i64)> {
        let mut locks = Vec::new();
        for (bucket, location) in &self.states {
            if let Ok(Lock::Ours { generation }) = state_lock::read(bucket, location, &self.owner).await {
                locks.push((bucket, location.lock_object(), generation));
            }
        }
        locks
    }

    /// Plans are listed before attempts, so a plan that is bound in between is not taken for unbound.
    async fn unbound_plans(&self, open: impl OpenAttempts) -> anyhow::Result<Vec<Object>> {
        let mut plans = self.plans.list().await?;
        if !plans.is_empty() {
            let open = open.await?;
            plans.retain(|plan| {
                !open.iter().any(|attempt| plan.name == plans::name(&attempt.cell, &attempt.plan_digest))
            });
        }
        Ok(plans)
    }
}
