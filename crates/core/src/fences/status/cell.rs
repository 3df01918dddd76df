//! One cell's line: first from the director's aggregates, then with all that the broker can see.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    Attempt, CellId, Check, Reason, Status, Time,
    api::{
        broker::{Mode, Next},
        director::{Alarm, CellStatus, Runtime, Standing},
        fleet::{CellView, OpenAttempt},
    },
    blocking,
    fences::{
        attest,
        facts::Facts,
        guards,
        known::KnownFacts,
        ledger::Ledger,
        next::{Scope, advise},
        preserved,
        target::ProofKind,
    },
    format_duration,
};

/// In periods of staleness: 30 minutes by default, so that a watch which looks every 15 misses no call.
const CALL_REMEMBERED: u32 = 40;

/// Whether a cell's last call breaks the fence that was made at `fenced_at`.
pub fn call_breaks_fence(called_at: Time, fenced_at: Time, now: Time, stale_after: Duration) -> bool {
    called_at > fenced_at && now.since(called_at) < stale_after * CALL_REMEMBERED
}

/// What to tell the director, if it does not know that a fence is broken or holds again. It sees calls by itself.
pub fn alarm_update(facts: &Facts) -> Option<Alarm> {
    let ledger = facts.ledger.as_ref().ok().filter(|it| it.fenced && it.status() != Some(Status::Started))?;
    let mut checks = watch(ledger, facts, &KnownFacts::of(facts, ledger));
    checks.retain(|check| check.reason != Reason::HeartbeatFresh);
    let broken = match blocking(&checks) {
        Some(check) if !check.failed() => return None,
        check => check.map(Check::to_string),
    };
    let attempt = ledger.attempt.as_ref()?.id.clone();
    (broken.is_some() != ledger.broken.is_some()).then_some(Alarm { attempt, broken })
}

type Seen<'a> = Result<KnownFacts<'a>, Check>;

pub fn from_aggregates(statuses: Vec<CellStatus>, runtimes: &[Runtime]) -> Vec<CellView> {
    let runtimes: BTreeMap<&CellId, &Runtime> = runtimes.iter().map(|runtime| (&runtime.cell, runtime)).collect();
    let view = |status: CellStatus| {
        let runtime = runtimes.get(&status.cell);
        let started = status.standing == Standing::Fencing;
        let calling = runtime.filter(|runtime| runtime.calling && status.standing == Standing::Fenced);
        let alarm = calling.map(|runtime| {
            let age = format_duration(Duration::from_millis(runtime.last_contact_age_ms));
            Check::new("last heartbeat", Reason::HeartbeatFresh, "silence", format!("{age} ago"), false)
        });
        CellView {
            standing: Some(status.standing),
            admitting: Some(status.admitting),
            healthy: Some(status.healthy),
            heartbeat_age_ms: runtime.map(|runtime| runtime.last_contact_age_ms),
            assignments: Some(status.assignments),
            capacity: status.capacity,
            room: status.room,
            refused: status.standing == Standing::Open && !status.healthy && runtime.is_some_and(|it| it.calling),
            leases: runtime.and_then(|runtime| runtime.leases),
            connections: runtime.and_then(|runtime| runtime.connections),
            open_attempt: status
                .open_attempt
                .map(|id| OpenAttempt { id, status: if started { Status::Started } else { Status::Pending } }),
            next: alarm.as_ref().map(|_| Next::Status),
            alarm,
            ..CellView::unknown(status.cell)
        }
    };
    statuses.into_iter().map(view).collect()
}

/// The view's `standing` must be older than the facts, or a fence that was just made would look broken.
pub fn with_facts(mut view: CellView, scope: &Scope, facts: &Facts) -> CellView {
    view.desired_size = Some(u32::from(!scope.in_fence_set));
    view.state_size = facts.state.as_ref().ok().and_then(|group| Some(group.as_ref()?.size));
    view.live_size = facts.group.as_ref().ok().and_then(|group| Some(group.as_ref()?.size));
    view.role = scope.role.clone();
    let location = facts.state.iter().flatten().next().map(|group| group.link.location());
    view.zone = location.and_then(|location| location.rsplit('/').next()).map(str::to_owned);
    view.proof = scope.proof;
    view.preserved = facts.group.iter().flatten().flat_map(preserved::at_stake).cloned().collect();
    let ledger = match &facts.ledger {
        Ok(ledger) => ledger,
        Err(unknown) => return CellView { obstacle: Some(unknown.check("director", "readable")), ..view },
    };
    if scope.proof == ProofKind::Compute && ledger.never_called {
        (view.healthy, view.heartbeat_age_ms) = (None, None);
    }
    view.work_to_move = Some(ledger.work_to_move());
    let open = ledger.attempt.as_ref().filter(|attempt| attempt.status.is_open());
    view.open_attempt = open.map(|attempt| OpenAttempt { id: attempt.id.clone(), status: attempt.status });
    let known = KnownFacts::of(facts, ledger);
    let (alarm, unseen) = match blocking(&watch(ledger, facts, &known)).cloned() {
        Some(check) if check.failed() => (Some(check), None),
        unknown => (None, unknown),
    };
    match open {
        // A broken fence stays an alarm for as long as mending it takes.
        Some(attempt) if attempt.status == Status::Started => {
            let checks = match known {
                Ok(known) => attest::checks(attempt, &known),
                Err(check) => attest::checks_without_group(attempt, ledger, facts).unwrap_or(vec![check]),
            };
            let (obstacle, alarm) = (blocking(&checks).cloned(), alarm.filter(|_| ledger.fenced));
            CellView { obstacle, alarm, next: Some(Next::Run(Mode::Resume)), ..view }
        }
        _ if view.standing == Some(Standing::Fenced) && ledger.fenced => {
            let next = match alarm.as_ref().map(|check| &check.reason) {
                None if open.is_none() => None,
                Some(Reason::GroupNotEmpty) | None => Some(advise(&view.cell, scope, facts)),
                Some(_) => Some(Next::Status),
            };
            CellView { alarm, obstacle: unseen, next, ..view }
        }
        // Fenced between the two readings.
        None if ledger.status() == Some(Status::Completed) => CellView { standing: Some(Standing::Fenced), ..view },
        _ => unfenced(view, scope, facts, ledger, &known),
    }
}

/// What must stay true of a fenced cell. It is less than the fence needed: a new template brings nothing back.
fn watch(ledger: &Ledger, facts: &Facts, known: &Seen) -> Vec<Check> {
    let is_still_deleted = |it: &Attempt| it.group_deleted && attest::checks_without_group(it, ledger, facts).is_some();
    let mut checks = match known {
        Ok(known) => vec![
            Check::equal("live target size", Reason::GroupNotEmpty, 0, known.group.size),
            attest::no_instances(known.group),
            known.route_present(),
        ],
        Err(_) if ledger.attempt.as_ref().is_some_and(is_still_deleted) => Vec::new(),
        Err(check) => vec![check.clone()],
    };
    let fence = ledger.attempt.as_ref().filter(|it| matches!(it.status, Status::Completed | Status::Started));
    checks.extend(fence.and_then(|it| attest::no_namesakes(&it.binding, facts)));
    let fenced_at = ledger.attempt.as_ref().filter(|it| it.status == Status::Completed).and_then(|it| it.ended_at);
    let called_since = fenced_at.zip(ledger.cell.as_ref()).is_some_and(|(at, cell)| cell.contact.at > at);
    let span = ledger.stale_after() * if called_since { CALL_REMEMBERED } else { 1 };
    checks.extend(attest::silent_for(ledger, span, Duration::ZERO));
    checks
}

fn unfenced(view: CellView, scope: &Scope, facts: &Facts, ledger: &Ledger, known: &Seen) -> CellView {
    // What no commit and no drain would mend comes first.
    let mut checks = match known {
        Ok(known) => {
            let loss = preserved::guard(known.group, scope.allow_data_loss);
            [guards::no_autoscaler(known.group), known.route_present()].into_iter().chain(loss).collect()
        }
        Err(check) => vec![check.clone()],
    };
    let is_unfit = blocking(&checks).is_some_and(Check::failed);
    checks.extend(scope.checks(Mode::Apply));
    checks.extend(scope.role.iter().flat_map(|role| guards::before_drain(role, scope.replacement.as_ref(), ledger)));
    if let (Some(role), Ok(known)) = (&scope.role, known) {
        checks.extend(known.guards(role).into_iter().chain([known.no_foreign_lock()]));
    }
    let obstacle = blocking(&checks).cloned();
    let has_died =
        view.healthy == Some(false) && !view.refused && (view.live_size != Some(0) || ledger.work.assignments > 0);
    let called_off = scope.in_fence_set && ledger.attempt.as_ref().is_some_and(|it| is_called_off(it, scope));
    let is_wanted = scope.in_fence_set || scope.role.is_some() || view.open_attempt.is_some() || has_died;
    let next = match advise(&view.cell, scope, facts) {
        _ if called_off => Next::Propose,
        Next::Propose | Next::Run(Mode::Drain) if is_unfit => Next::Status,
        next => next,
    };
    let fenceable = obstacle.as_ref().map_or(Some(true), |check| check.failed().then_some(false));
    CellView { fenceable, obstacle, alarm: None, next: is_wanted.then_some(next), called_off, ..view }
}

/// Whether the attempt was aborted, and nobody has proposed the fence anew.
fn is_called_off(attempt: &Attempt, scope: &Scope) -> bool {
    let is_same_wish = match (&attempt.binding.proposal, &scope.proposal) {
        (Some(then), Some(now)) => then.pull_request == now.pull_request,
        _ => attempt.binding.fence_commit == scope.commit,
    };
    attempt.status == Status::Aborted && is_same_wish
}
