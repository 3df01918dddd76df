//! Finding the root and its files. Where there is a real choice, the user makes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use cellfence_core::Environment;
use cellfence_formats::sources::{self, Program, Sources};
use cellfence_formats::text::has_word;
use walkdir::{DirEntry, WalkDir};

use crate::commands::doctor::TERRAGRUNT_FILE;

const MAX_ROOT_DEPTH: usize = 6;
const MAX_FILE_DEPTH: usize = 2;
const MAX_NAMES_SHOWN: usize = 20;
/// Words in the path of something that is not deployed.
const EXAMPLES: [&str; 10] =
    ["doc", "docs", "example", "examples", "fixture", "fixtures", "sample", "samples", "test", "tests"];
/// Words in the source of a remote module that may make machines.
const MACHINES: [&str; 7] = ["bastion", "compute", "gce", "instance", "mig", "server", "vm"];
pub(super) const NO_TERRAGRUNT: &str =
    "Terragrunt is not supported; name a root that plain Terraform or OpenTofu can plan: cellfence init ROOT";

/// The likeliest root that has machines.
pub(super) fn root(checkout: &Path, environment: &Environment) -> anyhow::Result<PathBuf> {
    let files = files_under(checkout, MAX_ROOT_DEPTH)?;
    let has_terragrunt = files.iter().any(|file| file.ends_with(TERRAGRUNT_FILE));
    let (mut roots, mut unreadable) = (Vec::new(), None);
    for dir in source_dirs(&files) {
        let read = Sources::modules_only(checkout, &dir, Program::Tofu);
        let fault = read.as_ref().map_or_else(Some, |root| root.faults.first());
        unreadable = unreadable.or(fault.map(|fault| format!(", and could not read {fault}")));
        roots.extend(read.ok().map(|root| (root, dir)));
    }
    let is_set_up = |root: &Sources| root.configures_a_provider() || root.backend().is_some();
    let modules = BTreeSet::from_iter(roots.iter().flat_map(|(root, _)| root.local_modules().cloned()));
    let may_have_machines = |root: &Sources| {
        root.mentions_groups() || root.remote_sources().iter().any(|source| has_word(source, &MACHINES))
    };
    // The modules that Terragrunt runs lie apart, or get their provider block from it.
    let is_terragrunts = |root: &Sources, dir: &Path| {
        has_terragrunt && (!root.configures_a_provider() || has_word(&dir.to_string_lossy(), &["module", "modules"]))
    };
    roots.retain(|(root, dir)| {
        let may_be_hidden = is_set_up(root) && !root.is_complete();
        !modules.contains(dir) && (may_have_machines(root) || may_be_hidden) && !is_terragrunts(root, dir)
    });
    let is_example = |dir: &Path| dir.iter().any(|part| EXAMPLES.contains(&&*part.to_string_lossy().to_lowercase()));
    if let Some((_, example)) = roots.first().filter(|_| roots.iter().all(|(_, dir)| is_example(dir))) {
        bail!(
            "found machines only in examples and tests, such as {}. Run this in the repository that deploys them, or name \
             the root: cellfence init ROOT",
            example.display()
        );
    }
    prefer(&mut roots, |(_, dir)| !is_example(dir));
    prefer(&mut roots, |(root, _)| is_set_up(root));
    prefer(&mut roots, |(root, _)| may_have_machines(root));
    prefer(&mut roots, |(root, _)| root.backend().is_some_and(|backend| backend.kind == "gcs"));
    prefer(&mut roots, |(_, dir)| is_named_after(environment, &dir.to_string_lossy()));
    match &roots[..] {
        [(_, only)] => Ok(only.clone()),
        [] if has_terragrunt => bail!(NO_TERRAGRUNT),
        [] => bail!(
            "found no Terraform root with a managed instance group or a plain machine{}; name it: cellfence init ROOT",
            unreadable.unwrap_or_default()
        ),
        several => {
            let names = listed(several.iter().map(|(_, dir)| Path::new(".").join(dir).display().to_string()));
            bail!("several roots could have the cells ({names}); name one: cellfence init ROOT")
        }
    }
}

/// Keeps those that pass, if any does.
fn prefer<T>(all: &mut Vec<T>, test: impl Fn(&T) -> bool) {
    if all.iter().any(&test) {
        all.retain(test);
    }
}

/// The root's only variables file, or the only one that is named after the environment.
pub(super) fn var_files(checkout: &Path, dir: &Path, environment: &Environment) -> anyhow::Result<Vec<String>> {
    let mut names = own_files(checkout, dir)?;
    names.retain(|name| {
        name.trim_end_matches(".json").ends_with(".tfvars")
            && !has_word(name, &["backend", "example", "sample", "template"])
    });
    names.retain(|name| name.contains('/') || !sources::is_read_unasked(name));
    prefer(&mut names, |name| is_named_after(environment, name));
    ensure!(
        names.len() <= 1,
        "the root has several variables files ({}); name each one to use with --var-file",
        listed(names.into_iter())
    );
    Ok(names)
}

/// The bucket and prefix from `given`, or from the file that the root's pipeline likely gives to `-backend-config`.
pub(super) fn backend(
    checkout: &Path,
    dir: &Path,
    environment: &Environment,
    given: Option<&str>,
) -> anyhow::Result<BTreeMap<String, String>> {
    let read = |name: &str| sources::backend_file(checkout, &sources::tidy(&dir.join(name)));
    if let Some(name) = given {
        return read(name).with_context(|| {
            format!("--backend-config {name} is no file that sets `bucket`; give its path from the root")
        });
    }
    let mut names = own_files(checkout, dir)?;
    let is_for_backend = |name: &str| {
        has_word(name, &["backend", "backends", "hcl", "tfbackend"])
            && !has_word(name, &["example", "sample", "template"])
    };
    names.retain(|name| is_for_backend(name) && read(name).is_some());
    prefer(&mut names, |name| is_named_after(environment, name));
    ensure!(
        names.len() <= 1,
        "the root has several backend files ({}); name one with --backend-config",
        listed(names.into_iter())
    );
    Ok(names.first().and_then(|name| read(name)).unwrap_or_default())
}

/// From the root, without those of roots and modules below it.
fn own_files(checkout: &Path, dir: &Path) -> anyhow::Result<Vec<String>> {
    ensure!(
        checkout.join(dir).is_dir(),
        "{} is not a directory; give the root's path from the top of the repository",
        dir.display()
    );
    let files = files_under(&checkout.join(dir), MAX_FILE_DEPTH)?;
    let others = source_dirs(&files);
    let is_own =
        |file: &&PathBuf| file.parent().is_none_or(|parent| parent == Path::new("") || !others.contains(parent));
    Ok(files.iter().filter(is_own).map(|file| file.display().to_string()).collect())
}

fn is_named_after(environment: &Environment, path: &str) -> bool {
    let name = environment.as_str();
    let is_not = has_word(path, &["non", "pre"]);
    path.split(['/', '.']).any(|part| part == name)
        || (name == "production" && !is_not && has_word(path, &[name, "prod", "prd"]))
}

pub(super) fn listed(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().checked_sub(MAX_NAMES_SHOWN).filter(|more| *more > 0).map(|more| format!("and {more} more"));
    Vec::from_iter(names.take(MAX_NAMES_SHOWN).chain(more)).join(", ")
}

fn source_dirs(files: &[PathBuf]) -> BTreeSet<PathBuf> {
    let is_source = |file: &&PathBuf| file.file_name().is_some_and(|name| sources::is_source(&name.to_string_lossy()));
    files.iter().filter(is_source).filter_map(|file| file.parent()).map(Path::to_owned).collect()
}

/// Relative to `top`. Hidden directories and links to directories are not entered.
fn files_under(top: &Path, depth: usize) -> anyhow::Result<Vec<PathBuf>> {
    let is_entered = |name: &str| !name.starts_with('.') && name != "node_modules";
    let is_shown = |it: &DirEntry| !it.file_type().is_dir() || is_entered(&it.file_name().to_string_lossy());
    let walk =
        WalkDir::new(top).min_depth(1).max_depth(depth + 1).sort_by_file_name().into_iter().filter_entry(is_shown);
    let files = walk.filter(|entry| !entry.as_ref().is_ok_and(|it| it.file_type().is_dir()));
    files.map(|file| Ok(file?.path().strip_prefix(top)?.to_owned())).collect()
}
