//! `prepare`: the only mode that binds a group, a route and a size.

use std::collections::BTreeSet;

use super::{Obstacle, RunContext, Step, Verdict, forward, pending};
use crate::{
    Attempt, Binding, Change, Check, Commit, Digest, Reason, Role, Sizes, Status,
    api::broker::{Mode, Outcome},
    blocking,
    fences::{
        attest,
        known::KnownFacts,
        ledger::Move,
        plan::hold_back,
        preserved,
        target::{Proof, Target},
    },
    workspaces::policy::Policy,
};

pub(super) fn prepare(run: RunContext, known: &KnownFacts) -> Step {
    match known.ledger.attempt_of(Change::Off).map(|attempt| (attempt.status, attempt)) {
        Some((Status::Started, attempt)) => rebind_started(run, attempt, known),
        Some((Status::Pending, attempt)) => unstarted(run, Some(attempt), known),
        Some((Status::Completed, attempt)) => {
            match super::confirm_fenced(run, attempt, known.facts, known.ledger, attest::checks(attempt, known)) {
                Step::Finish(verdict) if verdict.result != Outcome::Fenced => unstarted(run, None, known),
                fenced_or_unknown => fenced_or_unknown,
            }
        }
        _ => unstarted(run, None, known),
    }
}

fn unstarted(run: RunContext, earlier: Option<&Attempt>, known: &KnownFacts) -> Step {
    let mut checks = run.scope.checks(Mode::Prepare);
    let (Some(role), None) = (&run.scope.role, blocking(&checks)) else {
        let refusal = Obstacle::of(checks).verdict(Outcome::Refused, earlier.map(|_| Mode::Abort));
        return retire_or(earlier, known, Step::Finish(refusal));
    };
    checks.extend(run.guards(role, known));
    let kept = earlier.map(|attempt| pending::still_bound(run, attempt, known)).filter(|kept| !pending::outdated(kept));
    let still_good = kept.is_some();
    checks.extend(kept.unwrap_or_else(|| vec![known.route_present()]));
    if blocking(&checks).is_some() {
        return retire_or(earlier, known, run.blocked(known.ledger, checks));
    }
    if still_good {
        return prepared(run, known, checks);
    }
    match run.plan(known) {
        Err(step) => retire_or(earlier, known, *step),
        Ok((_, held_back)) if run.scope.policy == Policy::Observe => {
            checks.push(plan_check(known));
            let mut observed = Verdict { checks, ..Verdict::plain(Outcome::Observed, Reason::PolicyObserve, None) };
            observed.message += &hold_back::sentence(&held_back);
            retire_or(earlier, known, Step::Finish(observed))
        }
        Ok(_) if has_outdated_save(known) => Step::Save(None),
        Ok(plan) => open(run, known, bind(run, known, role.clone(), run.scope.commit.clone(), plan)),
    }
}

/// A group that somebody else took to 0 has no machine to save, and may have got other disks since an earlier fence.
fn has_outdated_save(KnownFacts { group, facts, ledger, .. }: &KnownFacts) -> bool {
    group.size == 0 && facts.saved_machine != Ok(None) && !ledger.way_back().is_some_and(|it| it.was_fenced)
}

/// If `step` gives up on a pending attempt that `abort` would refuse too, ends that attempt, or nothing ever could.
fn retire_or(earlier: Option<&Attempt>, known: &KnownFacts, step: Step) -> Step {
    let stuck =
        earlier.filter(|attempt| pending::outdated(&known.same_place(&attempt.binding)) || known.sizes() != Sizes::ONE);
    match (stuck, &step) {
        (Some(attempt), Step::Finish(_)) => Step::Move(Move::Retire { attempt: attempt.reference() }),
        _ => step,
    }
}

fn rebind_started(run: RunContext, attempt: &Attempt, known: &KnownFacts) -> Step {
    let bound = &attempt.binding;
    if forward::must_rebind(attempt, known).is_none() {
        // An untouched attempt was just made by this `prepare`, or by an earlier one that this repeats.
        let untouched = attempt.revision == 0 && attempt.continues.is_empty() && attempt.failure.is_none();
        if untouched {
            return prepared(run, known, known.same_place(bound));
        }
        return Step::Finish(Verdict::plain(Outcome::Unfinished, Reason::AlreadyStarted, Some(Mode::Resume)));
    }
    let commit = match run.scope.permits_fence() {
        true => run.scope.commit.clone(),
        false if known.sizes() == Sizes::ZERO => bound.fence_commit.clone(),
        false => return run.blocked(known.ledger, run.scope.checks(Mode::Apply)),
    };
    match run.plan(known) {
        Ok(plan) => open(run, known, bind(run, known, bound.role.clone(), commit, plan)),
        Err(step) => *step,
    }
}

pub(super) fn open(run: RunContext, known: &KnownFacts, binding: Result<Binding, Check>) -> Step {
    let (after, id) = (known.ledger.attempt.as_ref().map(Attempt::reference), run.fresh.attempt.clone());
    match binding {
        Ok(binding) => Step::Move(Move::Open { after, id, request: run.fresh.request.clone(), binding }),
        Err(check) => run.blocked(known.ledger, vec![check]),
    }
}

/// What a fence of the cell as it is now would bind.
pub(super) fn bind(
    run: RunContext,
    known: &KnownFacts,
    role: Role,
    fence_commit: Commit,
    (plan_digest, held_back): (Digest, Vec<String>),
) -> Result<Binding, Check> {
    let route = known.current_route()?;
    let (group, contact) = (known.group, &known.cell.contact);
    let (proof, namesakes) = match (&role, &known.facts.namesakes) {
        (Role::Source | Role::FailedTarget { .. }, _) => (Proof::Heartbeat, BTreeSet::new()),
        (Role::Agentless, Err(unknown)) => return Err(unknown.check("machines named like the group's", "a list")),
        (Role::Agentless, Ok(found)) => {
            (Proof::Compute { base_instance_name: group.base_instance_name.clone() }, found.clone())
        }
    };
    let other_replacements =
        Vec::from_iter(run.scope.replacements.iter().filter(|it| Some(*it) != role.replacement()).cloned());
    Ok(Binding {
        change: known.change,
        undoes: None,
        saved_machine: None,
        last_start: group.last_start.clone(),
        environment: run.scope.environment.clone(),
        cell: run.request.cell.clone(),
        role,
        incarnation: contact.incarnation.clone(),
        machines: group.machines().chain(attest::located_callers(known.ledger)).chain(namesakes).collect(),
        group: group.identity.clone(),
        target: Target { placement: group.placement.clone(), route, proof },
        preserved: preserved::at_stake(group).to_vec(),
        review: run.review_of(&fence_commit, known.ledger),
        fence_commit,
        plan_digest,
        held_back,
        state: known.state.version.clone(),
        confirmed: known.sizes(),
        requested_by: run.actor.to_owned(),
        requested_in: run.workflow_run.cloned(),
        typed_commit: run.request.typed_commit.clone(),
        proposal: run.scope.proposal.clone(),
        other_replacements,
    })
}

fn prepared(run: RunContext, known: &KnownFacts, mut checks: Vec<Check>) -> Step {
    let (cell, group) = (&run.request.cell, known.group.identity.link.name());
    let message = match known.sizes() {
        Sizes { live: 1, .. } if known.group.placement.is_machine() => {
            format!("Applying will switch {cell} off: its machine {group} is stopped.")
        }
        Sizes { live: 1, .. } => format!("Applying will switch {cell} off: its group {group} goes from 1 to 0."),
        Sizes { state: 1, .. } => format!("The group {group} is at 0 already. Applying will record that in state."),
        _ => format!("The group {group} is at 0 already. Applying will only prove that {cell} is off."),
    };
    let held_back = known.ledger.attempt.as_ref().map(|attempt| hold_back::sentence(&attempt.binding.held_back));
    let message = message + &preserved::sentence(preserved::at_stake(known.group)) + &held_back.unwrap_or_default();
    let message = Vec::from_iter([message].into_iter().chain(preserved::warning(known.group))).join("\n");
    checks.push(plan_check(known));
    Step::Finish(Verdict { message, checks, ..Verdict::plain(Outcome::Prepared, Reason::PlanReady, Some(Mode::Apply)) })
}

/// Restates for the summary what the plan check found. A plan that fails it never gets a digest.
fn plan_check(known: &KnownFacts) -> Check {
    let changes = if known.is_done() { "none" } else { known.change.in_a_plan(known.group.placement.is_machine()) };
    Check::equal("planned changes", Reason::PlanRejected, changes, changes)
}
