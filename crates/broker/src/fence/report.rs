//! Turning a verdict into the report that the action shows, and into an entry of the audit trail.

use cellfence_core::{
    Attempt, Reason, Status,
    api::{
        audit::Event,
        broker::{Answer, FenceAnswer, Mode, Next, Outcome, Report},
    },
    fences::{
        evidence::Statement,
        facts::Facts,
        ledger::{Ledger, Move},
        life::{self, Look},
        next::Verdict,
        picture::Picture,
        stops::RunEvent,
    },
};
use cellfence_formats::evidence::Unsigned;
use futures_util::future::OptionFuture;

use super::{
    FenceRun,
    evidence::{NotSigned, Record},
};
use crate::settings::SHORT_DEADLINE;

impl FenceRun {
    pub(super) async fn report(&self, verdict: Verdict, facts: &Facts) -> Report {
        let attempt = facts.ledger.as_ref().ok().and_then(|ledger| ledger.attempt.as_ref());
        let mut message = verdict.message.clone();
        if let Some(since) = self.record_failure(&verdict, attempt).await {
            message = format!("{}.\nStuck there since {since}.", message.trim_end_matches('.'));
        }
        let answer = FenceAnswer {
            attempt: attempt.map(Attempt::summary),
            picture: Picture::of(facts),
            ..FenceAnswer::default()
        };
        let report = Report {
            next: verdict.first_step(),
            advice: verdict.reason.advice_before(verdict.first_step()),
            broker_commit: Some(self.scope.commit.clone()),
            answer: Answer::Fence(Box::new(answer)),
            checks: verdict.checks,
            unserved: facts.ledger.as_ref().ok().and_then(|ledger| self.unserved(facts, ledger)).unwrap_or(0),
            ..Report::new(verdict.result, verdict.reason, message)
        };
        // A director that has just been given up on is not waited for again.
        if facts.ledger.as_ref().is_err_and(|unknown| unknown.reason == Reason::DirectorUnavailable) {
            return report;
        }
        let event = Event::of_run(self.request.mode.as_str(), Some(&self.request.cell), Some(&self.actor), &report);
        let director = self.director.within(SHORT_DEADLINE);
        let alarm = director.pass_on_alarm(&self.request.cell, facts);
        let is_listed = facts.ledger.as_ref().is_ok_and(|ledger| ledger.runs.is_under_way(&self.workflow_run));
        // If this is lost, the next `admission on` names a run that has ended.
        let ended = is_listed.then(|| self.note(&director, RunEvent::Ended));
        let (record, (), (), _) =
            tokio::join!(self.signed_record(attempt), director.audit(&event), alarm, OptionFuture::from(ended));
        let Some(record) = record else { return report };
        let is_fenced = report.result == Outcome::Fenced;
        let copied = if is_fenced { self.broker.fence_records.keep(&record.history).await } else { Ok(()) };
        let again = if self.request.mode.is_whole() { self.request.mode } else { Mode::Resume };
        let mut report = with_record(report, record, again);
        if let Err(unknown) = copied {
            report.message += &format!("\nThe fence has no copy outside the database yet: {}.", unknown.why);
            if report.next.replace(Next::Run(again)).is_none() {
                report.advice = format!("Run `{again}` later, only to make that copy. {}", report.advice);
            }
        }
        report
    }

    fn unserved(&self, facts: &Facts, ledger: &Ledger) -> Option<u64> {
        let condition = life::condition(ledger.recorded(), &Look::of(self.scope.proof, facts, ledger));
        Some(condition.unserved(ledger.work.assignments, ledger.cell.as_ref()?))
    }

    /// Leaves in the ledger what a started attempt is stuck on. Returns since when that has been so.
    async fn record_failure(&self, verdict: &Verdict, attempt: Option<&Attempt>) -> Option<cellfence_core::Time> {
        let stuck = verdict.result == Outcome::Unfinished && verdict.reason != Reason::AlreadyStarted;
        let (mode, started) = (self.request.mode, attempt.filter(|it| it.status == Status::Started));
        let attempt = started.filter(|it| stuck && mode.applies() && it.binding.change == mode.change())?;
        let stall = Move::Stall {
            attempt: attempt.id.clone(),
            reason: verdict.reason.clone(),
            last_seen: verdict.message.clone(),
            waited_ms: cellfence_core::millis(self.patience.waited()),
        };
        let recorded = self.director.make_move(&self.request.cell, &stall).await.ok()?;
        recorded.failure.map(|failure| failure.since)
    }
}

/// `again` is the mode that repeats a fence or a restore.
fn with_record(mut report: Report, Record { history, not_signed }: Record, again: Mode) -> Report {
    let Answer::Fence(answer) = &mut report.answer else { return report };
    let statement = Statement::of(&history).filter(|it| it.predicate.result == report.result);
    if statement.is_some() || history.attempt.status.is_open() {
        answer.timeline = history.timeline();
    }
    let Some(statement) = statement else { return report };
    answer.evidence = Some(history.evidence.unwrap_or_else(|| Unsigned::of(&statement).seal(None, None)));
    match not_signed {
        None => {}
        Some(NotSigned::NoKey) => {
            report.message += "\nThe evidence is not signed: the broker has no CELLFENCE_EVIDENCE_KEY."
        }
        Some(NotSigned::Failed(why)) => {
            let again = if report.result == Outcome::Aborted { Mode::Abort } else { again };
            report.message += &format!("\nThe evidence is not signed yet: {why}.");
            report.advice = format!("Run `{again}` later, only to sign the evidence. {}", report.advice);
            report.next = Some(Next::Run(again));
        }
    }
    report
}
