//! A private copy of the checkout, in which Terraform may write.
//!
//! Directories are made anew, and each file is a link to the original, so a large checkout costs little. A file is
//! changed only by replacing its link.

use std::fs;
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use cellfence_core::inputs::LOCK_FILE;
use tempfile::TempDir;

const MAX_ENTRIES: usize = 1_000_000;
const LEFT_OUT: [&str; 2] = [".git", ".terraform"];
/// Large, and holding no Terraform that needs an edit, so one link stands for all of it.
const LINKED_WHOLE: &str = "node_modules";

pub(super) struct CheckoutCopy {
    pub top: PathBuf,
    _owner: TempDir,
}

impl CheckoutCopy {
    pub fn of(checkout: &Path) -> io::Result<Self> {
        let owner =
            tempfile::Builder::new().prefix("cellfence-").permissions(fs::Permissions::from_mode(0o700)).tempdir()?;
        let (checkout, top) = (checkout.canonicalize()?, owner.path().canonicalize()?);
        let (mut waiting, mut entries) = (vec![PathBuf::new()], 0);
        while let Some(dir) = waiting.pop() {
            for entry in fs::read_dir(checkout.join(&dir))? {
                let entry = entry?;
                let (name, original, kind) = (entry.file_name(), entry.path(), entry.file_type()?);
                let copy = top.join(&dir).join(&name);
                entries += 1;
                if entries > MAX_ENTRIES {
                    return Err(io::Error::other(format!("it has over {MAX_ENTRIES} files")));
                }
                // A root's own tests would run with real providers.
                let is_test = [".tftest.", ".tofutest."].iter().any(|it| name.to_string_lossy().contains(it));
                if is_test || original == top || LEFT_OUT.iter().any(|it| name == *it) {
                    continue;
                }
                if name == LOCK_FILE && original.is_file() {
                    fs::copy(&original, &copy)?;
                } else if kind.is_dir() && name != LINKED_WHOLE && fs::read_dir(&original).is_ok() {
                    fs::create_dir(&copy)?;
                    waiting.push(dir.join(&name));
                } else if kind.is_symlink() && original.is_dir() {
                    let real = original.canonicalize()?;
                    symlink(real.strip_prefix(&checkout).map_or(real.clone(), |inside| top.join(inside)), &copy)?;
                } else {
                    symlink(&original, &copy)?;
                }
            }
        }
        Ok(Self { top, _owner: owner })
    }

    /// Where a directory really is. Fails if a link leads out of the copy, since nothing there may be changed.
    pub fn dir(&self, dir: &Path) -> io::Result<PathBuf> {
        let real = self.top.join(dir).canonicalize()?;
        let outside = || io::Error::other(format!("{} leads out of the repository", dir.display()));
        real.starts_with(&self.top).then_some(real).ok_or_else(outside)
    }

    pub fn write(&self, file: &Path, text: &str) -> io::Result<()> {
        let path = self.dir(file.parent().unwrap_or(Path::new("")))?.join(file.file_name().unwrap_or_default());
        if path.symlink_metadata().is_ok() {
            fs::remove_file(&path)?;
        }
        fs::write(path, text)
    }
}
