//! How much a root's configuration lets cellfence do to it.

use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Policy {
    #[default]
    Observe,
    CreateOnly,
    Apply,
    FullControl,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a policy: expected observe, create-only, apply or full-control")]
pub struct UnknownPolicy;

impl Policy {
    /// A fence is an update.
    pub fn allows_fence(self) -> bool {
        matches!(self, Self::Apply | Self::FullControl)
    }
}

impl FromStr for Policy {
    type Err = UnknownPolicy;

    fn from_str(name: &str) -> Result<Self, UnknownPolicy> {
        match name {
            "observe" | "observe-only" => Ok(Self::Observe),
            "create-only" => Ok(Self::CreateOnly),
            "apply" | "create-update-only" => Ok(Self::Apply),
            "full-control" => Ok(Self::FullControl),
            _ => Err(UnknownPolicy),
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Observe => "observe",
            Self::CreateOnly => "create-only",
            Self::Apply => "apply",
            Self::FullControl => "full-control",
        })
    }
}
