//! Turning a verdict into the report that the action shows.

use cellfence_core::{
    Attempt, Reason, Status,
    api::broker::{Mode, Outcome, Report},
    facts::Facts,
    ledger::Move,
    next::Verdict,
};
use serde_json::{Value, json};

use super::Fence;

const EVIDENCE_VERSION: u32 = 1;

impl Fence {
    pub(super) async fn report(&self, verdict: Verdict, facts: &Facts) -> Report {
        let attempt = facts.ledger.as_ref().ok().and_then(|ledger| ledger.attempt.as_ref());
        let mut message = verdict.message.clone();
        if let Some(since) = self.record_failure(&verdict, attempt).await {
            message = format!("{}. Stuck there since {since}.", message.trim_end_matches('.'));
        }
        let ended = attempt.filter(|_| matches!(verdict.result, Outcome::Fenced | Outcome::Aborted));
        Report {
            next: verdict.next,
            attempt: attempt.map(Attempt::summary),
            broker_commit: Some(self.scope.commit.clone()),
            evidence: ended.map(|attempt| self.evidence(attempt, &verdict)),
            checks: verdict.checks,
            ..Report::new(verdict.result, verdict.reason, message)
        }
    }

    /// Leaves in the ledger what a started attempt is stuck on. Returns since when that has been so.
    async fn record_failure(&self, verdict: &Verdict, attempt: Option<&Attempt>) -> Option<cellfence_core::Time> {
        let stuck = verdict.result == Outcome::Unfinished && verdict.reason != Reason::AlreadyStarted;
        let attempt =
            attempt.filter(|it| stuck && it.status == Status::Started && self.request.mode != Mode::Prepare)?;
        let stall = Move::Stall {
            attempt: attempt.id.clone(),
            reason: verdict.reason.clone(),
            last_seen: verdict.message.clone(),
            waited_ms: u64::try_from(self.patience.waited().as_millis()).unwrap_or(0),
        };
        let recorded = self.broker.director.make_move(&self.request.cell, &stall).await.ok()?;
        recorded.failure.map(|failure| failure.since)
    }

    fn evidence(&self, attempt: &Attempt, verdict: &Verdict) -> Value {
        let bake = Some(&self.broker.image.bake).filter(|bake| bake.commit == attempt.binding.fence_commit);
        json!({
            "version": EVIDENCE_VERSION,
            "result": verdict.result,
            "adopted": verdict.result == Outcome::Fenced && attempt.operation().is_none(),
            "operation": attempt.operation(),
            "attempt": attempt,
            "review": bake.map(|bake| json!({ "pull_request": bake.pull_request, "approvers": bake.approvers })),
            "checks": verdict.checks,
        })
    }
}
