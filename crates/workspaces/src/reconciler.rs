//! Bringing one workspace in line with its claim. Whatever goes wrong here stops no other.

use anyhow::{Result, anyhow};
use cellfence_core::{
    api::workspaces::Request,
    workspaces::{
        Condition, MAX_RETRIES, Situation, Standing, Work,
        policy::{Decision, Operation, Policy},
        work,
    },
};
use cellfence_engine::{lease::Held, terraform};
use cellfence_service::runs::Reporter;

use crate::{
    execute::{Ending, execute},
    now,
    render::Locations,
    service::Service,
    state::WorkspaceState,
    work_list::Entry,
};

pub(crate) struct Reconciler<'a> {
    pub service: &'a Service,
    pub request: &'a Request,
    pub locations: &'a Locations,
    pub reporter: &'a Reporter,
    pub entry: Entry,
    pub operation: Option<Operation>,
    pub touched: bool,
}

impl Reconciler<'_> {
    pub(crate) async fn standing(mut self) -> Standing {
        let (condition, details) =
            self.reconcile().await.unwrap_or_else(|error| (Condition::Failed, vec![format!("{error:#}")]));
        let record = &self.entry.stored.record;
        let since = record.last_good_check.unwrap_or(record.first_seen);
        let due = self.entry.schedule.as_ref().and_then(|schedule| schedule.after(since));
        Standing {
            operation: self.operation,
            last_good_check: record.last_good_check,
            touched: self.touched,
            ..Standing::new(&record.desired.claim, condition, details)
        }
        .unless_overdue(due, now(), self.service.waits.overdue_after)
    }

    async fn reconcile(&mut self) -> Result<Ending> {
        let service = self.service;
        let (lease, state) = (
            service.lease(&self.entry.stored.record.id).await,
            WorkspaceState::new(service, &self.entry.stored.record.state),
        );
        let due = self.work(&state).await?;
        let interrupted = self.entry.stored.record.in_flight.is_some() || lease.is_taken().await?;
        if !interrupted && !matches!(due, Work::Run(..)) {
            return self.conclude(due, None).await;
        }
        let busy = Ok((Condition::Deferred, vec!["another run is working on it".to_owned()]));
        let Some(held) = lease.take_unless_alive().await? else { return busy };
        let ending = match service.records.is_current(&self.entry.stored).await {
            Ok(true) => self.under_lease(&state, &held).await,
            Ok(false) => busy,
            Err(error) => Err(error),
        };
        let unlocked = release_own_lock(&state, &held).await;
        let released = held.release().await;
        ending.and_then(|ending| unlocked.and(released.map_err(Into::into)).map(|()| ending))
    }

    async fn under_lease(&mut self, state: &WorkspaceState<'_>, held: &Held) -> Result<Ending> {
        release_own_lock(state, held).await?;
        if self.entry.stored.record.in_flight.is_some() {
            self.entry.stored.record.recover(&state.inventory().await?.addresses, now());
            // Even a run that names the workspace must first show what it found.
            if !self.entry.stored.record.orphans.is_empty() {
                return self.conclude(Work::HoldForOrphans, None).await;
            }
        }
        let due = self.work(state).await?;
        self.conclude(due, Some(held)).await
    }

    async fn work(&self, state: &WorkspaceState<'_>) -> Result<Work> {
        let Entry { stored, claimed, schedule } = &self.entry;
        let (record, now) = (&stored.record, now());
        let matters = !claimed || record.applied.is_none();
        let situation = Situation {
            mode: self.request.mode,
            now,
            claimed: *claimed,
            named: self.request.workspace.is_some(),
            sync_due: schedule.as_ref().is_some_and(|schedule| schedule.is_due(record.last_run, record.last_sync, now)),
            state_has_resources: !matters || !state.inventory().await?.addresses.is_empty(),
            backoff: self.service.waits.backoff,
        };
        Ok(work(record, situation))
    }

    /// Does the work, and leaves the record as it then is.
    async fn conclude(&mut self, due: Work, held: Option<&Held>) -> Result<Ending> {
        let record = &self.entry.stored.record;
        let ending = match (due, held) {
            (Work::Run(operation, decision), Some(held)) => self.run(operation, decision, held).await,
            (Work::Forget, _) => (Condition::Deleted, vec!["its claim is gone and its state is empty".to_owned()]),
            (Work::HoldForOrphans, _) => (
                Condition::Orphaned,
                record.orphans.iter().map(|it| format!("{it} may exist outside the state")).collect(),
            ),
            (Work::AwaitRetry(due), _) => {
                let when = due
                    .map_or_else(|| format!("all {MAX_RETRIES} retries failed"), |due| format!("next retry at {due}"));
                self.operation = record.failure.as_ref().map(|failure| failure.operation);
                (Condition::Failed, record.failure.iter().map(|it| it.message.clone()).chain([when]).collect())
            }
            (Work::Refuse(operation), _) => {
                self.operation = Some(operation);
                let (policy, needed) = (record.desired.policies.general, Policy::allowing(operation).join(" or "));
                (Condition::Refused, vec![format!("{policy} does not allow {operation}; that needs {needed}")])
            }
            (Work::Pending(operation), _) => {
                (Condition::Drifted, vec![format!("{operation} is pending; run `reconcile`")])
            }
            _ if record.drift > 0 => {
                (Condition::Drifted, vec![format!("the last check found {} to change", record.drift)])
            }
            _ => (Condition::Unchanged, Vec::new()),
        };
        match ending.0 {
            Condition::Deleted => self.service.records.delete(&self.entry.stored).await?,
            _ => self.service.records.save(&mut self.entry.stored).await?,
        }
        Ok(ending)
    }

    async fn run(&mut self, operation: Operation, decision: Decision, held: &Held) -> Ending {
        let record = &self.entry.stored.record;
        let retry = if record.failure.is_some() { "RETRY of " } else { "" };
        self.reporter.say(format!("{}: {retry}{operation}, so {}", record.desired.claim, decision.as_str()));
        self.operation = Some(operation);
        let executed = tokio::select! {
            executed = execute(self.service, &mut self.entry, (operation, decision), self.locations) => Some(executed),
            () = held.lease_guard().ended() => None,
            () = self.reporter.stop.cancelled() => None,
        };
        let record = &mut self.entry.stored.record;
        self.touched =
            record.in_flight.is_some() || matches!(executed, Some(Ok((Condition::Applied | Condition::Deleted, _))));
        let error = match executed {
            Some(Ok(ending)) => return ending,
            Some(Err(error)) => error,
            None => anyhow!("the run was cut short"),
        };
        let mut message = format!("{error:#}");
        // Only a Terraform that ended by itself has written down all that it created.
        match error.downcast_ref::<terraform::Error>() {
            Some(failed @ terraform::Error::Failed { .. }) => {
                message.extend(failed.keep_text(&self.service.bucket).await.map(|place| format!(". {place}")));
                record.fail(operation, message.clone(), now());
            }
            _ if record.in_flight.is_none() => record.fail(operation, message.clone(), now()),
            _ => {}
        }
        (Condition::Failed, vec![message])
    }
}

async fn release_own_lock(state: &WorkspaceState<'_>, held: &Held) -> Result<()> {
    match state.own_lock().await? {
        Some(generation) if held.confirm().await? => state.unlock(generation).await,
        _ => Ok(()),
    }
}
