//! The audit trail: who changed or asked for what, and what was refused. Entries are only ever added.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::broker::{Outcome, Report};
use crate::{Attempt, AttemptId, CellId, Check, Reason, Stage, Time, fences::ledger::Move};

/// With the number of entries in a history, this bounds the size of evidence.
const MAX_MOMENT_CHARS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Prepared,
    Started,
    Succeeded,
    ResizeSent,
    ResizeAccepted,
    ResizeDone,
    ResizeFailed,
    ResizeRetried,
    Stalled,
    Aborted,
    Retired,
    Fenced,
    /// The start of a restore is applied.
    Restored,
    Signed,
    AdmissionOn,
    AdmissionOff,
    Migration,
    MigrationCancelled,
    Reopened,
    CellRetired,
    Voted,
    /// Its work was released without proof.
    Released,
    FailedOver,
    FenceBroken,
    FenceHolds,
    RestoreNoticed,
    FenceRecovered,
    LedgerRecovered,
    /// A run was stopped before its attempt started.
    Stopped,
    /// A run took up an attempt that another run had prepared.
    Joined,
    WorkMoved,
    /// In a timeline only.
    LastHeartbeat,
    /// In a timeline only.
    Merged,
    /// A run of the broker ended, other than by a refusal.
    Run,
    Refused,
    /// Written by a newer release.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub action: Action,
    pub cell: Option<CellId>,
    pub attempt: Option<AttemptId>,
    /// The GitHub login for which the broker acted.
    pub actor: Option<String>,
    pub reason: Option<Reason>,
    pub detail: String,
    /// The checks on which the decision rested.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Entry {
    /// Rises, with gaps.
    pub number: u64,
    pub at: Time,
    /// The Google account that called the director.
    pub account: String,
    #[serde(flatten)]
    pub event: Event,
}

/// An attempt with its entries, oldest first, and the signed evidence if there is any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct History {
    pub attempt: Attempt,
    pub entries: Vec<Entry>,
    #[schema(value_type = Option<Object>)]
    pub evidence: Option<serde_json::Value>,
}

/// One line of a timeline.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Moment {
    pub at: Time,
    pub action: Action,
    pub actor: Option<String>,
    pub detail: String,
}

impl Action {
    /// Whether somebody chose this, as opposed to the broker carrying on.
    pub fn is_a_persons(self) -> bool {
        matches!(self, Self::Prepared | Self::Started | Self::Aborted | Self::Retired | Self::Joined)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Prepared => "Prepared",
            Self::Started => "Started",
            Self::Succeeded => "Carried on by a successor",
            Self::ResizeSent => "Resize sent",
            Self::ResizeAccepted => "Resize accepted",
            Self::ResizeDone => "Resize done",
            Self::ResizeFailed => "Resize failed",
            Self::ResizeRetried => "Resize tried again",
            Self::Stalled => "Stuck",
            Self::Aborted => "Aborted",
            Self::Retired => "Ended without a successor",
            Self::Fenced => "Proved off",
            Self::Restored => "Switched on",
            Self::CellRetired => "Retired",
            Self::Signed => "Evidence signed",
            Self::AdmissionOn => "Admission on",
            Self::AdmissionOff => "Admission off",
            Self::Migration => "Migration started",
            Self::MigrationCancelled => "Migration cancelled",
            Self::Reopened => "Reopened",
            Self::Voted => "Voted for an unproven release",
            Self::Released => "Released without proof",
            Self::FailedOver => "Lost its keys by failover",
            Self::FenceBroken => "Fence broken",
            Self::FenceHolds => "Fence holds again",
            Self::RestoreNoticed => "Restored database noticed",
            Self::FenceRecovered => "Fence recovered",
            Self::LedgerRecovered => "Ledger recovered",
            Self::Stopped => "Runs stopped",
            Self::Joined => "Taken up",
            Self::WorkMoved => "Work moved",
            Self::LastHeartbeat => "Last heartbeat",
            Self::Merged => "Merged",
            Self::Run => "Run ended",
            Self::Refused => "Refused",
            Self::Other => "Recorded by a newer release",
        }
    }
}

impl Event {
    pub fn new(action: Action, cell: Option<&CellId>, detail: impl Into<String>) -> Self {
        let (cell, detail) = (cell.cloned(), detail.into());
        Self { action, cell, attempt: None, actor: None, reason: None, detail, checks: Vec::new() }
    }

    /// `attempt` is what the move left behind.
    pub fn of_move(change: &Move, attempt: &Attempt) -> Self {
        let event = |action, detail: String| Self {
            attempt: Some(attempt.id.clone()),
            ..Self::new(action, Some(&attempt.binding.cell), detail)
        };
        let decided = |action, checks: &[Check]| Self { checks: checks.to_vec(), ..event(action, String::new()) };
        match change {
            Move::Open { binding, .. } if !binding.change.is_off() => event(Action::Started, "a restore".to_owned()),
            Move::Open { .. } => event(Action::Prepared, String::new()),
            Move::Continue { id, .. } => event(Action::Succeeded, id.to_string()),
            Move::Join { .. } => event(Action::Joined, String::new()),
            Move::Start { checks, .. } => decided(Action::Started, checks),
            Move::Advance { resize, .. } => match &resize.stage {
                Stage::Unsent | Stage::Sent => event(Action::ResizeSent, String::new()),
                Stage::Running { operation } => event(Action::ResizeAccepted, operation.to_string()),
                Stage::Done { .. } => event(Action::ResizeDone, String::new()),
                Stage::Failed { error, .. } => event(Action::ResizeFailed, error.clone()),
            },
            Move::Refused { message, .. } => event(Action::ResizeFailed, message.clone()),
            Move::Retry { .. } => event(Action::ResizeRetried, String::new()),
            Move::Stall { reason, last_seen, .. } => {
                Self { reason: Some(reason.clone()), ..event(Action::Stalled, last_seen.clone()) }
            }
            Move::Abort { checks, .. } => decided(Action::Aborted, checks),
            Move::Retire { .. } => event(Action::Retired, String::new()),
            Move::Attest { attestation, .. } if !attempt.binding.change.is_off() => {
                decided(Action::Restored, &attestation.checks)
            }
            Move::Attest { attestation, .. } => decided(Action::Fenced, &attestation.checks),
        }
    }

    pub fn of_run(mode: &str, cell: Option<&CellId>, actor: Option<&str>, report: &Report) -> Self {
        let action = if report.result == Outcome::Refused { Action::Refused } else { Action::Run };
        Self {
            attempt: report.attempt().filter(|it| it.status.is_open()).map(|attempt| attempt.id.clone()),
            actor: actor.map(str::to_owned),
            reason: Some(report.reason.clone()),
            ..Self::new(action, cell, format!("{mode} ended {}: {}", report.result.as_str(), report.message))
        }
    }
}

impl History {
    /// A run that went well shows in the moves that it made, and signing is no part of what is signed.
    pub fn timeline(&self) -> Vec<Moment> {
        let telling = self.entries.iter().filter(|entry| ![Action::Run, Action::Signed].contains(&entry.event.action));
        let moment = |at, action, actor: Option<&String>, detail: &str| Moment {
            at,
            action,
            actor: actor.cloned(),
            detail: detail.chars().take(MAX_MOMENT_CHARS).collect(),
        };
        let told =
            telling.map(|Entry { at, event, .. }| moment(*at, event.action, event.actor.as_ref(), &event.detail));
        let silence = self.attempt.last_heartbeat_at.map(|at| moment(at, Action::LastHeartbeat, None, ""));
        let proposal = self.attempt.binding.proposal.as_ref();
        let merge = proposal.map(|it| moment(it.merged_at, Action::Merged, None, &it.to_string()));
        let mut moments: Vec<Moment> = silence.into_iter().chain(merge).chain(told).collect();
        moments.sort_by_key(|moment| moment.at);
        moments
    }
}
