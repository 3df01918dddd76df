//! The one commit that a service's image was baked from.

use std::{env, fs, path::PathBuf};

use anyhow::Context;
use cellfence_formats::{
    bake::{self, Bake},
    config::{self, Config},
};
use cellfence_process::settings::variable;

use crate::workdir::{Workdir, copy_tree};

pub struct Image {
    /// Where `bake` put its files.
    pub dir: PathBuf,
    pub bake: Bake,
    pub config: Config,
    /// A copy of the commit's files, since Terraform writes its lock file beside a root's sources.
    pub checkout: PathBuf,
}

impl Image {
    /// Also claims the directory in which the service works.
    pub fn from_environment() -> anyhow::Result<(Self, Workdir)> {
        let dir = PathBuf::from(variable("CELLFENCE_IMAGE_DIR").as_deref().unwrap_or("/opt/cellfence"));
        let parent = variable("CELLFENCE_WORK_DIR").map_or_else(env::temp_dir, PathBuf::from);
        let workdir = Workdir::claim(&parent).context("cannot use CELLFENCE_WORK_DIR")?;
        let read = |path: PathBuf| {
            fs::read(&path).with_context(|| format!("cannot read {}, which `cellfence-ctl bake` adds", path.display()))
        };
        let bake = bake::read(&read(dir.join(bake::FILE_NAME))?)?;
        let original = dir.join(bake::CHECKOUT_DIR);
        let config = config::read(&read(original.join(config::FILE_NAME))?)?;
        let checkout = workdir.dir.path().join("checkout");
        copy_tree(&original, &checkout).context("cannot copy the checkout to CELLFENCE_WORK_DIR")?;
        Ok((Self { dir, bake, config, checkout }, workdir))
    }
}
