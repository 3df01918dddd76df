//! What the repository's workflows do that could stop a fence, or undo one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cellfence_core::Reason;
use cellfence_formats::sources;
use cellfence_formats::workflow::{self, Apply, Concern};

use super::{Finding, Report};

/// An apply is passed over only if it plainly is of another directory than those in `roots`.
pub(super) fn examine(checkout: &Path, roots: &BTreeSet<PathBuf>, report: &mut Report) {
    let dir = Path::new(workflow::DIR);
    let unreadable = |error: sources::Error| Finding::new(Reason::WorkflowUnreadable, &error.place, error.cause);
    let names = match sources::file_names(checkout, dir) {
        Ok(names) => names,
        Err(_) if !checkout.join(dir).exists() => Vec::new(),
        Err(error) => return report.findings.push(unreadable(error)),
    };
    let is_elsewhere = |dir: &PathBuf| !roots.contains(dir) && checkout.join(dir).is_dir();
    for name in names.iter().filter(|name| name.ends_with(".yml") || name.ends_with(".yaml")) {
        let concerns = workflow::concerns(checkout, &dir.join(name)).unwrap_or_else(|error| {
            report.findings.push(unreadable(error));
            Vec::new()
        });
        for concern in concerns {
            let (reason, place, problem) = match concern {
                Concern::NoIdToken(place) => (Reason::OidcNotPermitted, place, "this job lacks `id-token: write`"),
                Concern::Unguarded(Apply { place, dir }) if !dir.as_ref().is_some_and(is_elsewhere) => (
                    Reason::ApplyUnguarded,
                    place,
                    "this applies Terraform, and not as a saved plan that `plan guard` passed in the documented form",
                ),
                // It can apply everything below its directory.
                Concern::Terragrunt(Apply { place, dir })
                    if dir
                        .as_ref()
                        .is_none_or(|dir| !is_elsewhere(dir) || roots.iter().any(|it| it.starts_with(dir))) =>
                {
                    (Reason::ApplyUnguarded, place, "this applies with Terragrunt, which is not supported")
                }
                Concern::Unread(place) => {
                    report.unchecked.push(format!("the workflow that {place} calls, which is in another repository"));
                    continue;
                }
                Concern::Unguarded(_) | Concern::Terragrunt(_) => continue,
            };
            report.findings.push(Finding::new(reason, &place, problem));
        }
    }
}
