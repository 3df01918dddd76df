//! The directory from which the broker's image is built.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use cellfence_formats::bake::{self, Bake};
use cellfence_formats::config::Root;
use clap::ValueEnum;
use derive_more::Display;
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;
use walkdir::WalkDir;

use super::engine::DEADLINE;
use super::providers::{MIRROR_DIR, Store};

/// The base image's `CELLFENCE_IMAGE_DIR`.
const IMAGE_DIR: &str = "/opt/cellfence";
/// The base image's copy of `images/check-roots`.
const CHECK_ROOTS: &str = "/usr/local/bin/cellfence-check-roots";
/// The mirror in the base image's `images/terraformrc`.
const BASE_MIRROR: &str = "/usr/local/share/cellfence/providers";
const PROVIDERS_DIR: &str = "providers";

#[derive(Clone, Copy, ValueEnum, Display)]
#[display(rename_all = "lowercase")]
pub enum Builder {
    Docker,
    Podman,
}

/// Holds nothing that means something to a Dockerfile or a command line.
#[derive(Clone, Display)]
pub struct ImageName(String);

impl FromStr for ImageName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_valid = text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.chars().all(|each| each.is_ascii_alphanumeric() || "._-/:@".contains(each));
        is_valid.then(|| Self(text.to_owned())).ok_or("expected an image, such as NAME:TAG or NAME@sha256:DIGEST")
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

    pub fn image(&self) -> PathBuf {
        self.0.path().join("image")
    }

    /// Apart from the commit's files, so that it is a layer of its own.
    pub fn providers(&self) -> Store {
        Store(self.0.path().join(PROVIDERS_DIR))
    }

    pub fn complete(&self, record: &Bake, base: &ImageName, roots: &BTreeSet<Root>) -> Result<()> {
        fs::write(self.image().join(bake::FILE_NAME), serde_json::to_string_pretty(record)? + "\n")?;
        make_readable(&self.image())?;
        let (providers, check, commit) = (self.complete_providers()?, check_command(roots), &record.commit);
        let dockerfile = format!(
            "FROM {base}\n{providers}COPY image/ {IMAGE_DIR}/\nRUN {check}\n\
             LABEL org.opencontainers.image.revision={commit}\n"
        );
        Ok(fs::write(self.0.path().join("Dockerfile"), dockerfile)?)
    }

    /// Returns the Dockerfile's lines that make the image's engine find the providers, if there are any.
    fn complete_providers(&self) -> io::Result<String> {
        let (Store(here), there) = (self.providers(), format!("{IMAGE_DIR}/{PROVIDERS_DIR}"));
        if !here.exists() {
            return Ok(String::new());
        }
        // With no `direct` block, a provider that the mirrors lack is an error and never a download.
        let mirror = |path: &str| format!("  filesystem_mirror {{\n    path = \"{path}\"\n  }}\n");
        let mirrors = mirror(&format!("{there}/{MIRROR_DIR}")) + &mirror(BASE_MIRROR);
        fs::write(here.join("terraformrc"), format!("provider_installation {{\n{mirrors}}}\n"))?;
        make_readable(&here)?;
        Ok(format!("COPY {PROVIDERS_DIR}/ {there}/\nENV TF_CLI_CONFIG_FILE={there}/terraformrc\n"))
    }

    pub fn keep_as(mut self, destination: &Path) -> Result<()> {
        fs::rename(&self.0, destination).with_context(|| format!("cannot write {}", destination.display()))?;
        self.0.disable_cleanup(true);
        Ok(())
    }

    /// With no network, so that the check of the roots shows that they need none.
    pub async fn build(&self, builder: Builder, tag: &ImageName) -> Result<()> {
        let mut build = Command::new(builder.to_string());
        build.args(["build", "--network=none", "--tag", &tag.0]).arg(self.0.path());
        build.stdin(Stdio::null()).stdout(io::stderr()).kill_on_drop(true);
        let ended = tokio::time::timeout(DEADLINE, build.status()).await;
        let ended = ended.with_context(|| format!("{builder} took more than {} s", DEADLINE.as_secs()))?;
        let status = ended.with_context(|| format!("cannot run {builder}; put it on PATH, or give --builder"))?;
        ensure!(status.success(), "{builder} failed ({status}); its reasons are above");
        Ok(())
    }
}

/// Each root follows its variables files.
fn check_command(roots: &BTreeSet<Root>) -> serde_json::Value {
    let checks: BTreeSet<Vec<_>> =
        roots.iter().map(|root| root.var_file_flags().chain([root.dir.clone()]).collect()).collect();
    json!([CHECK_ROOTS.to_owned()].into_iter().chain(checks.into_iter().flatten()).collect::<Vec<_>>())
}

/// In the image root owns the files and another user reads them, whatever the umask is here.
fn make_readable(dir: &Path) -> io::Result<()> {
    for entry in WalkDir::new(dir).into_iter().filter_entry(|entry| !entry.path_is_symlink()) {
        let entry = entry?;
        let is_executable = entry.file_type().is_dir() || entry.metadata()?.permissions().mode() & 0o100 != 0;
        fs::set_permissions(entry.path(), Permissions::from_mode(if is_executable { 0o755 } else { 0o644 }))?;
    }
    Ok(())
}
