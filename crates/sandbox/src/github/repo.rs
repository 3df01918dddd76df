//! The real git repository behind the GitHub stand-in, and its pull requests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::{Timestamp, ToSpan};
use parking_lot::Mutex;
use serde::Serialize;

use super::git::{Git, line};
use crate::names::{ACTIONS_BOT, AUTHOR};

#[derive(Clone, Default, Serialize)]
pub struct Pull {
    pub number: usize,
    pub title: String,
    pub body: Option<String>,
    pub author: &'static str,
    pub branch: String,
    pub head: String,
    pub base: String,
    pub comments: Vec<Comment>,
    /// Closed without a merge.
    #[serde(skip)]
    pub is_closed: bool,
    /// None while it is open.
    #[serde(skip)]
    pub merge: Option<Merge>,
}

#[derive(Clone, Serialize)]
pub struct Comment {
    pub id: usize,
    pub author: &'static str,
    pub body: String,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

/// A pull request was squashed into the default branch.
#[derive(Clone)]
pub struct Merge {
    pub number: usize,
    pub merge_commit: String,
    pub approved_at: Option<Timestamp>,
    pub merged_at: Timestamp,
}

#[derive(Clone)]
pub struct Branch {
    pub name: String,
    pub head: String,
    pub pusher: &'static str,
    pub made_at: Timestamp,
}

#[derive(Default)]
pub struct Repo {
    pub(super) git: Git,
    /// In the order of their numbers.
    pub(super) pulls: Mutex<Vec<Pull>>,
    pub(super) branches: Mutex<Vec<Branch>>,
    newest: Mutex<Option<Merge>>,
    /// While indexing lags: how often each token has asked for each commit's pull requests.
    pub lookups: Mutex<Option<BTreeMap<(String, String), u32>>>,
    /// Held while a pull request is opened or merged.
    pub(super) turn: tokio::sync::Mutex<()>,
}

/// GitHub's timestamps have whole seconds.
pub fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

impl Repo {
    pub fn new(path: PathBuf) -> Self {
        Self { git: Git(path), ..Self::default() }
    }

    pub async fn create(&self) -> Result<()> {
        self.git.run(&["init", "--quiet", "--template=", "--initial-branch=main"]).await?;
        self.git.run(&["commit", "--quiet", "--allow-empty", "--message=Start the repository"]).await.map(drop)
    }

    /// Merges the work tree's changes, checks the result out and returns its commit.
    pub async fn merge(&self, title: &str, is_approved: bool) -> Result<String> {
        let _turn = self.turn.lock().await;
        let base = match self.newest() {
            Ok(merge) => merge.merge_commit,
            Err(_) => self.git.run(&["rev-parse", "HEAD"]).await?,
        };
        self.git.run(&["add", "--all"]).await?;
        let tree = self.git.run(&["write-tree"]).await?;
        let head = self.git.run(&["commit-tree", &tree, "-p", &base, "-m", title]).await?;
        let branch = format!("change-{}", self.next_number());
        self.note_branch(&branch, &head, AUTHOR);
        let pull = self.authors_pull(title, None, branch, head, base);
        self.squash(&pull, &tree, &pull.base, is_approved).await
    }

    fn authors_pull(&self, title: &str, body: Option<String>, branch: String, head: String, base: String) -> Pull {
        Pull {
            number: self.next_number(),
            title: title.into(),
            body,
            author: AUTHOR,
            branch,
            head,
            base,
            ..Pull::default()
        }
    }

    pub(super) fn note_branch(&self, name: &str, head: &str, pusher: &'static str) {
        self.branches.lock().push(Branch { name: name.into(), head: head.into(), pusher, made_at: now() });
    }

    /// The person who asked follows the link of each branch that a workflow pushed.
    async fn open_proposed(&self) -> Result<()> {
        let branches = self.branches.lock().clone();
        for Branch { name, head, .. } in branches.into_iter().filter(|it| it.pusher == ACTIONS_BOT) {
            if self.find(|pull| pull.branch == name).is_none() {
                let message = self.git.run(&["show", "--no-patch", "--format=%B", &head]).await?;
                let (title, body) = message.split_once("\n\n").unwrap_or((&message, ""));
                let pull = self.authors_pull(title, Some(body.to_owned()), name, head, self.newest()?.merge_commit);
                self.pulls.lock().push(pull);
            }
        }
        Ok(())
    }

    pub async fn can_merge(&self, pull: &Pull) -> Option<bool> {
        let main = self.newest().ok().filter(|_| pull.merge.is_none())?.merge_commit;
        Some(self.git.run(&["merge-tree", "--write-tree", &main, &pull.head]).await.is_ok())
    }

    /// Merges an open pull request, by default the newest, checks the result out and returns its commit.
    pub async fn merge_open(&self, number: Option<usize>) -> Result<String> {
        let _turn = self.turn.lock().await;
        self.open_proposed().await?;
        let pull = self.open().into_iter().rfind(|pull| number.is_none_or(|number| number == pull.number));
        let pull = pull.context(match number {
            Some(_) => "no open pull request has that number; `pulls DIR` lists those that are open",
            None => "no pull request is open; open one with `run DIR propose CELL`, or merge edits with `commit DIR`",
        })?;
        let main = self.newest()?.merge_commit;
        let tree = self.git.run(&["merge-tree", "--write-tree", &main, &pull.head]).await.with_context(|| {
            format!("pull request #{} conflicts with main, or git is older than 2.38; propose again", pull.number)
        })?;
        self.squash(&pull, &tree, &main, true).await
    }

    async fn squash(&self, pull: &Pull, tree: &str, main: &str, is_approved: bool) -> Result<String> {
        let (number, merged_at) = (pull.number, now());
        let message = format!("{} (#{number})\n", pull.title);
        let commit = line(&mut self.git.command(&["commit-tree", tree, "-p", main]), message.as_bytes()).await?;
        let checkout = self.git.run(&["checkout", "--quiet", "-B", "main", &commit]).await;
        checkout.context("nothing was merged, because DIR/repo has edits in the way; undo them")?;
        self.git.run(&["update-ref", &format!("refs/pull/{number}/head"), &pull.head]).await?;
        let merge = Merge {
            number,
            merge_commit: commit.clone(),
            approved_at: is_approved.then(|| merged_at - 1.minute()),
            merged_at,
        };
        let mut pulls = self.pulls.lock();
        if pulls.len() < number {
            pulls.push(pull.clone());
        }
        pulls[number - 1].merge = Some(merge.clone());
        *self.newest.lock() = Some(merge);
        Ok(commit)
    }

    pub(super) fn next_number(&self) -> usize {
        self.pulls.lock().len() + 1
    }

    /// The merge whose commit is the tip of the default branch.
    pub fn newest(&self) -> Result<Merge> {
        self.newest.lock().clone().context("the sandbox is still starting")
    }

    pub fn open(&self) -> Vec<Pull> {
        self.pulls.lock().iter().filter(|pull| pull.merge.is_none() && !pull.is_closed).cloned().collect()
    }

    pub fn find(&self, wanted: impl Fn(&Pull) -> bool) -> Option<Pull> {
        self.pulls.lock().iter().find(|pull| wanted(pull)).cloned()
    }

    /// Writes a commit's files, and nothing else, to `target`.
    pub async fn export(&self, commit: &str, target: &Path) -> Result<()> {
        std::fs::create_dir_all(target)?;
        let index = target.with_extension("index");
        line(self.git.with_index(&index, &["read-tree", "--reset", "-u", commit]).current_dir(target), b"").await?;
        Ok(std::fs::remove_file(index)?)
    }

    /// Makes `target` a clone in which `commit` is checked out.
    pub async fn clone_at(&self, commit: &str, target: &Path) -> Result<()> {
        self.git.run(&["clone", "--quiet", "--no-checkout", ".", &target.to_string_lossy()]).await?;
        Git(target.into()).run(&["checkout", "--quiet", commit]).await.map(drop)
    }

    /// The commit that GitHub would mean by `name`. A commit that was made in the checkout counts as pushed, not merged.
    pub async fn resolve(&self, name: &str) -> Option<String> {
        if ["main", "HEAD", "heads/main", "refs/heads/main"].contains(&name) {
            return self.newest().ok().map(|merge| merge.merge_commit);
        }
        self.git.object(name, "commit").await
    }

    pub async fn ancestors(&self, commit: &str) -> Result<Vec<String>> {
        Ok(self.git.run(&["rev-list", "--skip=1", commit]).await?.lines().map(str::to_owned).collect())
    }

    /// How many commits only `base` has, and how many only `head` has.
    pub async fn divergence(&self, base: &str, head: &str) -> Option<(u32, u32)> {
        let counts = self.git.run(&["rev-list", "--left-right", "--count", &format!("{base}...{head}")]).await.ok()?;
        let (behind, ahead) = counts.split_once('\t')?;
        Some((behind.parse().ok()?, ahead.parse().ok()?))
    }
}
