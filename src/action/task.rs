//! What the action asks of the broker, or of the workspaces service.

use std::fmt;

use cellfence_core::Commit;
use cellfence_core::api::broker::{self as api, CheckupRequest, Mode, Outcome, Request};
use cellfence_core::api::workspaces;

pub(super) const DOCTOR: &str = "doctor";

pub(super) enum Task {
    Fence(Request),
    Doctor(CheckupRequest),
    Workspaces { request: workspaces::Request, fail_on_drift: bool },
}

impl Task {
    pub fn fence(&self) -> Option<&Request> {
        match self {
            Self::Fence(request) => Some(request),
            Self::Doctor(_) | Self::Workspaces { .. } => None,
        }
    }

    pub fn mode(&self) -> Option<Mode> {
        self.fence().map(|request| request.mode)
    }

    pub fn mode_name(&self) -> &'static str {
        match self {
            Self::Fence(request) => request.mode.as_str(),
            Self::Doctor(_) => DOCTOR,
            Self::Workspaces { request, .. } => request.mode.as_str(),
        }
    }

    /// The commit whose deploy is worth waiting for. To `doctor`, another commit is a finding.
    pub fn awaited_commit(&self) -> Option<&Commit> {
        match self {
            Self::Fence(request) => Some(&request.fence_commit),
            Self::Doctor(_) => None,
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
            Self::Doctor(request) => (api::CHECKUPS_PATH, serde_json::json!(request)),
            Self::Workspaces { request, .. } => (workspaces::RUNS_PATH, serde_json::json!(request)),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fence(request) => write!(f, "{} {} at {}", request.mode, request.cell, request.fence_commit),
            Self::Doctor(request) => write!(f, "{DOCTOR} at {}", request.commit),
            Self::Workspaces { request, .. } => write!(f, "{} at {}", self.mode_name(), request.commit),
        }
    }
}
