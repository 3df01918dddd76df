//! What the action asks of the broker.

use std::fmt;

use cellfence_core::api::broker::{self as api, CheckupRequest, Mode, Request};

pub(super) const DOCTOR: &str = "doctor";

pub(super) enum Task {
    Fence(Request),
    Doctor(CheckupRequest),
}

impl Task {
    pub fn fence(&self) -> Option<&Request> {
        match self {
            Self::Fence(request) => Some(request),
            Self::Doctor(_) => None,
        }
    }

    pub fn mode(&self) -> Option<Mode> {
        self.fence().map(|request| request.mode)
    }

    /// The broker's route, and the body to send it.
    pub fn call(&self) -> (&'static str, serde_json::Value) {
        match self {
            Self::Fence(request) => (api::RUNS_PATH, serde_json::json!(request)),
            Self::Doctor(request) => (api::CHECKUPS_PATH, serde_json::json!(request)),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fence(request) => write!(f, "{} {} at {}", request.mode, request.cell, request.fence_commit),
            Self::Doctor(request) => write!(f, "{DOCTOR} at {}", request.commit),
        }
    }
}
