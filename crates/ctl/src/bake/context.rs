//! The directory from which the broker's image is built.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, io};

use anyhow::{Context, Result, ensure};
use cellfence_formats::bake::{self, Bake};
use clap::ValueEnum;
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;

use super::program;

/// The base image's `CELLFENCE_IMAGE_DIR`.
const IMAGE_DIR: &str = "/opt/cellfence";
/// The base image's copy of `images/check-roots`.
const CHECK_ROOTS: &str = "/usr/local/bin/cellfence-check-roots";

#[derive(Clone, Copy, ValueEnum)]
pub enum Builder {
    Docker,
    Podman,
}

/// Holds nothing that means something to a Dockerfile or a command line.
#[derive(Clone)]
pub struct ImageName(String);

impl FromStr for ImageName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.chars().all(|each| each.is_ascii_alphanumeric() || "._-/:@".contains(each));
        is_valid.then(|| Self(text.to_owned())).ok_or("expected an image, such as NAME:TAG or NAME@sha256:DIGEST")
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Removed on drop, so that a refused bake leaves nothing that could be built.
pub struct BuildContext(TempDir);

impl BuildContext {
    /// Made beside `destination`, if there is one, so that it can be renamed to it.
    pub fn new(destination: Option<&Path>) -> Result<Self> {
        let mut parent = std::env::temp_dir();
        if let Some(destination) = destination {
            let is_free = !destination.exists() || fs::read_dir(destination).is_ok_and(|mut it| it.next().is_none());
            ensure!(is_free, "{} is in use; give --context-only a new or empty directory", destination.display());
            parent = std::path::absolute(destination)?;
            parent.pop();
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix("cellfence-bake-").permissions(Permissions::from_mode(0o700));
        let made = fs::create_dir_all(&parent).and_then(|()| builder.tempdir_in(&parent));
        made.map(Self).with_context(|| format!("cannot make a directory in {}", parent.display()))
    }

    pub fn checkout(&self) -> PathBuf {
        self.image().join(bake::CHECKOUT_DIR)
    }

    fn image(&self) -> PathBuf {
        self.0.path().join("image")
    }

    pub fn complete(&self, record: &Bake, base: &ImageName, roots: &BTreeSet<String>) -> Result<()> {
        fs::write(self.image().join(bake::FILE_NAME), serde_json::to_string_pretty(record)? + "\n")?;
        make_readable(&self.image())?;
        let check = json!([CHECK_ROOTS].into_iter().chain(roots.iter().map(String::as_str)).collect::<Vec<_>>());
        let commit = &record.commit;
        let dockerfile = format!(
            "FROM {base}\nCOPY image/ {IMAGE_DIR}/\nRUN {check}\nLABEL org.opencontainers.image.revision={commit}\n"
        );
        Ok(fs::write(self.0.path().join("Dockerfile"), dockerfile)?)
    }

    pub fn keep_as(mut self, destination: &Path) -> Result<()> {
        fs::rename(&self.0, destination).with_context(|| format!("cannot write {}", destination.display()))?;
        self.0.disable_cleanup(true);
        Ok(())
    }

    /// With no network, so that the check of the roots shows that they need none.
    pub async fn build(&self, builder: Builder, tag: &ImageName) -> Result<()> {
        let mut build = Command::new(match builder {
            Builder::Docker => "docker",
            Builder::Podman => "podman",
        });
        program::run(build.args(["build", "--network=none", "--tag", &tag.0]).arg(self.0.path()), "--builder").await
    }
}

/// In the image root owns the files and another user reads them, whatever the umask is here.
fn make_readable(path: &Path) -> io::Result<()> {
    let metadata = path.symlink_metadata()?;
    if metadata.is_symlink() {
        return Ok(());
    }
    let is_executable = metadata.is_dir() || metadata.permissions().mode() & 0o100 != 0;
    fs::set_permissions(path, Permissions::from_mode(if is_executable { 0o755 } else { 0o644 }))?;
    if metadata.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| make_readable(&entry?.path()))?;
    }
    Ok(())
}
