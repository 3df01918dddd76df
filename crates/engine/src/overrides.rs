//! Override files that make Terraform ignore pending changes.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use cellfence_core::fences::plan::hold_back::{Block, Ignore};
use cellfence_formats::root::ModuleManifest;
use serde_json::json;

/// Terraform applies override files in the order of their names, and ours must come after the root's own.
const FILE_NAME: &str = "zzzz_cellfence_override.tf.json";

/// Writes one file into each module that has such a block. `root` lies in `copy`, and nothing is written outside that.
pub(crate) fn write(
    copy: &Path,
    root: &Path,
    manifest: &ModuleManifest,
    blocks: &BTreeMap<Block, Ignore>,
) -> io::Result<()> {
    let mut modules: BTreeMap<PathBuf, BTreeMap<(&str, &str), &Ignore>> = BTreeMap::new();
    for (block, ignore) in blocks {
        let called = manifest.modules.iter().find(|module| module.key == block.module);
        let dir = called.map_or(root.to_owned(), |module| root.join(&module.dir)).canonicalize()?;
        if !dir.starts_with(copy.canonicalize()?) {
            return Err(io::Error::other(format!("the module {} is outside the checkout", block.module)));
        }
        // Two calls may share one directory. The group's list then wins over `all`, which would hide its size.
        let chosen = modules.entry(dir).or_default().entry((&block.kind, &block.name)).or_insert(ignore);
        *chosen = ignore.max(chosen);
    }
    for (dir, resources) in modules {
        let mut file = json!({});
        for ((kind, name), ignore) in resources {
            file["resource"][kind][name]["lifecycle"]["ignore_changes"] = match ignore {
                Ignore::All => json!("all"),
                // An empty list leaves the root's own in force.
                Ignore::Attributes(names) => json!(names),
            };
        }
        fs::write(dir.join(FILE_NAME), file.to_string())?;
    }
    Ok(())
}
