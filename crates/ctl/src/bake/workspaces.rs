//! Adds the claims' remote modules and further providers, so that the workspaces service needs no credentials for them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use cellfence_core::workspaces::{Module, Spec};
use cellfence_formats::bake;
use cellfence_formats::claims::Repository;
use cellfence_formats::config::{Config, Root};
use cellfence_formats::provider::Provider;
use cellfence_process::log;

use super::context::BuildContext;
use super::lock_file::{self, LockFile};
use super::{Args, complete_root, modules, program, providers, require_allowed};

/// The base image has it. A newer one would change every workspace's version unasked.
const IN_BASE: &str = "hashicorp/google";

/// One claim's trouble is only reported, since it must not stop the deploy of all the others.
pub async fn complete(
    context: &BuildContext,
    config: &Config,
    allowed: &BTreeSet<Provider>,
    args: &Args,
) -> Result<()> {
    let (mut seen, downloads) = (BTreeSet::new(), tempfile::tempdir()?);
    for wanted in Repository::read(&context.checkout(), config)?.wanted {
        let (spec, claim) = (&wanted.desired.spec, &wanted.desired.claim);
        let target = context.image().join(bake::modules_of(spec));
        let added = match &spec.module {
            Module::Local { dir, .. } if seen.insert(dir.into()) => {
                let root = config.root_at(dir).unwrap_or_else(|| Root::plain(dir, "default"));
                complete_root(context, &root, allowed, args).await
            }
            Module::Inline(_) | Module::Remote(_) if seen.insert(target.clone()) => {
                add(context, spec, &target, downloads.path(), allowed, args).await
            }
            _ => Ok(()),
        };
        if let Err(error) = added {
            log::line(&format!("warning: {claim} will probably fail in the service: {error:#}"));
        }
    }
    // A workspace whose claim is gone needs its providers once more, to be destroyed.
    let is_wanted = |provider: &Provider| allowed.contains(provider) && *provider != Provider::new(IN_BASE);
    let kept = args.cache().map(|cache| context.providers().keep_from(&cache, is_wanted)).transpose();
    kept.map(drop).context("cannot copy the providers of the earlier image")
}

async fn add(
    context: &BuildContext,
    spec: &Spec,
    target: &Path,
    downloads: &Path,
    allowed: &BTreeSet<Provider>,
    args: &Args,
) -> Result<()> {
    let scratch = tempfile::tempdir_in(context.image())?;
    let dir = scratch.path().join("root");
    fs::create_dir(&dir)?;
    let init = async |flags: &[&str]| {
        let mut init = args.engine.command("init", &dir);
        init.args(["-backend=false", "-input=false"]).args(flags).env("TF_PLUGIN_CACHE_DIR", downloads);
        program::run(&mut init, "--engine").await
    };
    match &spec.module {
        Module::Remote(address) => {
            init(&[&format!("-from-module={address}")]).await?;
            remove(&dir.join(".terraform"))?;
            modules::remove_git_data(&dir)?;
        }
        Module::Inline(text) => fs::write(dir.join("main.tf"), text)?,
        Module::Local { .. } => {}
    }
    for (name, text) in &spec.files {
        dir.join(name).parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(dir.join(name), text)?;
    }
    let mut further = modules::install(scratch.path(), &Root::plain("root", "default"), args.engine).await?;
    let (has_modules, is_pinned) = (dir.join(".terraform").exists(), spec.files.contains_key(lock_file::FILE_NAME));
    further.remove(&Provider::new(IN_BASE));
    let add_providers = async {
        require_allowed("of the claim", &further, allowed)?;
        if args.base_providers || (!is_pinned && further.is_empty()) {
            return Ok(());
        }
        init(&[]).await?;
        let mut lock = LockFile::of(scratch.path(), "root")?.context("the engine locked no provider")?;
        lock.providers.retain(|it| is_pinned || further.contains(&Provider::new(&it.source)));
        providers::install(&lock, args.engine, args.cache().as_ref(), &context.providers()).await
    };
    // The base image may have the providers, so the modules are kept either way.
    let added = add_providers.await;
    remove(&dir.join(".terraform/providers"))?;
    remove(&dir.join(lock_file::FILE_NAME))?;
    if has_modules || matches!(spec.module, Module::Remote(_)) {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::rename(&dir, target)?;
    }
    added
}

fn remove(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
