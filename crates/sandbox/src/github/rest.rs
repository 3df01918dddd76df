//! The routes of GitHub's REST API, who may call them, and the resources that only describe the repository.

use serde_json::{Value, json};

use super::repo::Repo;
use crate::http::{Call, Reply, borrowed};
use crate::names::{ACTIONS_BOT, AUTHOR, OWNER, REPOSITORY, REPOSITORY_ID, REVIEWER};

const DEFAULT_PAGE_SIZE: usize = 30;
const MAX_PAGE_SIZE: usize = 100;
const MAX_COMPARED_FILES: usize = 300;

/// Whose token a request carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    ReadingJob,
    WritingJob,
    Person,
}

pub struct Refusal {
    status: u16,
    body: Value,
}

pub type RestResult<T = Value> = Result<T, Refusal>;

impl Refusal {
    pub fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, body: json!({"message": message.into(), "status": status.to_string()}) }
    }

    pub fn not_found() -> Self {
        Self::new(404, "Not Found")
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(422, message)
    }

    /// Here the cause is in `errors`, and not in `message`.
    pub fn failed(resource: &str, cause: impl Into<String>) -> Self {
        let mut refusal = Self::invalid("Validation Failed");
        refusal.body["errors"] = json!([{"resource": resource, "code": "custom", "message": cause.into()}]);
        refusal
    }

    pub fn reply(self) -> Reply {
        Reply::json(self.status, &self.body)
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(cause: anyhow::Error) -> Self {
        Self::new(500, format!("{cause:#}"))
    }
}

pub struct RestApi<'a> {
    pub repo: &'a Repo,
    pub origin: &'a str,
    pub shows_approvals: bool,
}

impl RestApi<'_> {
    pub async fn answer(&self, holder: Holder, call: &Call) -> RestResult<Reply> {
        let segments = call.segments();
        let forbidden = || Refusal::new(403, "Resource not accessible by integration");
        let resource = match &borrowed(&segments)[..] {
            ["user"] if holder != Holder::Person => return Err(forbidden()),
            ["user"] if call.method == "GET" => return Ok(Reply::ok(&user(AUTHOR))),
            ["repos", owner, name, resource @ ..] if format!("{owner}/{name}") == REPOSITORY => resource.to_vec(),
            _ => return Err(Refusal::not_found()),
        };
        let login = match holder {
            _ if call.method == "GET" => return Ok(Reply::ok(&self.read(&resource, call).await?)),
            Holder::ReadingJob => return Err(forbidden()),
            Holder::WritingJob => ACTIONS_BOT,
            Holder::Person => AUTHOR,
        };
        let written = self.write(&resource, call, login).await?;
        Ok(Reply::json(if call.method == "POST" { 201 } else { 200 }, &written))
    }

    async fn read(&self, resource: &[&str], call: &Call) -> RestResult {
        match resource {
            [] => Ok(self.repository()),
            ["collaborators", login, "permission"] => {
                let permission = if [AUTHOR, REVIEWER].contains(login) { "write" } else { "none" };
                Ok(json!({"permission": permission, "role_name": permission, "user": user(login)}))
            }
            ["activity"] => Ok(self.activity(call)),
            ["commits", name, "pulls"] => self.pulls_of_commit(name, call).await,
            ["compare", range @ ..] => self.comparison(&range.join("/")).await.ok_or_else(Refusal::not_found),
            ["git", "commits", sha] => self.commit(sha).await,
            ["git", "matching-refs", name @ ..] => self.matching_references(&name.join("/")).await,
            ["issues", number, "comments"] => {
                let pull = self.numbered(number)?;
                Ok(page(call, pull.comments.iter().map(|comment| self.comment(pull.number, comment))))
            }
            ["issues", number, "events"] => Ok(page(call, self.merged_event(&self.numbered(number)?))),
            ["pulls"] => Ok(self.pulls(call)),
            ["pulls", number] => {
                let pull = self.numbered(number)?;
                let mut resource = self.pull(&pull, call);
                resource["mergeable"] = self.repo.can_merge(&pull).await.into();
                Ok(resource)
            }
            ["pulls", number, "reviews"] => {
                Ok(page(call, self.approval(&self.numbered(number)?).filter(|_| self.shows_approvals)))
            }
            _ => Err(Refusal::not_found()),
        }
    }

    async fn write(&self, resource: &[&str], call: &Call, login: &'static str) -> RestResult {
        let body = call.json();
        match (call.method.as_str(), resource) {
            ("POST" | "PATCH", _) if !body.is_object() => Err(Refusal::new(400, "Problems parsing JSON")),
            ("POST", ["git", "commits"]) => self.create_commit(&body, login).await,
            ("POST", ["git", "refs"]) => self.create_reference(&body, login).await,
            ("POST", ["git", "blobs"]) => self.create_blob(&body).await,
            ("POST", ["git", "trees"]) => self.create_tree(&body).await,
            ("POST", ["issues", number, "comments"]) => self.create_comment(number, &body, login),
            ("PATCH", ["issues", "comments", id]) => self.update_comment(id, &body),
            ("PATCH", ["pulls", number]) => self.update_pull(number, call),
            ("POST", ["pulls"]) => self.create_pull(call, login).await,
            _ => Err(Refusal::not_found()),
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/repos/{REPOSITORY}{path}", self.origin)
    }

    pub fn web_url(&self, path: &str) -> String {
        format!("{}/{REPOSITORY}{path}", self.origin)
    }

    pub fn repository(&self) -> Value {
        json!({
            "id": REPOSITORY_ID, "name": REPOSITORY.rsplit('/').next(), "full_name": REPOSITORY, "private": true,
            "owner": user(OWNER), "default_branch": "main", "html_url": self.web_url(""), "url": self.url(""),
        })
    }

    async fn comparison(&self, range: &str) -> Option<Value> {
        let (repo, (base, head)) = (self.repo, range.split_once("...")?);
        let (base, head) = (repo.resolve(base).await?, repo.resolve(head).await?);
        let (behind, ahead) = repo.divergence(&base, &head).await?;
        let range = format!("{base}...{head}");
        let changes = repo.git.run(&["diff", "--name-status", "--no-renames", "-z", &range]).await.ok()?;
        let file = |pair: &[&str]| {
            let status =
                [("A", "added"), ("D", "removed")].iter().find(|it| it.0 == pair[0]).map_or("modified", |it| it.1);
            json!({"filename": pair[1], "status": status})
        };
        let fields = Vec::from_iter(changes.split_terminator('\0'));
        let files: Value = fields.chunks_exact(2).take(MAX_COMPARED_FILES).map(file).collect();
        let status = match (behind, ahead) {
            (0, 0) => "identical",
            (0, _) => "ahead",
            (_, 0) => "behind",
            _ => "diverged",
        };
        Some(json!({"status": status, "ahead_by": ahead, "behind_by": behind, "total_commits": ahead, "files": files}))
    }
}

pub fn user_id(login: &str) -> u32 {
    login.bytes().map(u32::from).sum()
}

pub fn user(login: &str) -> Value {
    let kind = match login {
        OWNER => "Organization",
        ACTIONS_BOT => "Bot",
        _ => "User",
    };
    json!({"login": login, "id": user_id(login), "type": kind})
}

pub fn required<'a>(body: &'a Value, field: &str) -> RestResult<&'a str> {
    body[field].as_str().ok_or_else(|| Refusal::invalid(format!("Invalid request.\n\n\"{field}\" wasn't supplied.")))
}

pub fn page(call: &Call, all: impl IntoIterator<Item = Value>) -> Value {
    let number = |name| call.query(name)?.parse::<usize>().ok().filter(|number| *number > 0);
    let size = number("per_page").unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE);
    all.into_iter().skip(size.saturating_mul(number("page").unwrap_or(1) - 1)).take(size).collect()
}
