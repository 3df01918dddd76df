//! Commits: how new one is, and how two follow one another.

use std::time::Duration;

use cellfence_client::{backoff::Backoff, retry::Failure};
use cellfence_core::{Commit, inputs::Inputs};
use cellfence_process::log;
use jiff::{SignedDuration, Timestamp};
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::{GitHub, IN_PATH, pulls::GitCommit};
use crate::review::Facts;

/// GitHub can take some seconds after a merge to link the commit with its pull request.
const INDEXING_PATIENCE: Duration = Duration::from_secs(30);
const INDEXING_PAUSE: Duration = Duration::from_secs(1);
const JUST_MERGED: SignedDuration = SignedDuration::from_mins(5);
/// A comparison lists no more files than this.
const MAX_FILES: usize = 300;

#[derive(Deserialize)]
struct Comparison {
    status: String,
    files: Option<Vec<Changed>>,
}

#[derive(Deserialize)]
struct Changed {
    filename: String,
    previous_filename: Option<String>,
}

impl GitHub {
    /// As [`GitHub::review_facts`], but it waits up to 30 s for the pull request of a commit that is brand new.
    pub async fn indexed_review_facts(&self, commit: &Commit) -> Result<Facts, Failure> {
        let mut facts = self.review_facts(commit).await?;
        if facts.on_default_branch && facts.pulls.is_empty() && self.is_new(commit).await? {
            log::note(&format!("GitHub shows no pull request for {commit} yet; waiting"));
            let mut backoff = Backoff::default().until(Instant::now() + INDEXING_PATIENCE);
            while facts.pulls.is_empty()
                && let Some(pause) = backoff.pause(INDEXING_PAUSE)
            {
                sleep(pause).await;
                facts = self.review_facts(commit).await?;
            }
        }
        Ok(facts)
    }

    async fn is_new(&self, commit: &Commit) -> Result<bool, Failure> {
        let committer = self.git_commit(commit.as_str()).await?.and_then(|made| made.committer);
        Ok(committer.is_some_and(|it| Timestamp::now().duration_since(it.date) < JUST_MERGED))
    }

    pub(super) async fn git_commit(&self, sha: &str) -> Result<Option<GitCommit>, Failure> {
        self.get(&format!("/git/commits/{}", utf8_percent_encode(sha, IN_PATH))).await
    }

    /// Whether `commit` is `head`, a branch or commit, or one of its ancestors.
    pub async fn contains(&self, head: &str, commit: &Commit) -> Result<bool, Failure> {
        Ok(self.compare(commit, head).await?.is_some_and(|it| matches!(it.status.as_str(), "ahead" | "identical")))
    }

    /// Whether `later` descends from `earlier` and changes none of `inputs`. With too many files to tell, it is no.
    pub async fn leaves_alone(&self, inputs: &Inputs, earlier: &Commit, later: &Commit) -> Result<bool, Failure> {
        let found = self.compare(earlier, later.as_str()).await?;
        let Some(Comparison { status, files: Some(files) }) = found else { return Ok(false) };
        let mut paths = files.iter().flat_map(|file| std::iter::once(&file.filename).chain(&file.previous_filename));
        Ok(status == "ahead" && files.len() < MAX_FILES && !paths.any(|path| inputs.includes(path)))
    }

    async fn compare(&self, base: &Commit, head: &str) -> Result<Option<Comparison>, Failure> {
        self.get(&format!("/compare/{base}...{}?per_page=1", utf8_percent_encode(head, IN_PATH))).await
    }
}
