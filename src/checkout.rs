//! Is this checkout clean, and at which commit?
//!
//! The action runs as root on a checkout that belongs to the runner. So git is told to trust the owner, and in return
//! to write nothing, fetch nothing, and run none of the programs that the repository's configuration names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use cellfence_core::{Check, Commit, Reason};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::Command;

const DEADLINE: Duration = Duration::from_secs(60);
const PATHS_SHOWN: usize = 5;
const MAX_STDERR_BYTES: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    /// The top of the work tree.
    pub root: PathBuf,
    pub head: Commit,
    /// How many paths are modified, staged, untracked, or hidden from `git status`. Ignored files do not count.
    pub dirty_count: usize,
    /// The first few of them.
    pub dirty_paths: Vec<String>,
}

impl Checkout {
    /// Looks at the work tree that holds `path`, submodules included.
    pub async fn inspect(path: &Path) -> anyhow::Result<Self> {
        tokio::time::timeout(DEADLINE, Self::inspect_without_deadline(path))
            .await
            .with_context(|| format!("git took more than {} s", DEADLINE.as_secs()))?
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

    async fn inspect_without_deadline(path: &Path) -> anyhow::Result<Self> {
        if !path.is_dir() {
            bail!("there is no such directory");
        }
        let git = Git::open(path)?;
        let root = PathBuf::from(OsStr::from_bytes(&git.line(&["rev-parse", "--show-toplevel"]).await?));
        let head = String::from_utf8_lossy(&git.line(&["rev-parse", "--verify", "HEAD"]).await?).parse()?;
        let mut checkout = Self { root: root.clone(), head, dirty_count: 0, dirty_paths: Vec::new() };
        let mut trees = vec![root];
        while let Some(tree) = trees.pop() {
            trees.extend(checkout.add_changes_in(&tree).await?);
        }
        Ok(checkout)
    }

    /// Returns the tree's submodules. Left to git, they would be entered with their own filters switched on.
    async fn add_changes_in(&mut self, tree: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let git = Git::open(tree)?.without_filters().await?;
        let status =
            ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignore-submodules=dirty"];
        git.records(&status, |entry| self.add(&tree.join(OsStr::from_bytes(entry.get(3..).unwrap_or_default()))))
            .await?;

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

struct Git {
    directory: PathBuf,
    /// Stands in for the home and hooks directories.
    empty: TempDir,
    /// These outrank the repository's own.
    settings: Vec<(Vec<u8>, &'static str)>,
}

impl Git {
    fn open(directory: &Path) -> anyhow::Result<Self> {
        let empty = tempfile::tempdir().context("cannot make a temporary directory")?;
        let settings = [("safe.directory", "*"), ("core.fsmonitor", "false"), ("protocol.allow", "never")];
        Ok(Self {
            directory: directory.to_owned(),
            empty,
            settings: settings.map(|(key, value)| (key.into(), value)).into(),
        })
    }

    /// `git status` pipes a file whose timestamp has changed through its clean filter, which can be any program.
    async fn without_filters(mut self) -> anyhow::Result<Self> {
        let mut filters = Vec::new();
        self.records(&["config", "-z", "--name-only", "--list"], |key| {
            if key.starts_with(b"filter.") {
                filters.push((key.to_owned(), ""));
            }
        })
        .await?;
        self.settings.extend(filters);
        Ok(self)
    }

    async fn line(&self, args: &[&str]) -> anyhow::Result<Vec<u8>> {
        let mut line = Vec::new();
        self.records(args, |output| line.extend(output.strip_suffix(b"\n").unwrap_or(output))).await?;
        Ok(line)
    }

    /// Hands over each NUL-terminated record as it arrives, so that a large repository costs no memory.
    async fn records(&self, args: &[&str], mut each: impl FnMut(&[u8])) -> anyhow::Result<()> {
        let mut child = self.command(args).spawn().context("cannot run git")?;
        let (stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).context("cannot read from git")?;
        let read_records = async {
            let mut records = BufReader::new(stdout).split(0);
            while let Some(record) = records.next_segment().await? {
                each(&record);
            }
            Ok(())
        };
        let mut complaint = Vec::new();
        let read_complaint = async {
            (&mut stderr).take(MAX_STDERR_BYTES).read_to_end(&mut complaint).await?;
            tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await
        };
        let (status, (), _) =
            tokio::try_join!(child.wait(), read_records, read_complaint).context("cannot read from git")?;
        if !status.success() {
            bail!("git says: {}", String::from_utf8_lossy(&complaint).trim());
        }
        Ok(())
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", self.empty.path());
        command.envs([
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
        ]);
        let settings = self.settings.iter().map(|(key, value)| (OsStr::from_bytes(key), OsStr::new(value)));
        for (index, (key, value)) in
            settings.chain([("core.hooksPath".as_ref(), self.empty.path().as_ref())]).enumerate()
        {
            command.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
            command.env("GIT_CONFIG_COUNT", (index + 1).to_string());
        }
        command.args(args).current_dir(&self.directory).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}
