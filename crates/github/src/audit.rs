//! Every change to a service's inputs must have been reviewed, and not only the last merge.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cellfence_core::inputs::{Inputs, RATIFIED_DIR};
use cellfence_core::{Check, Commit};
use cellfence_formats::config;

use crate::api::GitHub;
use crate::checkout::{File, Tree};
use crate::review::{self, Facts};

const MAX_HISTORY: usize = 1_000_000;
const MAX_DIFF_BYTES: usize = 1 << 20;

pub struct Audit<'a> {
    pub github: &'a GitHub,
    pub checkout: &'a Path,
    pub required_approvals: usize,
    /// It and all before it need no review. By default, the last commit before there was a `cellfence.toml`.
    pub trusted: Option<Commit>,
    /// What the service runs, with its inputs. Those were audited when it was baked.
    pub deployed: Option<(Commit, Inputs)>,
    /// For advice only: a pull request's head that the checkout lacks is taken to be what landed.
    pub is_lenient: bool,
}

#[derive(Clone, Debug, derive_more::Display)]
#[display("{commit} changes {path}, and {why}")]
pub struct Unreviewed {
    pub commit: Commit,
    path: String,
    why: String,
}

impl Audit<'_> {
    /// The commits up to `tip` that change its `inputs` and were neither reviewed nor ratified, the newest first.
    pub async fn unreviewed(&self, tip: &Commit, inputs: &Inputs) -> Result<Vec<Unreviewed>> {
        let mut tip = self.tree(tip).await?;
        let history = tip.history(MAX_HISTORY, &[]).await?;
        let ages = BTreeMap::from_iter(history.iter().zip(0..));
        let age = |commit: &Commit, what: &str| {
            ages.get(commit).copied().with_context(|| {
                format!(
                    "{} does not descend from the {what} commit, {commit}. Check out the whole history. If the branch was \
                     rewritten, push the lost commits again, or name a new trusted commit in the control root",
                    tip.commit
                )
            })
        };
        let trusted: usize = match &self.trusted {
            Some(commit) => age(commit, "trusted")?,
            None => {
                ensure!(!tip.is_shallow().await?, "the review needs the history; check out with `fetch-depth: 0`");
                let first = tip.history(MAX_HISTORY, &[config::FILE_NAME]).await?.pop();
                first.map_or(0, |first| (ages[&first] + 1).min(history.len() - 1))
            }
        };
        let deployed = self
            .deployed
            .as_ref()
            .map(|(commit, inputs)| anyhow::Ok((age(commit, "deployed")?, inputs)))
            .transpose()?;
        // A file that has just become an input is judged from the trusted commit.
        let end =
            deployed.filter(|(_, audited)| inputs.is_within(audited)).map_or(trusted, |(age, _)| age.min(trusted));
        let (mut found, mut verdicts) = (Vec::new(), BTreeMap::new());
        let mut changes = tip.history(end, &inputs.pathspecs()).await?;
        changes.retain(|commit| ages[commit] < end);
        for commit in changes.into_iter().rev() {
            let (age, parent) = (ages[&commit], &history[ages[&commit] + 1]);
            let is_new =
                |path: &str| deployed.is_none_or(|(deployed, audited)| age < deployed || !audited.includes(path));
            let changed = self.tree(&commit).await?.changed_since(parent).await?;
            let Some(path) = changed.into_iter().find(|path| inputs.includes(path) && is_new(path)) else { continue };
            let landed =
                self.last_rebased_with(&commit).await?.filter(|it| ages.get(it).is_some_and(|last| *last < age));
            let landed = landed.unwrap_or(commit.clone());
            if !verdicts.contains_key(&landed) {
                verdicts.insert(landed.clone(), self.objection(parent, &landed, inputs).await?);
            }
            let Some(why) = verdicts[&landed].clone() else { continue };
            // Behind a link, the file would be no input.
            let kept = tip
                .file(&ratification_path(&commit), MAX_DIFF_BYTES)
                .await?
                .filter(|it| it.path == ratification_path(&commit));
            if kept.is_none() || kept.map(|it| it.bytes) != self.ratification(&commit).await.ok().map(|it| it.bytes) {
                found.push(Unreviewed { commit, path, why });
            }
        }
        found.reverse();
        Ok(found)
    }

    /// The file that shows a reviewer what `commit` changed. Its own directory is an input, so adding it needs a review.
    pub async fn ratification(&self, commit: &Commit) -> Result<File> {
        let diff = self.tree(commit).await?.diff(MAX_DIFF_BYTES).await?;
        let diff = diff.with_context(|| {
            format!("{commit} is too large to ratify; name a later trusted commit in the control root")
        })?;
        Ok(File { path: ratification_path(commit), mode: "100644".to_owned(), bytes: diff.into_bytes() })
    }

    /// A rebase lands several new commits, and the review was of their sum.
    async fn last_rebased_with(&self, commit: &Commit) -> Result<Option<Commit>> {
        let Some(pull) = self.github.merged_pull(commit).await? else { return Ok(None) };
        let last = pull.merge_commit_sha.and_then(|it| it.parse().ok()).filter(|last| last != commit);
        // A commit of the branch itself was pushed directly, which took it out of the diff that reviewers saw.
        Ok(if last.is_some() && !self.github.contains(&pull.head.sha, commit).await? { last } else { None })
    }

    /// Why what happened to `inputs` from `base` to `landed` lacks the word of two writers, if it does.
    async fn objection(&self, base: &Commit, landed: &Commit, inputs: &Inputs) -> Result<Option<String>> {
        let mut facts = self.github.indexed_review_facts(landed).await?;
        if let Some(pull) = review::landed_by(landed, &facts.repository, &facts.pulls).cloned() {
            let pushes = self.github.pushes(&pull).await?;
            let seen =
                facts.reviews.iter().filter_map(|it| it.commit_id.as_ref()).chain(pushes.iter().map(|it| &it.after));
            let named = pull.head.branch.rsplit('/').next();
            let (tree, mut heads) = (self.tree(landed).await?, BTreeSet::new());
            for head in
                BTreeSet::from_iter(seen.map(String::as_str).chain(named).filter_map(|it| it.parse::<Commit>().ok()))
            {
                let is_what_landed = match tree.changed_since_merge(base, &head).await? {
                    Some(changed) => !changed.iter().any(|path| inputs.includes(path)),
                    None => self.is_lenient && facts.heads.contains(head.as_str()),
                };
                heads.extend(is_what_landed.then(|| head.to_string()));
            }
            let (author_vouches, base_changed_at) = self.github.standing_of_author(&pull, &pushes, &heads).await?;
            facts = Facts { heads, base_changed_at, author_vouches, ..facts };
        }
        let checks = review::judge(landed, &facts, self.required_approvals).checks;
        Ok(checks.iter().find(|it| !it.passed()).map(Check::to_string).map(|it| format!("fails the check of its {it}")))
    }

    async fn tree(&self, commit: &Commit) -> Result<Tree> {
        Tree::open(self.checkout, commit.as_str()).await
    }
}

fn ratification_path(commit: &Commit) -> String {
    format!("{RATIFIED_DIR}/{commit}.diff")
}
