//! A git checkout: whether it is clean, at which commit it is, and what a commit holds.

mod committed;
mod export;
mod git;
mod lfs;
mod tree;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::bail;
use cellfence_core::{Check, Commit, Reason};

pub use self::committed::{Committed, Missing};
pub use self::export::export;
use self::git::{DEADLINE, Git, within};
pub use self::tree::{File, Tree};

const PATHS_SHOWN: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    /// The top of the work tree.
    pub root: PathBuf,
    pub head: Commit,
    /// How many paths are modified, staged, untracked, or hidden from `git status`. Ignored files do not count,
    /// nor does the content that a committed Git LFS pointer names.
    pub dirty_count: usize,
    /// The first few of them.
    pub dirty_paths: Vec<String>,
}

impl Checkout {
    /// Looks at the work tree that holds `path`, submodules included.
    pub async fn inspect(path: &Path) -> anyhow::Result<Self> {
        let inspect = async {
            let root = top_of(path).await?;
            let git = Git::open(&root)?;
            let head = String::from_utf8_lossy(&git.line(&["rev-parse", "--verify", "HEAD"]).await?).parse()?;
            let mut checkout = Self { root: root.clone(), head, dirty_count: 0, dirty_paths: Vec::new() };
            let mut trees = vec![root];
            while let Some(tree) = trees.pop() {
                trees.extend(checkout.add_changes_in(&tree).await?);
            }
            Ok(checkout)
        };
        within(DEADLINE, inspect).await?
    }

    /// The checks that this is `commit` and nothing else.
    pub fn checks(&self, commit: &Commit) -> Vec<Check> {
        let observed = match self.dirty_count - self.dirty_paths.len() {
            _ if self.dirty_count == 0 => "clean".to_owned(),
            0 => format!("changed or untracked: {}", self.dirty_paths.join(", ")),
            more => format!("changed or untracked: {} and {more} more", self.dirty_paths.join(", ")),
        };
        vec![
            Check::equal("checkout commit", Reason::CheckoutElsewhere, commit, &self.head),
            Check::new("checkout", Reason::DirtyCheckout, "clean", observed, self.dirty_count == 0),
        ]
    }

    /// Returns the tree's submodules. Left to git, they would be entered with their own filters switched on.
    async fn add_changes_in(&mut self, tree: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let git = Git::open(tree)?.without_filters().await?;
        let status =
            ["status", "--porcelain=2", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty"];
        let mut edited = Vec::new();
        git.records(&status, |entry| match StatusEntry::parse(entry) {
            Some(StatusEntry { path, edited_from: Some(blob) }) => edited.push((tree.join(path), blob.to_owned())),
            Some(StatusEntry { path, .. }) => self.add(&tree.join(path)),
            None => {}
        })
        .await?;
        for (path, blob) in edited {
            if !lfs::is_content_of(&blob, path.clone()).await {
                self.add(&path);
            }
        }

        let mut submodules = Vec::new();
        git.records(&["ls-files", "-z", "-v", "--stage"], |entry| {
            // "H 100644 OBJECT 0\tPATH". A lower-case tag is assume-unchanged, and S is skip-worktree.
            let path = tree.join(OsStr::from_bytes(entry.splitn(2, |byte| *byte == b'\t').nth(1).unwrap_or_default()));
            match entry {
                [b'a'..=b'z', ..] => self.add(&path),
                [b'S', ..] if path.symlink_metadata().is_ok() => self.add(&path),
                _ if entry.starts_with(b"H 160000") && !path.is_symlink() && path.join(".git").exists() => {
                    submodules.push(path);
                }
                _ => {}
            }
        })
        .await?;
        Ok(submodules)
    }

    fn add(&mut self, path: &Path) {
        self.dirty_count += 1;
        if self.dirty_paths.len() < PATHS_SHOWN {
            self.dirty_paths.push(path.strip_prefix(&self.root).unwrap_or(path).display().to_string());
        }
    }
}

/// A record of `git status --porcelain=2`.
struct StatusEntry<'a> {
    path: &'a OsStr,
    /// The committed blob, if nothing differs but the content in the work tree.
    edited_from: Option<&'a str>,
}

impl<'a> StatusEntry<'a> {
    /// `None` for a header.
    fn parse(record: &'a [u8]) -> Option<Self> {
        let count = match record.first()? {
            b'#' => return None,
            b'1' => 9,
            b'u' => 11,
            _ => 2,
        };
        let fields: Vec<_> = record.splitn(count, |byte| *byte == b' ').collect();
        let edited_from = match fields[..] {
            [b"1", b".M", b"N...", _, old_mode, mode, _, blob, _] if mode == old_mode => str::from_utf8(blob).ok(),
            _ => None,
        };
        Some(Self { path: OsStr::from_bytes(fields.last()?), edited_from })
    }
}

/// The address of the remote `origin`, if the checkout at `path` has one.
pub async fn origin(path: &Path) -> Option<String> {
    let git = Git::open(path).ok()?;
    String::from_utf8(git.line(&["config", "--get", "remote.origin.url"]).await.ok()?).ok()
}

/// The remote's default branch, or else the usual one if it exists, or else the one that is checked out.
pub async fn default_branch(path: &Path) -> Option<String> {
    let git = Git::open(path).ok()?;
    let ask = async |arguments: &[&str]| String::from_utf8(git.line(arguments).await.ok()?).ok();
    if let Some(remote) = ask(&["symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"]).await {
        return remote.strip_prefix("refs/remotes/origin/").map(str::to_owned);
    }
    for usual in ["main", "master"] {
        if ask(&["rev-parse", "--quiet", "--verify", &format!("refs/heads/{usual}")]).await.is_some() {
            return Some(usual.to_owned());
        }
    }
    ask(&["symbolic-ref", "--quiet", "--short", "HEAD"]).await
}

async fn top_of(path: &Path) -> anyhow::Result<PathBuf> {
    if !path.is_dir() {
        bail!("there is no such directory");
    }
    Ok(PathBuf::from(OsStr::from_bytes(&Git::open(path)?.line(&["rev-parse", "--show-toplevel"]).await?)))
}
