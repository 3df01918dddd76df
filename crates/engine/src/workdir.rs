//! The one directory in which plans and state may touch the disk.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::symlink,
    path::Path,
};

use rustix::fs::Mode;
use tempfile::TempDir;

const PREFIX: &str = "cellfence-work-";
const OWNER_FILE: &str = "owner";
const PROBE_BYTES: usize = 1 << 20;

/// Removed on drop. After a SIGKILL, the next process to claim one beside it removes it.
#[derive(Debug)]
pub struct Workdir {
    pub(crate) dir: TempDir,
    /// Locked for as long as this process lives.
    _owner: File,
}

impl Workdir {
    /// Also sets the process's umask to 077, which Terraform inherits.
    pub fn claim(parent: &Path) -> io::Result<Self> {
        rustix::process::umask(Mode::from_raw_mode(0o077));
        fs::create_dir_all(parent)?;
        for entry in fs::read_dir(parent)?.flatten() {
            let ours = entry.file_name().to_string_lossy().starts_with(PREFIX);
            if ours && File::open(entry.path().join(OWNER_FILE)).is_ok_and(|owner| owner.try_lock().is_ok()) {
                // A Terraform that outlived its broker may still write here; the next start tries again.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let dir = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent.canonicalize()?)?;
        // Locked before it gets its name, so that no other process takes the directory for abandoned.
        let owner = tempfile::NamedTempFile::new_in(&dir)?;
        owner.as_file().lock()?;
        let owner = owner.persist(dir.path().join(OWNER_FILE))?;
        Ok(Self { dir, _owner: owner })
    }

    /// A new directory of mode 0700, removed on drop.
    pub fn private_dir(&self) -> io::Result<TempDir> {
        tempfile::Builder::new().prefix("run-").tempdir_in(&self.dir)
    }

    /// Fails if the directory is gone, or cannot take another megabyte.
    pub fn probe(&self) -> io::Result<()> {
        tempfile::tempfile_in(&self.dir)?.write_all(&vec![0; PROBE_BYTES])
    }
}

pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        if kind.is_symlink() {
            symlink(fs::read_link(source)?, target)?;
        } else if kind.is_dir() {
            copy_tree(&source, &target)?;
        } else {
            io::copy(&mut File::open(source)?, &mut File::create(target)?)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_dead_owners_plans_are_removed_and_a_living_owners_are_not() {
        let parent = tempfile::tempdir().unwrap();
        let living = Workdir::claim(parent.path()).unwrap();
        let run = living.private_dir().unwrap();
        assert_eq!(run.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);

        let Workdir { dir, _owner: owner } = Workdir::claim(parent.path()).unwrap();
        let abandoned = dir.keep();
        fs::write(abandoned.join("fence.tfplan"), "plan").unwrap();
        drop(owner);

        let _next = Workdir::claim(parent.path()).unwrap();
        assert!(!abandoned.exists());
        assert!(run.path().exists());
    }
}
