//! `drain`: admission off, work moved, and a wait until the guards on work pass.

use super::{Obstacle, RunContext, Step, Verdict};
use crate::{
    Check, Reason, Role, Status,
    api::broker::{Mode, Outcome},
    blocking,
    fences::{facts::Facts, guards, known::KnownFacts, ledger::Ledger},
};

pub(super) fn drain(run: RunContext, facts: &Facts, ledger: &Ledger) -> Step {
    let (Some(role), Some(cell)) = (&run.scope.role, &ledger.cell) else {
        return run.blocked(ledger, vec![run.scope.has_role(), guards::cell_known(ledger)]);
    };
    let checks = guards::before_drain(role, run.request.force, ledger);
    // Once the attempt has started there is nothing to drain: the work moves when the fence is recorded.
    let Some(obstacle) = blocking(&checks).filter(|_| ledger.status() != Some(Status::Started)) else {
        return drained(run, role, ledger, checks);
    };
    let change = match run.scope.replacements.first() {
        // A drain cannot fix this, such as a replacement with no room. So refuse, and leave admission on.
        _ if !obstacle.reason.ends_with_drain() => {
            let next = (obstacle.reason != Reason::ReplacementUnfit).then_some(Mode::Drain);
            return Step::Finish(Obstacle::of(checks).verdict(run.refusal(ledger), next));
        }
        _ if cell.admitting => Step::StopAdmitting,
        Some(to) if ledger.work.unowned > 0 => Step::Migrate { to: to.clone() },
        _ => {
            let message = format!("still on the cell: {}", guards::work_held(ledger));
            return Step::Wait(Obstacle { message, ..Obstacle::of(checks) });
        }
    };
    if run.memory.went_forward { change } else { look_ahead(run, facts, ledger).unwrap_or(change) }
}

/// Before a drain begins, checks the group, and for `fence` the plan, so that no cell is drained only to be refused.
/// `None` lets the drain go on, also if the cloud is unreadable: a cell in a failing zone should lose its work.
fn look_ahead(run: RunContext, facts: &Facts, ledger: &Ledger) -> Option<Step> {
    let known = KnownFacts::of(facts, ledger);
    let checks = known.clone().map_or_else(|check| vec![check], |known| known.group_guards(run.scope.allow_data_loss));
    match blocking(&checks) {
        Some(check) if check.failed() => Some(run.blocked(ledger, checks)),
        None if run.request.mode == Mode::Fence => run.plan(&known.ok()?).err().map(|step| *step),
        _ => None,
    }
}

fn drained(run: RunContext, role: &Role, ledger: &Ledger, checks: Vec<Check>) -> Step {
    let cell = &run.request.cell;
    let (message, next) = match ledger.status() {
        Some(Status::Started) => (format!("The fence of {cell} has started, and is not proved."), Mode::Resume),
        Some(Status::Completed) => (format!("A fence of {cell} is on record. `resume` checks it."), Mode::Resume),
        _ if *role == Role::Agentless && guards::is_dead(role, ledger) => {
            (format!("{cell} has no agent, so there is nothing to drain."), Mode::Prepare)
        }
        _ if guards::is_dead(role, ledger) || run.request.force && *role != Role::Source => {
            (format!("{cell} admits nothing. The work that it holds moves once it is fenced."), Mode::Prepare)
        }
        _ => (format!("{cell} admits nothing and serves nothing. It is not fenced yet."), Mode::Prepare),
    };
    let checks = if next == Mode::Resume { Vec::new() } else { checks };
    Step::Finish(Verdict { result: Outcome::Drained, reason: Reason::GuardsPass, message, next: Some(next), checks })
}
