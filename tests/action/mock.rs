//! One loopback server that plays every service. It behaves well unless a test scripts a route otherwise.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures_util::stream::{self, StreamExt};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;

/// Part of every token, so that one search finds any leak.
pub const SECRET: &str = "canary-token";
pub const PROVIDER: &str = "projects/123/locations/global/workloadIdentityPools/github/providers/fence";
pub const ATTEMPT: &str = "3f2a9c1e5b7d4086a1c3e5f709b2d4c6";
pub const HEAD: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
pub const OTHER: &str = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    Repository,
    Pulls,
    Reviews,
    Permission,
    Compare,
    Oidc,
    Sts,
    Iam,
    Broker,
    Stop,
    Deployed,
    Commit,
    Events,
}

#[derive(Clone)]
pub enum Reply {
    Http {
        status: u16,
        headers: Vec<(&'static str, String)>,
        body: String,
    },
    /// Sends half of a body and then breaks the connection.
    Cut,
    Hang,
    After(Duration, Box<Reply>),
    /// A 401 that quotes the request's token.
    Echo,
}

impl Reply {
    pub fn json(status: u16, body: Value) -> Self {
        Self::Http { status, headers: Vec::new(), body: body.to_string() }
    }

    pub fn html(status: u16) -> Self {
        Self::Http { status, headers: Vec::new(), body: "<html><body>Sorry.</body></html>".to_owned() }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        if let Self::Http { headers, .. } = &mut self {
            headers.push((name, value.to_string()));
        }
        self
    }

    pub fn progress(cursor: &str, events: &[&str]) -> Self {
        Self::json(200, json!({"cursor": cursor, "events": events, "attempt": attempt("started")}))
    }

    pub fn report(status: u16, report: Value) -> Self {
        Self::json(status, json!({"cursor": "end", "events": [], "report": report}))
    }
}

pub fn attempt(status: &str) -> Value {
    json!({
        "id": ATTEMPT, "cell": "cell-1", "status": status, "incarnation": "7d1c0e9a", "fence_commit": OTHER,
        "plan_digest": "c".repeat(64), "expires_at": "2030-01-01T01:00:00Z",
        "operation": (status == "completed").then_some("operation-1"),
    })
}

pub fn report(result: &str, reason: &str) -> Value {
    let advice = cellfence_core::Reason::from(reason.to_owned()).advice();
    json!({"result": result, "reason": reason, "message": "The broker's words.", "advice": advice, "checks": []})
}

pub fn pull(merged_as: &str) -> Value {
    json!({
        "number": 7, "user": {"login": "author"}, "merged_at": "2030-01-01T00:00:00Z", "merge_commit_sha": merged_as,
        "head": {"ref": "fence", "sha": HEAD}, "base": {"ref": "main", "repo": {"id": 42}},
    })
}

pub fn review(login: &str, state: &str) -> Value {
    json!({"user": {"login": login}, "state": state, "commit_id": HEAD, "submitted_at": "2029-12-31T23:00:00Z"})
}

#[derive(Clone)]
pub struct Call {
    pub route: Route,
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: String,
}

impl Call {
    pub fn bearer(&self, header: &str) -> &str {
        self.headers[header].to_str().unwrap().strip_prefix("Bearer ").unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

#[derive(Default)]
pub struct World {
    pub token_seconds: i64,
    /// Calls to the broker with a token that was expired or for another request.
    pub bad_tokens: usize,
    calls: Vec<Call>,
    once: HashMap<Route, VecDeque<Reply>>,
    always: HashMap<Route, Reply>,
}

pub struct Mock {
    pub url: String,
    address: SocketAddr,
    world: Arc<Mutex<World>>,
    runtime: Runtime,
}

impl Mock {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let world = Arc::new(Mutex::new(World { token_seconds: 300, ..World::default() }));
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(axum::serve(listener, Router::new().fallback(serve).with_state(world.clone())).into_future());
        Self { url: format!("http://{address}"), address, world, runtime }
    }

    /// Puts TLS in front of the server. Returns its URL and its self-signed certificate.
    pub fn behind_tls(&self) -> (String, String) {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = issued.signing_key.serialize_der().try_into().unwrap();
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = self.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, plain) = (format!("https://{}", listener.local_addr().unwrap()), self.address);
        self.runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let handshake = acceptor.accept(stream);
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(plain).await?).await
                });
            }
        });
        (url, issued.cert.pem())
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    /// The next calls to `route` get these replies, in order.
    pub fn once(&self, route: Route, replies: impl IntoIterator<Item = Reply>) {
        self.world().once.entry(route).or_default().extend(replies);
    }

    pub fn always(&self, route: Route, reply: Reply) {
        self.world().always.insert(route, reply);
    }

    pub fn calls(&self, route: Route) -> Vec<Call> {
        self.world().calls.iter().filter(|call| call.route == route).cloned().collect()
    }

    pub fn was_never_called(&self) -> bool {
        self.world().calls.is_empty()
    }

    pub fn wait_for(&self, route: Route, calls: usize) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.calls(route).len() < calls {
            assert!(Instant::now() < deadline, "{route:?} never got {calls} calls");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

async fn serve(
    State(world): State<Arc<Mutex<World>>>,
    Query(query): Query<HashMap<String, String>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> Response {
    let call = Call { route: route(uri.path()), path: uri.path().to_owned(), query, headers, body };
    let mut reply = world.lock().unwrap().answer(&call);
    loop {
        reply = match reply {
            Reply::Http { status, headers, body } => {
                let head = headers.iter().fold(Response::builder(), |head, (name, value)| head.header(*name, value));
                return head.status(status).body(body.into()).unwrap();
            }
            Reply::Cut => {
                let parts = stream::iter([Ok(r#"{"cursor": "1", "#), Err(std::io::Error::other("cut"))]);
                return Response::new(Body::from_stream(parts.then(|part| async {
                    tokio::task::yield_now().await;
                    part
                })));
            }
            Reply::Hang => std::future::pending().await,
            Reply::After(pause, reply) => {
                tokio::time::sleep(pause).await;
                *reply
            }
            Reply::Echo => {
                let message = format!("bad token {}", call.bearer("authorization"));
                Reply::json(401, json!({"message": message, "error": {"message": message}}))
            }
        };
    }
}

fn route(path: &str) -> Route {
    match path.split('/').skip(1).collect::<Vec<_>>()[..] {
        ["repos", "acme", "infra"] => Route::Repository,
        ["repos", "acme", "infra", "commits", _, "pulls"] => Route::Pulls,
        ["repos", "acme", "infra", "pulls", "7", "reviews"] => Route::Reviews,
        ["repos", "acme", "infra", "collaborators", _, "permission"] => Route::Permission,
        ["repos", "acme", "infra", "compare", _] => Route::Compare,
        ["repos", "acme", "infra", "git", "commits", _] => Route::Commit,
        ["repos", "acme", "infra", "issues", "7", "events"] => Route::Events,
        ["v1", "stops"] => Route::Stop,
        ["v1", "deployed"] => Route::Deployed,
        ["oidc"] => Route::Oidc,
        ["v1", "token"] => Route::Sts,
        ["v1", "projects", "-", "serviceAccounts", "fence@acme.iam.gserviceaccount.com:generateIdToken"] => Route::Iam,
        ["v1", "runs" | "checkups" | "status"] => Route::Broker,
        _ => panic!("no service has {path}"),
    }
}

impl World {
    fn answer(&mut self, call: &Call) -> Reply {
        self.calls.push(call.clone());
        if call.route == Route::Broker && !has_good_tokens(call) {
            self.bad_tokens += 1;
            return Reply::html(401);
        }
        let scripted = self.once.get_mut(&call.route).and_then(VecDeque::pop_front);
        scripted.or_else(|| self.always.get(&call.route).cloned()).unwrap_or_else(|| Reply::json(200, self.usual(call)))
    }

    fn usual(&self, call: &Call) -> Value {
        let segment = call.path.split('/').nth(5).unwrap_or_default();
        match call.route {
            Route::Repository => json!({"id": 42, "default_branch": "main"}),
            Route::Pulls => json!([pull(segment)]),
            Route::Reviews => json!([review("reviewer", "APPROVED")]),
            Route::Permission => json!({"permission": if segment == "outsider" { "read" } else { "write" }}),
            Route::Events | Route::Stop => json!([]),
            Route::Commit => json!({
                "sha": call.path.rsplit('/').next(), "tree": {"sha": OTHER}, "parents": [],
                "committer": {"date": "2020-01-01T00:00:00Z"},
            }),
            Route::Deployed => json!({"commit": OTHER, "inputs": {"paths": [""], "modules": []}}),
            Route::Compare => json!({"status": "ahead"}),
            Route::Oidc => json!({"value": self.token(&call.query["audience"])}),
            Route::Sts => json!({"access_token": format!("federated-{SECRET}"), "expires_in": 300}),
            Route::Iam => json!({"token": self.token(call.json()["audience"].as_str().unwrap())}),
            Route::Broker => json!({"cursor": "end", "events": [], "report": report("fenced", "attested")}),
        }
    }

    fn token(&self, audience: &str) -> String {
        let now = jiff::Timestamp::now().as_second();
        let claims = json!({
            "aud": audience, "iat": now, "exp": now + self.token_seconds, "repository": "acme/infra",
            "repository_id": "42", "workflow_ref": "acme/infra/.github/workflows/other.yml@refs/heads/main",
        });
        let [header, claims] =
            [json!({"alg": "RS256"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        format!("{header}.{claims}.{SECRET}")
    }
}

pub fn claims(token: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

fn has_good_tokens(call: &Call) -> bool {
    let [google, github] = ["x-serverless-authorization", "authorization"].map(|header| claims(call.bearer(header)));
    let is_live = |claims: &Value| claims["exp"].as_i64().unwrap() > jiff::Timestamp::now().as_second();
    is_live(&google) && is_live(&github) && github["aud"] == format!("cellfence:{:x}", Sha256::digest(&call.body))
}
