//! `drain`: admission off, work moved, and a wait until the guards on work pass. It needs the ledger alone.

use super::{Obstacle, Run, Step, Verdict};
use crate::{
    Check, Reason, Role, Status,
    api::broker::{Mode, Outcome},
    blocking, guards,
    ledger::Ledger,
};

pub(super) fn drain(run: Run, ledger: &Ledger) -> Step {
    let (Some(role), Some(cell)) = (&run.scope.role, &ledger.cell) else {
        return run.blocked(ledger, vec![run.scope.has_role(), guards::cell_known(ledger)]);
    };
    let mut checks = guards::work(role, ledger);
    // From the start on no guard is asked again, and the work moves with the fence.
    if ledger.status() == Some(Status::Started) || blocking(&checks).is_none() {
        return drained(run, role, ledger, checks);
    }
    let must_migrate = *role == Role::Source && ledger.work.unowned > 0;
    if must_migrate {
        checks.push(match &run.scope.replacement {
            Some(replacement) => guards::replacement_fit(ledger, cell, replacement),
            None => Check::equal("replacement_target in [incident]", Reason::ReplacementUnfit, "a cell", "none"),
        });
    }
    // Nothing is switched off until the work has somewhere to go, or while a silent cell could never hand it over.
    let hopeless = |check: &Check| check.failed() && !check.reason.ends_with_drain();
    if checks.iter().any(hopeless) {
        checks.sort_by_key(|check| !hopeless(check));
        let next =
            (blocking(&checks).map(|check| &check.reason) != Some(&Reason::HeartbeatUntrusted)).then_some(Mode::Drain);
        return Step::Finish(Obstacle::of(checks).verdict(run.refusal(ledger), next));
    }
    match &run.scope.replacement {
        _ if cell.admitting => Step::StopAdmitting,
        Some(replacement) if must_migrate => Step::Migrate { to: replacement.clone() },
        _ => Step::Wait(Obstacle { message: work_left(ledger), ..Obstacle::of(checks) }),
    }
}

fn drained(run: Run, role: &Role, ledger: &Ledger, checks: Vec<Check>) -> Step {
    let cell = &run.request.cell;
    let (message, next) = match (ledger.status(), role) {
        (Some(Status::Started), _) => (format!("The fence of {cell} has started already."), Mode::Resume),
        (_, Role::Source) => (format!("{cell} admits nothing and serves nothing. It is still running."), Mode::Prepare),
        (_, Role::FailedTarget { replacement }) => {
            (format!("{cell} admits nothing. Its work moves to {replacement} once it is fenced."), Mode::Prepare)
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
