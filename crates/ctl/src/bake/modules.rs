//! Makes a root complete, so that the broker's `init` has no module to download.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use cellfence_core::Digest;
use cellfence_engine::command::{Cause, Command, Error, Program};
use cellfence_formats::config::{Modules, Root};
use cellfence_formats::sources::{self, Sources};
use cellfence_formats::{provider::Provider, root::ModuleManifest};
use serde_json::json;
use sha2::{Digest as _, Sha256};
use walkdir::WalkDir;

use super::Refusal;
use super::engine::{DEADLINE, run_aloud, show_text};

const DATA_DIR: &str = ".terraform";

/// The image lacks these modules, or has some that nobody has reviewed.
#[derive(Debug, derive_more::Display)]
#[display("cannot use the modules of {_0}")]
pub struct Unfetched(pub String);

/// Fetches the root's remote modules, if it has any, and returns the providers that it is seen to need.
pub async fn install(files: &Path, root: &Root, engine: Program, fixed: &Modules) -> Result<BTreeSet<Provider>> {
    let name = &root.dir;
    let read = |dir: &Path| read(files, dir, engine).with_context(|| format!("cannot read the root {name}"));
    let own = read(Path::new(name))?;
    let mut providers = own.providers();
    if !own.is_complete() {
        let fetched = fetch(files, root, engine, fixed).await.context(Unfetched(name.clone()))?;
        for dir in fetched {
            providers.extend(read(&dir)?.providers());
        }
    }
    Ok(providers.keys().map(|source| Provider::new(source)).collect())
}

/// The module in `dir`, and the local ones that it calls.
fn read(files: &Path, dir: &Path, engine: Program) -> Result<Sources> {
    let absent = |dir: &Path| {
        format!("the module {} is not in the commit; commit it, or check out the submodule that has it", dir.display())
    };
    let top = files.canonicalize()?;
    ensure!(top.join(dir).canonicalize().is_ok_and(|real| real.starts_with(&top)), absent(dir));
    let sources = Sources::modules_only(files, dir, engine)?;
    if let Some(dir) = sources.absent_modules.first() {
        bail!(absent(dir));
    }
    Ok(sources)
}

/// Returns the directory of every module.
async fn fetch(files: &Path, root: &Root, engine: Program, fixed: &Modules) -> Result<Vec<PathBuf>> {
    let directory = files.join(&root.dir);
    let data = directory.join(DATA_DIR);
    ensure!(data.symlink_metadata().is_err(), "{DATA_DIR} is committed; remove it and ignore it");
    let get = || Command::local(engine, "get", &directory, DEADLINE);
    // A module's source may come from a variable. Terraform before 1.15 rejects the flag, and has no use for it.
    match get().args(root.var_file_flags()).stdout(io::stderr()).run().await {
        Err(Error::Failed { cause: Cause::UnknownFlag, .. }) => run_aloud(get()).await?,
        ended => ended.inspect_err(show_text)?,
    }
    if data.exists() {
        remove_git_data(&data)?;
    }
    let installed = ModuleManifest::read(&data)?.modules;
    for module in installed.iter().filter(|it| !it.key.is_empty() && !sources::is_local(&it.source)) {
        // The whole package, of which the module may be one directory.
        let package: PathBuf = module.dir.components().take(3).collect();
        require_fixed(&module.source, &directory.join(package), fixed)?;
    }
    Ok(installed.iter().map(|module| Path::new(&root.dir).join(&module.dir)).collect())
}

/// Otherwise whoever can move the module's tag would choose code that runs in the service.
pub fn require_fixed(address: &str, package: &Path, fixed: &Modules) -> Result<()> {
    if Modules::names_a_commit(address) {
        return Ok(());
    }
    let found = digest(package)?;
    if fixed.digests.get(address).is_some_and(|reviewed| reviewed.contains(&found)) {
        return Ok(());
    }
    bail!(Refusal {
        cause: format!("no commit fixes this module, and [modules.digests] lacks {} = [\"{found}\"]", json!(address)),
        fix: "Give its source a commit as `ref`. Or give it an exact version, read what that holds, and add this line to \
              cellfence.toml in a reviewed commit.",
    })
}

fn digest(package: &Path) -> Result<Digest> {
    let mut hash = Sha256::new();
    for entry in WalkDir::new(package).sort_by_file_name() {
        let entry = entry?;
        let (kind, content) = match entry.file_type() {
            kind if kind.is_dir() => continue,
            kind if kind.is_symlink() => ("link", fs::read_link(entry.path())?.into_os_string().into_encoded_bytes()),
            _ => ("file", fs::read(entry.path())?),
        };
        hash.update(Sha256::digest(entry.path().strip_prefix(package)?.as_os_str().as_encoded_bytes()));
        hash.update(kind);
        hash.update(Sha256::digest(content));
    }
    Ok(Digest::from_sha256(hash.finalize().into()))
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
