//! The API of `cellfence-workspaces`. Runs are started and followed as with the [broker](super::broker).

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use utoipa::ToSchema;

use crate::Commit;

pub const RUNS_PATH: &str = "/v1/workspace-runs";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[schema(as = WorkspaceMode)]
pub enum Mode {
    /// Carry out what changed in the claims.
    Reconcile,
    /// Check, or correct, the workspaces whose schedule is due.
    Sync,
    /// Stop managing one workspace, and destroy nothing.
    Forget,
    /// Before a deploy: start no more Terraform, and wait for what is running. Any commit will do.
    Pause,
}

impl Mode {
    pub const ALL: [Mode; 4] = [Self::Reconcile, Self::Sync, Self::Forget, Self::Pause];

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = WorkspaceRequest)]
pub struct Request {
    pub mode: Mode,
    /// It must be the service's own, so that an older instance never takes a newer claim for deleted.
    pub commit: Commit,
    /// Only this workspace and its readers, by its claim's name or its Terraform name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
}
