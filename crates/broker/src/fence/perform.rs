//! Carrying out one step. Nothing here decides what comes next.

use std::time::Duration;

use cellfence_core::{
    Attempt, Reason, blocking,
    facts::Facts,
    ledger::{Ledger, Move},
    next::{Basis, Draft, Obstacle, Step},
    plan,
};
use cellfence_engine::lease::{Held, Taking};
use tokio::time::timeout;
use tracing::Instrument;

use super::{Fence, narrate};
use crate::{
    gate::{Apply, lease_lost},
    outage::{director_obstacle, storage_unknown},
    root::{PlanRequest, Planned},
};

const LEDGER_AHEAD_DEADLINE: Duration = Duration::from_millis(250);

pub(super) enum Outcome {
    Done,
    /// The step failed, or its answer was lost. The next look tells which.
    Setback(Obstacle),
    Waiting(Obstacle),
}

impl Fence {
    pub(super) async fn perform(&mut self, step: Step, facts: &Facts) -> Outcome {
        if let Some(line) = narrate::step(&step) {
            self.journal.say(line);
        }
        let done = match step {
            Step::Finish(_) => Ok(()),
            Step::Wait(obstacle) => return Outcome::Waiting(obstacle),
            Step::TakeLease => return self.take_lease().await,
            Step::ReleaseLock { generation } => self.release_lock(generation).await,
            Step::Plan(basis) => self.plan(basis).await,
            Step::Move(change) => self.make_move(&change, facts).await,
            Step::Apply { resize } => self.apply(facts, resize).await,
            Step::Settle(id) => async { self.broker.resizer.send(attempt(facts)?, &id).await.map(drop) }.await,
            Step::StopAdmitting => {
                self.director.set_admission(&self.request.cell, false).await.map(drop).map_err(director_obstacle)
            }
            Step::Migrate { to } => {
                self.director.migrate(&self.request.cell, to).await.map(drop).map_err(director_obstacle)
            }
        };
        done.map_or_else(Outcome::Setback, |()| Outcome::Done)
    }

    async fn make_move(&mut self, change: &Move, facts: &Facts) -> Result<(), Obstacle> {
        // A sweep from before this move would not find the plan that it unbinds.
        self.finish_giving_back().await;
        let attempt = self.director.make_move(&self.request.cell, change).await.map_err(director_obstacle)?;
        match change {
            // The look that says `fenced` reads everything anew.
            Move::Attest { .. } => {
                self.signing = Some(tokio::spawn(self.signer().record(Some(attempt)).in_current_span()))
            }
            // These change the attempt and nothing else that a ledger holds.
            Move::Open { .. } | Move::Start { .. } => {
                self.ledger_ahead = facts.ledger.clone().ok().map(|before| Ledger { attempt: Some(attempt), ..before });
            }
            _ => {}
        }
        self.memory.draft = None;
        // No Terraform follows these.
        if matches!(change, Move::Open { .. } | Move::Attest { .. }) {
            self.start_giving_back();
        }
        Ok(())
    }

    async fn take_lease(&mut self) -> Outcome {
        self.finish_giving_back().await;
        let (taking, ledger) = self.with_ledger(self.broker.lease.try_take()).await;
        match taking {
            Ok(Taking::Taken(held)) => {
                (self.lease, self.ledger_ahead) = (Some(*held), ledger);
                Outcome::Done
            }
            Ok(Taking::BusyHere | Taking::BusyElsewhere { .. }) => {
                Outcome::Waiting(Obstacle::new(Reason::LeaseBusy, "another run has the lease, or died with it"))
            }
            Err(error) => Outcome::Setback(storage_unknown(error).into()),
        }
    }

    async fn release_lock(&mut self, generation: i64) -> Result<(), Obstacle> {
        if !self.held()?.confirm().await.map_err(storage_unknown)? {
            self.lease = None;
            return Err(lease_lost());
        }
        Ok(self.broker.locate(&self.request.cell).await?.1.unlock(generation).await?)
    }

    async fn plan(&mut self, basis: Basis) -> Result<(), Obstacle> {
        let (broker, cell) = (&self.broker, &self.request.cell);
        let (target, root) = broker.locate(cell).await?;
        let committed = root.fence_set().await?;
        let true_size = (basis.sizes.state == 0).then_some(basis.sizes.live);
        let request = PlanRequest { address: &target.address, true_size, fence_set: None };
        let Planned { bytes, plan, held_back } = root.plan(self.held()?.tenure(), request).await?;
        let checks = plan::fence_checks(&plan, &target.address, &committed.cells);
        let checked = match blocking(&checks) {
            Some(_) => Err(checks),
            None => {
                let (saved, ledger) = self.with_ledger(broker.plans.save(cell, &bytes)).await;
                let digest = saved.map_err(storage_unknown)?;
                self.ledger_ahead = ledger;
                Ok(digest)
            }
        };
        (self.memory.draft, self.memory.unusable_plan) = (Some(Draft { basis, checked, held_back }), None);
        Ok(())
    }

    async fn apply(&mut self, facts: &Facts, resize: bool) -> Result<(), Obstacle> {
        let (broker, attempt) = (&self.broker, attempt(facts)?);
        let (cell, digest) = (&attempt.binding.cell, &attempt.binding.plan_digest);
        let state = facts.state.clone()?.ok_or_else(changed)?;
        // The digest is checked on the very bytes that Terraform gets.
        let plan = broker.plans.load(cell, digest).await.map_err(storage_unknown)?.map_err(|_| changed())?;
        let apply = Apply { attempt: attempt.clone(), resize, state_generation: state.generation };
        let (target, root) = broker.locate(cell).await?;
        let applied = root.apply(self.held()?.tenure(), &target.address, &plan, apply).await;
        if applied.as_ref().is_err_and(|obstacle| obstacle.reason == Reason::TerraformFailed) {
            (self.memory.draft, self.memory.unusable_plan) = (None, Some(digest.clone()));
        }
        applied
    }

    /// `work`, and a reading of the ledger if one arrives about as soon.
    async fn with_ledger<T>(&self, work: impl Future<Output = T>) -> (T, Option<Ledger>) {
        let (done, ledger) = tokio::join!(work, timeout(LEDGER_AHEAD_DEADLINE, self.read_ledger()));
        (done, ledger.ok().and_then(Result::ok))
    }

    fn held(&self) -> Result<&Held, Obstacle> {
        self.lease.as_ref().ok_or_else(lease_lost)
    }
}

fn attempt(facts: &Facts) -> Result<&Attempt, Obstacle> {
    facts.ledger.as_ref().ok().and_then(|ledger| ledger.attempt.as_ref()).ok_or_else(changed)
}

fn changed() -> Obstacle {
    Obstacle::new(Reason::KeepsChanging, "the attempt or its plan changed since the last look")
}
