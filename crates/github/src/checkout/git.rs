//! Runs git on a checkout that is not trusted.
//!
//! The action runs as root on a checkout that belongs to the runner. So git is told to trust the owner, and in return
//! to write nothing, fetch nothing, and run none of the programs that the repository's configuration names.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};

pub(super) const DEADLINE: Duration = Duration::from_secs(60);
const MAX_STDERR_BYTES: u64 = 4096;

pub(super) struct Git {
    directory: PathBuf,
    /// Stands in for the home and hooks directories.
    empty: TempDir,
    /// These outrank the repository's own.
    settings: Vec<(Vec<u8>, &'static str)>,
    /// The repository's objects, if new ones go to `empty` instead.
    objects: Option<Vec<u8>>,
}

impl Git {
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let empty = tempfile::tempdir().context("cannot make a temporary directory")?;
        let settings = [("safe.directory", "*"), ("core.fsmonitor", "false"), ("protocol.allow", "never")];
        Ok(Self {
            directory: directory.to_owned(),
            empty,
            settings: settings.map(|(key, value)| (key.into(), value)).into(),
            objects: None,
        })
    }

    /// `git status` pipes a file whose timestamp has changed through its clean filter, which can be any program.
    pub async fn without_filters(&self) -> anyhow::Result<Self> {
        let mut git = Self::open(&self.directory)?;
        self.records(&["config", "-z", "--name-only", "--list"], |key| {
            if key.starts_with(b"filter.") {
                git.settings.push((key.to_owned(), ""));
            }
        })
        .await?;
        Ok(git)
    }

    /// For a command that writes objects, which are thrown away afterwards.
    pub async fn with_scratch_objects(&self) -> anyhow::Result<Self> {
        let objects = self.line(&["rev-parse", "--path-format=absolute", "--git-path", "objects"]).await?;
        Ok(Self { objects: Some(objects), ..Self::open(&self.directory)? })
    }

    pub async fn line(&self, args: &[&str]) -> anyhow::Result<Vec<u8>> {
        let mut line = Vec::new();
        self.records(args, |output| line.extend(output.strip_suffix(b"\n").unwrap_or(output))).await?;
        Ok(line)
    }

    /// Ask for the size first: this holds all of it.
    pub async fn blob(&self, id: &str) -> anyhow::Result<Vec<u8>> {
        let output =
            within(DEADLINE, self.command(&["cat-file", "blob", id]).output()).await?.context("cannot run git")?;
        ensure!(output.status.success(), "git says: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(output.stdout)
    }

    /// Hands over each NUL-terminated record as it arrives, so that a large repository costs no memory.
    pub async fn records(&self, args: &[&str], mut each: impl FnMut(&[u8])) -> anyhow::Result<()> {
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
        let ended = async { tokio::try_join!(child.wait(), read_records, read_complaint) };
        let (status, (), _) = within(DEADLINE, ended).await?.context("cannot read from git")?;
        ensure!(status.success(), "git says: {}", String::from_utf8_lossy(&complaint).trim());
        Ok(())
    }

    /// For a caller that streams input and output. Git's errors go to our standard error.
    pub fn spawn(&self, args: &[&str]) -> anyhow::Result<(Child, BufReader<ChildStdout>)> {
        let child = self.command(args).stdin(Stdio::piped()).stderr(Stdio::inherit()).spawn();
        let mut child = child.context("cannot run git")?;
        child.stdout.take().map(|output| (child, BufReader::new(output))).context("cannot read from git")
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", self.empty.path());
        command.envs([
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_LITERAL_PATHSPECS", "1"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
        ]);
        if let Some(objects) = &self.objects {
            command.env("GIT_OBJECT_DIRECTORY", self.empty.path());
            command.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", OsStr::from_bytes(objects));
            // The empty tree, so that no `.gitattributes` changes how files are merged.
            command.env("GIT_ATTR_SOURCE", "4b825dc642cb6eb9a060e54bf8d69288fbee4904");
        }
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

pub(super) async fn within<T>(deadline: Duration, work: impl Future<Output = T>) -> anyhow::Result<T> {
    tokio::time::timeout(deadline, work).await.with_context(|| format!("git took more than {} s", deadline.as_secs()))
}
