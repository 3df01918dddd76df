//! The files of one module, merged as Terraform merges them.

use std::path::{Path, PathBuf};

use super::{
    CELL_TYPES, Error, Place, Program, file_names, is_source, json,
    outline::{self, Attribute, Block},
    read_text,
};

const MAX_BYTES: usize = 32 << 20;

pub(super) struct Module {
    /// Every block, inside one that has no kind.
    pub top: Block,
    pub files: Vec<PathBuf>,
    /// False if one of its files could not be read.
    pub is_whole: bool,
}

impl Module {
    pub fn find(&self, kind: &str, name: &str) -> Option<&Block> {
        self.top.blocks.iter().find(|block| block.kind == kind && block.name() == name)
    }

    pub fn local(&self, name: &str) -> Option<&Attribute> {
        self.top.all("locals").rev().find_map(|block| block.get(name))
    }

    /// And plain machines.
    pub fn groups(&self) -> impl Iterator<Item = &Block> {
        self.top.all("resource").filter(|it| CELL_TYPES.contains(&it.first_label()))
    }

    /// The `backend` or `cloud` block that counts.
    pub fn backend(&self) -> Option<&Block> {
        self.settings().rfind(|it| it.kind == "backend" || it.kind == "cloud")
    }

    /// The blocks inside `terraform` blocks, overrides last.
    pub fn settings(&self) -> impl DoubleEndedIterator<Item = &Block> {
        self.top.all("terraform").flat_map(|block| &block.blocks)
    }
}

/// Reads the files of one root, and counts them against its limits.
pub(super) struct Reader<'a> {
    pub checkout: &'a Path,
    program: Program,
    bytes: usize,
    items: usize,
}

impl<'a> Reader<'a> {
    pub fn new(checkout: &'a Path, program: Program) -> Self {
        Self { checkout, program, bytes: 0, items: 0 }
    }

    /// Passes over each file that cannot be read, and adds the cause to `faults`.
    pub fn module(&mut self, dir: &Path, faults: &mut Vec<Error>) -> Result<Module, Error> {
        let all = file_names(self.checkout, dir)?;
        let mut names: Vec<&String> = all.iter().filter(|name| is_source(name) && self.loads(name, &all)).collect();
        names.retain(|name| !self.checkout.join(dir).join(name).is_dir());
        names.sort_by_key(|name| is_override(name));
        let mut module =
            Module { top: Block::new("", Vec::new(), Place::file(dir)), files: Vec::new(), is_whole: true };
        for name in names {
            let file = dir.join(name);
            let Ok(outline) = self.outline(&file, json::source).map_err(|fault| faults.push(fault)) else {
                module.is_whole = false;
                continue;
            };
            for block in outline.blocks {
                let replaces = is_override(name) && !block.labels.is_empty();
                let alias = |block: &Block| block.get("alias").and_then(Attribute::string);
                let is_same =
                    |it: &&mut Block| it.kind == block.kind && it.labels == block.labels && alias(it) == alias(&block);
                match replaces.then(|| module.top.blocks.iter_mut().find(is_same)).flatten() {
                    Some(original) => {
                        original.attributes.retain(|it| block.get(&it.name).is_none());
                        original.attributes.extend(block.attributes);
                        original.blocks.extend(block.blocks);
                    }
                    None => module.top.blocks.push(block),
                }
            }
            module.files.push(file);
        }
        Ok(module)
    }

    pub fn variables(&mut self, file: &Path) -> Result<Vec<Attribute>, Error> {
        Ok(self.outline(file, json::variables)?.attributes)
    }

    /// To OpenTofu, `x.tofu` hides `x.tf`.
    fn loads(&self, name: &str, all: &[String]) -> bool {
        let (stem, json) = name.strip_suffix(".json").map_or((name, ""), |stem| (stem, ".json"));
        match (stem.strip_suffix(".tf"), self.program) {
            (tf, Program::Terraform) => tf.is_some(),
            (tf, Program::Tofu) => tf.is_none_or(|stem| !all.contains(&format!("{stem}.tofu{json}"))),
        }
    }

    fn outline(&mut self, file: &Path, json: fn(&Path, &str) -> Result<Block, Error>) -> Result<Block, Error> {
        let text = read_text(self.checkout, file)?;
        self.bytes += text.len();
        if self.bytes > MAX_BYTES {
            let cause = format!("with the files before it, is larger than {} MiB; split the root", MAX_BYTES >> 20);
            return Err(Error { place: Place::file(file), cause });
        }
        if is_json(file) { json(file, &text) } else { outline::read(file, &text, &mut self.items) }
    }
}

pub(super) fn is_json(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "json")
}

pub(super) fn is_override(name: &str) -> bool {
    let name = name.trim_end_matches(".json");
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    stem == "override" || stem.ends_with("_override")
}
