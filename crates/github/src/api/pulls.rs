//! A commit, a branch and a pull request. Each call is safe to repeat, also after a lost answer.

use base64::{Engine, engine::general_purpose::STANDARD};
use cellfence_client::retry::{Failure, retry};
use cellfence_core::Commit;
use jiff::Timestamp;
use percent_encoding::utf8_percent_encode;
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{GitHub, IN_PATH};
use crate::checkout::File;
use crate::review::{Pull, Repository};

#[derive(Deserialize)]
pub struct GitCommit {
    sha: String,
    tree: Object,
    pub(super) parents: Vec<Object>,
    pub(super) committer: Option<Signature>,
}

#[derive(Deserialize)]
pub(super) struct Signature {
    pub date: Timestamp,
}

#[derive(PartialEq, Deserialize)]
pub(super) struct Object {
    pub sha: String,
}

#[derive(Deserialize)]
struct Reference {
    #[serde(rename = "ref")]
    full_name: String,
    object: Object,
}

impl GitHub {
    pub async fn repository(&self) -> Result<Repository, Failure> {
        self.get("").await?.ok_or_else(|| self.no_access())
    }

    /// The newest hundred.
    pub async fn open_pulls(&self, repository: &Repository) -> Result<Vec<Pull>, Failure> {
        self.own_pulls(repository, "state=open").await
    }

    /// False also while GitHub has not worked it out.
    pub async fn conflicts(&self, number: u64) -> Result<bool, Failure> {
        Ok(self.get::<Value>(&format!("/pulls/{number}")).await?.is_some_and(|pull| pull["mergeable"] == false))
    }

    /// Of the newest hundred, those whose branch starts with `prefix`.
    pub async fn pulls_under(&self, repository: &Repository, prefix: &str) -> Result<Vec<Pull>, Failure> {
        let pulls = self.own_pulls(repository, "state=all").await?;
        Ok(pulls.into_iter().filter(|pull| pull.head.branch.starts_with(prefix)).collect())
    }

    /// Anybody can give a fork's branch any name, so those are left out.
    async fn own_pulls(&self, repository: &Repository, query: &str) -> Result<Vec<Pull>, Failure> {
        let page = self.get::<Vec<Pull>>(&format!("/pulls?{query}&per_page=100")).await?;
        let is_own = |pull: &Pull| {
            pull.head.repo.as_ref().is_some_and(|repo| repo.id == repository.id)
                && pull.base.branch == repository.default_branch
        };
        Ok(page.ok_or_else(|| self.no_access())?.into_iter().filter(is_own).collect())
    }

    /// One commit on top of `base`, whose tree has the id `tree`, with these files replaced.
    pub async fn commit(&self, base: &Commit, tree: &str, files: &[File], message: &str) -> Result<GitCommit, Failure> {
        let mut entries = Vec::new();
        for File { path, mode, bytes } in files {
            let (field, value) = match String::from_utf8(bytes.clone()) {
                Ok(text) => ("content", text),
                Err(_) => {
                    let blob = json!({"content": STANDARD.encode(bytes), "encoding": "base64"});
                    ("sha", self.post::<Object>("/git/blobs", blob).await?.sha)
                }
            };
            entries.push(json!({"path": path, "mode": mode, "type": "blob", field: value}));
        }
        let tree: Object = self.post("/git/trees", json!({"base_tree": tree, "tree": entries})).await?;
        self.post("/git/commits", json!({"message": message, "tree": tree.sha, "parents": [base]})).await
    }

    /// The branch `PREFIX/COMMIT`, for `commit` or for one with its tree and parent from an earlier try. The name is what
    /// lets a review credit that commit to whoever opens the pull request.
    pub async fn branch_for(&self, prefix: &str, commit: &GitCommit) -> Result<String, Failure> {
        let name = |sha: &str| format!("{prefix}/{sha}");
        let find = async || {
            let path = format!("/git/matching-refs/heads/{}/", utf8_percent_encode(prefix, IN_PATH));
            for Reference { full_name, object } in self.get::<Vec<_>>(&path).await?.unwrap_or_default() {
                let found = self.git_commit(&object.sha).await?;
                let is_same = found.is_some_and(|it| it.tree == commit.tree && it.parents == commit.parents);
                if is_same && full_name == format!("refs/heads/{}", name(&object.sha)) {
                    return Ok(Some(name(&object.sha)));
                }
            }
            Ok::<_, Failure>(None)
        };
        if let Some(earlier) = find().await? {
            return Ok(earlier);
        }
        let request = json!({"ref": format!("refs/heads/{}", name(&commit.sha)), "sha": commit.sha});
        match self.post::<Reference>("/git/refs", request).await {
            Err(refusal @ Failure::Denied(_)) => find().await?.ok_or(refusal),
            other => other.map(|_| name(&commit.sha)),
        }
    }

    /// GitHub refuses a second open pull request from one branch; the first is then the answer.
    pub async fn open_pull(
        &self,
        repository: &Repository,
        branch: &str,
        title: &str,
        description: &str,
    ) -> Result<Pull, Failure> {
        let request = json!({"title": title, "body": description, "head": branch, "base": repository.default_branch});
        match self.post::<Pull>("/pulls", request).await {
            Err(refusal @ Failure::Denied(_)) => {
                self.pulls_under(repository, branch).await?.into_iter().find(Pull::is_open).ok_or(refusal)
            }
            opened => opened,
        }
    }

    pub async fn close_pull(&self, number: u64) -> Result<(), Failure> {
        let (path, body) = (format!("/pulls/{number}"), json!({"state": "closed"}));
        retry("GitHub", || self.write::<Value>(Method::PATCH, &path, &body)).await.map(drop)
    }

    async fn post<T: DeserializeOwned>(&self, path: &str, body: Value) -> Result<T, Failure> {
        retry("GitHub", || self.write(Method::POST, path, &body)).await
    }
}
