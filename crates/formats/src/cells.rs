//! Which roots hold cells, and which of their groups are cells, going by `cellfence.toml`.

use std::{collections::BTreeSet, fs, path::Path};

use cellfence_core::{
    CellId, PLACEHOLDER,
    fences::plan::{Groups, ZONAL_GROUP, hold_back::without_keys, is_group_address},
    id_in,
};

use crate::{
    config::{self, Config, Root},
    root::{self, StateLocation},
};

/// A configuration that misses the cells, and so would let every plan pass.
#[derive(Debug, thiserror::Error)]
pub enum Miss {
    #[error(
        "{file}: {address} is no Terraform address of a group or a machine; write it as `terraform state list` \
         prints it, such as '{ZONAL_GROUP}.cell[\"{{cell}}\"]'"
    )]
    NoAddress { file: String, address: String },
    #[error(
        "{file} names no cell of the plan's root, whose groups are at addresses such as {example}; correct \
         group_address, or give another --config. A root that has no cells needs no guard"
    )]
    NoCell { file: String, example: String },
}

/// The addresses that the configuration gives to cells.
pub struct CellAddresses {
    named: BTreeSet<String>,
    /// The address of any other cell, with the placeholder for its id.
    shared: Option<String>,
}

impl CellAddresses {
    pub fn of(config: &Config) -> Result<Self, config::Error> {
        let named = config.named_cells().into_iter().map(|cell| config.target(&cell).map(|it| it.address));
        Ok(Self { named: named.collect::<Result<_, _>>()?, shared: config.shared_address().map(str::to_owned) })
    }

    pub fn contains(&self, address: &str) -> bool {
        self.named.contains(address) || self.is_shared(address)
    }

    fn is_shared(&self, address: &str) -> bool {
        let fits = |it: &str| if it.contains(PLACEHOLDER) { id_in(it, address).is_some() } else { it == address };
        self.shared.as_deref().is_some_and(fits)
    }

    /// For the plan of a root that has cells. `file` is the configuration's.
    pub fn expect_in(&self, groups: &Groups, file: &Path) -> Result<(), Miss> {
        let file = file.display().to_string();
        // `[{cell}]` without quotes is right where the ids are the numbers of a `count`.
        let is_seen = groups.addresses().any(|address| self.is_shared(address));
        let mut written = self.named.iter().chain(self.shared.iter().filter(|_| !is_seen));
        if let Some(address) = written.find(|it| !is_group_address(&it.replace(PLACEHOLDER, "id"))) {
            return Err(Miss::NoAddress { file, address: address.clone() });
        }
        let Some(example) = groups.addresses().next() else { return Ok(()) };
        let named = self.named.iter().map(|address| without_keys(address)).collect();
        let resources = Self { named, shared: self.shared.as_deref().map(without_keys) };
        let has_one = groups.addresses().any(|address| self.contains(address))
            || groups.without_instances().any(|resource| resources.contains(resource));
        if has_one { Ok(()) } else { Err(Miss::NoCell { file, example: example.to_owned() }) }
    }
}

/// Whether a root is one of cells. Of several answers, the greatest holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holds {
    No,
    /// The files do not say where some cells' state is.
    Perhaps,
    Yes,
}

/// A root that somebody wants to plan.
pub struct Planned<'a> {
    pub checkout: &'a Path,
    /// `None` if its sources are not in the repository.
    pub dir: Option<&'a str>,
    pub state: &'a StateLocation,
}

impl Planned<'_> {
    pub fn holds_cells(&self, config: &Config) -> Holds {
        if self.dir.is_some_and(|dir| config.root_at(dir).is_some()) {
            return Holds::Yes;
        }
        let guessed = config.root_pattern().map(|pattern| self.guess_cells(&pattern)).unwrap_or_default();
        let guessed = guessed.into_iter().filter_map(|cell| Some(config.target(&cell).ok()?.root));
        let Ok(listed) = config.roots() else { return Holds::Perhaps };
        let roots = guessed.filter(|root| self.checkout.join(&root.dir).is_dir()).chain(listed);
        roots.map(|root| self.is(&root)).max().unwrap_or(Holds::No)
    }

    /// By its directory or by its state.
    pub fn is(&self, root: &Root) -> Holds {
        if self.dir.is_some_and(|dir| is_same_dir(dir, &root.dir)) {
            return Holds::Yes;
        }
        match root::state_location(self.checkout, root) {
            Ok(state) if state == *self.state => Holds::Yes,
            // A prefix that is no literal reads as none.
            Ok(state) if !state.prefix.is_empty() || state.bucket != self.state.bucket => Holds::No,
            _ if root.workspace != self.state.workspace => Holds::No,
            _ => Holds::Perhaps,
        }
    }

    /// The cells that no table lists, and whose root this could be.
    fn guess_cells(&self, pattern: &Root) -> BTreeSet<CellId> {
        let StateLocation { bucket, prefix, workspace } = self.state;
        let mut names = vec![bucket.clone(), prefix.clone(), workspace.clone()];
        if let Some((before, _)) = pattern.dir.split_once(PLACEHOLDER) {
            let parent = self.checkout.join(before.rsplit_once('/').map_or("", |(parent, _)| parent));
            let entries = fs::read_dir(parent).into_iter().flatten().flatten();
            names.extend(entries.filter_map(|entry| entry.file_name().into_string().ok()));
        }
        let patterns = pattern.backend.values().chain([&pattern.dir, &pattern.workspace]);
        let found = patterns.flat_map(|pattern| names.iter().flat_map(|name| ids_in(pattern, name)));
        // Where only the variables differ by cell, any id leads to the state.
        found.chain("any".parse()).collect()
    }
}

pub(crate) fn is_same_dir(one: &str, other: &str) -> bool {
    let is_step = |part: &&str| !["", "."].contains(part);
    one.split('/').filter(is_step).eq(other.split('/').filter(is_step))
}

/// The ids that make some part of the path `pattern` into some part of `path`.
pub(crate) fn ids_in(pattern: &str, path: &str) -> Vec<CellId> {
    pattern.split('/').flat_map(|pattern| path.split('/').filter_map(|part| id_in(pattern, part))).collect()
}
