//! Holds the configuration against the Terraform sources that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cellfence_core::{CellId, Reason};
use cellfence_formats::config::{self, Config, Root};
use cellfence_formats::root;
use cellfence_formats::sources::{self, Group, Link, Place, REGIONAL_GROUP, Sources, UNKNOWN_KEY, ZONAL_GROUP};

use super::Finding;

/// Stands for every cell that has no table of its own.
const ANY_CELL: &str = "any.other.cell";

/// The findings, and the directories of the roots.
pub(super) fn examine(checkout: &Path, config: &Config, text: &str) -> (Vec<Finding>, BTreeSet<PathBuf>) {
    let mut addresses: BTreeMap<Root, BTreeMap<CellId, String>> = BTreeMap::new();
    for cell in config.named_cells().into_iter().chain(ANY_CELL.parse()) {
        // With `{cell}` in a path, only the roots of named cells can be found.
        let is_pattern = |root: &Root| root.var_files.iter().chain([&root.dir]).any(|path| path.contains(ANY_CELL));
        if let Some(target) = config.target(&cell).ok().filter(|target| !is_pattern(&target.root)) {
            addresses.entry(target.root).or_default().insert(cell, target.address);
        }
    }
    let mut findings = incident(checkout, config, text);
    for (root, addresses) in &addresses {
        match examine_root(checkout, root, addresses, text) {
            Ok(found) => findings.extend(found),
            Err(error) => findings.push(Finding::new(Reason::ConfigInvalid, &error.place, error.cause)),
        }
    }
    (findings, addresses.keys().map(|root| sources::tidy(Path::new(&root.dir))).collect())
}

fn examine_root(
    checkout: &Path,
    root: &Root,
    addresses: &BTreeMap<CellId, String>,
    text: &str,
) -> Result<Vec<Finding>, sources::Error> {
    let sources = Sources::read(checkout, Path::new(&root.dir), &root.var_files)?;
    let (variable, whole_file) = (&root.fence_set_variable, Place::file(config::FILE_NAME));
    let errors = [root::fence_set(checkout, root).err(), root::state_location(checkout, root).err()];
    let mut findings: Vec<Finding> =
        errors.iter().flatten().map(|error| Finding::new(Reason::ConfigInvalid, &whole_file, error)).collect();
    let groups = sources.groups(variable)?;
    if !sources.declares(variable) && (sources.is_complete() || !groups.is_empty()) {
        let problem = format!("the root does not declare the fence set, `{variable}`");
        let fix = format!("Declare it in a .tf file here, as {}.", declaration(variable));
        findings.push(Finding { fix, ..Finding::new(Reason::SizeNotDerived, &Place::file(&root.dir), problem) });
    }
    for (cell, address) in addresses {
        let matching: Vec<_> = groups.iter().filter_map(|it| Some((it, cell_at(it, cell, address)?))).collect();
        if matching.is_empty() && sources.is_complete() {
            let problem = format!("{} declares no {}", root.dir, address.replace(ANY_CELL, "{cell}"));
            let place = line_with(text, address).or_else(|| line_with(text, "group_address"));
            findings.push(Finding::new(Reason::GroupMissing, place.as_ref().unwrap_or(&whole_file), problem));
        }
        findings.extend(matching.into_iter().flat_map(|(group, cell)| examine_group(group, &cell, variable)));
    }
    Ok(findings)
}

fn examine_group(group: &Group, cell: &str, variable: &str) -> Vec<Finding> {
    let resource = without_keys(&group.address);
    let found = |reason, place: &Place, problem: &str| Finding::new(reason, place, format!("{resource} {problem}"));
    let mut findings = Vec::new();
    findings.extend(group.is_regional.then(|| found(Reason::RegionalGroup, &group.place, "is regional")));
    findings.extend(group.size_ignored.iter().map(|at| found(Reason::SizeIgnored, at, "ignores changes of its size")));
    findings.extend(group.autoscaler.iter().map(|at| found(Reason::AutoscalerAttached, at, "has an autoscaler")));
    let problem = match &group.link {
        Link::None => Some(format!("has a size that does not follow `{variable}`")),
        Link::Cell(other) if other != cell && cell != ANY_CELL => {
            Some(format!("goes to zero for {other}, not for {cell}"))
        }
        Link::Cell(_) | Link::Unclear => None,
    };
    let fix = size_fix(group, cell, variable);
    findings.extend(problem.map(|it| Finding { fix, ..found(Reason::SizeNotDerived, &group.size_place, &it) }));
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

fn declaration(variable: &str) -> String {
    format!("`variable \"{variable}\"` with `type = set(string)` and `default = []`")
}

/// The cell whose group this is, if `address` names it. A regional group counts, so that it is reported as one.
fn cell_at(group: &Group, cell: &CellId, address: &str) -> Option<String> {
    let [actual, address] = [group.address.as_str(), address].map(|it| it.replace(REGIONAL_GROUP, ZONAL_GROUP));
    if actual.contains(UNKNOWN_KEY) {
        return (without_keys(&actual) == without_keys(&address)).then(|| cell.to_string());
    }
    let Some((before, after)) = address.split_once(ANY_CELL) else {
        return (actual == address).then(|| cell.to_string());
    };
    let rest = actual.strip_prefix(before)?;
    let id = &rest[..rest.rfind(after.split(ANY_CELL).next()?)?];
    (id.parse::<CellId>().is_ok() && address.replace(ANY_CELL, id) == actual).then(|| id.to_owned())
}

fn without_keys(address: &str) -> String {
    address.split('[').map(|part| part.split_once(']').map_or(part, |(_, rest)| rest)).collect()
}

/// A fenced cell may stay in the fence set long after its incident, so only the replacement must be out of it.
fn incident(checkout: &Path, config: &Config, text: &str) -> Vec<Finding> {
    let roles = &config.incident;
    let place = line_with(text, "[incident]").unwrap_or_else(|| Place::file(config::FILE_NAME));
    let mut findings = Vec::new();
    for cell in roles.to_fence().chain(&roles.replacement_target) {
        let Ok(target) = config.target(cell) else { continue };
        let Ok(set) = root::fence_set(checkout, &target.root) else { continue };
        let set_place = format!("`{}` in {}", target.root.fence_set_variable, set.file.unwrap_or(target.root.dir));
        let mut found = |reason, problem: String| findings.push(Finding::new(reason, &place, problem));
        match (roles.replacement_target.as_ref() == Some(cell), set.cells.contains(cell.as_str())) {
            (true, true) => found(Reason::ReplacementFenced, format!("{set_place} has the replacement, {cell}")),
            (false, false) => found(Reason::NotInFenceSet, format!("{set_place} lacks {cell}")),
            (false, true) if !target.policy.allows_fence() => {
                found(Reason::PolicyForbids, format!("{cell} is to be fenced, and its policy is {}", target.policy));
            }
            _ => {}
        }
    }
    findings
}

fn line_with(text: &str, wanted: &str) -> Option<Place> {
    let line = text.lines().position(|line| !line.trim_start().starts_with('#') && line.contains(wanted))?;
    Some(Place { file: config::FILE_NAME.into(), line: Some(line + 1) })
}
