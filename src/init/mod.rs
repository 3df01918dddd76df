//! Works out a configuration and workflows for a Terraform root that exists already. Nothing here writes.

mod configuration;
mod search;
mod workflows;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cellfence_core::{CellId, Environment};
use cellfence_formats::sources::{self, Group, Link, Sources, UNKNOWN_KEY};
use cellfence_formats::{config, tfvars};

pub use self::workflows::{Action, guard_step};
use crate::doctor::size_fix;

/// What the user chose. Whatever is absent is looked for.
pub struct Choices<'a> {
    pub checkout: &'a Path,
    pub root: Option<&'a Path>,
    pub action: &'a Action,
    pub environment: &'a Environment,
    pub var_files: &'a [String],
    pub fence_set_variable: Option<&'a str>,
}

pub struct Proposal {
    pub root: String,
    pub var_files: Vec<String>,
    pub fence_set_variable: String,
    /// Each cell's group address.
    pub cells: BTreeMap<CellId, String>,
    /// One line for each group that is not among the cells, with what would change that.
    pub left_out: Vec<String>,
}

pub fn propose(choices: &Choices) -> anyhow::Result<Proposal> {
    let checkout = choices.checkout;
    let dir = choices.root.map_or_else(|| search::root(checkout), |dir| Ok(sources::tidy(dir)))?;
    ensure!(dir.is_relative() && !dir.starts_with(".."), "give the root as a relative path within the repository");
    let var_files = match choices.var_files {
        [] => search::var_files(checkout, &dir, choices.environment)?,
        given => given.to_vec(),
    };
    let sources = Sources::read(checkout, &dir, &var_files)?;
    let variable = match choices.fence_set_variable {
        Some(given) => given.to_owned(),
        None => sources.fence_set_variable()?.unwrap_or_else(|| tfvars::DEFAULT_VARIABLE.to_owned()),
    };
    let root = Some(dir.to_str().context("the root's path is not UTF-8")?).filter(|it| !it.is_empty()).unwrap_or(".");
    let (cells, left_out) = cells(&sources.groups(&variable)?, &variable);
    ensure!(
        !cells.is_empty(),
        "found no cell's group in {root}. {}Remote modules and .tf.json files are not read; for those, write {} by hand",
        left_out.iter().map(|line| format!("{line} ")).collect::<String>(),
        config::FILE_NAME
    );
    Ok(Proposal { root: root.to_owned(), var_files, fence_set_variable: variable, cells, left_out })
}

/// The files to write, relative to the top of the repository.
pub fn files(proposal: &Proposal, choices: &Choices) -> anyhow::Result<Vec<(PathBuf, String)>> {
    let text = configuration::render(proposal, choices.environment);
    config::read(text.as_bytes()).context("these choices do not make a valid configuration")?;
    let workflows = workflows::render(choices.action, choices.environment);
    Ok([(config::FILE_NAME.into(), text)].into_iter().chain(workflows).collect())
}

/// Once some groups follow the fence set, the others are taken to be no cells.
fn cells(groups: &[Group], variable: &str) -> (BTreeMap<CellId, String>, Vec<String>) {
    let some_follow = groups.iter().any(|group| group.link != Link::None);
    let (mut cells, mut left_out) = (BTreeMap::new(), Vec::new());
    for group in groups {
        let id = match &group.link {
            Link::Cell(id) => Some(id),
            Link::Unclear | Link::None => group.own_id.as_ref().map(|(id, _)| id),
        };
        let by_hand = "If it is a cell, give it a table [cells.ID] with its group_address.";
        let why = match id.and_then(|id| id.parse::<CellId>().ok()) {
            _ if group.address.contains(UNKNOWN_KEY) => {
                format!("its count or for_each does not follow from the variables files. {by_hand}")
            }
            None => format!("its cell's id is not clear. {by_hand}"),
            Some(id) if cells.contains_key(&id) => format!("another group is {id} already. {by_hand}"),
            Some(id) if some_follow && group.link == Link::None => {
                let fix = size_fix(group, id.as_str(), variable);
                format!("its size does not follow the fence set. If it is a cell: {fix} Then run init with --force.")
            }
            Some(id) => {
                cells.insert(id, group.address.clone());
                continue;
            }
        };
        left_out.push(format!("{}: {}: {why}", group.size_place, group.address));
    }
    (cells, left_out)
}
