//! A stateful group's disks and addresses. Shrinking the group deletes those whose rule says so, for good.
//! It forgets the others, so a fence saves them for the restore.

use derive_more::Display;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Check, NumericId, Reason, fences::facts::LiveGroup};

/// The one value of `autoDelete`, and of Terraform's `delete_rule`, that keeps a thing.
pub const KEEP_RULE: &str = "NEVER";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "kebab-case")]
pub enum PreservedKind {
    #[display("disk")]
    Disk,
    #[display("internal address of")]
    InternalAddress,
    #[display("external address of")]
    ExternalAddress,
    #[display("local SSD")]
    LocalSsd,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema, Display)]
#[display("{kind} {name}{}", link.as_ref().map(|link| format!(" ({link})")).unwrap_or_default())]
pub struct Preserved {
    pub kind: PreservedKind,
    /// The device or the network interface.
    pub name: String,
    /// Whether it goes with the machine.
    pub deleted: bool,
    /// The disk or the address itself, if a machine has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

impl Preserved {
    /// What is on it does not outlast a stop.
    pub fn local_ssd(name: String) -> Self {
        Self { kind: PreservedKind::LocalSsd, name, deleted: true, link: None }
    }
}

/// A stateful machine as its fence found it. Its metadata may be secret, so it lies only in the broker's bucket.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SavedMachine {
    /// A group that is made anew is another cell, and gets none of this.
    pub group: NumericId,
    pub name: String,
    /// Those that outlast the fence.
    pub kept: Vec<Preserved>,
    /// Compute's `preservedState`, for `createInstances`.
    pub preserved_state: serde_json::Value,
}

/// Combines the group's stateful policy with its per-instance configurations, applied and not yet applied.
///
/// A configuration overrides the policy. An unapplied one may take effect before the resize, so its deletions count.
pub fn merge(policy: Vec<Preserved>, configured: Vec<Preserved>, unapplied: Vec<Preserved>) -> Vec<Preserved> {
    let same = |one: &Preserved, other: &Preserved| (one.kind, &one.name) == (other.kind, &other.name);
    let mut all = Vec::from_iter(policy.into_iter().filter(|it| !configured.iter().any(|own| same(it, own))));
    all.extend(configured.into_iter().chain(unapplied));
    all.sort_by(|one, other| (one.kind, &one.name, !one.deleted).cmp(&(other.kind, &other.name, !other.deleted)));
    all.dedup_by(|later, first| {
        let is_same = same(later, first);
        first.link = first.link.take().or(later.link.clone().filter(|_| is_same));
        is_same
    });
    all
}

/// Such as "deletes disk cache for good; keeps disk journal". Empty if there is nothing.
pub fn describe(all: &[Preserved]) -> String {
    let part = |deleted: bool, verb: &str, end: &str| {
        let names = Vec::from_iter(all.iter().filter(|it| it.deleted == deleted).map(ToString::to_string));
        (!names.is_empty()).then(|| format!("{verb} {}{end}", names.join(", ")))
    };
    Vec::from_iter([part(true, "deletes", " for good"), part(false, "keeps", "")].into_iter().flatten()).join("; ")
}

/// [`describe`] as a sentence to append to a message. Empty if there is nothing.
pub(crate) fn sentence(all: &[Preserved]) -> String {
    if all.is_empty() { String::new() } else { format!(" The fence {}.", describe(all)) }
}

/// What taking the group to zero now would touch.
pub(crate) fn at_stake(group: &LiveGroup) -> &[Preserved] {
    if group.size == 0 && !group.placement.is_machine() { &[] } else { &group.preserved }
}

/// What to say before the fence of a stateful group that `restore` could not bring back.
pub(crate) fn warning(group: &LiveGroup) -> Option<String> {
    let setting = group.rules_out_saves.filter(|_| group.to_save.is_some())?;
    Some(format!("`restore` cannot give the cell its own disks back while its group has {setting}."))
}

/// Checks that the fence deletes no stateful disk or address, unless that is allowed. `None` if the group has none.
pub(crate) fn guard(group: &LiveGroup, allow_data_loss: bool) -> Option<Check> {
    let all = Some(at_stake(group)).filter(|all| !all.is_empty())?;
    let expected = if allow_data_loss { "anything, by allow_data_loss" } else { "deletes nothing" };
    let holds = allow_data_loss || all.iter().all(|it| !it.deleted);
    Some(Check::new("stateful disks and addresses", Reason::DataLoss, expected, describe(all), holds))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn disk(name: &str, deleted: bool) -> Vec<Preserved> {
        vec![Preserved { kind: PreservedKind::Disk, name: name.to_owned(), deleted, link: None }]
    }

    #[test]
    fn only_an_applied_configuration_saves_a_disk_from_the_policy() {
        assert_eq!(merge(disk("a", true), disk("a", false), Vec::new()), disk("a", false));
        assert_eq!(merge(disk("a", true), Vec::new(), disk("a", false)), disk("a", true));
        assert_eq!(merge(disk("a", false), disk("a", false), disk("a", true)), disk("a", true));
        let both = merge(disk("a", false), disk("b", true), Vec::new());
        assert_eq!(describe(&both), "deletes disk b for good; keeps disk a");
    }
}
