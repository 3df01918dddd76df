//! One operation on one workspace: lock, plan, judge, and apply that very plan.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cellfence_core::{
    Digest,
    fences::plan::Action,
    workspaces::{
        Condition, InFlight, Limits, describe, objections,
        policy::{Decision, Operation},
    },
};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{
    cells, now,
    outputs::Outputs,
    records::Stored,
    render::{cells_root, render},
    run::Run,
    state::WorkspaceState,
};

/// A bucket takes one write a second to a name, and Terraform does not retry the upload of its state.
const WRITE_INTERVAL: Duration = Duration::from_millis(1100);

pub(crate) type Ending = (Condition, Vec<String>);

/// The caller holds the lease, releases the state lock afterwards, and records a failure.
pub(crate) async fn execute(
    run: &Run<'_>,
    stored: &mut Stored,
    (operation, decision): (Operation, Decision),
    outputs: &Outputs,
    interrupt: &CancellationToken,
) -> Result<Ending> {
    let (service, record) = (run.service, stored.record.clone());
    let state = WorkspaceState::new(service, &record.state);
    if let Some(why) = cells::open_fence(service, &record).await {
        return Ok((Condition::Deferred, vec![why]));
    }
    let (dir, (mut variables, _account)) =
        (service.workdir.private_dir()?, service.variables(record.service_account.as_deref()).await?);
    for (name, version) in cells_root(service, &record).map(|root| root.secret_variables).unwrap_or_default() {
        let secret = service.secrets.access(&version).await.with_context(|| format!("cannot read {version}"))?;
        variables.push((format!("TF_VAR_{name}"), secret));
    }
    state.create_if_missing().await?;
    let terraform = render(service, &record, outputs, &dir.path().join("root"), &variables, interrupt).await?;
    if let Some(why) = state.lock().await? {
        return Ok((Condition::Deferred, vec![why]));
    }
    let state_writable_at = Instant::now() + WRITE_INTERVAL;
    let file = dir.path().join("workspace.tfplan");
    let has_changes =
        match terraform.plan_changes(decision.destroys().then_some("-destroy").as_slice(), &file, &variables).await {
            // A data source may be gone, and only the refresh reads it.
            Err(failed) if decision.destroys() && failed.has_ended_by_itself() => {
                terraform.plan_changes(&["-destroy", "-refresh=false"], &file, &variables).await.or(Err(failed))?
            }
            planned => planned?,
        };
    let plan_digest = Digest::of(tokio::fs::read(&file).await?);
    let (plan, mut refusals) = cells::read_plan(service, &record, &terraform, &file, &variables).await?;
    let mut changes: Vec<String> = plan.changes.iter().map(describe).collect();
    changes.extend(
        (has_changes && changes.is_empty() && !decision.destroys()).then(|| "only its outputs change".to_owned()),
    );

    // An empty plan would still raise the state's serial, and so spoil a plan that somebody else is reading.
    if !decision.mutates() || (operation == Operation::Sync && changes.is_empty()) {
        stored.record.succeed(operation, Some(changes.len()), now());
        return Ok((if changes.is_empty() { Condition::InSync } else { Condition::Drifted }, changes));
    }
    let tainted = if record.half_made.is_empty() { Default::default() } else { state.inventory().await?.tainted };
    let limits = Limits::of(&record, service.workspaces.inspect_plans);
    refusals.extend(objections(&plan, limits, &(&record.half_made & &tainted), record.is_sensitive));
    if !refusals.is_empty() {
        stored.record.refuse(operation, changes.len(), now());
        return Ok((Condition::Refused, refusals));
    }
    if let Some(why) = cells::open_fence(service, &record).await {
        return Ok((Condition::Deferred, vec![why]));
    }
    sleep_until(state_writable_at).await;
    ensure!(!interrupt.is_cancelled(), "the run was cut short");
    ensure!(Digest::of(tokio::fs::read(&file).await?) == plan_digest, "the saved plan changed after it was checked");
    let creating = plan.changes.iter().filter(|change| matches!(change.action, Action::Create | Action::Replace));
    let creates = creating.map(|change| change.address.clone()).collect();
    stored.record.begin_apply(InFlight { operation, plan_digest, creates });
    service.records.save(stored).await.context("nothing was applied")?;
    terraform.apply_keeping_state(&file, &variables).await?;
    stored.record.succeed(operation, None, now());
    Ok((if decision.destroys() { Condition::Deleted } else { Condition::Applied }, changes))
}
