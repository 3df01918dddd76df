//! The one commit that a service's image was baked from.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use cellfence_formats::{
    bake::{self, Bake},
    config::{self, Config},
};

use crate::workdir::Workdir;

pub struct Image {
    pub bake: Bake,
    pub config: Config,
    /// A private copy of the commit's files.
    pub checkout: PathBuf,
}

impl Image {
    pub fn load(dir: &Path, workdir: &Workdir) -> anyhow::Result<Self> {
        let read = |path: PathBuf| {
            fs::read(&path).with_context(|| format!("cannot read {}, which `cellfence-ctl bake` adds", path.display()))
        };
        let bake = bake::read(&read(dir.join(bake::FILE_NAME))?)?;
        let original = dir.join(bake::CHECKOUT_DIR);
        let config = config::read(&read(original.join(config::FILE_NAME))?)?;
        let checkout = workdir.copy_of(&original).context("cannot copy the checkout to CELLFENCE_WORK_DIR")?;
        Ok(Self { bake, config, checkout })
    }
}
