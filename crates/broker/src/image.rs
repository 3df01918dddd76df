//! The one commit that this broker was baked from.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use cellfence_core::{CellId, next::Scope};
use cellfence_engine::workdir::Workdir;
use cellfence_formats::{
    bake::{self, Bake},
    config::{self, Config},
    root,
};

pub(crate) struct Image {
    pub bake: Bake,
    pub config: Config,
    /// A private copy of the commit's files.
    pub checkout: PathBuf,
}

impl Image {
    /// Fails unless every cell that the configuration names could be fenced with it.
    pub(crate) fn load(dir: &Path, workdir: &Workdir) -> anyhow::Result<Self> {
        let read = |path: PathBuf| {
            fs::read(&path).with_context(|| format!("cannot read {}, which `cellfence-ctl bake` adds", path.display()))
        };
        let bake = bake::read(&read(dir.join(bake::FILE_NAME))?)?;
        let original = dir.join(bake::CHECKOUT_DIR);
        let config = config::read(&read(original.join(config::FILE_NAME))?)?;
        let checkout = workdir.copy_of(&original).context("cannot copy the checkout to CELLFENCE_WORK_DIR")?;
        for cell in config.named_cells() {
            let target = config.target(&cell)?;
            root::fence_set(&checkout, &target.root)?;
            root::state_location(&checkout, &target.root)?;
        }
        Ok(Self { bake, config, checkout })
    }

    /// A cell whose root cannot be read is not named in the configuration, so it has no role and is refused.
    pub(crate) fn scope(&self, cell: &CellId) -> Scope {
        let target = self.config.target(cell).ok();
        let fence_set = target.as_ref().and_then(|target| root::fence_set(&self.checkout, &target.root).ok());
        let variable = target.as_ref().map_or("the fence set", |target| &target.root.fence_set_variable);
        Scope {
            environment: self.config.environment.clone(),
            commit: self.bake.commit.clone(),
            role: self.config.incident.role(cell),
            in_fence_set: fence_set.as_ref().is_some_and(|set| set.cells.contains(cell.as_str())),
            fence_set_place: match fence_set.and_then(|set| set.file) {
                Some(file) => format!("{variable} in {file}"),
                None => variable.to_owned(),
            },
            policy: target.as_ref().map(|target| target.policy).unwrap_or_default(),
        }
    }
}
