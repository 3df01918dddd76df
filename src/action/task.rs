//! What the action asks of the broker, or of the workspaces service.

use std::fmt;

use cellfence_core::Commit;
use cellfence_core::api::broker::{self as api, DoctorRequest, Mode, Next, Outcome, Request};
use cellfence_core::api::fleet::{STATUS_PATH, StatusRequest};
use cellfence_core::api::workspaces;

use crate::commands::propose;

pub(super) const PROPOSE: &str = Next::Propose.as_str();
pub(super) const DOCTOR: &str = "doctor";
pub(super) const STATUS: &str = Next::Status.as_str();

pub(super) enum Task {
    Fence(Request),
    Status(StatusRequest),
    Propose(propose::Request),
    Doctor(DoctorRequest),
    Workspaces { request: workspaces::Request, fail_on_drift: bool },
}

impl Task {
    pub fn fence(&self) -> Option<&Request> {
        match self {
            Self::Fence(request) => Some(request),
            _ => None,
        }
    }

    /// This task as a next step, if a command can be given for it.
    pub fn again(&self) -> Option<Next> {
        match self {
            Self::Fence(request) => Some(Next::Run(request.mode)),
            Self::Status(_) => Some(Next::Status),
            Self::Propose(_) | Self::Doctor(_) | Self::Workspaces { .. } => None,
        }
    }

    pub fn mode_name(&self) -> &'static str {
        match self {
            Self::Fence(request) => request.mode.as_str(),
            Self::Status(_) => STATUS,
            Self::Propose(_) => PROPOSE,
            Self::Doctor(_) => DOCTOR,
            Self::Workspaces { request, .. } => request.mode.as_str(),
        }
    }

    /// `resume` and `abort` finish what an earlier run began, so no checkout and no GitHub API may block them. The
    /// workspaces service works on its own commit, whose review `bake` has checked.
    pub fn commit_to_check(&self) -> Option<&Commit> {
        let begins = |request: &&Request| matches!(request.mode, Mode::Drain | Mode::Prepare | Mode::Apply);
        self.fence().filter(begins).map(|request| &request.fence_commit)
    }

    /// The commit whose deploy is worth waiting for. To `doctor`, another commit is a finding.
    pub fn awaited_commit(&self) -> Option<&Commit> {
        match self {
            Self::Fence(request) => Some(&request.fence_commit),
            Self::Status(_) | Self::Propose(_) | Self::Doctor(_) => None,
            Self::Workspaces { request, .. } => Some(&request.commit),
        }
    }

    pub fn exit_code(&self, result: Outcome) -> u8 {
        let fails = result == Outcome::Drifted && matches!(self, Self::Workspaces { fail_on_drift: true, .. });
        if fails { Outcome::Failed } else { result }.exit_code()
    }

    /// The service's route, and the body to send it.
    pub fn call(&self) -> (&'static str, serde_json::Value) {
        match self {
            Self::Fence(request) => (api::RUNS_PATH, serde_json::json!(request)),
            Self::Status(request) => (STATUS_PATH, serde_json::json!(request)),
            // All that a proposal asks of the broker is the status.
            Self::Propose(_) => (STATUS_PATH, serde_json::json!(StatusRequest::default())),
            Self::Doctor(request) => (api::DOCTOR_PATH, serde_json::json!(request)),
            Self::Workspaces { request, .. } => (workspaces::RUNS_PATH, serde_json::json!(request)),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fence(request) => write!(f, "{} {} at {}", request.mode, request.cell, request.fence_commit),
            Self::Status(_) | Self::Propose(_) => f.write_str(self.mode_name()),
            Self::Doctor(request) => write!(f, "{DOCTOR} at {}", request.commit),
            Self::Workspaces { request, .. } => write!(f, "{} at {}", self.mode_name(), request.commit),
        }
    }
}
