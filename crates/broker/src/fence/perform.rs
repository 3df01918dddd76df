//! Carrying out one step. Nothing here decides what comes next.

use cellfence_client::director::Director;
use cellfence_core::{
    Attempt, Reason, RequestId,
    api::director::{Admission, Migrate, ReviewedRelease},
    blocking,
    fences::{
        facts::Facts,
        ledger::Move,
        next::{Basis, Draft, Obstacle, Step},
        plan,
        resize::{ResizeProtocol, Write},
        stops::{RunEvent, RunNote},
    },
};
use cellfence_engine::lease::{Held, Taking};

use super::{FenceRun, log_lines};
use crate::{
    gate::Apply,
    outage::{director_obstacle, lease_lost, storage_unknown},
    root::{PlanRequest, Planned},
};

pub(super) enum StepResult {
    Done,
    /// The step failed, or its answer was lost. The next look tells which.
    Failed(Obstacle),
    Waiting(Obstacle),
    /// Another run of this broker has the lease.
    Queued(Obstacle),
}

impl FenceRun {
    pub(super) async fn perform(&mut self, step: Step, facts: &Facts) -> StepResult {
        let needs_disk =
            matches!(step, Step::TakeLease | Step::Plan(_) | Step::Move(Move::Start { .. }) | Step::Apply { .. });
        if let Some(Err(unusable)) = needs_disk.then(|| self.broker.check_disk()) {
            return StepResult::Failed(unusable.into());
        }
        if let Some(line) = log_lines::step(&step, self.request.mode.change()) {
            self.reporter.say(line);
        }
        let done = match step {
            Step::Finish(_) => Ok(()),
            Step::Wait(obstacle) => return StepResult::Waiting(obstacle),
            Step::TakeLease => return self.take_lease().await,
            Step::ReleaseLock { generation } => self.release_lock(generation).await,
            Step::Plan(basis) => self.plan(basis).await,
            Step::Move(change) => self.make_move(&change).await,
            Step::Apply { resize } => self.apply(facts, resize).await,
            Step::Settle(request) => self.repeat_resize(facts, request).await,
            Step::Note(event) => self.note(&self.director, event).await,
            Step::StopAdmitting => {
                let off = Admission { admitting: false, run: Some(self.workflow_run.clone()), restore: None };
                self.director.set_admission(&self.request.cell, &off).await.map(drop).map_err(director_obstacle)
            }
            Step::Admit => {
                let on = Admission { admitting: true, run: None, restore: attempt(facts).ok().map(|it| it.id.clone()) };
                self.director.set_admission(&self.request.cell, &on).await.map(drop).map_err(director_obstacle)
            }
            Step::Save(machine) => {
                self.broker.saved_machines.save(&self.request.cell, machine).await.map_err(Into::into)
            }
            Step::Release => {
                let (commit, review) = (self.scope.commit.clone(), self.scope.review.clone());
                let (run, replacements) = (Some(self.workflow_run.clone()), self.scope.replacements.clone());
                let release = ReviewedRelease { run, commit, review, replacements };
                self.director.release_reviewed(&self.request.cell, &release).await.map_err(director_obstacle)
            }
            Step::Migrate { to } => {
                let others = self.scope.replacements.iter().filter(|it| **it != to).cloned().collect();
                let over = Migrate::all(to, others);
                self.director.migrate(&self.request.cell, &over).await.map(drop).map_err(director_obstacle)
            }
        };
        done.map_or_else(StepResult::Failed, |()| StepResult::Done)
    }

    pub(super) async fn note(&self, director: &Director, event: RunEvent) -> Result<(), Obstacle> {
        let listed_at = self.scope.lists_cell().then(|| self.scope.commit.clone());
        let note = RunNote { event, run: self.workflow_run.clone(), actor: self.actor.clone(), listed_at };
        director.note_run(&self.request.cell, &note).await.map_err(director_obstacle)
    }

    async fn make_move(&mut self, change: &Move) -> Result<(), Obstacle> {
        self.director.make_move(&self.request.cell, change).await.map_err(director_obstacle)?;
        self.memory.draft = None;
        Ok(())
    }

    async fn take_lease(&mut self) -> StepResult {
        match self.broker.lease.try_take().await {
            Ok(Taking::Taken(held)) => {
                self.lease = Some(*held);
                StepResult::Done
            }
            Ok(Taking::BusyHere) => StepResult::Queued(Obstacle::new(Reason::LeaseBusy, "another run has the lease")),
            Ok(Taking::BusyElsewhere { .. }) => {
                StepResult::Waiting(Obstacle::new(Reason::LeaseBusy, "another run has the lease, or died with it"))
            }
            Err(error) => StepResult::Failed(storage_unknown(error).into()),
        }
    }

    async fn repeat_resize(&self, facts: &Facts, request: RequestId) -> Result<(), Obstacle> {
        self.broker
            .resizer
            .run(&self.request.cell, ResizeProtocol::for_repeat(attempt(facts)?, write(facts)?, request), None)
            .await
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
        let (change, true_size) = (basis.change, basis.true_size());
        let request = PlanRequest { address: &target.address, change, true_size, fence_set: None };
        let Planned { bytes, plan, held_back } = root.plan(&self.held()?.lease_guard, request).await?;
        let checks = plan::fence_checks(&plan, &target.address, change, &committed.cells);
        let checked = match blocking(&checks) {
            Some(_) => Err(checks),
            None => Ok(broker.plans.save(cell, &bytes).await.map_err(storage_unknown)?),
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
        let apply =
            Apply { attempt: attempt.clone(), write: write(facts)?, resize, state_generation: state.generation };
        let (target, root) = broker.locate(cell).await?;
        let applied = root.apply(&self.held()?.lease_guard, &target.address, &plan, apply).await;
        if applied
            .as_ref()
            .is_err_and(|obstacle| matches!(obstacle.reason, Reason::TerraformFailed | Reason::PlanRejected))
        {
            (self.memory.draft, self.memory.unusable_plan) = (None, Some(digest.clone()));
        }
        applied
    }

    fn held(&self) -> Result<&Held, Obstacle> {
        self.lease.as_ref().ok_or_else(lease_lost)
    }
}

fn attempt(facts: &Facts) -> Result<&Attempt, Obstacle> {
    facts.ledger.as_ref().ok().and_then(|ledger| ledger.attempt.as_ref()).ok_or_else(changed)
}

fn write(facts: &Facts) -> Result<Write, Obstacle> {
    Write::of(&attempt(facts)?.binding, facts).ok_or_else(changed)
}

fn changed() -> Obstacle {
    Obstacle::new(Reason::KeepsChanging, "the attempt or its plan changed since the last look")
}
