//! What one commit says about fencing: its configuration, and the variables files of each root that is asked about.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use cellfence_core::CellId;
use cellfence_formats::config::{self, Config, Root};
use cellfence_formats::{root, tfvars};

use super::{File, Tree};

pub struct Committed {
    pub tree: Tree,
    pub config: Config,
    pub config_file: File,
    roots: BTreeMap<Root, FenceSet>,
}

#[derive(Clone, Default)]
pub struct FenceSet {
    pub cells: BTreeSet<String>,
    /// The file whose value wins, or else the last one that Terraform reads; with the name that it is read by.
    pub file: Option<(String, File)>,
}

/// The commit lacks a file or directory that is needed.
#[derive(Debug, thiserror::Error)]
#[error("the commit has no {0}")]
pub struct Missing(String);

impl Committed {
    pub async fn read(mut tree: Tree) -> anyhow::Result<Self> {
        let file = tree.file(config::FILE_NAME, config::MAX_BYTES).await?;
        let config_file = file.ok_or_else(|| Missing(config::FILE_NAME.to_owned()))?;
        Ok(Self { tree, config: config::read(&config_file.bytes)?, config_file, roots: BTreeMap::new() })
    }

    /// The fence set of the root that declares `cell`.
    pub async fn fence_set(&mut self, cell: &CellId) -> anyhow::Result<&FenceSet> {
        let root = self.config.target(cell)?.root;
        if !self.roots.contains_key(&root) {
            let set = read_fence_set(&mut self.tree, &root).await?;
            self.roots.insert(root.clone(), set);
        }
        Ok(&self.roots[&root])
    }

    pub async fn lists(&mut self, cell: &CellId) -> anyhow::Result<bool> {
        Ok(self.fence_set(cell).await?.cells.contains(cell.as_str()))
    }
}

async fn read_fence_set(tree: &mut Tree, root: &Root) -> anyhow::Result<FenceSet> {
    let names = tree.names(&root.dir).await?.ok_or_else(|| Missing(root.dir.clone()))?;
    let (mut winner, mut last) = (None, None);
    for name in root::variables_files(&names, &root.var_files) {
        let path = format!("{}/{name}", root.dir);
        let file = tree.file(&path, tfvars::MAX_BYTES).await?.ok_or(Missing(path))?;
        let cells =
            tfvars::fence_set(name, &file.bytes, &root.fence_set_variable).with_context(|| file.path.clone())?;
        let file = Some((name.clone(), file));
        match cells {
            Some(cells) => winner = Some(FenceSet { cells, file }),
            None => last = file,
        }
    }
    Ok(winner.unwrap_or(FenceSet { cells: BTreeSet::new(), file: last }))
}
