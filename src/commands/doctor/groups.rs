//! What stands between one group and its fence.

use cellfence_core::{CellId, PLACEHOLDER, Reason, fences::preserved, id_in};
use cellfence_formats::sources::{Place, REGIONAL_GROUP, SizeInput, ZONAL_GROUP};

use super::Finding;
use super::terraform::{Group, Link};

/// Stands for every cell that has no table of its own.
pub(super) const ANY_CELL: &str = "any.other.cell";
const SPLIT: &str = "Give each machine a group of its own, or take this group out of cellfence.toml.";

const SIZE_FROM_CONFIG: &str = "Leave `target_size` as it is: a size of 1 beside the configuration makes a second \
    machine. Take this group out of cellfence.toml, or move what the configuration preserves to the group's \
    `stateful_disk` and like blocks, and drop the configuration with a `removed` block that has `destroy = false`.";
const CONFIG_OUTLASTS_FENCE: &str = "Move what it preserves to the group's `stateful_disk` and like blocks, and drop it \
    with a `removed` block that has `destroy = false`. Or give it no instance while the cell is in the fence set; the \
    first ordinary apply after a restore then makes a second machine, for the configuration.";
/// The sources do not tell what was resized by hand.
const LIST_FIRST: &str = "First add to the fence set, in a committed variables file, each cell that is at 0 now.";
const LIST_STOPPED_FIRST: &str =
    "First add to the fence set, in a committed variables file, each cell that is stopped now.";
const GROUPS_SHOWN: usize = 5;

/// `all` are the groups of its root.
pub(super) fn examine(group: &Group, all: &[Group], cell: &str, variable: &str, allow_data_loss: bool) -> Vec<Finding> {
    let resource = &group.declared.address;
    let found = |reason, place: &Place, problem: &str| Finding::new(reason, place, format!("{resource} {problem}"));
    let fixed = |fix: &str, finding| Finding { fix: fix.to_owned(), ..finding };
    let mut findings = Vec::new();
    let loses = !allow_data_loss && group.preserved.iter().any(|it| it.deleted);
    let loss = format!("is stateful, and its fence {}", preserved::describe(&group.preserved));
    let loss = loses.then(|| found(Reason::DataLoss, &group.declared.place, &loss));
    let accept = "If nothing on it must outlast a stop, set `allow_data_loss = true` in cellfence.toml.";
    findings.extend(loss.map(|loss| if group.declared.is_machine { fixed(accept, loss) } else { loss }));
    findings.extend(group.declared.schedule.iter().map(|at| found(Reason::StartSchedule, at, "has a start schedule")));
    findings.extend(group.has_standby_pool.then(|| {
        let problem = "has a standby pool, which a resize leaves as it is, so its fence could not be proved";
        let fix = "Set `target_stopped_size` and `target_suspended_size` to 0.";
        fixed(fix, found(Reason::SizeUnsupported, &group.declared.place, problem))
    }));
    findings.extend(group.autoscaler.iter().map(|at| found(Reason::AutoscalerAttached, at, "has an autoscaler")));
    if let Some(config) = sized_by_config(group) {
        let problem = "gets its machine from a per-instance configuration, and not from the fence set";
        findings.push(fixed(SIZE_FROM_CONFIG, found(Reason::PerInstanceConfig, config, problem)));
        return findings;
    }
    if let Some(config) = group.instance_config.as_ref().filter(|config| config.outlasts_fence) {
        let problem = "has a per-instance configuration that a fence deletes, and the next apply would start again";
        findings.push(fixed(CONFIG_OUTLASTS_FENCE, found(Reason::PerInstanceConfig, &config.place, problem)));
    }
    findings.extend(group.declared.size_ignored.iter().map(|at| {
        let (first, attribute) = (Words::of(group).first, group.declared.size_attribute);
        let fix = format!(
            "{first} Then take `{attribute}` out of `ignore_changes`; in place of `all`, list the other \
             attributes. The next plan must change no size."
        );
        fixed(&fix, found(Reason::SizeIgnored, at, "ignores changes of its size"))
    }));
    let of_size = |problem: String| {
        let place = own_input(group, all).map_or(&group.declared.size_place, |input| &input.place);
        fixed(&size_fix(group, all, cell, variable), found(Reason::SizeNotDerived, place, &problem))
    };
    findings.extend(match (&group.link, group.size) {
        // The usual fix would shrink it to one machine.
        (_, Some(size @ 2..)) => {
            let problem = format!("has size {size}, and only a group of one can be fenced");
            Some(fixed(SPLIT, found(Reason::SizeUnsupported, &group.declared.size_place, &problem)))
        }
        (Link::None, _) => {
            let what = if group.declared.is_machine { "`desired_status`" } else { "size" };
            Some(of_size(format!("has a {what} that does not follow `{variable}`")))
        }
        (Link::Cell(other), _) if other != cell => Some(of_size(format!("goes to zero for {other}, not for {cell}"))),
        _ => None,
    });
    findings
}

/// The per-instance configuration of a group whose own size does not follow the fence set.
fn sized_by_config(group: &Group) -> Option<&Place> {
    let is_apart = group.declared.size_source.is_none() || group.link == Link::None;
    group.instance_config.as_ref().filter(|_| is_apart).map(|config| &config.place)
}

/// How the advice speaks of a group, or of a plain machine.
struct Words {
    first: &'static str,
    off: &'static str,
    on: &'static str,
}

impl Words {
    fn of(group: &Group) -> Self {
        match group.declared.is_machine {
            true => Self { first: LIST_STOPPED_FIRST, off: "\"TERMINATED\"", on: "\"RUNNING\"" },
            false => Self { first: LIST_FIRST, off: "0", on: "1" },
        }
    }
}

/// The module's input for the group's size, if no other group of `all` takes the same value.
fn own_input<'a>(group: &'a Group, all: &[Group]) -> Option<&'a SizeInput> {
    let input = group.declared.size_input.as_ref()?;
    let call = |it: &Group| it.address.split_once(".google_").map(|(call, _)| call.to_owned());
    let takes_it = |it: &&Group| {
        call(it) == call(group) && it.declared.size_input.as_ref().is_some_and(|it| it.name == input.name)
    };
    all.iter().filter(takes_it).nth(1).is_none().then_some(input)
}

/// The smallest change that makes a group's size follow the fence set, and resizes none of `all` that share its line.
pub(crate) fn size_fix(group: &Group, all: &[Group], cell: &str, variable: &str) -> String {
    if sized_by_config(group).is_some() {
        return SIZE_FROM_CONFIG.to_owned();
    }
    let (Words { first, off, on }, input) = (Words::of(group), own_input(group, all));
    let line = |it: &Group| own_input(it, all).map_or(&it.declared.size_place, |input| &input.place).clone();
    let sharing = Vec::from_iter(all.iter().filter(|other| line(other) == line(group)));
    // A name is an expression of the module, and a key one of its call.
    let is_in_scope =
        |expression: &String| group.declared.size_input.is_none() || input.is_some() == (expression == "each.key");
    let id = match &group.own_id {
        Some((id, expression)) if id == cell && is_in_scope(expression) => expression.clone(),
        _ if cell == ANY_CELL || sharing.len() > 1 || (input.is_none() && group.address.contains('[')) => {
            "CELL_ID".to_owned()
        }
        _ => format!("\"{cell}\""),
    };
    let at_zero =
        sharing.iter().filter(|it| it.size == Some(0) && it.declared.size_source.is_some()).take(GROUPS_SHOWN);
    let at_zero: String = at_zero.map(|it| format!(" By the sources, {} is at {off}.", it.address)).collect();
    let test = format!("contains(var.{variable}, {id})");
    let (attribute, source, place) = match input {
        Some(input) => (input.name.as_str(), &input.source, format!(" in the module's call at {}", input.place)),
        None => (group.declared.size_attribute, &group.declared.size_source, String::new()),
    };
    let runs = |it: &&Group| it.size == Some(1) || (it.declared.is_machine && it.size.is_none());
    let change = match source.as_ref().filter(|source| !source.contains('\n') && *source != "null") {
        _ if sharing.iter().all(runs) => format!("write `{attribute} = {test} ? {off} : {on}`{place}."),
        Some(size) if !group.declared.size_inputs.contains(variable) && sharing.iter().any(|it| it.size != Some(0)) => {
            format!(
                "write `{attribute} = {test} ? {off} : {size}`{place}, which keeps each size. Give a cell at {off} the size \
                 {on} only once the set lists it."
            )
        }
        _ => format!("make `{attribute}`{place} {off} where `{test}`, and elsewhere the size that the group has now."),
    };
    let harm = if group.declared.is_machine { "start and stop nothing" } else { "change no size" };
    let mut fix = format!("{first}{at_zero} Then {change} The next plan must {harm}.");
    if id == "CELL_ID" {
        fix.push_str(" For CELL_ID put an expression that gives each instance its cell's id.");
    }
    if !group.declared.calls.is_empty() && input.is_none() {
        let calls = group.declared.calls.iter().map(Place::to_string).collect::<Vec<_>>().join(" and ");
        let declared = declaration(variable);
        fix.push_str(&format!(" The module needs {declared}, and `{variable} = var.{variable}` at {calls}."));
    }
    fix
}

pub(super) fn declaration(variable: &str) -> String {
    format!("`variable \"{variable}\"` with `type = set(string)` and `default = []`")
}

/// The group's address as zonal if it is regional, and the other way round. One module often makes either.
pub(super) fn of_other_kind(group: &Group) -> String {
    let (from, to) =
        if group.declared.is_regional { (REGIONAL_GROUP, ZONAL_GROUP) } else { (ZONAL_GROUP, REGIONAL_GROUP) };
    group.address.replace(from, to)
}

/// The cell whose group is at `actual`, if `address` names it.
pub(super) fn cell_at(actual: &str, cell: &CellId, address: &str) -> Option<String> {
    let own = (actual == address).then(|| cell.clone());
    own.or_else(|| id_in(&address.replace(ANY_CELL, PLACEHOLDER), actual)).map(|id| id.to_string())
}
