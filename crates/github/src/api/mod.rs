//! The few things that cellfence asks of GitHub's REST API.

mod comments;
mod history;
mod pulls;
mod reviews;

use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cellfence_client::retry::{Failure, retry};
use cellfence_client::{endpoint, http::Response};
use derive_more::Display;
use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use reqwest::header::{ACCEPT, LINK};
use reqwest::{Client, Method, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const PUBLIC_API: &str = "https://api.github.com";
/// The first ends on 10 March 2028, and then answers 410. The second has no `merge_commit_sha`, which costs a call more.
const API_VERSIONS: [&str; 2] = ["2022-11-28", "2026-03-10"];
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RATE_LIMIT_PAUSE_SECONDS: u64 = 60;
const MAX_PAGES: usize = 30;
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

/// `owner/name`
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub struct RepositoryName(String);

impl FromStr for RepositoryName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |part: &str| {
            !matches!(part, "" | "." | "..") && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it))
        };
        let is_valid = text.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name));
        is_valid.then(|| Self(text.to_owned())).ok_or("not owner/name")
    }
}

pub struct GitHub {
    client: Client,
    api: Url,
    first_has_ended: AtomicBool,
    repository: RepositoryName,
    token: Option<String>,
}

impl GitHub {
    /// Without a token, only a public repository can be read.
    pub fn new(client: Client, api: &Url, repository: RepositoryName, token: Option<&str>) -> Result<Self, Failure> {
        token.map(check_token).transpose().map_err(|why| Failure::Denied(format!("the GitHub token {why}")))?;
        let (api, token) = (api.clone(), token.map(str::to_owned));
        Ok(Self { client, api, first_has_ended: AtomicBool::new(false), repository, token })
    }

    /// Asks for pages by number, so that the token never follows a link.
    async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Option<Vec<T>>, Failure> {
        let mut items = Vec::new();
        for number in 1..=MAX_PAGES {
            let Some(page) = self.page::<Vec<T>>(&format!("{path}?per_page=100&page={number}")).await? else {
                return Ok(None);
            };
            items.extend(page.content);
            if !page.has_next {
                return Ok(Some(items));
            }
        }
        Err(Failure::Denied(format!("{path} has more than {MAX_PAGES} pages")))
    }

    /// `None` if GitHub has no such thing.
    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Failure> {
        Ok(self.page(path).await?.map(|page| page.content))
    }

    async fn page<T: DeserializeOwned>(&self, path: &str) -> Result<Option<Page<T>>, Failure> {
        let path = format!("/repos/{}{path}", self.repository);
        retry("GitHub", || async { interpret(&self.send(Method::GET, &path, None).await?, &path) }).await
    }

    /// One try, since only the caller knows whether a repeat is harmless.
    async fn write<T: DeserializeOwned>(&self, method: Method, path: &str, body: &Value) -> Result<T, Failure> {
        let path = format!("/repos/{}{path}", self.repository);
        let answer = self.send(method, &path, Some(body)).await?;
        let refusal = || {
            let problem = answer.parse::<Value>().unwrap_or_default();
            let details = problem["errors"].as_array().into_iter().flatten();
            let messages: Vec<_> =
                [&problem].into_iter().chain(details).filter_map(|it| it["message"].as_str()).collect();
            Failure::Denied(format!("HTTP {} for {path}: {}", answer.status.as_u16(), messages.join(": ")))
        };
        interpret(&answer, &path)?.map(|page| page.content).ok_or_else(refusal)
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Response, Failure> {
        let ask = |version: &str| {
            let mut request = self.client.request(method.clone(), format!("{}{path}", endpoint::base(&self.api)));
            request = request.header(ACCEPT, "application/vnd.github+json").header("x-github-api-version", version);
            request = self.token.iter().fold(request, RequestBuilder::bearer_auth);
            body.into_iter().fold(request, RequestBuilder::json).timeout(CALL_TIMEOUT)
        };
        let secrets = [self.token.as_deref().unwrap_or_default()];
        if !self.first_has_ended.load(Ordering::Relaxed) {
            let answer = Response::to(ask(API_VERSIONS[0]), &secrets).await?;
            if answer.status != StatusCode::GONE {
                return Ok(answer);
            }
            self.first_has_ended.store(true, Ordering::Relaxed);
        }
        Response::to(ask(API_VERSIONS[1]), &secrets).await
    }

    fn no_access(&self) -> Failure {
        Failure::Denied(format!("the token cannot see {} and its pull requests", self.repository))
    }
}

pub fn check_token(token: &str) -> Result<(), &'static str> {
    token.bytes().all(|byte| byte.is_ascii_graphic()).then_some(()).ok_or("has a character that no token has")
}

struct Page<T> {
    content: T,
    has_next: bool,
}

fn interpret<T: DeserializeOwned>(answer: &Response, path: &str) -> Result<Option<Page<T>>, Failure> {
    if answer.status.is_success() {
        let has_next =
            answer.headers.get_all(LINK).iter().any(|it| it.to_str().is_ok_and(|it| it.contains("rel=\"next\"")));
        return Ok(Some(Page { content: answer.success()?, has_next }));
    }
    if let Some(seconds) = rate_limit_pause(answer) {
        let why = format!("the rate limit is used up for {seconds} s");
        return Err(Failure::Unknown { why, pause: Some(Duration::from_secs(seconds)) });
    }
    match (answer.status.as_u16(), answer.parse::<Value>().unwrap_or_default()["message"].as_str()) {
        (301 | 307, _) => Err(Failure::Denied(
            "the repository was renamed or moved; correct the remote `origin`, or give its new name with --repo"
                .to_owned(),
        )),
        (404 | 422, Some(_)) => Ok(None),
        (status, Some(message)) if answer.is_refusal() => {
            Err(Failure::Denied(format!("HTTP {status} for {path}: {message}")))
        }
        _ => Err(answer.not_understood()),
    }
}

/// A 403 with neither header is a refusal.
fn rate_limit_pause(answer: &Response) -> Option<u64> {
    let status = answer.status.as_u16();
    if !matches!(status, 403 | 429) {
        return None;
    }
    let is_used_up = answer.number_in("x-ratelimit-remaining") == Some(0);
    let until_reset = |reset: u64| reset.saturating_sub(Timestamp::now().as_second().unsigned_abs());
    let is_limit = status == 429 || is_used_up;
    answer
        .number_in("retry-after")
        .or_else(|| answer.number_in("x-ratelimit-reset").filter(|_| is_used_up).map(until_reset))
        .or(is_limit.then_some(RATE_LIMIT_PAUSE_SECONDS))
}
