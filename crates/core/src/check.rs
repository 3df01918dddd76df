//! One named comparison. Guards and attestation return lists of these, and the summary is drawn from them.

use derive_more::with_trait::Display;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CheckStatus {
    Passed,
    Failed,
    /// The fact could not be read. This never counts as a pass.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, Display)]
#[display("{name}: expected {expected}, observed {observed}")]
pub struct Check {
    pub name: String,
    pub status: CheckStatus,
    pub expected: String,
    pub observed: String,
    /// What a run reports when this check is the one that stops it.
    pub reason: Reason,
}

impl Check {
    pub fn new(name: &str, reason: Reason, expected: impl Display, observed: impl Display, passed: bool) -> Self {
        let status = if passed { CheckStatus::Passed } else { CheckStatus::Failed };
        Self { name: name.to_owned(), status, expected: expected.to_string(), observed: observed.to_string(), reason }
    }

    pub fn equal<T: Display + PartialEq>(name: &str, reason: Reason, expected: T, observed: T) -> Self {
        let passed = expected == observed;
        Self::new(name, reason, expected, observed, passed)
    }

    pub fn unknown(name: &str, reason: Reason, expected: impl Display, why: impl Display) -> Self {
        Self { status: CheckStatus::Unknown, ..Self::new(name, reason, expected, format!("unknown: {why}"), false) }
    }

    pub fn passed(&self) -> bool {
        self.status == CheckStatus::Passed
    }

    pub fn failed(&self) -> bool {
        self.status == CheckStatus::Failed
    }
}

/// The check that stands in the way: the first that failed, or else the first that is unknown.
pub fn blocking(checks: &[Check]) -> Option<&Check> {
    checks.iter().find(|check| check.failed()).or_else(|| checks.iter().find(|check| !check.passed()))
}
