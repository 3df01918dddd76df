//! The real git repository behind the GitHub stand-in, and the pull requests that were merged into it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, ToSpan};
use tokio::process::Command;

use crate::names::AUTHOR;
use crate::world::Shared;

const GIT_DEADLINE: Duration = Duration::from_secs(60);

/// A pull request that was approved and then squashed into the default branch.
#[derive(Clone)]
pub struct Pull {
    pub number: usize,
    pub title: String,
    pub head: String,
    pub base: String,
    pub merge_commit: String,
    pub approved_at: Timestamp,
    pub merged_at: Timestamp,
}

pub struct Repo {
    path: PathBuf,
    pulls: Shared<Vec<Pull>>,
}

impl Repo {
    pub fn new(path: PathBuf) -> Self {
        Self { path, pulls: Shared::default() }
    }

    /// Git without the machine's own configuration and hooks.
    fn command<S: AsRef<OsStr>>(&self, args: &[S]) -> Command {
        let mut git = Command::new("git");
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), AUTHOR)
                .env(format!("GIT_{role}_EMAIL"), format!("{AUTHOR}@example.com"));
        }
        git.current_dir(&self.path).args(args).kill_on_drop(true);
        git
    }

    async fn git(&self, args: &[&str]) -> Result<String> {
        output(&mut self.command(args)).await
    }

    pub async fn create(&self) -> Result<()> {
        self.git(&["init", "--quiet", "--template=", "--initial-branch=main"]).await?;
        self.git(&["commit", "--quiet", "--allow-empty", "--message=Start the repository"]).await.map(drop)
    }

    /// Merges the work tree's changes, checks the result out and returns its commit.
    pub async fn merge(&self, title: &str) -> Result<String> {
        let number = self.pulls.lock().len() + 1;
        let base = match self.newest() {
            Ok(pull) => pull.merge_commit,
            Err(_) => self.git(&["rev-parse", "HEAD"]).await?,
        };
        self.git(&["add", "--all"]).await?;
        let tree = self.git(&["write-tree"]).await?;
        let head = self.git(&["commit-tree", &tree, "-p", &base, "-m", title]).await?;
        let merge_commit =
            self.git(&["commit-tree", &tree, "-p", &base, "-m", &format!("{title} (#{number})")]).await?;
        self.git(&["update-ref", &format!("refs/pull/{number}/head"), &head]).await?;
        self.git(&["checkout", "--quiet", "-B", "main", &merge_commit]).await?;
        let merged_at = Timestamp::from_second(Timestamp::now().as_second())?;
        let (title, approved_at) = (title.into(), merged_at - 1.minute());
        self.pulls.lock().push(Pull {
            number,
            title,
            head,
            base,
            merge_commit: merge_commit.clone(),
            approved_at,
            merged_at,
        });
        Ok(merge_commit)
    }

    /// The pull request whose commit is the tip of the default branch.
    pub fn newest(&self) -> Result<Pull> {
        self.pulls.lock().last().cloned().context("the sandbox is still starting")
    }

    pub fn find(&self, wanted: impl Fn(&Pull) -> bool) -> Option<Pull> {
        self.pulls.lock().iter().find(|pull| wanted(pull)).cloned()
    }

    /// Writes a commit's files, and nothing else, to `target`.
    pub async fn export(&self, commit: &str, target: &Path) -> Result<()> {
        std::fs::create_dir_all(target)?;
        let index = target.with_extension("index");
        let mut git = self.command(&["read-tree", "--reset", "-u", commit]);
        output(git.env("GIT_INDEX_FILE", &index).env("GIT_DIR", self.path.join(".git")).current_dir(target)).await?;
        Ok(std::fs::remove_file(index)?)
    }

    /// The commit that GitHub would mean by `name`. A commit that was made in the checkout counts as pushed, not merged.
    pub async fn resolve(&self, name: &str) -> Option<String> {
        if ["main", "HEAD", "heads/main", "refs/heads/main"].contains(&name) {
            return self.newest().ok().map(|pull| pull.merge_commit);
        }
        self.git(&["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")]).await.ok()
    }

    /// How many commits only `base` has, and how many only `head` has.
    pub async fn divergence(&self, base: &str, head: &str) -> Option<(u32, u32)> {
        let counts = self.git(&["rev-list", "--left-right", "--count", &format!("{base}...{head}")]).await.ok()?;
        let (behind, ahead) = counts.split_once('\t')?;
        Some((behind.parse().ok()?, ahead.parse().ok()?))
    }
}

async fn output(git: &mut Command) -> Result<String> {
    let output = tokio::time::timeout(GIT_DEADLINE, git.output()).await.context("git did not finish")?;
    let output = output.context("cannot start git; install it and put it on PATH")?;
    ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
