//! Plans a root with one fence set after another, and reads from the sizes which id each group follows.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use cellfence_core::CellId;
use cellfence_engine::command::Program;
use cellfence_formats::sources::{self, AUTOSCALERS, INSTANCE_CONFIGS, Place, Sources, without_keys};
use cellfence_formats::{config::Root, root::ModuleManifest};
use serde_json::json;

use super::copy::CheckoutCopy;
use super::group::{Group, InstanceConfig, Link};
use super::output::{self, Change, Output};
use super::{DataSource, Engine, Error, engine};

const TEST_DIR: &str = "cellfence-tests";
/// Of a name such as `a-b-c`, every run of parts is tried as an id.
const MAX_NAME_PARTS: usize = 8;

/// What Terraform said of a root.
#[derive(Clone, Default)]
pub(crate) struct Survey {
    pub groups: Vec<Group>,
    /// Those that the probed groups depend on.
    pub data_sources: Vec<DataSource>,
    /// Autoscalers and per-instance configurations whose group could not be told.
    pub loose_resizers: Vec<Place>,
    /// Why there was no plan, if this is only what the text shows.
    pub unplanned: Option<String>,
}

impl Survey {
    /// For a root that cannot be planned here. `None` unless the text leaves no doubt about any group's address.
    pub fn of_text(sources: &Sources, why: &Error) -> Option<Self> {
        let (all, lists) = (sources.declarations(), sources.possible_fence_sets());
        let is_certain = !all.is_empty() && lists.is_empty() && all.iter().all(|it| !it.is_repeated);
        let groups = all.iter().map(Group::of_text).collect();
        is_certain.then(|| Self { groups, unplanned: Some(why.to_string()), ..Self::default() })
    }
}

/// An initialised copy of one root.
pub(crate) struct Session {
    program: Program,
    root: Root,
    copy: CheckoutCopy,
    dir: PathBuf,
    /// The `TF_VAR_` settings of our own environment, for variables that the checkout gives no value.
    values: Vec<(String, OsString)>,
    /// With the modules that `init` downloaded.
    pub sources: Sources,
}

impl Session {
    pub fn open(engine: &Engine, checkout: &Path, root: &Root) -> Result<Self, Error> {
        let program = engine.for_root(checkout, root)?;
        let copy = CheckoutCopy::of(checkout)?;
        let dir = copy.dir(Path::new(&root.dir))?;
        fs::create_dir(dir.join(TEST_DIR))?;
        let sources = Sources::read(&copy.top, root, program, &ModuleManifest::default())?;
        let (mut values, mut unset) = (Vec::new(), Vec::new());
        for (name, _) in sources.unset_variables().filter(|(name, _)| *name != root.fence_set_variable) {
            let setting = format!("TF_VAR_{name}");
            match std::env::var_os(&setting) {
                Some(value) => values.push((setting, value)),
                None => unset.push(name.to_owned()),
            }
        }
        // One of these may turn out to be the fence set, which each plan is given.
        let lists = sources.possible_fence_sets();
        let unset = Vec::from_iter(unset.iter().filter(|name| !lists.contains(name)).map(String::as_str));
        let mut session = Self { program, root: root.clone(), sources, copy, dir, values };
        session.run("init", &["-backend=false", "-input=false"])?;
        let (top, installed) = (&session.copy.top, ModuleManifest::read(&session.dir.join(".terraform"))?);
        session.sources = Sources::read(top, root, program, &installed)?;
        if let Some(place) = session.sources.unread_modules.first() {
            // It could not be edited, so its data sources and providers would be real.
            let cause = "this module is outside the repository".to_owned();
            return Err(sources::Error { place: place.clone(), cause }.into());
        }
        for (file, text) in session.sources.mocking_edits(top, &unset)? {
            session.copy.write(&file, &text)?;
        }
        Ok(session)
    }

    /// `ids_of` gives the ids to try for a group, or `None` to leave it unprobed. If it gives none, the plan's hints
    /// are tried. A group gets `Link::Cell` only for an id that was seen to take it to zero.
    pub fn survey(&self, variable: &str, ids_of: impl Fn(&Group) -> Option<Vec<String>>) -> Result<Survey, Error> {
        let targets = self.sources.group_targets();
        if targets.is_empty() {
            return Ok(Survey::default());
        }
        let plan = self.plans(variable, &targets, &[Vec::new()])?.pop().unwrap_or_default();
        let declared = BTreeMap::from_iter(self.sources.declarations().into_iter().map(|it| (it.address.clone(), it)));
        let (mut survey, mut changes) = (Survey::default(), Vec::new());
        for change in &plan {
            let Some(declared) = declared.get(&without_keys(&change.address)) else { continue };
            survey.groups.push(Group::new(declared, change));
            changes.push(change);
        }
        self.attach_autoscalers(&mut survey, &changes, &plan);

        let (mut probed, mut likely) = (BTreeSet::new(), BTreeSet::new());
        for (group, change) in survey.groups.iter().zip(&changes) {
            let Some(ids) = ids_of(group) else { continue };
            probed.insert(group.address.clone());
            let shown = || change.text("description").filter(|it| is_id(it)).map(str::to_owned);
            let hint = || shown().or_else(|| keys(&group.address).pop()).or_else(|| Some(group.own_id.clone()?.0));
            likely.extend(if ids.is_empty() { Vec::from_iter(hint()) } else { ids });
        }
        if !probed.is_empty() {
            let plan = self.link(&mut survey.groups, variable, &probed, &likely)?;
            survey.data_sources = self.data_sources(plan);
        }

        let is_open = |group: &Group| {
            probed.contains(&group.address) && group.link == Link::None && group.declared.size_inputs.contains(variable)
        };
        let open: Vec<_> = survey.groups.iter().zip(&changes).filter(|(group, _)| is_open(group)).collect();
        let others = open.iter().flat_map(|(_, change)| hints(change)).chain(self.sources.ids_looked_up());
        let others: BTreeSet<String> = others.filter(|id| is_id(id) && !likely.contains(id)).collect();
        let open: BTreeSet<String> = open.iter().map(|(group, _)| group.address.clone()).collect();
        if !open.is_empty() && !others.is_empty() {
            // Most of these are no cell's id, and a root may fail on such an id. The groups then stay unlinked.
            let _ = self.link(&mut survey.groups, variable, &open, &others);
        }
        self.attach_instance_configs(&mut survey, &changes, &plan, variable)?;
        Ok(survey)
    }

    /// Each id is in the fence set in its own choice of rounds, so the rounds in which a group is at zero name its id.
    /// Returns the first round's plan.
    fn link(
        &self,
        groups: &mut [Group],
        variable: &str,
        addresses: &BTreeSet<String>,
        ids: &BTreeSet<String>,
    ) -> Result<Vec<Change>, Error> {
        let (rounds, codes) = codes(ids.len());
        let by_code: BTreeMap<u32, &String> = codes.into_iter().zip(ids).collect();
        let set =
            |round| by_code.iter().filter(|(code, _)| *code >> round & 1 == 1).map(|(_, id)| id.as_str()).collect();
        let plans = self.plans(variable, addresses, &(0..rounds).map(set).collect::<Vec<_>>())?;
        let rounds: Vec<BTreeMap<&String, &Change>> =
            plans.iter().map(|plan| plan.iter().map(|it| (&it.address, it)).collect()).collect();
        for group in groups.iter_mut().filter(|it| addresses.contains(&it.address) && it.link == Link::None) {
            let seen = || rounds.iter().map(|round| round.get(&group.address).copied());
            let code =
                seen().enumerate().map(|(round, it)| u32::from(it.and_then(Change::size) == Some(0)) << round).sum();
            group.link = match by_code.get(&code) {
                _ if seen().flatten().any(Change::has_unknown_size) => Link::Unclear,
                Some(id) if group.size > Some(0) => Link::Cell((*id).clone()),
                _ => Link::None,
            };
        }
        Ok(plans.into_iter().next().unwrap_or_default())
    }

    fn attach_autoscalers(&self, survey: &mut Survey, groups: &[&Change], plan: &[Change]) {
        let places = self.sources.places();
        for scaler in plan.iter().filter(|it| it.mode == "managed" && AUTOSCALERS.contains(&it.kind.as_str())) {
            let Some(place) = places.get(&without_keys(&scaler.address)) else { continue };
            let target = scaler.text("target").and_then(|it| it.rsplit('/').next());
            let is_named = |group: &Change| ["id", "self_link", "name"].iter().any(|it| group.text(it) == target);
            let mut named: Vec<usize> =
                (0..groups.len()).filter(|at| target.is_some() && is_named(groups[*at])).collect();
            let count = named.len();
            if count > 1 {
                // OpenTofu gives all instances of a resource the same id.
                let has_same_keys = |address: &str| !keys(address).is_empty() && keys(address) == keys(&scaler.address);
                named.retain(|at| has_same_keys(&groups[*at].address));
            }
            if named.is_empty() && (target.is_none() || count > 1) {
                survey.loose_resizers.push(place.clone());
            }
            named.into_iter().for_each(|at| survey.groups[at].autoscaler = Some(place.clone()));
        }
    }

    /// A further plan, with their cells in the fence set, shows which of them a fence leaves in place.
    fn attach_instance_configs(
        &self,
        survey: &mut Survey,
        groups: &[&Change],
        plan: &[Change],
        variable: &str,
    ) -> Result<(), Error> {
        let places = self.sources.places();
        let attach = |survey: &mut Survey, plan: &[Change], outlasts_fence: bool| {
            for config in plan.iter().filter(|it| it.mode == "managed") {
                let Some((_, attribute)) = INSTANCE_CONFIGS.iter().find(|(kind, _)| *kind == config.kind) else {
                    continue;
                };
                let Some(place) = places.get(&without_keys(&config.address)) else { continue };
                let Some(name) = config.text(attribute).and_then(|it| it.rsplit('/').next()) else {
                    survey.loose_resizers.push(place.clone());
                    continue;
                };
                let is_named = |group: &Change| {
                    let agree = |part| group.text(part).zip(config.text(part)).is_none_or(|(one, other)| one == other);
                    ["id", "self_link", "name"].iter().any(|it| group.text(it) == Some(name))
                        && ["zone", "region"].into_iter().all(agree)
                };
                for (group, _) in survey.groups.iter_mut().zip(groups).filter(|(_, change)| is_named(change)) {
                    let outlasts_fence = outlasts_fence && matches!(group.link, Link::Cell(_));
                    group.instance_config = Some(InstanceConfig { place: place.clone(), outlasts_fence });
                }
            }
        };
        attach(survey, plan, false);
        let cells = survey.groups.iter().filter_map(|group| match &group.link {
            Link::Cell(id) if group.instance_config.is_some() => Some(id.as_str()),
            _ => None,
        });
        let cells: Vec<&str> = cells.collect();
        if !cells.is_empty() {
            for fenced in self.plans(variable, &self.sources.group_targets(), &[cells])? {
                attach(survey, &fenced, true);
            }
        }
        Ok(())
    }

    fn data_sources(&self, plan: Vec<Change>) -> Vec<DataSource> {
        let places = self.sources.places();
        let read = |change: Change| {
            let address = without_keys(&change.address);
            Some(DataSource {
                place: places.get(&address)?.clone(),
                address,
                kind: change.kind,
                arguments: change.change.after,
            })
        };
        plan.into_iter().filter(|change| change.mode == "data").filter_map(read).collect()
    }

    /// One plan of `targets` for each fence set.
    fn plans(&self, variable: &str, targets: &BTreeSet<String>, sets: &[Vec<&str>]) -> Result<Vec<Vec<Change>>, Error> {
        let targets = targets.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        let mut text = self.sources.mock_providers(self.program);
        for (round, set) in sets.iter().enumerate() {
            text.push_str(&format!("run \"r{round}\" {{\ncommand = plan\nplan_options {{\ntarget = [{targets}]\n}}\n"));
            if self.sources.declares(variable) {
                text.push_str(&format!("variables {{\n{variable} = {}\n}}\n", json!(set)));
            }
            text.push_str("}\n");
        }
        fs::write(self.dir.join(TEST_DIR).join("probe.tftest.hcl"), text)?;
        let plans = self.run("test", &["-verbose"])?.plans;
        if plans.len() != sets.len() {
            return Err(Error::unexplained(self.program, "test", "it printed no plan"));
        }
        Ok(plans)
    }

    fn run(&self, verb: &'static str, flags: &[&str]) -> Result<Output, Error> {
        let tests = format!("-test-directory={TEST_DIR}");
        let (succeeded, lines) =
            engine::ask(self.program, &self.dir, &self.root, verb, &[flags, &[&tests]].concat(), &self.values)?;
        let output = output::read(lines)?;
        if succeeded {
            return Ok(output);
        }
        let Some(error) = output.first_error else {
            let what = "it gave no reason; Terraform 1.11 or OpenTofu 1.11, or a newer one, is needed";
            return Err(Error::unexplained(self.program, verb, what));
        };
        let place = error.range.as_ref().filter(|it| !it.filename.starts_with(TEST_DIR)).and_then(|range| {
            let file = sources::tidy(&self.dir.join(&range.filename)).strip_prefix(&self.copy.top).ok()?.to_owned();
            Some(Place { file, line: Some(range.start.line) })
        });
        // Only `init` sees the sources unedited and without mocks.
        let is_invalid = verb == "init" && place.is_some() && !error.may_be_local();
        let command = format!("{} {verb}", self.program);
        Err(Error::Failed { command, what: error.without_values(), place, is_invalid })
    }
}

/// The fewest rounds, and a choice of them for each of `count` ids. All choices are equally large, so a group that
/// follows two ids matches none.
fn codes(count: usize) -> (u32, Vec<u32>) {
    let of = |rounds: u32| (1..1u32 << rounds).filter(move |code| code.count_ones() == rounds.div_ceil(2));
    let rounds = (1..24).find(|rounds| of(*rounds).count() >= count).unwrap_or(24);
    (rounds, of(rounds).take(count).collect())
}

pub(super) fn is_id(text: &str) -> bool {
    text.parse::<CellId>().is_ok()
}

/// The keys in an address that could be ids.
pub(super) fn keys(address: &str) -> Vec<String> {
    address.split('"').skip(1).step_by(2).filter(|key| is_id(key)).map(str::to_owned).collect()
}

/// Whatever a group's id might be.
fn hints(group: &Change) -> Vec<String> {
    let mut hints = keys(&group.address);
    hints.extend(without_keys(&group.address).split('.').skip(1).map(str::to_owned));
    for name in ["name", "base_instance_name", "description", "zone"].iter().filter_map(|it| group.text(it)) {
        let parts: Vec<&str> = name.splitn(MAX_NAME_PARTS, '-').collect();
        hints.extend((1..=parts.len()).flat_map(|len| parts.windows(len).map(|run| run.join("-"))));
    }
    hints
}
