//! The steps of a started attempt. It cannot be aborted, so they all lead to its attestation.

use super::{Deletion, Obstacle, RunContext, Step, pending};
use crate::{
    Attempt, Binding, Change, Check, Reason, Stage, StateVersion,
    api::broker::{Mode, Outcome},
    blocking,
    fences::{
        attest,
        facts::{Facts, LiveGroup},
        known::KnownFacts,
        ledger::{Attestation, Ledger, Move},
        preserved,
        resize::Write,
    },
    format_duration,
};

pub(super) fn forward(run: RunContext, attempt: &Attempt, known: &KnownFacts) -> Step {
    if let Some(checks) = must_rebind(attempt, known) {
        return Step::Finish(Obstacle::of(checks).verdict(Outcome::Unfinished, Some(Mode::Prepare)));
    }
    if let Some(step) = catch_up(run, attempt, known.ledger, known.facts) {
        return step;
    }
    if attempt.resizes().any(|resize| matches!(resize.stage, Stage::Running { .. })) {
        return Step::Wait(Obstacle::of(attest::checks(attempt, known)));
    }
    let is_made = known.sizes().live == known.change.size_after();
    match attempt.resizes().find(|resize| resize.stage == Stage::Sent) {
        Some(_) if is_made => settle(attempt, known.facts).unwrap_or_else(|| apply(run, attempt, known)),
        // The provider would write a passing status, such as STOPPING, into state.
        None if known.is_done()
            || (is_made && known.group.placement.is_machine() && !known.group.stable && known.change.is_off()) =>
        {
            let (bound, now) = (&attempt.binding.state, &known.state.version);
            let state = if bound.lineage == now.lineage { bound } else { now };
            conclude(run, attempt, known.facts, state, |attempt| attest::checks(attempt, known))
        }
        _ => apply(run, attempt, known),
    }
}

/// The next step towards knowing what became of every request of the attempt. `None` once none is on its way.
pub(super) fn settle(attempt: &Attempt, facts: &Facts) -> Option<Step> {
    let resize = attempt.resizes().find(|resize| resize.stage.in_flight())?;
    Some(match (&facts.finished_resize, &resize.stage) {
        (Err(unknown), _) => Step::Wait(unknown.clone().into()),
        (Ok(Some(resize)), _) => Step::Move(Move::Advance { attempt: attempt.id.clone(), resize: resize.clone() }),
        (_, Stage::Running { operation }) => Step::Wait(Obstacle::new(Reason::ResizeRunning, operation)),
        _ => without_save(attempt, facts).unwrap_or(Step::Settle(resize.id.clone())),
    })
}

/// `Some` if the attempt's request needs a saved machine that cannot be read.
fn without_save(attempt: &Attempt, facts: &Facts) -> Option<Step> {
    let obstacle = match &facts.saved_machine {
        Err(unknown) => unknown.clone().into(),
        Ok(_) => Obstacle::new(Reason::NoSavedMachine, "the save that this restore binds has gone or changed"),
    };
    Write::of(&attempt.binding, facts).is_none().then_some(Step::Wait(obstacle))
}

/// Somebody has deleted the group. Nothing is left to resize, and the proof is that its machines are gone.
pub(super) fn without_group(run: RunContext, attempt: &Attempt, ledger: &Ledger, facts: &Facts) -> Step {
    let unanswered = attempt.resizes().find(|resize| resize.stage == Stage::Sent);
    let checks = |attempt: &Attempt| attest::checks_without_group(attempt, ledger, facts).unwrap_or_default();
    catch_up(run, attempt, ledger, facts)
        .or_else(|| unanswered.map(|resize| Step::Settle(resize.id.clone())))
        .unwrap_or_else(|| conclude(run, attempt, facts, &attempt.binding.state, checks))
}

/// Brings the record up to date: an operation that has ended, and an attempt that has expired.
fn catch_up(run: RunContext, attempt: &Attempt, ledger: &Ledger, facts: &Facts) -> Option<Step> {
    match &facts.finished_resize {
        Err(unknown) => Some(Step::Wait(unknown.clone().into())),
        Ok(Some(resize)) => Some(Step::Move(Move::Advance { attempt: attempt.id.clone(), resize: resize.clone() })),
        Ok(None) if attest::unexpired(ledger, attempt).passed() => None,
        Ok(None) => Some(make_successor(run, attempt, attempt.binding.clone())),
    }
}

/// `Some` if the group, template or route has changed, or somebody has undone the change. That takes a new `prepare`.
pub(super) fn must_rebind(attempt: &Attempt, known: &KnownFacts) -> Option<Vec<Check>> {
    let (bound, size) = (&attempt.binding, known.change.size_after());
    let resize_is_over = bound.confirmed.live == size || matches!(attempt.resize.stage, Stage::Done { .. });
    let mut checks = known.same_place(bound);
    if resize_is_over {
        let reason = if known.change == Change::Off { Reason::GroupRestored } else { Reason::SizeChanged };
        checks.push(Check::equal("live target size", reason, size, known.sizes().live));
    }
    checks.retain(|check| check.passed() || pending::outdated(std::slice::from_ref(check)));
    blocking(&checks).is_some().then_some(checks)
}

fn apply(run: RunContext, attempt: &Attempt, known: &KnownFacts) -> Step {
    let (bound, scope) = (&attempt.binding, run.scope);
    let resize = known.sizes().live == known.change.size_before();
    let (wish, is_fence) = (scope.checks_for(bound), known.change == Change::Off);
    let is_wanted = blocking(&wish).is_none();
    let plan = pending::plan_usable(attempt, known);
    let usable = blocking(&plan).is_none() && run.memory.unusable_plan.as_ref() != Some(&bound.plan_digest);
    // If the broker's commit does not want the change, all that may run is a saved plan that only updates state.
    if !is_wanted && (resize || !usable) {
        return run.blocked(known.ledger, wish);
    }
    // This guard alone is repeated after the start: a delete rule may have been edited, and the loss is for good.
    if let Some(loss) = preserved::guard(known.group, scope.allow_data_loss).filter(|check| is_fence && !check.passed())
    {
        return run.blocked(known.ledger, vec![loss]);
    }
    if let Some(step) = without_save(attempt, known.facts) {
        return step;
    }
    if resize && matches!(attempt.resize.stage, Stage::Failed { .. }) {
        return Step::Move(Move::Retry { attempt: attempt.reference(), request: run.fresh.request.clone() });
    }
    if blocking(&plan).is_some_and(|check| !check.failed()) {
        return Step::Wait(Obstacle::of(plan));
    }
    if !usable || (is_wanted && bound.fence_commit != scope.commit) {
        return match run.plan(known) {
            Ok((plan_digest, held_back)) => {
                let (fence_commit, state) = (scope.commit.clone(), known.state.version.clone());
                make_successor(run, attempt, Binding { fence_commit, plan_digest, held_back, state, ..bound.clone() })
            }
            Err(step) => *step,
        };
    }
    let first = is_fence.then(|| record_machine(run, attempt, known).or_else(|| save_machine(attempt, known)));
    first.flatten().unwrap_or_else(|| run.with_terraform(known, Step::Apply { resize }))
}

/// After the resize the group no longer lists its machine, which must be proved gone. Of a plain machine, the proof
/// needs the start that came before our stop.
fn record_machine(run: RunContext, attempt: &Attempt, KnownFacts { group, .. }: &KnownFacts) -> Option<Step> {
    let mut binding = attempt.binding.clone();
    binding.machines.extend(group.machines());
    if !attempt.resize.stage.may_have_acted() {
        binding.last_start.clone_from(&group.last_start);
    }
    (binding != attempt.binding).then(|| make_successor(run, attempt, binding))
}

/// A cell that somebody started after its fence has empty disks, so a second fence keeps the save of the first.
fn save_machine(attempt: &Attempt, KnownFacts { group, facts, ledger, .. }: &KnownFacts) -> Option<Step> {
    let has_a_machine = group.size == 1 && !attempt.resize.stage.may_have_acted();
    let is_news = match (&group.to_save, &facts.saved_machine) {
        (Some(machine), saved) => saved.as_ref().ok().and_then(Option::as_ref) != Some(machine),
        (None, saved) => group.preserved.iter().all(|it| it.deleted) && matches!(saved, Ok(Some(_))),
    };
    let keeps_first = ledger.way_back().is_some_and(|it| it.was_fenced);
    (has_a_machine && is_news && !keeps_first).then(|| Step::Save(group.to_save.clone()))
}

fn conclude(
    run: RunContext,
    attempt: &Attempt,
    facts: &Facts,
    state: &StateVersion,
    checks: impl Fn(&Attempt) -> Vec<Check>,
) -> Step {
    let bound = &attempt.binding;
    let Ok(ledger @ Ledger { cell: Some(cell), .. }) = &facts.ledger else {
        return Step::Wait(Obstacle::of(checks(attempt)));
    };
    let is_wanted = blocking(&run.scope.checks_for(bound)).is_none();
    let mut current = Binding {
        incarnation: if bound.change == Change::Off { &cell.contact.incarnation } else { &bound.incarnation }.clone(),
        fence_commit: if is_wanted { &run.scope.commit } else { &bound.fence_commit }.clone(),
        state: state.clone(),
        ..bound.clone()
    };
    // Check against the latest incarnation, so that a crash loop costs one successor and not one for each restart.
    let mut checks = checks(&Attempt { binding: current.clone(), ..attempt.clone() });
    checks.push(attest::unexpired(ledger, attempt));
    let (None, Ok(machines_gone)) = (blocking(&checks), &facts.machines_gone) else {
        return Step::Wait(with_deletion(Obstacle::of(checks), attempt, facts, ledger));
    };
    if current != *bound {
        current.machines.extend(attest::located_callers(ledger));
        return make_successor(run, attempt, current);
    }
    let live = facts.group.as_ref().ok().and_then(Option::as_ref);
    let attestation = Attestation {
        environment: run.scope.environment.clone(),
        cell: run.request.cell.clone(),
        incarnation: current.incarnation,
        group: live.map_or(&bound.group, |live| &live.identity).clone(),
        fence_commit: bound.fence_commit.clone(),
        plan_digest: bound.plan_digest.clone(),
        operation: attempt.operation().cloned(),
        machines_gone: machines_gone.clone(),
        observed_at: ledger.now,
        checks,
    };
    Step::Move(Move::Attest { attempt: attempt.reference(), attestation, replacements: run.scope.replacements.clone() })
}

/// Says until when a machine that is being deleted may take.
fn with_deletion(obstacle: Obstacle, attempt: &Attempt, facts: &Facts, ledger: &Ledger) -> Obstacle {
    let going = facts.group.iter().flatten().flat_map(LiveGroup::machines).next();
    let (Some(machine), Ok(routing), Reason::GroupNotEmpty) = (going, &facts.routing, &obstacle.reason) else {
        return obstacle;
    };
    let draining = routing.draining();
    let drained_at = attempt.started_at.unwrap_or(ledger.now).plus(draining);
    let message = format!(
        "{}. Its backend drains connections for {}, until about {}, and shutting down can take 3 minutes more",
        obstacle.message,
        format_duration(draining),
        drained_at.clock()
    );
    let deletion = Some(Deletion { machine, draining, draining_left: drained_at.since(ledger.now) });
    Obstacle { message: if draining.is_zero() { obstacle.message.clone() } else { message }, deletion, ..obstacle }
}

fn make_successor(run: RunContext, attempt: &Attempt, mut binding: Binding) -> Step {
    if binding.fence_commit == run.scope.commit {
        binding.review = Some(run.scope.review.clone());
    }
    Step::Move(Move::Continue { attempt: attempt.reference(), id: run.fresh.attempt.clone(), binding })
}
