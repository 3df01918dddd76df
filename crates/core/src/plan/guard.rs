//! Keeps an ordinary pipeline from fencing or unfencing a cell.

use super::{Plan, ResourceChange, Rule, Violation};

/// Lists the groups that exist before and after `plan` and go, or might go, to or from size zero.
///
/// A group named in `allow_restore` may leave zero, or have a size that is not known yet. It may never go to zero.
pub fn guard(plan: &Plan, allow_restore: &[String]) -> Vec<Violation> {
    if !plan.has_known_format() {
        return vec![Violation::new(Rule::UnknownFormat, "")];
    }
    plan.changes
        .iter()
        .filter_map(|change| crossing(change).map(|rule| Violation::new(rule, &change.address)))
        .filter(|violation| violation.rule == Rule::ToZero || !allow_restore.contains(&violation.address))
        .collect()
}

fn crossing(change: &ResourceChange) -> Option<Rule> {
    let diff = change.group.as_ref()?;
    match (diff.size_before, diff.size_after) {
        (Some(0), Some(0)) => None,
        (_, Some(0)) => Some(Rule::ToZero),
        (Some(0), Some(_)) => Some(Rule::FromZero),
        (_, None) => Some(Rule::UnknownSize),
        (_, Some(_)) => None,
    }
}
