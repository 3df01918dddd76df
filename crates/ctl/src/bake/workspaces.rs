//! Adds the claims' remote modules and further providers, so that the workspaces service needs no credentials for them.

mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use cellfence_core::inputs::LOCK_FILE;
use cellfence_core::workspaces::{Module, Spec};
use cellfence_engine::workdir::copy_tree;
use cellfence_formats::config::{Config, Root};
use cellfence_formats::provider::Provider;
use cellfence_formats::{bake, file};
use cellfence_process::log;
use cellfence_workspaces::claims::{self, Repository};

use self::versions::Versions;
use super::context::BuildContext;
use super::lock_file::{LockFile, LockedProvider};
use super::modules::Unfetched;
use super::{Args, complete_root, engine, modules, providers, require_allowed};

/// The base image has it. A newer one would change every workspace's version unasked.
const IN_BASE: &str = "hashicorp/google";

struct Baker<'a> {
    context: &'a BuildContext,
    allowed: &'a BTreeSet<Provider>,
    args: &'a Args,
    downloads: tempfile::TempDir,
    versions: Versions,
}

/// One claim's trouble is only reported, since it must not stop the deploy of all the others.
pub async fn complete(
    context: &BuildContext,
    config: &Config,
    allowed: &BTreeSet<Provider>,
    args: &Args,
) -> Result<()> {
    let versions = Versions::after(args.cache())?;
    let mut baker = Baker { context, allowed, args, downloads: tempfile::tempdir()?, versions };
    let mut all = Repository::read(&context.checkout(), config)?.wanted;
    // What lock files add to the image decides whether the other claims must be held to the base's Google provider.
    all.sort_by_cached_key(|it| !baker.has_lock_file(&it.desired.spec));
    let mut seen = BTreeMap::new();
    for wanted in all {
        let (spec, claim) = (&wanted.desired.spec, &wanted.desired.claim);
        let module = if let Module::Local { dir, .. } = &spec.module { dir.clone() } else { bake::modules_of(spec) };
        if !seen.contains_key(&module) {
            seen.insert(module.clone(), baker.add(spec, config).await);
        }
        let chosen = match &seen[&module] {
            Ok(newest) => baker.versions.choose(claim, &module, newest, args.engine, &context.providers()).await,
            // Without this file the service would fetch the modules itself.
            Err(error) if error.is::<Unfetched>() => {
                file::write(&context.image().join(claims::refusal_file(claim)), format!("{error:#}"))?;
                Err(anyhow!("{error:#}"))
            }
            Err(error) => Err(anyhow!("{error:#}")),
        };
        if let Err(error) = chosen {
            log::line(&format!("warning: {claim} will probably fail in the service: {error:#}"));
        }
    }
    baker.versions.write(context, allowed).context("cannot record the providers' versions")?;
    // A workspace whose claim is gone needs its providers once more, to be destroyed.
    let is_wanted = |provider: &Provider| allowed.contains(provider) && *provider != Provider::new(IN_BASE);
    let kept = args.cache().map(|cache| context.providers().keep_from(&cache, is_wanted)).transpose();
    kept.map(drop).context("cannot copy the providers of the earlier image")
}

impl Baker<'_> {
    fn has_lock_file(&self, spec: &Spec) -> bool {
        match &spec.module {
            Module::Local { dir, .. } => !matches!(LockFile::of(&self.context.checkout(), dir), Ok(None)),
            Module::Inline(_) | Module::Remote(_) => spec.files.contains_key(LOCK_FILE),
        }
    }

    /// Returns the providers whose version is still to be chosen, each at the newest that the module accepts.
    async fn add(&self, spec: &Spec, config: &Config) -> Result<Vec<LockedProvider>> {
        let is_locked = self.has_lock_file(spec);
        let Module::Local { dir, .. } = &spec.module else { return self.add_module(spec, config, is_locked).await };
        let (files, root) =
            (self.context.checkout(), config.root_at(dir).unwrap_or_else(|| Root::plain(dir, "default")));
        if is_locked {
            return complete_root(self.context, &root, config, self.allowed, self.args).await.map(|()| Vec::new());
        }
        let needed = modules::install(&files, &root, self.args.engine, &config.modules).await?;
        // The checkout must stay as it was committed, so the engine's own files go to a copy.
        let copy = async || {
            let scratch = tempfile::tempdir()?;
            copy_tree(&files, &scratch.path().join("copy"))?;
            self.newest(&scratch.path().join("copy"), dir, &needed).await
        };
        if self.must_choose(dir, &needed)? { copy().await } else { Ok(Vec::new()) }
    }

    async fn add_module(&self, spec: &Spec, config: &Config, is_locked: bool) -> Result<Vec<LockedProvider>> {
        let (args, scratch) = (self.args, tempfile::tempdir_in(self.context.image())?);
        let dir = scratch.path().join("root");
        fs::create_dir(&dir)?;
        match &spec.module {
            Module::Remote(address) => {
                self.fetch(address, &dir, config).await.context(Unfetched("the claim".to_owned()))?
            }
            Module::Inline(text) => fs::write(dir.join("main.tf"), text)?,
            Module::Local { .. } => {}
        }
        for (name, text) in &spec.files {
            file::write(&dir.join(name), text)?;
        }
        let needed =
            modules::install(scratch.path(), &Root::plain("root", "default"), args.engine, &config.modules).await?;
        let has_modules = dir.join(".terraform").exists();
        let add_providers = async {
            let must_choose = self.must_choose("of the claim", &needed)?;
            if is_locked && !args.base_providers {
                let lock = self.lock(scratch.path(), "root").await?;
                providers::install(&lock, args.engine, args.cache().as_ref(), &self.context.providers()).await?;
            }
            if must_choose && !is_locked { self.newest(scratch.path(), "root", &needed).await } else { Ok(Vec::new()) }
        };
        // The base image may have the providers, so the modules are kept either way.
        let newest = add_providers.await;
        remove(&dir.join(".terraform/providers"))?;
        remove(&dir.join(LOCK_FILE))?;
        if has_modules || matches!(spec.module, Module::Remote(_)) {
            let target = self.context.image().join(bake::modules_of(spec));
            target.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::rename(&dir, target)?;
        }
        newest
    }

    async fn fetch(&self, address: &str, dir: &Path, config: &Config) -> Result<()> {
        self.init(dir, &[&format!("-from-module={address}")]).await?;
        remove(&dir.join(".terraform"))?;
        modules::remove_git_data(dir)?;
        modules::require_fixed(address, dir, &config.modules)
    }

    fn must_choose(&self, root: &str, needed: &BTreeSet<Provider>) -> Result<bool> {
        require_allowed(root, needed, self.allowed)?;
        Ok(!self.args.base_providers && needed.iter().any(|it| self.has_choice(it)))
    }

    /// The Google provider has none, until a lock file brings a second version.
    fn has_choice(&self, provider: &Provider) -> bool {
        let mut packages = self.context.providers().packages().into_iter().chain(self.versions.packages.clone());
        *provider != Provider::new(IN_BASE) || packages.any(|it| Provider::new(&it.source) == *provider)
    }

    async fn newest(&self, files: &Path, dir: &str, needed: &BTreeSet<Provider>) -> Result<Vec<LockedProvider>> {
        let is_open = |provider: Provider| needed.contains(&provider) && self.has_choice(&provider);
        Ok(self.lock(files, dir).await?.providers.into_iter().filter(|it| is_open(Provider::new(&it.source))).collect())
    }

    async fn lock(&self, files: &Path, dir: &str) -> Result<LockFile> {
        self.init(&files.join(dir), &[]).await?;
        LockFile::of(files, dir)?.context("the engine locked no provider")
    }

    async fn init(&self, dir: &Path, flags: &[&str]) -> Result<()> {
        Ok(engine::run_aloud(engine::init(self.args.engine, dir, self.downloads.path()).args(flags)).await?)
    }
}

fn remove(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}
