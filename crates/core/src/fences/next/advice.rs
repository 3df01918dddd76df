//! What `status` tells a person to run. It asks [`next`] what each mode would do, so the two cannot disagree.

use super::{FreshIds, Memory, RunContext, Scope, Step, next};
use crate::{
    AttemptId, CellId, RequestId, Status,
    api::broker::{Mode, Next, Outcome, Request},
    fences::facts::{Facts, SavedPlan},
};

/// The first mode that would get the cell closer to a fence, or `Status` while something else must be mended.
pub(crate) fn advise(cell: &CellId, scope: &Scope, facts: &Facts) -> Next {
    // `status` downloads no plan. If the plan is lost, `apply` says so.
    let facts = &Facts { saved_plan: Ok(SavedPlan::Intact), ..facts.clone() };
    let fresh = FreshIds { attempt: AttemptId::from_random([0; 16]), request: RequestId::from_random([0; 16]) };
    let first_step = |mode: Mode| {
        let (request, memory) = (&Request::new(mode, cell.clone(), scope.commit.clone()), &Memory::default());
        next(RunContext { request, actor: "", workflow_run: None, scope, memory, fresh: &fresh }, facts)
    };
    let is_pending = facts.ledger.as_ref().is_ok_and(|ledger| ledger.status() == Some(Status::Pending));
    // Each with the answer that means "go on to the mode after this one".
    let modes = [(Mode::Drain, Some(Mode::Prepare)), (Mode::Apply, Some(Mode::Prepare)), (Mode::Prepare, None)];
    for (mode, onward) in modes.into_iter().filter(|(mode, _)| *mode != Mode::Apply || is_pending) {
        let verdict = match first_step(mode) {
            Step::Finish(verdict) => verdict,
            Step::Wait(obstacle) if !obstacle.reason.ends_with_drain() => return Next::Status,
            _ => return Next::Run(mode),
        };
        match verdict.first_step() {
            _ if verdict.result == Outcome::Drained => {}
            _ if is_pending && !scope.permits_fence() => {
                let refusal = if let Step::Finish(it) = first_step(Mode::Abort) { it.first_step() } else { None };
                return refusal.unwrap_or(Next::Run(Mode::Abort));
            }
            Some(Next::Run(other)) if Some(other) == onward => {}
            Some(other) if other != Next::Run(mode) => return other,
            _ => return Next::Status,
        }
    }
    Next::Status
}
