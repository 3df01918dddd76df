//! The files of a commit that a service reads. A later commit that leaves them alone needs no deploy.

use std::{collections::BTreeSet, path::Path};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Holds the diff of each commit that was reviewed only after it had landed.
pub const RATIFIED_DIR: &str = ".cellfence/ratified";
pub const LOCK_FILE: &str = ".terraform.lock.hcl";
const TERRAFORM_ENDINGS: [&str; 7] = [".tf", ".tf.json", ".tofu", ".tofu.json", ".tfvars", ".tfvars.json", LOCK_FILE];

/// Paths are relative to the top of the repository, which is the empty path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Inputs {
    /// Files, and directories with all that is in them.
    pub paths: BTreeSet<String>,
    /// Directories in which only Terraform's own files count.
    pub modules: BTreeSet<String>,
}

impl Inputs {
    pub fn whole_repository() -> Self {
        Self { paths: [String::new()].into(), modules: BTreeSet::new() }
    }

    /// Whether `other` plainly has all of these.
    pub fn is_within(&self, other: &Self) -> bool {
        other.paths.contains("") || (self.paths.is_subset(&other.paths) && self.modules.is_subset(&other.modules))
    }

    /// For git. They cover more than [`Self::includes`] does.
    pub fn pathspecs(&self) -> Vec<&str> {
        // The top directory of each, since an input may lie in a submodule.
        let tops = self
            .paths
            .iter()
            .chain(&self.modules)
            .map(|it| it.split('/').next().filter(|it| !it.is_empty()).unwrap_or("."));
        Vec::from_iter(BTreeSet::from_iter(tops))
    }

    /// Whether a change to this path affects an input. A parent of an input counts: it may be a symlink or a submodule.
    pub fn includes(&self, changed: &str) -> bool {
        let path = Path::new(changed);
        let is_terraform = TERRAFORM_ENDINGS.iter().any(|ending| changed.ends_with(ending));
        self.paths.iter().any(|input| path.starts_with(input))
            || self.modules.iter().any(|module| is_terraform && path.parent() == Some(Path::new(module)))
            // A list of modules there could send Terraform to any directory.
            || self.modules.iter().any(|module| path.starts_with(Path::new(module).join(".terraform")))
            || self.paths.iter().chain(&self.modules).any(|input| Path::new(input).starts_with(path))
    }
}
