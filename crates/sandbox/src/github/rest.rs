//! GitHub's REST resources, with the fields that a review check can need.

use serde_json::{Value, json};

use super::error;
use super::repo::Pull;
use crate::faults::Fault;
use crate::http::{Call, Reply, borrowed};
use crate::names::{AUTHOR, OWNER, REPOSITORY, REPOSITORY_ID, REVIEWER};
use crate::world::World;

/// The first API version without `merge_commit_sha`.
const VERSION_WITHOUT_MERGE_COMMIT: &str = "2026-03-10";

pub async fn get(world: &World, call: &Call) -> Option<Reply> {
    let (repo, segments) = (&world.github.repo, call.segments());
    let segments = borrowed(&segments);
    let ["repos", owner, name, resource @ ..] = segments.as_slice() else { return None };
    if format!("{owner}/{name}") != REPOSITORY {
        return None;
    }
    let numbered = |number: &str| repo.find(|pull| pull.number.to_string() == number);
    let page = |items: Option<Value>| items.filter(|_| call.query("page").is_none_or(|page| page == "1")).into_iter();
    let body = match resource {
        [] => repository(world),
        ["commits", name, "pulls"] => {
            let Some(commit) = repo.resolve(name).await else {
                return Some(error(422, &format!("No commit found for SHA: {name}")));
            };
            let pull = repo.find(|pull| pull.merge_commit == commit || pull.head == commit);
            page(pull.map(|pull| pull_request(world, call, &pull))).collect()
        }
        ["pulls", number] => pull_request(world, call, &numbered(number)?),
        ["pulls", number, "reviews"] => {
            let approved = !world.faults.lock().anywhere(Fault::UnreviewedCommit);
            page(approved.then_some(approval(world, &numbered(number)?))).collect()
        }
        ["collaborators", login, "permission"] => {
            let permission = if [AUTHOR, REVIEWER].contains(login) { "write" } else { "none" };
            json!({"permission": permission, "role_name": permission, "user": user(login)})
        }
        ["compare", range @ ..] => comparison(world, &range.join("/")).await?,
        _ => return None,
    };
    Some(Reply::ok(&body))
}

pub fn user_id(login: &str) -> u32 {
    login.bytes().map(u32::from).sum()
}

fn user(login: &str) -> Value {
    json!({"login": login, "id": user_id(login), "type": if login == OWNER { "Organization" } else { "User" }})
}

fn web_url(world: &World) -> String {
    format!("{}/{REPOSITORY}", world.urls.github)
}

fn repository(world: &World) -> Value {
    json!({
        "id": REPOSITORY_ID, "name": REPOSITORY.rsplit('/').next(), "full_name": REPOSITORY, "private": true,
        "owner": user(OWNER), "default_branch": "main", "html_url": web_url(world),
        "url": format!("{}/repos/{REPOSITORY}", world.urls.github),
    })
}

fn pull_request(world: &World, call: &Call, pull: &Pull) -> Value {
    let side = |branch: &str, commit: &str| json!({"ref": branch, "sha": commit, "repo": repository(world)});
    let mut resource = json!({
        "id": 1000 + pull.number, "number": pull.number, "title": pull.title, "state": "closed", "draft": false,
        "user": user(AUTHOR), "merged_at": pull.merged_at, "closed_at": pull.merged_at,
        "head": side(&format!("change-{}", pull.number), &pull.head), "base": side("main", &pull.base),
        "html_url": format!("{}/pull/{}", web_url(world), pull.number),
        "url": format!("{}/repos/{REPOSITORY}/pulls/{}", world.urls.github, pull.number),
    });
    if call.header("x-github-api-version").is_none_or(|version| version < VERSION_WITHOUT_MERGE_COMMIT) {
        resource["merge_commit_sha"] = pull.merge_commit.as_str().into();
    }
    resource
}

fn approval(world: &World, pull: &Pull) -> Value {
    json!({
        "id": 2000 + pull.number, "user": user(REVIEWER), "state": "APPROVED", "body": "", "commit_id": pull.head,
        "submitted_at": pull.approved_at, "author_association": "MEMBER",
        "html_url": format!("{}/pull/{}#pullrequestreview-{}", web_url(world), pull.number, 2000 + pull.number),
    })
}

async fn comparison(world: &World, range: &str) -> Option<Value> {
    let (repo, (base, head)) = (&world.github.repo, range.split_once("...")?);
    let (behind, ahead) = repo.divergence(&repo.resolve(base).await?, &repo.resolve(head).await?).await?;
    let status = match (behind, ahead) {
        (0, 0) => "identical",
        (0, _) => "ahead",
        (_, 0) => "behind",
        _ => "diverged",
    };
    Some(json!({"status": status, "ahead_by": ahead, "behind_by": behind, "total_commits": ahead}))
}
