//! What stands between one group and its fence.

use cellfence_core::{CellId, Reason, fences::preserved};
use cellfence_formats::sources::{Group, Link, Place, REGIONAL_GROUP, UNKNOWN_KEY, ZONAL_GROUP, without_keys};

use super::Finding;

/// Stands for every cell that has no table of its own.
pub(super) const ANY_CELL: &str = "any.other.cell";
const SPLIT: &str = "Give each machine a group of its own, or take this group out of cellfence.toml.";

pub(super) fn examine(group: &Group, cell: &str, variable: &str, allow_data_loss: bool) -> Vec<Finding> {
    let resource = without_keys(&group.address);
    let found = |reason, place: &Place, problem: &str| Finding::new(reason, place, format!("{resource} {problem}"));
    let mut findings = Vec::new();
    let loses = !allow_data_loss && group.preserved.iter().any(|it| it.deleted);
    let loss = format!("is stateful, and its fence {}", preserved::describe(&group.preserved));
    findings.extend(loses.then(|| found(Reason::DataLoss, &group.place, &loss)));
    findings.extend(group.size_ignored.iter().map(|at| found(Reason::SizeIgnored, at, "ignores changes of its size")));
    findings.extend(group.autoscaler.iter().map(|at| found(Reason::AutoscalerAttached, at, "has an autoscaler")));
    let fix = size_fix(group, cell, variable);
    let of_size = |reason, problem: String| Finding { fix, ..found(reason, &group.size_place, &problem) };
    let is_keyed = !group.address.contains(UNKNOWN_KEY);
    findings.extend(match (&group.link, group.size) {
        // The usual fix would shrink it to one machine.
        (_, Some(size @ 2..)) => {
            let problem = format!("has size {size}, and only a group of one can be fenced");
            Some(Finding { fix: SPLIT.to_owned(), ..found(Reason::SizeUnsupported, &group.size_place, &problem) })
        }
        (Link::None, _) => {
            Some(of_size(Reason::SizeNotDerived, format!("has a size that does not follow `{variable}`")))
        }
        (Link::Cell(other), _) if other != cell && is_keyed => {
            Some(of_size(Reason::SizeNotDerived, format!("goes to zero for {other}, not for {cell}")))
        }
        _ => None,
    });
    findings
}

/// The change that makes a group's size follow the fence set.
pub(crate) fn size_fix(group: &Group, cell: &str, variable: &str) -> String {
    let id = match &group.own_id {
        Some((id, expression)) if id == cell => expression.clone(),
        _ if cell == ANY_CELL || group.address.contains('[') => "CELL_ID".to_owned(),
        _ => format!("\"{cell}\""),
    };
    let mut fix = format!("Write `target_size = contains(var.{variable}, {id}) ? 0 : 1`.");
    if id == "CELL_ID" {
        fix.push_str(" For CELL_ID put an expression that gives each instance its cell's id.");
    }
    if !group.calls.is_empty() {
        let calls = group.calls.iter().map(Place::to_string).collect::<Vec<_>>().join(" and ");
        let declared = declaration(variable);
        fix.push_str(&format!(" The module needs {declared}, and `{variable} = var.{variable}` at {calls}."));
    }
    fix
}

pub(super) fn declaration(variable: &str) -> String {
    format!("`variable \"{variable}\"` with `type = set(string)` and `default = []`")
}

/// The same group as zonal if it is regional, and the other way round. One module often makes either.
pub(super) fn of_other_kind(group: &Group) -> Group {
    let (from, to) = if group.is_regional { (REGIONAL_GROUP, ZONAL_GROUP) } else { (ZONAL_GROUP, REGIONAL_GROUP) };
    // A group that may not exist says nothing about a cell.
    let mut other = group.clone();
    other.address = if group.address.contains(UNKNOWN_KEY) { String::new() } else { group.address.replace(from, to) };
    other
}

/// The cell whose group this is, if `address` names it.
pub(super) fn cell_at(group: &Group, cell: &CellId, address: &str) -> Option<String> {
    if group.address.contains(UNKNOWN_KEY) {
        // It may have no instance, so only the very resource that is named counts.
        let (actual, address) = (without_keys(&group.address), without_keys(address));
        return id_in(&actual, &address, cell);
    }
    id_in(&group.address, address, cell)
}

fn id_in(actual: &str, address: &str, cell: &CellId) -> Option<String> {
    let Some((before, after)) = address.split_once(ANY_CELL) else {
        return (actual == address).then(|| cell.to_string());
    };
    let rest = actual.strip_prefix(before)?;
    let id = &rest[..rest.rfind(after.split(ANY_CELL).next()?)?];
    (id.parse::<CellId>().is_ok() && address.replace(ANY_CELL, id) == actual).then(|| id.to_owned())
}
