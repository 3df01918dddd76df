//! Keeps an ordinary pipeline from fencing, unfencing or deleting a cell.

use super::groups::{Fate, Group, Groups, Side};
use super::{Plan, Rule, Violation};

#[derive(Clone, Copy, Default)]
pub struct GuardOptions<'a> {
    /// Groups that may leave zero, or have a size that is not known yet. They may never go to zero.
    pub allow_restore: &'a [String],
    /// Running cells that may be deleted.
    pub allow_delete: &'a [String],
    /// Whether an address is a cell's. Without it every group is guarded, and any may be deleted.
    pub is_cell: Option<&'a dyn Fn(&str) -> bool>,
}

/// Lists the addresses that hold a group before and after `plan`, which goes, or might go, to or from size zero.
///
/// A group named in `allow_restore` may leave zero, or have a size that is not known yet. It may never go to zero.
/// [`guard_groups`] sees more.
pub fn guard(plan: &Plan, allow_restore: &[String]) -> Vec<Violation> {
    guard_groups(plan, &Groups::by_address(plan), &GuardOptions { allow_restore, ..GuardOptions::default() })
}

/// Lists every way in which `plan` would, or might, take a group to zero, start one from zero or delete a running cell.
pub fn guard_groups(plan: &Plan, groups: &Groups, options: &GuardOptions<'_>) -> Vec<Violation> {
    if let Some(rule) = plan.format_fault() {
        return vec![Violation::new(rule, "")];
    }
    let is_guarded = |fate: &&Fate<'_>| options.is_cell.is_none_or(|is_cell| fate.addresses().any(is_cell));
    groups.fates().iter().filter(is_guarded).flat_map(|fate| violations(fate, groups, options)).collect()
}

fn violations(fate: &Fate<'_>, groups: &Groups, options: &GuardOptions<'_>) -> Vec<Violation> {
    let (before, address) = (fate.before.group, fate.before.address());
    let is_at_zero = before.size == Some(0);
    let mut found = Vec::new();
    for after in &fate.after {
        found.extend(crossing(before, after).map(|rule| Violation::new(rule, after.address())));
    }
    if is_at_zero {
        let address = fate.after.first().map_or(address, Side::address);
        let paths: Vec<_> = groups.starters_of(fate).map(|starter| starter.address.clone()).collect();
        found.extend((!paths.is_empty()).then(|| Violation { paths, ..Violation::new(Rule::IndirectStart, address) }));
    }
    found.retain(|violation| violation.rule == Rule::ToZero || !options.allow_restore.contains(&violation.address));

    let may_go = options.is_cell.is_none() || options.allow_delete.iter().any(|allowed| allowed == address);
    if fate.is_deleted && !is_at_zero && !may_go {
        found.push(Violation::new(Rule::DeleteRunning, address));
    }
    found
}

fn crossing(before: &Group, after: &Side<'_>) -> Option<Rule> {
    // For a group that it creates, the provider leaves these unknown even if the root does not set them.
    let grows = |old: Option<u64>, new: Option<u64>| match new {
        Some(new) => new > old.unwrap_or(0),
        None => !after.change.creates,
    };
    let Group { size, stopped, suspended, .. } = *after.group;
    match (before.size, size) {
        (Some(0), Some(0)) => {
            (grows(before.stopped, stopped) || grows(before.suspended, suspended)).then_some(Rule::Standby)
        }
        (_, Some(0)) => Some(Rule::ToZero),
        (Some(0), Some(_)) => Some(Rule::FromZero),
        (_, None) => Some(Rule::UnknownSize),
        (_, Some(_)) => None,
    }
}
