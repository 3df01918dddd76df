//! Puts the providers that a lock file names into the image. The engine installs them, and so checks their checksums.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cellfence_core::inputs::LOCK_FILE;
use cellfence_engine::command::{Cause, Command, Error, Program};
use cellfence_formats::provider::Provider;
use cellfence_process::log;
use serde_json::{Map, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

use super::engine::{self, run_aloud};
use super::lock_file::{LockFile, LockedProvider};

/// Unpacked packages, laid out as a `filesystem_mirror`.
pub const MIRROR_DIR: &str = "mirror";
/// A lock file made on another platform knows this one's package only by its zip file. These are copies to which the
/// engine added the checksum of the unpacked package, once the zip file had passed.
const LOCKS_DIR: &str = "locks";
/// `HOST/NAMESPACE/NAME/VERSION/PLATFORM`.
const PACKAGE_DEPTH: usize = 5;

#[derive(Debug, thiserror::Error)]
#[error(
    "a provider could not be had; the engine's reasons are above. If the base image holds them all, give --base-providers"
)]
pub struct Unavailable;

/// The cache and the image have one layout, so an earlier image can serve as the cache.
pub struct Store(pub PathBuf);

impl Store {
    pub fn default_cache() -> Option<Self> {
        let directory = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let caches = directory("XDG_CACHE_HOME").or_else(|| Some(directory("HOME")?.join(".cache")))?;
        Some(Self(caches.join("cellfence/providers")))
    }

    /// Adds each provider of `earlier` that is wanted and that this store has in no version.
    pub fn keep_from(&self, earlier: &Store, is_wanted: impl Fn(&Provider) -> bool) -> io::Result<()> {
        let is_missing = |source: &str| !self.0.join(MIRROR_DIR).join(source).exists();
        let mut packages = earlier.packages();
        packages.retain(|it| is_wanted(&Provider::new(&it.source)) && is_missing(&it.source));
        packages.iter().try_for_each(|package| self.keep(earlier, package))
    }

    pub fn packages(&self) -> Vec<LockedProvider> {
        let mirror = self.0.join(MIRROR_DIR);
        let package = |entry: DirEntry| {
            let (source, version) = entry.path().strip_prefix(&mirror).ok()?.to_str()?.rsplit_once('/')?;
            Some(LockedProvider::new(source, version))
        };
        let versions =
            WalkDir::new(&mirror).follow_links(true).min_depth(PACKAGE_DEPTH - 1).max_depth(PACKAGE_DEPTH - 1);
        versions.into_iter().flatten().filter_map(package).collect()
    }

    /// Adds one of the packages of `earlier`.
    pub fn keep(&self, earlier: &Store, package: &LockedProvider) -> io::Result<()> {
        let [from, to] = [earlier, self].map(|it| it.0.join(MIRROR_DIR).join(&package.source).join(&package.version));
        if to.exists() { Ok(()) } else { copy_packages(&from, &to, 1) }
    }

    fn completed(&self, lock: &LockFile) -> PathBuf {
        self.0.join(LOCKS_DIR).join(format!("{:x}.hcl", Sha256::digest(&lock.text)))
    }

    fn add(&self, lock: &LockFile, installed: &Installation) -> io::Result<()> {
        copy_packages(&installed.path().join(".terraform/providers"), &self.0.join(MIRROR_DIR), PACKAGE_DEPTH)?;
        fs::create_dir_all(self.0.join(LOCKS_DIR))?;
        fs::copy(installed.lock_file(), self.completed(lock)).map(drop)
    }
}

/// Also gives the root's copy of the lock file the checksums with which the broker's `init` accepts the packages.
pub async fn install(lock: &LockFile, engine: Program, cache: Option<&Store>, image: &Store) -> Result<()> {
    let installed = match from_cache(lock, engine, cache).await? {
        Some(installed) => installed,
        None => {
            let installed = download(lock, engine).await?;
            if let Some(Err(cause)) = cache.map(|cache| cache.add(lock, &installed)) {
                log::line(&format!("Cannot keep the providers for the next bake ({cause}); give --provider-cache"));
            }
            installed
        }
    };
    image.add(lock, &installed).context("cannot copy the providers to the build context")?;
    // It may be a link to a file that other roots share.
    fs::remove_file(&lock.path)?;
    fs::copy(installed.lock_file(), &lock.path)?;
    Ok(())
}

/// `None` if a package is missing from the cache or fails its checksum.
async fn from_cache(lock: &LockFile, engine: Program, cache: Option<&Store>) -> Result<Option<Installation>> {
    let Some(cache) = cache.filter(|cache| cache.0.join(MIRROR_DIR).is_dir()) else { return Ok(None) };
    let installation = Installation::new(lock)?;
    if cache.completed(lock).is_file() {
        fs::copy(cache.completed(lock), installation.lock_file())?;
    }
    let mirror = std::path::absolute(cache.0.join(MIRROR_DIR))?;
    match installation.init(engine).arg("-plugin-dir").arg(mirror).run().await {
        Ok(()) => Ok(Some(installation)),
        Err(Error::Failed { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

async fn download(lock: &LockFile, engine: Program) -> Result<Installation> {
    let installation = Installation::new(lock)?;
    match run_aloud(installation.init(engine)).await {
        Ok(()) => Ok(installation),
        Err(Error::Failed { cause: Cause::WrongChecksum, .. }) => bail!(
            "a provider fails its checksum. If your mirror is unpacked and the lock file is from another platform, run \
             `{engine} providers lock -platform=linux_amd64` and commit the result. If not, do not trust the package"
        ),
        Err(Error::Failed { .. }) => bail!(Unavailable),
        Err(error) => Err(error.into()),
    }
}

/// A root that requires the locked providers and nothing else, so that only they are downloaded.
struct Installation(TempDir);

impl Installation {
    fn new(lock: &LockFile) -> Result<Self> {
        let installation = Self(tempfile::tempdir().context("cannot make a temporary directory")?);
        let required: Map<_, _> = (lock.providers.iter().enumerate())
            .map(|(index, it)| (format!("locked{index}"), json!({"source": it.source, "version": it.version})))
            .collect();
        let root = json!({"terraform": {"required_providers": required}});
        fs::write(installation.path().join("main.tf.json"), root.to_string())?;
        fs::write(installation.lock_file(), &lock.text)?;
        fs::create_dir(installation.path().join("cache"))?;
        Ok(installation)
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn lock_file(&self) -> PathBuf {
        self.path().join(LOCK_FILE)
    }

    fn init(&self, engine: Program) -> Command {
        // The engine can be set to take packages from its own cache unchecked, so it gets an empty one.
        engine::init(engine, self.path(), &self.path().join("cache"))
    }
}

/// The packages lie `depth` below `from`. Each replaces an earlier copy whole, so that a damaged cache heals.
fn copy_packages(from: &Path, to: &Path, depth: usize) -> io::Result<()> {
    // The engine links to a local package in place of copying it.
    for entry in WalkDir::new(from).follow_links(true).min_depth(depth) {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            if copy.exists() {
                fs::remove_dir_all(&copy)?;
            }
            fs::create_dir_all(copy)?;
        } else if entry.depth() > depth {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}
