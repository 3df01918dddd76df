//! For the evidence: the pull request that put each cell of the incident in the fence set.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use cellfence_core::{CellId, Commit, Proposal, Time};
use cellfence_github::api::GitHub;
use cellfence_github::checkout::{Committed, Tree};
use cellfence_github::{proposal, review};
use cellfence_process::log;

/// How many changes to a root's variables are looked through.
const MAX_CHANGES: usize = 50;
const MAX_CELLS: usize = 100;
const MAX_REASON_BYTES: usize = 500;

/// A cell is left out if the history does not show it. That must not stop a deploy.
pub(super) async fn find(
    github: &GitHub,
    checkout: &Path,
    commit: &Commit,
    own: &review::Facts,
) -> BTreeMap<CellId, Proposal> {
    let Ok(mut committed) = read(checkout, commit.as_str()).await else { return BTreeMap::new() };
    let own_pull = review::landed_by(commit, &own.repository, &own.pulls);
    let (mut found, mut by_commit) = (BTreeMap::new(), BTreeMap::from([(commit.clone(), describe(commit, own))]));
    for cell in Vec::from_iter(committed.config.incident.to_fence().take(MAX_CELLS).cloned()) {
        // A shallow clone has no history, but a proposal names its cells.
        let is_own = own_pull.is_some_and(|pull| pull.fences().contains(&cell));
        let added = added_by(checkout, &mut committed, &cell).await.unwrap_or(is_own.then(|| commit.clone()));
        let Some(added) = added else { continue };
        if !by_commit.contains_key(&added) {
            let facts = github.review_facts(&added).await.ok();
            by_commit.insert(added.clone(), facts.and_then(|facts| describe(&added, &facts)));
        }
        found.extend(by_commit[&added].clone().map(|proposal| (cell, proposal)));
    }
    found
}

async fn read(checkout: &Path, revision: &str) -> Result<Committed> {
    Committed::read(Tree::open(checkout, revision).await?).await
}

/// The latest commit whose parent did not list the cell. It fails if the clone lacks a parent.
async fn added_by(checkout: &Path, committed: &mut Committed, cell: &CellId) -> Result<Option<Commit>> {
    let set = committed.fence_set(cell).await?.clone();
    let Some((_, file)) = set.file.filter(|_| set.cells.contains(cell.as_str())) else { return Ok(None) };
    for change in committed.tree.history(MAX_CHANGES, &[&file.path]).await? {
        let parent = Tree::open(checkout, &format!("{change}^")).await?;
        let listed = async { Committed::read(parent).await?.lists(cell).await };
        if !listed.await.unwrap_or(false) {
            return Ok(Some(change));
        }
    }
    Ok(None)
}

/// The reason of a pull request that was opened by hand is its title.
fn describe(commit: &Commit, facts: &review::Facts) -> Option<Proposal> {
    let pull = review::landed_by(commit, &facts.repository, &facts.pulls)?;
    let body = pull.body.as_deref().unwrap_or_default();
    let reason = proposal::reason(body).or_else(|| pull.fences().is_empty().then(|| pull.title.clone()));
    Some(Proposal {
        pull_request: pull.number,
        approvers: review::judge(commit, facts, 1).approval.map(|it| it.approvers).unwrap_or_default(),
        merged_at: Time::from_millis(pull.merged_at?.as_millisecond()),
        reason: reason.filter(|it| !it.is_empty()).map(|it| log::clip(&it, MAX_REASON_BYTES)),
    })
}
