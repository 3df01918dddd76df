//! Makes a root complete, so that the broker's `init` has no module to download.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cellfence_formats::root::ModuleManifest;
use cellfence_formats::sources::{self, ModuleNeeds};
use cellfence_formats::{config::Root, file, provider::Provider};

use super::engine::Engine;
use super::program;

const DATA_DIR: &str = ".terraform";
const MAX_FILE_BYTES: usize = 8 << 20;

/// Fetches the root's remote modules, if it has any, and returns the providers that it is seen to need.
pub async fn install(files: &Path, root: &Root, engine: Engine) -> Result<BTreeSet<Provider>> {
    let (files, name, directory) = (files.canonicalize()?, &root.dir, files.join(&root.dir));
    let survey = |start| needs_of_all(&files, start, engine).with_context(|| format!("cannot read the root {name}"));
    let local = survey(vec![directory.clone()])?;
    if !local.may_call_remote_modules {
        return Ok(local.providers);
    }
    let fetched = fetch(&directory, &root.var_files, engine).await;
    let fetched = fetched.with_context(|| format!("cannot fetch the modules of {name}"))?;
    Ok(survey([directory].into_iter().chain(fetched).collect())?.providers)
}

/// The needs of these modules and of the local ones that they call.
fn needs_of_all(files: &Path, mut waiting: Vec<PathBuf>, engine: Engine) -> Result<ModuleNeeds> {
    let (mut all, mut seen) = (ModuleNeeds::default(), BTreeSet::new());
    while let Some(module) = waiting.pop() {
        let name = module.strip_prefix(files).unwrap_or(&module).display();
        let directory = module.canonicalize().ok().filter(|directory| directory.starts_with(files));
        let directory = directory.with_context(|| {
            format!("the module {name} is not in the commit; commit it, or check out the submodule that has it")
        })?;
        if seen.insert(directory.clone()) {
            let needs = needs_of(&directory, engine).with_context(|| name.to_string())?;
            waiting.extend(needs.local_modules.iter().map(|source| directory.join(source)));
            all.providers.extend(needs.providers);
            all.may_call_remote_modules |= needs.may_call_remote_modules;
        }
    }
    Ok(all)
}

fn needs_of(directory: &Path, engine: Engine) -> Result<ModuleNeeds> {
    // For OpenTofu, a.tofu takes the place of a.tf.
    let is_replaced = |name: &str| {
        let tofu = name.rsplit_once(".tf").filter(|(_, json)| ["", ".json"].contains(json));
        engine == Engine::Tofu && tofu.is_some_and(|(stem, json)| directory.join(format!("{stem}.tofu{json}")).exists())
    };
    let mut names = sources::file_names(directory, Path::new("."))?;
    names.retain(|name| sources::is_source(name) && !is_replaced(name) && !directory.join(name).is_dir());
    let files = names.iter().map(|name| file::read(&directory.join(name), MAX_FILE_BYTES));
    let files = files.collect::<Result<Vec<_>, _>>()?;
    Ok(ModuleNeeds::of(files.iter().map(|bytes| (bytes.len() <= MAX_FILE_BYTES).then_some(bytes))))
}

/// Returns the directory of every module.
async fn fetch(root: &Path, var_files: &[String], engine: Engine) -> Result<Vec<PathBuf>> {
    ensure!(root.join(DATA_DIR).symlink_metadata().is_err(), "{DATA_DIR} is committed; remove it and ignore it");
    let mut get = engine.command("get", root);
    // A module's source may come from a variable.
    if engine.get_takes_var_files(root).await? {
        get.args(var_files.iter().map(|file| format!("-var-file={file}")));
    }
    program::run(&mut get, "--engine").await?;

    let store = root.join(DATA_DIR).join("modules");
    if !store.exists() {
        return Ok(Vec::new());
    }
    remove_git_data(&store)?;
    let manifest: ModuleManifest = serde_json::from_slice(&file::read(&store.join("modules.json"), MAX_FILE_BYTES)?)?;
    Ok(manifest.modules.into_iter().map(|module| root.join(module.dir)).collect())
}

/// A clone's history is large, and its configuration may hold a token.
pub fn remove_git_data(directory: &Path) -> Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            true if entry.file_name() == ".git" => fs::remove_dir_all(entry.path())?,
            true => remove_git_data(&entry.path())?,
            false => {}
        }
    }
    Ok(())
}
