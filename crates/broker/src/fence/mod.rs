//! One run of one mode: observe, ask the core, perform, and again.

mod evidence;
mod log_lines;
mod patience;
mod perform;
mod report;
mod stop;

use std::{sync::Arc, time::Duration};

use cellfence_client::director::Director;
use cellfence_core::{
    Attempt, AttemptId, Reason, RequestId, Role, WorkflowRun,
    api::broker::{Mode, Request},
    fences::{
        facts::{Fact, Facts, Unknown},
        ledger::Ledger,
        next::{self, Deletion, FreshIds, Memory, Obstacle, RunContext, Scope, Step, Verdict},
    },
};
use cellfence_engine::lease::{Held, Taking};
use cellfence_service::runs::Reporter;
use futures_util::future::OptionFuture;
use tokio::{task::JoinHandle, time::Instant};
use tracing::{Instrument, Span, field};

use self::patience::Patience;
pub(crate) use self::stop::stop;
use crate::{broker::Broker, observe, outage::director_unknown};

/// How often to start over when another run moves the attempt while this one is looking.
const MAX_OBSERVATIONS: usize = 5;

struct FenceRun {
    broker: Arc<Broker>,
    request: Request,
    actor: String,
    workflow_run: WorkflowRun,
    /// Names the actor in the audit trail.
    director: Director,
    scope: Scope,
    reporter: Reporter,
    memory: Memory,
    lease: Option<Held>,
    /// The release of the lease, if one is under way. A broker that must stop waits for it.
    releasing: Option<JoinHandle<()>>,
    patience: Patience,
}

/// If the broker must stop, the run frees lock and lease and ends with no report. The caller then asks again.
pub(crate) async fn run(
    broker: Arc<Broker>,
    request: Request,
    actor: String,
    workflow_run: WorkflowRun,
    reporter: Reporter,
) {
    let span = tracing::info_span!("run", mode = %request.mode, cell = %request.cell, actor, attempt_id = field::Empty);
    let (scope, patience, stop) =
        (broker.scope(&request.cell).await, Patience::new(broker.waits), reporter.stop.clone());
    let (director, memory) = (broker.director.on_behalf_of(&actor), Memory::default());
    let mut fence = FenceRun {
        broker,
        request,
        actor,
        workflow_run,
        director,
        scope,
        reporter,
        memory,
        lease: None,
        releasing: None,
        patience,
    };
    let whole = async move {
        let ended = stop.run_until_cancelled(fence.drive()).await;
        // From here on, a new request starts a new run and does not join this one.
        fence.reporter.decided();
        let Some((verdict, facts)) = ended else { return fence.release_lease().await };
        let held = fence.lease.take();
        let (report, ()) = tokio::join!(fence.report(verdict, &facts), fence.clean_up(held, &facts));
        fence.reporter.end(report);
    };
    whole.instrument(span).await;
}

impl FenceRun {
    async fn drive(&mut self) -> (Verdict, Facts) {
        loop {
            let fresh = FreshIds {
                attempt: AttemptId::from_random(rand::random()),
                request: RequestId::from_random(rand::random()),
            };
            let (facts, step) = self.observe_and_decide(&fresh).await;
            let outcome = match step {
                Step::Finish(verdict) => return (verdict, facts),
                step => self.perform(step, &facts).await,
            };
            if let Err(mut obstacle) = self.back_off(outcome).await {
                // Terraform does not say that it failed for its disk.
                if let (Reason::TerraformFailed, Err(unusable)) = (&obstacle.reason, self.broker.check_disk()) {
                    obstacle = unusable.into();
                }
                return (next::give_up(self.context(&fresh), &facts, obstacle), facts);
            }
        }
    }

    async fn observe_and_decide(&mut self, fresh: &FreshIds) -> (Facts, Step) {
        let (facts, step) = self.consistent_step(fresh).await;
        if let Ok(ledger) = &facts.ledger {
            Span::current().record("attempt_id", ledger.attempt.as_ref().map(|attempt| attempt.id.as_str()));
            self.reporter.saw(ledger.attempt.as_ref().map(|attempt| attempt.summary()));
            self.patience.saw(ledger.attempt.as_ref().map(|attempt| attempt.reference()));
            // Before the step, so that a crash cannot leave `is-fenced` saying yes to what this look has seen.
            if ledger.broken.is_none() && !matches!(step, Step::Finish(_)) {
                self.director.pass_on_alarm(&self.request.cell, &facts).await;
            }
        }
        self.memory.note(self.request.mode, &facts, &step);
        (facts, step)
    }

    /// Reads the ledger, the cloud, and the ledger again. If the attempt moved in between, it starts over.
    async fn consistent_step(&mut self, fresh: &FreshIds) -> (Facts, Step) {
        let reference = |ledger: &Ledger| ledger.attempt.as_ref().map(Attempt::reference);
        let mut ledger = self.read_ledger().await;
        for _ in 0..MAX_OBSERVATIONS {
            let early = Facts::of_ledger(ledger.clone());
            let step = self.decide(fresh, &early).await;
            // The cloud is read only if the ledger alone does not decide, so a dead zone delays no refusal or stop.
            let needs_cloud = !step.needs_only_the_ledger(self.request.mode, &self.memory);
            let Some(before) = ledger.ok().filter(|_| needs_cloud) else { return (early, step) };
            let (attempt, facts) = (reference(&before), observe::cloud(&self.broker, &self.request.cell, before).await);
            let step = self.decide(fresh, &facts).await;
            ledger = self.read_ledger().await;
            if ledger.as_ref().is_ok_and(|after| reference(after) == attempt) {
                return (facts, step);
            }
        }
        let facts = Facts::of_ledger(Err(Unknown::new(Reason::KeepsChanging, "another run keeps moving the attempt")));
        let step = self.decide(fresh, &facts).await;
        (facts, step)
    }

    async fn read_ledger(&self) -> Fact<Ledger> {
        let (cell, replacements) = (&self.request.cell, &self.scope.replacements);
        let ledger = self.director.ledger(cell, replacements).await.map_err(director_unknown)?;
        if ledger.cell.is_some() || self.scope.role != Some(Role::Agentless) {
            return Ok(ledger);
        }
        self.director.register(cell).await.map_err(director_unknown)?;
        self.director.ledger(cell, replacements).await.map_err(director_unknown)
    }

    async fn decide(&mut self, fresh: &FreshIds, facts: &Facts) -> Step {
        if self.lease.as_ref().is_some_and(|held| !held.lease_guard.is_live()) {
            self.release_lease().await;
        }
        self.memory.holds_lease = self.lease.is_some();
        next::next(self.context(fresh), facts)
    }

    /// Pauses after a wait or a failed step. An `Err` means that the run gives up.
    async fn back_off(&mut self, outcome: perform::StepResult) -> Result<(), Obstacle> {
        let pause = match outcome {
            perform::StepResult::Done => self.patience.after_step()?,
            perform::StepResult::Failed(obstacle) => {
                self.reporter.say(format!("That did not work: {}", obstacle.message));
                self.patience.after_failure(obstacle)?
            }
            perform::StepResult::Waiting(obstacle) => {
                // Nobody waits with the lease in hand, so a cell that hangs holds up no other.
                self.release_lease().await;
                if self.patience.should_log(&obstacle) {
                    self.reporter.say(log_lines::waiting(&obstacle));
                }
                match obstacle.deletion.clone() {
                    Some(deletion) => return self.await_deletion(obstacle, deletion).await,
                    None => self.patience.after_wait(obstacle)?,
                }
            }
            perform::StepResult::Queued(obstacle) => {
                if self.patience.should_log(&obstacle) {
                    self.reporter.say(log_lines::waiting(&obstacle));
                }
                self.patience.after_wait(obstacle)?;
                // It seldom looks meanwhile, or twenty runs that wait would use up Compute's quota of reads.
                if let Ok(Taking::Taken(held)) = self.broker.lease.take_in_turn(self.broker.waits.outage).await {
                    self.lease = Some(*held);
                }
                Duration::ZERO
            }
        };
        tokio::time::sleep(pause).await;
        Ok(())
    }

    /// A whole look takes several reads, and many cells may wait for minutes. So between looks, which get rarer, this
    /// asks only about the machine.
    async fn await_deletion(&mut self, obstacle: Obstacle, deletion: Deletion) -> Result<(), Obstacle> {
        let drained_at = Instant::now() + deletion.draining_left;
        let next_look = Instant::now() + self.patience.between_looks();
        loop {
            tokio::time::sleep(self.patience.during_deletion(&obstacle, deletion.draining, drained_at)?).await;
            if Instant::now() >= next_look || self.broker.compute.is_gone(&deletion.machine).await.unwrap_or(true) {
                return Ok(());
            }
        }
    }

    async fn release_lease(&mut self) {
        if let Some(held) = self.lease.take() {
            // The clean-up deletes a plan that no attempt binds yet.
            (self.memory.draft, self.releasing) = (None, Some(self.broker.release(held)));
        }
        OptionFuture::from(self.releasing.as_mut()).await;
        self.releasing = None;
    }

    /// Leaves nothing behind: no lock of ours, no plan that no attempt binds, and no lease.
    async fn clean_up(&self, mut held: Option<Held>, facts: &Facts) {
        if held.is_none()
            && !matches!(self.request.mode, Mode::Drain | Mode::Release)
            && let Ok(ledger) = &facts.ledger
        {
            let taking = self.broker.lease_for_clean_up(ledger.attempt.as_ref());
            held = self.reporter.stop.run_until_cancelled(taking).await.flatten();
        }
        OptionFuture::from(held.map(|held| self.broker.release(held))).await;
    }

    fn context<'a>(&'a self, fresh: &'a FreshIds) -> RunContext<'a> {
        let Self { request, actor, scope, memory, .. } = self;
        RunContext { request, actor, workflow_run: Some(&self.workflow_run), scope, memory, fresh }
    }
}
