//! `drain`: admission off, work moved, and a wait until the guards on work pass. It needs the ledger alone.

use super::{Obstacle, RunContext, Step, Verdict};
use crate::{
    Check, Reason, Role, Status,
    api::broker::{Mode, Outcome},
    blocking,
    fences::{guards, ledger::Ledger},
};

pub(super) fn drain(run: RunContext, ledger: &Ledger) -> Step {
    let (Some(role), Some(cell)) = (&run.scope.role, &ledger.cell) else {
        return run.blocked(ledger, vec![run.scope.has_role(), guards::cell_known(ledger)]);
    };
    let checks = guards::before_drain(role, run.scope.replacement.as_ref(), ledger);
    // From the start on no guard is asked again, and the work moves with the fence.
    let Some(obstacle) = blocking(&checks).filter(|_| ledger.status() != Some(Status::Started)) else {
        return drained(run, role, ledger, checks);
    };
    match &run.scope.replacement {
        // Nothing is switched off until the work has somewhere to go, or while a silent cell could never hand it over.
        _ if !obstacle.reason.ends_with_drain() => {
            let next = (!obstacle.reason.needs_other_roles()).then_some(Mode::Drain);
            Step::Finish(Obstacle::of(checks).verdict(run.refusal(ledger), next))
        }
        _ if cell.admitting => Step::StopAdmitting,
        Some(to) if *role == Role::Source && ledger.work.unowned > 0 => Step::Migrate { to: to.clone() },
        _ => Step::Wait(Obstacle { message: work_left(ledger), ..Obstacle::of(checks) }),
    }
}

fn drained(run: RunContext, role: &Role, ledger: &Ledger, checks: Vec<Check>) -> Step {
    let cell = &run.request.cell;
    let (message, next) = match (ledger.status(), role) {
        (Some(Status::Started), _) => (format!("The fence of {cell} has started, and is not proved."), Mode::Resume),
        (Some(Status::Completed), _) => (format!("A fence of {cell} is on record. `resume` checks it."), Mode::Resume),
        (_, Role::Source) => {
            (format!("{cell} admits nothing and serves nothing. It is not fenced yet."), Mode::Prepare)
        }
        (_, Role::Agentless) => (format!("{cell} has no agent, so there is nothing to drain."), Mode::Prepare),
        (_, Role::FailedTarget { .. }) => {
            let to = Vec::from_iter(run.scope.replacements().iter().map(ToString::to_string)).join(", ");
            (format!("{cell} admits nothing. Its work moves to {to} once it is fenced."), Mode::Prepare)
        }
    };
    let checks = if next == Mode::Resume { Vec::new() } else { checks };
    Step::Finish(Verdict { result: Outcome::Drained, reason: Reason::GuardsPass, message, next: Some(next), checks })
}

fn work_left(ledger: &Ledger) -> String {
    let beat = ledger.cell.as_ref().map(|cell| &cell.heartbeat);
    let count = |count: Option<u32>| count.map_or_else(|| "unreported".to_owned(), |count| count.to_string());
    let assignments = ledger.work.assignments + u64::from(beat.and_then(|beat| beat.assignments).unwrap_or(0));
    let (leases, connections) = (count(beat.and_then(|it| it.leases)), count(beat.and_then(|it| it.connections)));
    format!("still on the cell: assignments {assignments}, leases {leases}, connections {connections}")
}
