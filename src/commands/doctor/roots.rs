//! Holds the configuration against the Terraform roots that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use cellfence_core::{CellId, Reason};
use cellfence_formats::config::{self, Config, Root};
use cellfence_formats::root;
use cellfence_formats::sources::{self, Place, Sources};

use super::groups::{self, ANY_CELL, cell_at, declaration};
use super::terraform::{self, Engine, Group, Link, Session, Survey};
use super::{Finding, Report, needs};

pub(crate) const TERRAGRUNT_FILE: &str = "terragrunt.hcl";

type Addresses = BTreeMap<CellId, String>;

pub(super) struct Examiner<'a> {
    pub checkout: &'a Path,
    pub config: &'a Config,
    /// Of the configuration.
    pub text: &'a str,
    pub engine: &'a Engine,
    pub known: Option<&'a (Root, Survey)>,
}

impl Examiner<'_> {
    /// Returns the directories of the roots.
    pub fn examine(&self, report: &mut Report) -> BTreeSet<PathBuf> {
        let mut roots: BTreeMap<Root, Addresses> = BTreeMap::new();
        for cell in self.config.mentioned_cells().chain(ANY_CELL.parse()) {
            let Ok(target) = self.config.target(&cell) else { continue };
            if target.root.var_files.iter().chain([&target.root.dir]).any(|path| path.contains(ANY_CELL)) {
                report.unchecked.push("cells that cellfence.toml does not name, since a path has {cell} in it".into());
            } else {
                roots.entry(target.root).or_default().insert(cell, target.address);
            }
        }
        report.findings.extend(incident(self.checkout, self.config, self.text));
        for (root, addresses) in &roots {
            if let Err(error) = self.root(root, addresses, report) {
                report.findings.push(Finding::new(Reason::ConfigInvalid, &error.place, error.cause));
            }
        }
        roots.keys().map(|root| sources::tidy(Path::new(&root.dir))).collect()
    }

    fn root(&self, root: &Root, addresses: &Addresses, report: &mut Report) -> Result<(), sources::Error> {
        let terragrunt = sources::tidy(&Path::new(&root.dir).join(TERRAGRUNT_FILE));
        if self.checkout.join(&terragrunt).exists() {
            let problem = "Terragrunt is not supported, so this root was not examined further";
            report.findings.push(Finding::new(Reason::TerragruntUnsupported, &Place::file(terragrunt), problem));
            return Ok(());
        }
        let mut sources = Sources::committed(self.checkout, root)?;
        let variable = &root.fence_set_variable;
        let ids_of = |group: &Group| {
            let ids: Vec<String> = self.cells_at(&group.address, addresses).collect();
            (!ids.is_empty()).then_some(ids)
        };
        let known = self.known.filter(|(known, it)| known == root && (sources.is_complete() || it.unplanned.is_some()));
        let asked = match known {
            Some((_, survey)) => Ok(survey.clone()),
            None => Session::open(self.engine, self.checkout, root).and_then(|session| {
                let survey = session.survey(variable, ids_of);
                sources = session.sources;
                survey
            }),
        };
        report.findings.extend(needs::examine(&sources, self.config, root));
        report.findings.extend(needs::ignored_variables_files(self.checkout, root));
        if !self.engine.is_tofu(self.checkout, root) {
            report.findings.extend(needs::excluded_engine(&sources));
        }
        if let Err(error) = root::fence_set(self.checkout, root) {
            report.findings.push(Finding::new(Reason::ConfigInvalid, &Place::file(config::FILE_NAME), error));
        }
        if let Some(place) = sources.fence_set_in_default(variable) {
            let problem = format!("only the default of `{variable}` lists fenced cells, and no variables file sets it");
            report.findings.push(Finding::new(Reason::FenceSetInDefault, place, problem));
        }
        if !sources.declares(variable) {
            let problem = format!("the root does not declare the fence set, `{variable}`");
            let fix = format!("Declare it in a .tf file here, as {}.", declaration(variable));
            let finding = Finding::new(Reason::SizeNotDerived, &Place::file(&root.dir), problem);
            report.findings.push(Finding { fix, ..finding });
        }
        let why = match asked {
            Ok(survey) => {
                self.surveyed(root, addresses, &survey, report);
                let Some(why) = survey.unplanned else { return Ok(()) };
                why
            }
            Err(terraform::Error::Failed { command, what, place: Some(place), is_invalid: true }) => {
                report.findings.push(Finding::new(Reason::ConfigInvalid, &place, format!("`{command}` fails: {what}")));
                "the engine does not accept its sources".to_owned()
            }
            Err(error) => error.to_string(),
        };
        report.unchecked.push(format!(
            "whether {} can be planned, which groups and autoscalers it makes, how their sizes follow `{variable}`, \
             what their fences delete, and which data sources they need: {why}",
            root.dir
        ));
        let unread = sources.unread_modules.iter();
        report.unchecked.extend(unread.map(|place| format!("the module at {place}, which is not in the repository")));
        Ok(())
    }

    fn surveyed(&self, root: &Root, addresses: &Addresses, survey: &Survey, report: &mut Report) {
        self.groups(root, addresses, &survey.groups, report);
        for source in &survey.data_sources {
            needs::data_source(source, self.config, report);
        }
        for group in survey.groups.iter().filter(|it| it.link == Link::Unclear) {
            if self.cells_at(&group.address, addresses).next().is_some() {
                let resource = &group.declared.address;
                report.unchecked.push(format!("the size of {resource}, which depends on state or on a data source"));
            }
        }
        let loose = survey.loose_resizers.iter();
        report.unchecked.extend(loose.map(|place| format!("which group the resource at {place} gives machines to")));
    }

    fn groups(&self, root: &Root, addresses: &Addresses, all: &[Group], report: &mut Report) {
        for (cell, address) in addresses {
            if all.iter().all(|group| cell_at(&group.address, cell, address).is_none()) {
                let problem = format!("{} declares no {}", root.dir, address.replace(ANY_CELL, "{cell}"));
                let place = line_with(self.text, address).or_else(|| line_with(self.text, "_address"));
                let place = place.unwrap_or_else(|| Place::file(config::FILE_NAME));
                report.findings.push(Finding::new(Reason::GroupMissing, &place, problem));
            }
        }
        for group in all {
            if self.cells_at(&group.address, addresses).next().is_none() {
                report.findings.extend(self.cells_at(&groups::of_other_kind(group), addresses).map(|cell| {
                    let problem =
                        format!("the group of {cell} is {}, so it needs its own `group_address`", group.address);
                    let place = line_with(self.text, "group_address").unwrap_or_else(|| Place::file(config::FILE_NAME));
                    Finding::new(Reason::GroupMissing, &place, problem)
                }));
            }
            for cell in self.cells_at(&group.address, addresses) {
                let target = cell.parse().ok().and_then(|cell| self.config.target(&cell).ok());
                let allow_data_loss = target.is_some_and(|target| target.allow_data_loss);
                report.findings.extend(groups::examine(group, all, &cell, &root.fence_set_variable, allow_data_loss));
            }
        }
    }

    /// The cells that the configuration places at this address. One that has a table of its own is where that says.
    fn cells_at(&self, group: &str, addresses: &Addresses) -> impl Iterator<Item = String> {
        let named = self.config.named_cells();
        addresses.iter().filter_map(move |(cell, address)| {
            let id = cell_at(group, cell, address)?;
            (cell.as_str() == id || named.iter().all(|it| it.as_str() != id)).then_some(id)
        })
    }
}

/// A fenced cell may stay in the fence set long after its incident, so only the replacement must be out of it.
fn incident(checkout: &Path, config: &Config, text: &str) -> Vec<Finding> {
    let (roles, replacements) = (&config.incident, &config.incident.replacements);
    let place = line_with(text, "[incident]").unwrap_or_else(|| Place::file(config::FILE_NAME));
    let mut findings = Vec::new();
    for cell in roles.to_fence().chain(replacements) {
        let Ok(target) = config.target(cell) else { continue };
        let Ok(set) = root::fence_set(checkout, &target.root) else { continue };
        let set_place = format!("`{}` in {}", target.root.fence_set_variable, set.file.unwrap_or(target.root.dir));
        let found = |reason, problem: String| Finding::new(reason, &place, problem);
        findings.push(match (replacements.contains(cell), set.cells.contains(cell.as_str())) {
            (true, true) => Finding {
                fix: "Name another `replacement_target`, one that is running.".to_owned(),
                ..found(Reason::ReplacementFenced, format!("{set_place} has the replacement, {cell}"))
            },
            (false, false) => found(Reason::NotInFenceSet, format!("{set_place} lacks {cell}")),
            (false, true) if !target.policy.allows_updates() => {
                found(Reason::PolicyForbids, format!("{cell} is to be fenced, and its policy is {}", target.policy))
            }
            _ => continue,
        });
    }
    findings
}

fn line_with(text: &str, wanted: &str) -> Option<Place> {
    let line = text.lines().position(|line| !line.trim_start().starts_with('#') && line.contains(wanted))?;
    Some(Place { file: config::FILE_NAME.into(), line: Some(line + 1) })
}
