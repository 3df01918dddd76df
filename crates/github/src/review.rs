//! The rule for a reviewed commit. It is pure; [`crate::api`] fetches its facts.

use std::collections::{BTreeMap, BTreeSet};

use cellfence_core::{CellId, Check, Commit, Reason, Review as Approved};
use jiff::Timestamp;
use serde::Deserialize;

/// What GitHub says about one commit.
#[derive(Clone, Debug)]
pub struct Facts {
    pub repository: Repository,
    /// Whether the default branch contains the commit now.
    pub on_default_branch: bool,
    /// Every pull request that GitHub associates with the commit.
    pub pulls: Vec<Pull>,
    /// The reviews of the pull request that [landed](landed_by) the commit, oldest first.
    pub reviews: Vec<Review>,
    /// The reviewers who may write to the repository.
    pub writers: BTreeSet<String>,
    /// The commits of that pull request whose approval counts, since they differ only by merges of the base.
    pub heads: BTreeSet<String>,
    /// Approvals from before this were given for another diff.
    pub base_changed_at: Option<Timestamp>,
    /// Otherwise one more approval takes the author's place.
    pub author_vouches: bool,
}

/// One entry of a branch's activity.
#[derive(Clone, Debug, Deserialize)]
pub struct Push {
    pub activity_type: String,
    pub actor: Option<User>,
    pub after: String,
    pub timestamp: Timestamp,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Repository {
    pub id: u64,
    pub default_branch: String,
    #[serde(default)]
    pub html_url: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Pull {
    pub number: u64,
    #[serde(default)]
    pub title: String,
    #[serde(default)]
    pub html_url: String,
    #[serde(default)]
    pub state: String,
    pub body: Option<String>,
    pub user: Option<User>,
    pub created_at: Option<Timestamp>,
    pub merged_at: Option<Timestamp>,
    /// Once merged: the merge commit, the squashed commit, or the last of the rebased commits.
    pub merge_commit_sha: Option<String>,
    pub head: Head,
    pub base: Base,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Head {
    #[serde(rename = "ref", default)]
    pub branch: String,
    pub sha: String,
    pub repo: Option<RepositoryId>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Base {
    #[serde(rename = "ref")]
    pub branch: String,
    pub repo: RepositoryId,
}

#[derive(Clone, Debug, Deserialize)]
pub struct RepositoryId {
    pub id: u64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct User {
    pub login: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Review {
    pub user: Option<User>,
    pub state: ReviewState,
    pub commit_id: Option<String>,
    pub submitted_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ReviewState {
    Approved,
    ChangesRequested,
    Dismissed,
    /// A comment or a draft, which neither gives nor takes an approval.
    #[serde(other)]
    Remark,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub checks: Vec<Check>,
    /// Set only when every check passed.
    pub approval: Option<Approved>,
}

/// Did `commit` reach the default branch by a pull request with `required` approvals that still stand?
pub fn judge(commit: &Commit, facts: &Facts, required: usize) -> Verdict {
    let check = |name, expected: String, observed: String, passed| {
        Check::new(name, Reason::UnreviewedCommit, expected, observed, passed)
    };
    let branch = &facts.repository.default_branch;
    let on_branch = format!("{} {branch}", if facts.on_default_branch { "on" } else { "not on" });
    let mut checks = vec![check("fence commit", format!("on {branch}"), on_branch, facts.on_default_branch)];

    let merged = "merged as this commit".to_owned();
    let Some(pull) = landed_by(commit, &facts.repository, &facts.pulls) else {
        let misses: Vec<_> = facts.pulls.iter().map(|pull| why_not_landed(pull, &facts.repository)).collect();
        checks.push(check("pull request", merged, list_or_none(&misses), false));
        return Verdict { checks, approval: None };
    };
    checks.push(check("pull request", merged, format!("merged as this commit (#{})", pull.number), true));

    let (mut approvers, mut discounted) = (Vec::new(), Vec::new());
    for (login, standing) in standings(pull, facts) {
        match standing {
            Ok(()) => approvers.push(login.to_owned()),
            Err(why) => discounted.push(format!("{login} {why}")),
        }
    }
    let mut observed = list_or_none(&approvers);
    if !discounted.is_empty() {
        observed = format!("{observed} (not counted: {})", discounted.join("; "));
    }
    let (required, why) = match facts.author_vouches {
        true => (required, ""),
        false => (required + 1, ", as its author is not the one writer who pushed it"),
    };
    checks.push(check("approvals", format!("at least {required}{why}"), observed, approvers.len() >= required));
    let approval = checks.iter().all(Check::passed).then_some(Approved { pull_request: pull.number, approvers });
    Verdict { checks, approval }
}

/// The pull request whose merge produced exactly `commit`. One of its earlier commits is a tree that nobody approved.
pub fn landed_by<'a>(commit: &Commit, repository: &Repository, pulls: &'a [Pull]) -> Option<&'a Pull> {
    pulls.iter().find(|pull| {
        pull.merged_at.is_some()
            && pull.base.repo.id == repository.id
            && pull.base.branch == repository.default_branch
            && pull.merge_commit_sha.as_deref() == Some(commit.as_str())
    })
}

/// Whether one of `heads` is the author's own work: nobody else pushed before it, or the branch is named for it and held
/// nothing else until they opened the pull request. `pushes` are those of the branch, the newest first.
pub fn is_authors_own(pull: &Pull, pushes: &[Push], heads: &BTreeSet<String>) -> bool {
    let Some(author) = &pull.user else { return false };
    let earlier = Vec::from_iter(pushes.iter().filter(|it| pull.merged_at.is_none_or(|at| it.timestamp <= at)));
    // Without the branch's creation, some pushers are not known.
    let known =
        earlier.iter().position(|it| it.activity_type == "branch_creation").map_or(&[][..], |at| &earlier[..=at]);
    let mut own =
        known.iter().rev().take_while(|it| it.actor.as_ref().is_some_and(|actor| actor.login == author.login));
    let named = pull.head.branch.rsplit('/').next().filter(|it| heads.contains(*it) && !known.is_empty());
    let mut shown = known.iter().filter(|it| pull.created_at.is_none_or(|at| it.timestamp <= at)).chain(known.last());
    own.any(|it| heads.contains(&it.after)) || named.is_some_and(|named| shown.all(|it| it.after == named))
}

impl Pull {
    pub fn is_open(&self) -> bool {
        self.state == "open"
    }

    /// The cells that it asks to fence, if `propose` opened it.
    pub fn fences(&self) -> BTreeSet<CellId> {
        crate::proposal::cells(self.body.as_deref().unwrap_or_default())
    }
}

impl User {
    /// Any writer can make a workflow act as one.
    pub fn is_bot(&self) -> bool {
        self.login.ends_with("[bot]")
    }
}

fn why_not_landed(pull: &Pull, repository: &Repository) -> String {
    let why = if pull.merged_at.is_none() {
        "is not merged".to_owned()
    } else if pull.base.repo.id != repository.id {
        "was merged in another repository".to_owned()
    } else if pull.base.branch != repository.default_branch {
        format!("was merged into {}", pull.base.branch)
    } else {
        format!("was merged as {}", pull.merge_commit_sha.as_deref().unwrap_or("an unknown commit"))
    };
    format!("#{} {why}", pull.number)
}

fn list_or_none(items: &[String]) -> String {
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

/// For each reviewer: whether their approval counts, or why not.
fn standings<'a>(pull: &Pull, facts: &'a Facts) -> BTreeMap<&'a str, Result<(), &'static str>> {
    let before_merge = |review: &Review| review.submitted_at.is_some() && review.submitted_at <= pull.merged_at;
    let mut latest: BTreeMap<&str, (usize, &Review)> = BTreeMap::new();
    for (order, review) in facts.reviews.iter().enumerate().filter(|(_, review)| review.state != ReviewState::Remark) {
        let Some(user) = &review.user else { continue };
        // After the merge an approval can be withdrawn, but neither given nor renewed.
        let is_late_approval = review.state == ReviewState::Approved && !before_merge(review);
        if !(is_late_approval && latest.contains_key(user.login.as_str())) {
            latest.insert(&user.login, (order, review));
        }
    }
    let last_objection = latest
        .iter()
        .filter(|(login, (_, review))| {
            review.state == ReviewState::ChangesRequested && before_merge(review) && facts.writers.contains(**login)
        })
        .map(|(_, (order, _))| *order)
        .max();

    let standing = |login: &str, order, review: &Review| match review.state {
        ReviewState::ChangesRequested => Err("requested changes"),
        ReviewState::Dismissed | ReviewState::Remark => Err("had their review dismissed"),
        _ if pull.user.as_ref().is_some_and(|author| author.login.eq_ignore_ascii_case(login)) => Err("is the author"),
        _ if review.user.as_ref().is_some_and(User::is_bot) => Err("is a bot"),
        _ if !facts.writers.contains(login) => Err("has no write permission"),
        _ if !before_merge(review) => Err("approved after the merge"),
        _ if review.commit_id.as_ref().is_none_or(|it| !facts.heads.contains(it)) => {
            Err(if review.commit_id.as_ref() == Some(&pull.head.sha) {
                "approved something else than what landed"
            } else {
                "approved an earlier commit"
            })
        }
        _ if review.submitted_at <= facts.base_changed_at => Err("approved before the base was changed"),
        _ if last_objection > Some(order) => Err("approved before changes were requested"),
        ReviewState::Approved => Ok(()),
    };
    latest.iter().map(|(login, (order, review))| (*login, standing(login, *order, review))).collect()
}
