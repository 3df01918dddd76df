//! Keeps each claim on its providers' versions from image to image, for as long as its module accepts them.

use std::collections::{BTreeMap, BTreeSet, btree_map::Entry};
use std::fs;

use anyhow::{Context, Result};
use cellfence_engine::command::Program;
use cellfence_formats::{file, provider::Provider, sources::version_numbers};
use cellfence_workspaces::claims;
use serde::{Deserialize, Serialize};

use crate::bake::context::BuildContext;
use crate::bake::lock_file::{self, LockFile, LockedProvider};
use crate::bake::providers::{self, MIRROR_DIR, Store};

/// It is among the providers, since the next bake gets only those.
const FILE_NAME: &str = "versions.json";

#[derive(Clone, Serialize, Deserialize)]
struct Choice {
    module: String,
    providers: Vec<LockedProvider>,
}

pub struct Versions {
    cache: Option<Store>,
    /// Those of the earlier image, before this bake adds to its cache.
    pub packages: Vec<LockedProvider>,
    /// By claim. `None` if the earlier image recorded nothing.
    earlier: Option<BTreeMap<String, Choice>>,
    chosen: BTreeMap<String, Choice>,
}

impl Versions {
    pub fn after(cache: Option<Store>) -> Result<Self> {
        let file = cache.as_ref().map(|it| it.0.join(FILE_NAME)).filter(|it| it.exists());
        let earlier = file.map(|it| anyhow::Ok(serde_json::from_slice(&fs::read(it)?)?)).transpose();
        let earlier = earlier.with_context(|| format!("cannot read {FILE_NAME} in --provider-cache; copy it again"))?;
        Ok(Self { packages: cache.iter().flat_map(Store::packages).collect(), cache, earlier, chosen: BTreeMap::new() })
    }

    /// Chooses a version of each provider for the claim, and adds it to the image.
    pub async fn choose(
        &mut self,
        claim: &str,
        module: &str,
        newest: &[LockedProvider],
        engine: Program,
        image: &Store,
    ) -> Result<()> {
        let providers = Vec::from_iter(newest.iter().map(|it| self.version_for(claim, module, it)));
        for provider in providers.iter().filter(|it| !is_in_base(it) && !image.packages().contains(it)) {
            let file = tempfile::NamedTempFile::new()?;
            let lock = LockFile { path: file.path().into(), text: provider.entry(), providers: vec![provider.clone()] };
            providers::install(&lock, engine, self.cache.as_ref(), image).await?;
        }
        self.chosen.insert(claim.to_owned(), Choice { module: module.to_owned(), providers });
        Ok(())
    }

    fn version_for(&self, claim: &str, module: &str, newest: &LockedProvider) -> LockedProvider {
        // A renamed claim is known by its module.
        let had = self.earlier.as_ref().and_then(|all| all.get(claim).or(all.values().find(|it| it.module == module)));
        let fits = |it: &&LockedProvider| {
            Provider::new(&it.source) == Provider::new(&newest.source) && newest.accepts(&it.version)
        };
        // An image without a record gave every claim the newest that it had.
        let unrecorded = self.packages.iter().filter(|_| self.earlier.is_none()).cloned();
        let at_hand = Vec::from_iter(unrecorded.chain(lock_file::in_base()));
        let kept = had.and_then(|it| it.providers.iter().find(fits));
        let kept = kept.or(at_hand.iter().filter(fits).max_by_key(|it| version_numbers(&it.version)));
        LockedProvider::new(&newest.source, &kept.unwrap_or(newest).version)
    }

    /// A claim that is gone, or that could not be baked this time, keeps what it had.
    pub fn write(mut self, context: &BuildContext, allowed: &BTreeSet<Provider>) -> Result<()> {
        let image = context.providers();
        for (claim, mut choice) in self.earlier.into_iter().flatten() {
            let (Entry::Vacant(place), Some(cache)) = (self.chosen.entry(claim), &self.cache) else { continue };
            choice.providers.retain(|it| {
                allowed.contains(&Provider::new(&it.source)) && (is_in_base(it) || self.packages.contains(it))
            });
            choice.providers.iter().filter(|it| !is_in_base(it)).try_for_each(|it| image.keep(cache, it))?;
            place.insert(choice);
        }
        self.chosen.retain(|_, it| !it.providers.is_empty());
        for (claim, choice) in &self.chosen {
            let path = context.image().join(claims::baked_lock_file(claim));
            file::write(&path, String::from_iter(choice.providers.iter().map(LockedProvider::entry)))?;
        }
        if image.0.exists() || !self.chosen.is_empty() {
            fs::create_dir_all(image.0.join(MIRROR_DIR))?;
            fs::write(image.0.join(FILE_NAME), serde_json::to_vec_pretty(&self.chosen)?)?;
        }
        Ok(())
    }
}

fn is_in_base(provider: &LockedProvider) -> bool {
    lock_file::in_base().any(|it| it == *provider)
}
