//! One run of one mode: observe, ask the core, perform, and again.

mod evidence;
mod narrate;
mod observe;
mod patience;
mod perform;
mod report;
mod tidy;

use std::sync::Arc;

use cellfence_core::{
    Attempt, AttemptId, Reason, RequestId,
    api::broker::{Mode, Request},
    facts::{Fact, Facts, Unknown},
    ledger::Ledger,
    next::{self, Fresh, Memory, Obstacle, Run, Scope, Step, Verdict},
};
use cellfence_engine::lease::Held;
use cellfence_service::{director::Director, runs::Journal};
use tokio::task::JoinHandle;
use tracing::{Instrument, Span, field};

use self::{
    evidence::{Record, Signer},
    patience::Patience,
};
pub(crate) use self::{
    observe::{cloud, machines_gone},
    tidy::give_back,
};
use crate::{broker::Broker, outage::director_unknown};

/// How often to start over when another run moves the attempt while this one is looking.
const MAX_LOOKS: usize = 5;

struct Fence {
    broker: Arc<Broker>,
    request: Request,
    actor: String,
    /// Names the actor in the audit trail.
    director: Director,
    scope: Scope,
    journal: Journal,
    memory: Memory,
    lease: Option<Held>,
    /// The lease on its way back, while the run goes on without it.
    returning: Option<JoinHandle<()>>,
    /// The evidence of the fence that this run has recorded.
    signing: Option<JoinHandle<Option<Record>>>,
    /// A reading that the last step brought along. The next look begins with it.
    ledger_ahead: Option<Ledger>,
    patience: Patience,
}

/// If the broker must stop, the run frees lock and lease and ends with no report. The caller then asks again.
pub(crate) async fn run(broker: Arc<Broker>, request: Request, actor: String, journal: Journal) {
    let span = tracing::info_span!("run", mode = %request.mode, cell = %request.cell, actor, attempt_id = field::Empty);
    let (scope, patience, stop) =
        (broker.scope(&request.cell).await, Patience::new(broker.waits), journal.stop.clone());
    let (director, memory) = (broker.director.on_behalf_of(&actor), Memory::default());
    let mut fence = Fence {
        broker,
        request,
        actor,
        director,
        scope,
        journal,
        memory,
        lease: None,
        returning: None,
        signing: None,
        ledger_ahead: None,
        patience,
    };
    let whole = async move {
        let ended = stop.run_until_cancelled(fence.drive()).await;
        fence.journal.decided();
        let Some((verdict, facts)) = ended else { return fence.give_lease_back().await };
        fence.start_giving_back();
        let (returning, signing) = (fence.returning.take(), fence.signing.take());
        let (report, ()) = tokio::join!(fence.report(verdict, &facts, signing), fence.tidy(returning, &facts));
        fence.journal.end(report);
    };
    whole.instrument(span).await;
}

impl Fence {
    async fn drive(&mut self) -> (Verdict, Facts) {
        loop {
            let fresh = Fresh {
                attempt: AttemptId::from_random(rand::random()),
                request: RequestId::from_random(rand::random()),
            };
            let (facts, step) = self.look_and_decide(&fresh).await;
            let outcome = match step {
                Step::Finish(verdict) => return (verdict, facts),
                step => self.perform(step, &facts).await,
            };
            if let Err(obstacle) = self.endure(outcome).await {
                return (next::give_up(self.as_run(&fresh), &facts, obstacle), facts);
            }
        }
    }

    async fn look_and_decide(&mut self, fresh: &Fresh) -> (Facts, Step) {
        let (facts, step) = self.consistent_look(fresh).await;
        if let Ok(ledger) = &facts.ledger {
            Span::current().record("attempt_id", ledger.attempt.as_ref().map(|attempt| attempt.id.as_str()));
            self.journal.saw(ledger.attempt.as_ref().map(|attempt| attempt.summary()));
            self.patience.saw(ledger.attempt.as_ref().map(|attempt| attempt.reference()));
        }
        self.memory.note(self.request.mode, &facts, &step);
        (facts, step)
    }

    /// A step that rests on one attempt and the cloud as it was under that attempt.
    async fn consistent_look(&mut self, fresh: &Fresh) -> (Facts, Step) {
        let reference = |ledger: &Ledger| ledger.attempt.as_ref().map(Attempt::reference);
        let mut ledger = match self.ledger_ahead.take() {
            Some(ledger) => Ok(ledger),
            None => self.read_ledger().await,
        };
        for _ in 0..MAX_LOOKS {
            let early = Facts::of_ledger(ledger.clone());
            let step = self.decide(fresh, &early).await;
            // The cloud is read only if the ledger alone does not end the run, so a dead zone delays no refusal.
            let needs_cloud = !matches!(step, Step::Finish(_)) && self.request.mode != Mode::Drain;
            let Some(before) = ledger.ok().filter(|_| needs_cloud) else { return (early, step) };
            let (attempt, facts) = (reference(&before), observe::cloud(&self.broker, &self.request.cell, before).await);
            let step = self.decide(fresh, &facts).await;
            if step.is_safe_on_an_old_ledger() {
                return (facts, step);
            }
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
        self.director.ledger(&self.request.cell, self.scope.replacement.as_ref()).await.map_err(director_unknown)
    }

    async fn decide(&mut self, fresh: &Fresh, facts: &Facts) -> Step {
        if self.lease.as_ref().is_some_and(|held| !held.tenure().is_live()) {
            self.give_lease_back().await;
        }
        self.memory.holds_lease = self.lease.is_some();
        next::next(self.as_run(fresh), facts)
    }

    /// Pauses after a wait or a setback. An `Err` means that this run has had enough.
    async fn endure(&mut self, outcome: perform::Outcome) -> Result<(), Obstacle> {
        let pause = match outcome {
            perform::Outcome::Done => self.patience.after_step()?,
            perform::Outcome::Setback(obstacle) => {
                self.journal.say(format!("That did not work: {}", obstacle.message));
                self.patience.after_setback(obstacle)?
            }
            perform::Outcome::Waiting(obstacle) => {
                // Nobody waits with the lease in hand, so a cell that hangs holds up no other.
                self.give_lease_back().await;
                if self.patience.is_news(&obstacle) {
                    self.journal.say(narrate::waiting(&obstacle));
                }
                self.patience.after_wait(obstacle)?
            }
        };
        tokio::time::sleep(pause).await;
        Ok(())
    }

    fn signer(&self) -> Signer {
        Signer { broker: self.broker.clone(), director: self.director.clone(), cell: self.request.cell.clone() }
    }

    fn as_run<'a>(&'a self, fresh: &'a Fresh) -> Run<'a> {
        Run { request: &self.request, actor: &self.actor, scope: &self.scope, memory: &self.memory, fresh }
    }
}
