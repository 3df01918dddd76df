//! A started attempt: forward only, until it is attested.

use super::{Obstacle, RunContext, Step, pending};
use crate::{
    Attempt, Binding, Check, Reason, Sizes, Stage,
    api::broker::{Mode, Outcome},
    blocking,
    fences::{
        attest,
        known::KnownFacts,
        ledger::{Attestation, Move},
    },
};

pub(super) fn forward(run: RunContext, attempt: &Attempt, known: &KnownFacts) -> Step {
    if let Some(checks) = must_rebind(attempt, known) {
        return Step::Finish(Obstacle::of(checks).verdict(Outcome::Unfinished, Some(Mode::Prepare)));
    }
    match &known.facts.finished_resize {
        Err(unknown) => return Step::Wait(unknown.clone().into()),
        Ok(Some(resize)) => return Step::Move(Move::Advance { attempt: attempt.id.clone(), resize: resize.clone() }),
        Ok(None) => {}
    }
    if !attest::unexpired(known.ledger, attempt).passed() {
        return make_successor(run, attempt, attempt.binding.clone());
    }
    if attempt.resizes().any(|resize| matches!(resize.stage, Stage::Running { .. })) {
        return Step::Wait(Obstacle::of(attest::checks(attempt, known)));
    }
    let unanswered = attempt.resizes().find(|resize| resize.stage == Stage::Sent);
    match (known.sizes(), unanswered) {
        (Sizes { live: 0, .. }, Some(resize)) => Step::Settle(resize.id.clone()),
        (Sizes::ZERO, None) => conclude(run, attempt, known),
        _ => apply(run, attempt, known),
    }
}

/// The checks that show why only a new, confirmed plan can go on, if that is so.
pub(super) fn must_rebind(attempt: &Attempt, known: &KnownFacts) -> Option<Vec<Check>> {
    let bound = &attempt.binding;
    let resize_is_over = bound.confirmed.live == 0 || matches!(attempt.resize.stage, Stage::Done { .. });
    let mut checks = known.same_place(bound);
    if resize_is_over {
        checks.push(Check::equal("live target size", Reason::GroupRestored, 0, known.group.size));
    }
    checks.retain(|check| check.passed() || pending::outdated(std::slice::from_ref(check)));
    blocking(&checks).is_some().then_some(checks)
}

fn apply(run: RunContext, attempt: &Attempt, known: &KnownFacts) -> Step {
    let (bound, scope) = (&attempt.binding, run.scope);
    let resize = known.group.size == 1;
    let plan = pending::plan_usable(attempt, known);
    let usable = blocking(&plan).is_none() && run.memory.unusable_plan.as_ref() != Some(&bound.plan_digest);
    // A commit that no longer fences the cell can still let the saved plan bring state in line with a group at zero.
    if !scope.permits_fence() && (resize || !usable) {
        return run.blocked(known.ledger, scope.checks(Mode::Apply).into());
    }
    if resize && matches!(attempt.resize.stage, Stage::Failed { .. }) {
        return Step::Move(Move::Retry { attempt: attempt.reference(), request: run.fresh.request.clone() });
    }
    if blocking(&plan).is_some_and(|check| !check.failed()) {
        return Step::Wait(Obstacle::of(plan));
    }
    if !usable || (scope.permits_fence() && bound.fence_commit != scope.commit) {
        return match run.plan(known) {
            Ok((plan_digest, held_back)) => {
                let (fence_commit, state) = (scope.commit.clone(), known.state.version.clone());
                make_successor(run, attempt, Binding { fence_commit, plan_digest, held_back, state, ..bound.clone() })
            }
            Err(step) => *step,
        };
    }
    // A machine that is new to the group is bound before the resize, which would take it off the list.
    if known.group.machines().any(|machine| !bound.machines.contains(&machine)) {
        let machines = known.group.machines().chain(bound.machines.iter().cloned()).collect();
        return make_successor(run, attempt, Binding { machines, ..bound.clone() });
    }
    run.with_terraform(known, Step::Apply { resize })
}

fn conclude(run: RunContext, attempt: &Attempt, known: &KnownFacts) -> Step {
    let bound = &attempt.binding;
    let mut current = Binding {
        incarnation: known.cell.contact.incarnation.clone(),
        fence_commit: if run.scope.permits_fence() { &run.scope.commit } else { &bound.fence_commit }.clone(),
        ..bound.clone()
    };
    if bound.state.lineage != known.state.version.lineage {
        current.state = known.state.version.clone();
    }
    // Judged as its successor would be, so that a crash loop gets one successor and not one for each restart.
    let mut checks = attest::checks(&Attempt { binding: current.clone(), ..attempt.clone() }, known);
    checks.push(attest::unexpired(known.ledger, attempt));
    let (None, Ok(machines_gone)) = (blocking(&checks), &known.facts.machines_gone) else {
        return Step::Wait(Obstacle::of(checks));
    };
    if current != *bound {
        return make_successor(
            run,
            attempt,
            Binding { machines: attest::named_machines(bound, known.ledger), ..current },
        );
    }
    let attestation = Attestation {
        environment: run.scope.environment.clone(),
        cell: run.request.cell.clone(),
        incarnation: known.cell.contact.incarnation.clone(),
        group: known.group.identity.clone(),
        fence_commit: bound.fence_commit.clone(),
        plan_digest: bound.plan_digest.clone(),
        operation: attempt.operation().cloned(),
        machines_gone: machines_gone.clone(),
        observed_at: known.ledger.now,
        checks,
    };
    Step::Move(Move::Attest { attempt: attempt.reference(), attestation })
}

fn make_successor(run: RunContext, attempt: &Attempt, mut binding: Binding) -> Step {
    if binding.fence_commit == run.scope.commit {
        binding.review = Some(run.scope.review.clone());
    }
    Step::Move(Move::Continue { attempt: attempt.reference(), id: run.fresh.attempt.clone(), binding })
}
