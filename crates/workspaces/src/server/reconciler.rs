//! Bringing one workspace in line with its claim. Whatever goes wrong here stops only those that wait for it.

use anyhow::Result;
use cellfence_core::{
    api::workspaces::Mode,
    workspaces::{
        Condition, MAX_RETRIES, Situation, Standing, Work, WrongState, mask_keys,
        policy::{Decision, Operation},
        run_plan::{Hold, Step},
        work,
    },
};
use cellfence_engine::{lease::Held, terraform};
use cellfence_workspaces::{claims::Claim, schedule::Schedule};

use crate::{
    execute::{Ending, execute},
    now,
    outputs::Outputs,
    records::Stored,
    render,
    run::Run,
    state::WorkspaceState,
};

pub(crate) struct Reconciler<'a> {
    pub run: &'a Run<'a>,
    pub step: &'a Step,
    pub stored: Stored,
    pub is_named: bool,
    /// Why it must change nothing in this run.
    pub wait: Option<Hold>,
    pub outputs: Outputs,
    pub operation: Option<Operation>,
    pub touched: bool,
}

impl<'a> Reconciler<'a> {
    pub(crate) async fn standing(mut self) -> Standing {
        let (condition, mut details) =
            self.reconcile().await.unwrap_or_else(|error| (Condition::Failed, vec![format!("{error:#}")]));
        let record = &self.stored.record;
        details.extend(record.why_weaker().filter(|_| condition >= Condition::Drifted));
        if record.unclaimed && condition == Condition::Drifted {
            details.insert(0, "its claim is gone, and `observe` destroys nothing; run mode `forget`".to_owned());
        }
        if record.is_sensitive {
            details = details.iter().map(|it| mask_keys(it)).collect();
        }
        let since = record.last_good_check.unwrap_or(record.first_seen);
        let due = self.schedule().filter(|_| !record.forgotten).and_then(|schedule| schedule.after(since));
        Standing {
            operation: self.operation,
            last_good_check: record.last_good_check,
            touched: self.touched,
            is_sensitive: record.is_sensitive,
            ..Standing::new(&self.step.name, condition, details)
        }
        .unless_overdue(due, now(), self.run.service.own.overdue_after)
    }

    fn claim(&self) -> Option<&'a Claim> {
        self.step.claim.map(|at| &self.run.service.repository.claims[at])
    }

    fn schedule(&self) -> Option<&'a Schedule> {
        self.claim()?.schedule.as_ref()
    }

    async fn reconcile(&mut self) -> Result<Ending> {
        let service = self.run.service;
        if self.run.mode == Mode::Forget
            || (self.stored.record.forgotten && self.step.claim.is_none() && self.step.hold.is_none())
        {
            return self.forget().await;
        }
        if let Some(Hold { condition, why }) = self.step.hold.clone() {
            if self.step.keeps_record() {
                service.records.save(&mut self.stored).await?;
            }
            return Ok((condition, vec![why]));
        }
        let record = &mut self.stored.record;
        self.outputs = Outputs::read(service, &record.desired, |name| self.run.source(name)).await?;
        record.is_sensitive |= self.outputs.is_sensitive;
        match self.step.claim {
            Some(at) => {
                record.see_inputs(self.outputs.inputs(&record.desired, service.repository.wanted[at].settings.as_ref()))
            }
            None => self.outputs.fill_with_null(&record.desired),
        }
        if self.wait.is_none() {
            record.settle();
        }
        let (lease, state) = (service.lease(&record.id).await, WorkspaceState::new(service, &record.state));
        let due = match self.work(&state, false).await? {
            Ok(due) => due,
            Err(wrong) => return self.refuse_state(wrong).await,
        };
        let interrupted = self.stored.record.in_flight.is_some() || lease.is_taken().await?;
        if !interrupted && !matches!(due, Work::Run(..)) {
            return self.conclude(due, None).await;
        }
        let _slot = self.run.slots.acquire().await?;
        let busy = Ok((Condition::Deferred, vec!["another run is working on it".to_owned()]));
        let Some(held) = lease.take_unless_alive().await? else { return busy };
        let ending = match service.records.is_current(&self.stored).await {
            Ok(true) => self.under_lease(&state, &held).await,
            Ok(false) => busy,
            Err(error) => Err(error),
        };
        let unlocked = state.unlock(&held).await;
        let released = held.release().await;
        ending.and_then(|ending| unlocked.and(released.map_err(Into::into)).map(|()| ending))
    }

    /// A record whose claim is still there stays, marked, or the next run would take the claim for new.
    async fn forget(&mut self) -> Result<Ending> {
        let (records, record) = (&self.run.service.records, &mut self.stored.record);
        let state = format!("nothing was destroyed; its state stays in {}", record.state);
        if self.step.claim.is_none() || record.disputed {
            records.delete(&self.stored).await?;
            return Ok((Condition::Forgotten, vec![state]));
        }
        record.forget();
        records.save(&mut self.stored).await?;
        Ok((Condition::Forgotten, vec![state, "now remove its claim".to_owned()]))
    }

    async fn under_lease(&mut self, state: &WorkspaceState<'_>, held: &Held) -> Result<Ending> {
        state.unlock(held).await?;
        if self.stored.record.in_flight.is_some() {
            self.stored.record.recover(&state.inventory().await?.addresses, now());
            // Even a run that names the workspace must first show what it found.
            if !self.stored.record.orphans.is_empty() {
                return self.conclude(Work::HoldForOrphans, None).await;
            }
        }
        match self.work(state, true).await? {
            Ok(due) => self.conclude(due, Some(held)).await,
            Err(wrong) => self.refuse_state(wrong).await,
        }
    }

    /// The state of an unchanged workspace is not read.
    async fn work(&mut self, state: &WorkspaceState<'_>, is_about_to_run: bool) -> Result<Result<Work, WrongState>> {
        let (now, claimed, schedule) = (now(), self.step.claim.is_some(), self.schedule());
        let (record, mut state_has_resources) = (&mut self.stored.record, true);
        if is_about_to_run || !claimed || record.applied.is_none() {
            let found = state.inventory().await?.found;
            let may_take_over =
                self.step.claim.is_some_and(|at| self.run.service.repository.wanted[at].may_take_over());
            if let Err(wrong) = record.see_state(&found, may_take_over) {
                return Ok(Err(wrong));
            }
            state_has_resources = found.has_resources;
        }
        let situation = Situation {
            mode: self.run.mode,
            now,
            claimed,
            named: self.is_named,
            sync_due: schedule.is_some_and(|it| it.is_due(record.last_run, record.last_sync, now)),
            state_has_resources,
            backoff: self.run.service.own.backoff,
        };
        Ok(Ok(work(record, situation)))
    }

    async fn refuse_state(&mut self, wrong: WrongState) -> Result<Ending> {
        if matches!(wrong, WrongState::Occupied(_)) && self.step.claim.is_none() {
            return self.forget().await;
        }
        self.run.service.records.save(&mut self.stored).await?;
        Ok((Condition::Refused, vec![wrong.to_string()]))
    }

    /// Why the work must not start now.
    fn deferral(&self, due: Work) -> Option<String> {
        let must_stop = self.run.service.turns.is_paused() || self.run.reporter.stop.is_cancelled();
        match due {
            Work::Run(..) if must_stop => Some("the service is about to be replaced".to_owned()),
            Work::Run(Operation::Sync, Decision::Plan) => None,
            Work::Run(..) | Work::Forget | Work::Idle => self.wait.as_ref().map(|it| it.why.clone()),
            _ => None,
        }
    }

    /// Does the work, and leaves the record as it then is.
    async fn conclude(&mut self, due: Work, held: Option<&Held>) -> Result<Ending> {
        let record = &self.stored.record;
        let ending = match (due, held, self.deferral(due)) {
            (_, _, Some(why)) => {
                self.operation = if let Work::Run(operation, _) = due { Some(operation) } else { None };
                (Condition::Deferred, vec![why])
            }
            // As a failure it would run out of retries, with no claim whose edit starts them again.
            (Work::Run(operation, _), ..) if self.step.obstacle.is_some() && self.step.claim.is_none() => {
                self.operation = Some(operation);
                (Condition::Refused, Vec::from_iter(self.step.obstacle.clone()))
            }
            (Work::Run(operation, decision), Some(held), _) => self.run(operation, decision, held).await,
            (Work::Forget, ..) => (Condition::Deleted, vec!["its claim is gone and its state is empty".to_owned()]),
            (Work::HoldForOrphans, ..) => {
                self.operation = record.failure.as_ref().map(|failure| failure.operation);
                (
                    Condition::Orphaned,
                    record.orphans.iter().map(|it| format!("{it} may exist outside the state")).collect(),
                )
            }
            (Work::AwaitRetry(due), ..) => {
                let given_up = || {
                    format!(
                        "all {MAX_RETRIES} retries failed; mend the cause, and run `reconcile` with `workspace` set"
                    )
                };
                let when = due.map_or_else(given_up, |due| format!("next retry at {due}"));
                self.operation = record.failure.as_ref().map(|failure| failure.operation);
                (Condition::Failed, record.failure.iter().map(|it| it.message.clone()).chain([when]).collect())
            }
            (Work::Refuse(operation), ..) => {
                self.operation = Some(operation);
                (Condition::Refused, vec![record.policies().general.why_refused(operation)])
            }
            (Work::RefuseUnannounced, ..) => {
                self.operation = Some(Operation::MarkedToDeletion);
                let why = "its claim is gone, and no merge announced that it would be destroyed. To destroy it, put the \
                           claim back and remove it again. To keep the resources, run mode `forget`";
                (Condition::Refused, vec![why.to_owned()])
            }
            _ if record.drift > 0 => {
                (Condition::Drifted, vec![format!("the last check found {} to change", record.drift)])
            }
            _ => (Condition::Unchanged, Vec::new()),
        };
        match ending.0 {
            Condition::Deleted => self.run.service.records.delete(&self.stored).await?,
            _ => self.run.service.records.save(&mut self.stored).await?,
        }
        Ok(ending)
    }

    async fn run(&mut self, operation: Operation, decision: Decision, held: &Held) -> Ending {
        let (run, claim) = (self.run, self.claim());
        let retry = if self.stored.record.failure.is_some() { "RETRY of " } else { "" };
        run.reporter.say(format!("{}: {retry}{operation}, so {}", self.step.name, decision.as_str()));
        self.operation = Some(operation);
        let interrupt = run.reporter.stop.child_token();
        let lose_lease = async {
            held.lease_guard.ended().await;
            interrupt.cancel();
            std::future::pending().await
        };
        let executed = tokio::select! {
            executed = execute(run, &mut self.stored, (operation, decision), &self.outputs, &interrupt) => executed,
            never = lose_lease => never,
        };
        let record = &mut self.stored.record;
        self.touched =
            record.in_flight.is_some() || matches!(executed, Ok((Condition::Applied | Condition::Deleted, _)));
        if self.touched
            && let Ok(state) = WorkspaceState::new(run.service, &record.state).inventory().await
        {
            // If it is not its own any more, the next run says so.
            let _ = record.see_state(&state.found, true);
        }
        let error = match executed {
            Ok(ending) => return ending,
            Err(_) if interrupt.is_cancelled() && record.in_flight.is_none() => {
                return (Condition::Deferred, vec!["the run was cut short before it applied anything".to_owned()]);
            }
            Err(error) => error,
        };
        let (mut message, failed) = (format!("{error:#}"), error.downcast_ref::<terraform::Error>());
        if let Some(failed) = failed {
            if let Some((place, claim)) = failed.place().zip(claim) {
                message = render::at_claim(&message, place, claim, &record.desired);
            }
            message.extend(failed.keep_text(&run.service.bucket).await.map(|place| format!(". {place}")));
        }
        if record.in_flight.is_none() || failed.is_some_and(terraform::Error::has_ended_by_itself) {
            record.fail(operation, message.clone(), now());
        }
        (Condition::Failed, vec![message])
    }
}
