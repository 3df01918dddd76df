//! Who approved a pull request, and who pushed it.

use std::collections::BTreeSet;

use cellfence_client::retry::Failure;
use cellfence_core::Commit;
use jiff::Timestamp;
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;

use super::{GitHub, IN_PATH};
use crate::review::{self, Facts, Pull, Push, Review, ReviewState, User};

/// How many times in a row "Update branch" may follow an approval.
const MAX_UPDATES: usize = 20;

#[derive(Deserialize)]
struct Event {
    event: String,
    actor: Option<User>,
    commit_id: Option<String>,
    created_at: Option<Timestamp>,
}

impl GitHub {
    /// What [`review::judge`] needs to know about `commit`, as far as it shows without the repository's history.
    pub async fn review_facts(&self, commit: &Commit) -> Result<Facts, Failure> {
        let (repository, pulls) = tokio::try_join!(self.repository(), self.pulls_of(commit))?;
        let pull = review::landed_by(commit, &repository, &pulls);
        let reviews = async {
            let Some(pull) = pull else { return Ok(Vec::new()) };
            self.list(&format!("/pulls/{}/reviews", pull.number)).await?.ok_or_else(|| self.no_access())
        };
        let (on_default_branch, reviews): (bool, Vec<Review>) =
            tokio::try_join!(self.contains(&repository.default_branch, commit), reviews)?;
        let mut writers = BTreeSet::new();
        let decisive =
            reviews.iter().filter(|it| matches!(it.state, ReviewState::Approved | ReviewState::ChangesRequested));
        for login in BTreeSet::from_iter(decisive.filter_map(|review| Some(&review.user.as_ref()?.login))) {
            writers.extend(self.may_write(login).await?.then(|| login.clone()));
        }
        let heads = match pull {
            Some(pull) if reviews.iter().any(|it| it.commit_id.as_ref() != Some(&pull.head.sha)) => {
                self.before_updates(pull).await?
            }
            _ => BTreeSet::from_iter(pull.map(|it| it.head.sha.clone())),
        };
        let author_vouches = !pull.and_then(|it| it.user.as_ref()).is_some_and(|it| it.is_bot());
        Ok(Facts {
            repository,
            on_default_branch,
            pulls,
            reviews,
            writers,
            heads,
            base_changed_at: None,
            author_vouches,
        })
    }

    /// The pull request that brought `commit` to the default branch, if one did.
    pub async fn merged_pull(&self, commit: &Commit) -> Result<Option<Pull>, Failure> {
        Ok(self.pulls_of(commit).await?.into_iter().filter(|it| it.merged_at.is_some()).max_by_key(|it| it.merged_at))
    }

    /// Whether an open pull request will need one approval more than usual.
    pub async fn needs_another_approval(&self, number: u64) -> Result<bool, Failure> {
        let pull: Pull = self.get(&format!("/pulls/{number}")).await?.ok_or_else(|| self.no_access())?;
        let (pushes, heads) = tokio::try_join!(self.pushes(&pull), self.before_updates(&pull))?;
        Ok(!self.standing_of_author(&pull, &pushes, &heads).await?.0)
    }

    /// Whether the author's word counts, and when the base last changed. Another base, or one that was forced back, brings
    /// commits into the diff that nobody who looked before has seen.
    pub(crate) async fn standing_of_author(
        &self,
        pull: &Pull,
        pushes: &[Push],
        heads: &BTreeSet<String>,
    ) -> Result<(bool, Option<Timestamp>), Failure> {
        let (events, forced) =
            tokio::try_join!(self.events(pull), self.activity(&pull.base.branch, "&activity_type=force_push"))?;
        let retargets = events
            .into_iter()
            .filter(|it| ["base_ref_changed", "automatic_base_change_succeeded"].contains(&it.event.as_str()));
        let was_open =
            |at| pull.created_at.is_none_or(|opened| opened <= at) && pull.merged_at.is_none_or(|merged| at <= merged);
        let forced = forced.into_iter().filter(|it| it.activity_type == "force_push" && was_open(it.timestamp));
        let changes = Vec::from_iter(
            retargets.map(|it| (it.actor, it.created_at)).chain(forced.map(|it| (it.actor, Some(it.timestamp)))),
        );
        let has_seen_all =
            |author: &&User| changes.iter().all(|(actor, _)| actor.as_ref().is_some_and(|it| it.login == author.login));
        let author = pull.user.as_ref().filter(|it| !it.is_bot() && review::is_authors_own(pull, pushes, heads));
        let vouches = match author.filter(has_seen_all) {
            Some(author) => self.may_write(&author.login).await?,
            None => false,
        };
        Ok((vouches, changes.iter().filter_map(|(_, at)| *at).max()))
    }

    /// The last hundred of its branch, the newest first. Those of a fork are not known.
    pub(crate) async fn pushes(&self, pull: &Pull) -> Result<Vec<Push>, Failure> {
        if pull.head.repo.as_ref().is_none_or(|repo| repo.id != pull.base.repo.id) {
            return Ok(Vec::new());
        }
        self.activity(&pull.head.branch, "").await
    }

    async fn activity(&self, branch: &str, filter: &str) -> Result<Vec<Push>, Failure> {
        let path = format!("/activity?per_page=100&ref=refs/heads/{}{filter}", utf8_percent_encode(branch, IN_PATH));
        Ok(self.get(&path).await?.unwrap_or_default())
    }

    async fn pulls_of(&self, commit: &Commit) -> Result<Vec<Pull>, Failure> {
        let mut pulls: Vec<Pull> = self.list(&format!("/commits/{commit}/pulls")).await?.unwrap_or_default();
        for pull in pulls.iter_mut().filter(|it| it.merged_at.is_some() && it.merge_commit_sha.is_none()) {
            pull.merge_commit_sha =
                self.events(pull).await?.into_iter().find(|it| it.event == "merged").and_then(|it| it.commit_id);
        }
        Ok(pulls)
    }

    async fn events(&self, pull: &Pull) -> Result<Vec<Event>, Failure> {
        Ok(self.list(&format!("/issues/{}/events", pull.number)).await?.unwrap_or_default())
    }

    /// Its head, and what that was before each merge into it. Only [`crate::audit`] checks that those merges are clean.
    async fn before_updates(&self, pull: &Pull) -> Result<BTreeSet<String>, Failure> {
        let (mut head, mut all) = (pull.head.sha.clone(), BTreeSet::new());
        while all.insert(head.clone()) && all.len() <= MAX_UPDATES {
            let made = self.git_commit(&head).await?;
            if let Some([own, _base]) = made.as_ref().map(|it| it.parents.as_slice()) {
                head.clone_from(&own.sha);
            }
        }
        Ok(all)
    }

    async fn may_write(&self, login: &str) -> Result<bool, Failure> {
        #[derive(Deserialize)]
        struct Access {
            permission: String,
        }
        let access =
            self.get::<Access>(&format!("/collaborators/{}/permission", utf8_percent_encode(login, IN_PATH))).await?;
        Ok(access.is_some_and(|it| matches!(it.permission.as_str(), "admin" | "maintain" | "write")))
    }
}
