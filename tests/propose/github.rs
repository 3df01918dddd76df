//! A loopback GitHub that remembers what it is sent, and a broker's status beside it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::{Json, Router};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::runtime::Runtime;

pub const BOT: &str = "github-actions[bot]";

type Reply = (u16, Value);

#[derive(Default)]
pub struct World {
    /// Trees and commits, by id.
    pub objects: BTreeMap<String, Value>,
    pub branches: BTreeMap<String, String>,
    pub pulls: Vec<Value>,
    pub comments: Vec<Value>,
    /// Whose token it is, if not a job's.
    pub person: Option<&'static str>,
    pub status: Option<Value>,
    /// Replies by the start of a call, such as "POST /pulls".
    pub scripted: BTreeMap<&'static str, Reply>,
    /// The next call that starts with each of these is carried out, and answered with a 502.
    pub lost: Vec<&'static str>,
    pub calls: Vec<String>,
    pub last_authorization: String,
}

pub struct Server {
    pub url: String,
    pub runtime: Runtime,
    world: Arc<Mutex<World>>,
}

impl Server {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, world) = (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<World>>::default());
        runtime.spawn(axum::serve(listener, Router::new().fallback(serve).with_state(world.clone())).into_future());
        Self { url, runtime, world }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }
}

async fn serve(
    State(world): State<Arc<Mutex<World>>>,
    Query(query): Query<BTreeMap<String, String>>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    body: String,
) -> (StatusCode, Json<Value>) {
    let call = format!("{method} {}", uri.path().trim_start_matches("/repos/acme/infra"));
    let mut world = world.lock().unwrap();
    world.calls.push(call.clone());
    world.last_authorization = headers["authorization"].to_str().unwrap().to_owned();
    let scripted = world.scripted.iter().find(|(start, _)| call.starts_with(**start)).map(|(_, reply)| reply.clone());
    let mut reply =
        scripted.unwrap_or_else(|| world.answer(&call, &query, serde_json::from_str(&body).unwrap_or_default()));
    if let Some(at) = world.lost.iter().position(|start| call.starts_with(start)) {
        world.lost.remove(at);
        reply = refusal(502, "Server Error");
    }
    (StatusCode::from_u16(reply.0).unwrap(), Json(reply.1))
}

pub fn refusal(status: u16, message: &str) -> Reply {
    (status, json!({"message": message}))
}

impl World {
    pub fn writes(&self) -> usize {
        self.calls.iter().filter(|call| !call.starts_with("GET")).count()
    }

    /// The commit of the newest pull request.
    pub fn commit(&self) -> &Value {
        &self.objects[&self.branches[self.pulls.last().unwrap()["head"]["ref"].as_str().unwrap()]]
    }

    /// The request that made its tree.
    pub fn tree(&self) -> &Value {
        &self.objects[self.commit()["tree"]["sha"].as_str().unwrap()]
    }

    pub fn files(&self) -> BTreeMap<String, String> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        self.tree()["tree"].as_array().unwrap().iter().map(|it| (text(&it["path"]), text(&it["content"]))).collect()
    }

    pub fn description(&self) -> String {
        self.pulls.last().unwrap()["body"].as_str().unwrap().to_owned()
    }

    fn answer(&mut self, call: &str, query: &BTreeMap<String, String>, body: Value) -> Reply {
        let found = |value: Option<Value>| value.map_or_else(|| refusal(404, "Not Found"), |value| (200, value));
        match call.split('/').map(str::trim).collect::<Vec<_>>()[..] {
            ["GET", "v1", "status"] => found(self.status.clone()),
            ["GET", "user"] => match self.person {
                Some(login) => (200, json!({"login": login})),
                None => refusal(403, "Resource not accessible by integration"),
            },
            ["GET"] => (200, json!({"id": 42, "default_branch": "main", "html_url": "https://github.com/acme/infra"})),
            ["GET", "compare", _] => (200, json!({"status": "identical"})),
            ["POST", "git", "trees"] => self.store(body.to_string(), body),
            // A commit holds its time, so a repeat has another id.
            ["POST", "git", "commits"] => {
                let parents: Vec<_> = body["parents"].as_array().unwrap().iter().map(|it| json!({"sha": it})).collect();
                let commit = json!({"message": body["message"], "tree": {"sha": body["tree"]}, "parents": parents});
                self.store(self.calls.len().to_string(), commit)
            }
            ["GET", "git", "commits", sha] => found(self.objects.get(sha).cloned()),
            ["POST", "git", "refs"] => self.create_branch(&body),
            ["GET", "git", "matching-refs", "heads", ref start @ ..] => {
                let all = self.branches.iter().filter(|(name, _)| name.starts_with(&start.join("/")));
                (
                    200,
                    all.map(|(name, sha)| json!({"ref": format!("refs/heads/{name}"), "object": {"sha": sha}}))
                        .collect(),
                )
            }
            ["GET", "pulls"] => {
                let pulls =
                    self.pulls.iter().rev().filter(|pull| query["state"] == "all" || pull["state"] == query["state"]);
                (200, pulls.cloned().collect())
            }
            ["POST", "pulls"] => self.create_pull(&body),
            ["PATCH", "pulls", number] => {
                let pull = &mut self.pulls[number.parse::<usize>().unwrap() - 1];
                pull["state"] = body["state"].clone();
                (200, pull.clone())
            }
            ["GET", "issues", "7", "comments"] => (200, json!(self.comments)),
            ["POST", "issues", "7", "comments"] => {
                let user = json!({"login": self.person.unwrap_or(BOT)});
                self.comments.push(json!({"id": self.comments.len(), "user": user, "body": body["body"]}));
                (201, json!(self.comments.last()))
            }
            ["PATCH", "issues", "comments", id] => {
                let comment = &mut self.comments[id.parse::<usize>().unwrap()];
                comment["body"] = body["body"].clone();
                (200, comment.clone())
            }
            _ => refusal(404, "Not Found"),
        }
    }

    fn store(&mut self, content: String, mut object: Value) -> Reply {
        let sha = format!("{:.40x}", Sha256::digest(content));
        object["sha"] = json!(sha);
        self.objects.insert(sha, object.clone());
        (201, object)
    }

    fn create_branch(&mut self, body: &Value) -> Reply {
        let name = body["ref"].as_str().unwrap().strip_prefix("refs/heads/").unwrap();
        if self.branches.contains_key(name) {
            return refusal(422, "Reference already exists");
        }
        self.branches.insert(name.to_owned(), body["sha"].as_str().unwrap().to_owned());
        (201, json!({"ref": body["ref"], "object": {"sha": body["sha"]}}))
    }

    fn create_pull(&mut self, body: &Value) -> Reply {
        let is_same = |pull: &Value| pull["head"]["ref"] == body["head"] && pull["head"]["repo"]["id"] == 42;
        if self.pulls.iter().any(|pull| is_same(pull) && pull["state"] == "open") {
            return (
                422,
                json!({"message": "Validation Failed", "errors": [{"message": "A pull request already exists"}]}),
            );
        }
        let number = self.pulls.len() + 1;
        let side = |name: &Value| {
            let sha = self.branches.get(name.as_str().unwrap()).cloned().unwrap_or("0".repeat(40));
            json!({"ref": name, "sha": sha, "repo": {"id": 42}})
        };
        self.pulls.push(json!({
            "number": number, "html_url": format!("https://github.com/acme/infra/pull/{number}"), "state": "open",
            "merged_at": null, "title": body["title"], "body": body["body"],
            "head": side(&body["head"]), "base": side(&body["base"]),
        }));
        (201, json!(self.pulls.last()))
    }
}
