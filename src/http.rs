//! What every outside call shares: one client, bounded answers, and the difference between "no" and "no answer".

use std::net::IpAddr;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, NoProxy, Proxy, RequestBuilder, Response, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;

use crate::log;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_RETRIES: usize = 5;
/// A service that asks for a longer pause is reported, so that the engineer can choose what to do.
const MAX_PAUSE: Duration = Duration::from_secs(120);
/// Anything shorter is no credential, and hiding it would garble ordinary words.
const MIN_SECRET_BYTES: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The service said no, and would say so again.
    #[error("{0}")]
    Denied(String),
    /// The answer was lost, cut short, not understood, or "later".
    #[error("{why}")]
    Unknown { why: String, pause: Option<Duration> },
}

impl Failure {
    pub(crate) fn unknown(why: impl Into<String>) -> Self {
        Self::Unknown { why: why.into(), pause: None }
    }

    /// Names the innermost cause; the outer ones only repeat that a request failed.
    pub(crate) fn lost(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
        Self::unknown(format!("no answer ({cause})"))
    }

    pub(crate) fn pause(&self) -> Option<Duration> {
        match self {
            Self::Denied(_) => None,
            Self::Unknown { pause, .. } => *pause,
        }
    }
}

/// A client that follows no redirect and proxies only TLS, so that a token goes nowhere but where it was addressed.
pub fn client() -> reqwest::Result<Client> {
    let mut builder = Client::builder()
        .user_agent(concat!("cellfence/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none())
        .no_proxy();
    let proxy =
        ["https_proxy", "HTTPS_PROXY"].iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
    if let Some(proxy) = proxy {
        builder = builder.proxy(Proxy::https(proxy)?.no_proxy(NoProxy::from_env()));
    }
    builder.build()
}

/// Parses a URL that tokens will be sent to.
pub fn private_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).map_err(|_| "not a URL")?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    if !(url.scheme() == "https" || (url.scheme() == "http" && is_loopback)) {
        Err("not https, which only a loopback address may do without")
    } else if !url.username().is_empty() || url.password().is_some() {
        Err("has a user name or password in it")
    } else {
        Ok(url)
    }
}

/// The URL as a prefix for a path that starts with a slash.
pub(crate) fn base(url: &Url) -> &str {
    url.as_str().trim_end_matches('/')
}

pub(crate) struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: String,
}

impl Answer {
    pub async fn to(request: RequestBuilder, secrets: &[&str]) -> Result<Self, Failure> {
        Self::read(request.send().await.map_err(|error| Failure::lost(&error.without_url()))?, secrets).await
    }

    /// `secrets` are the tokens that the request carried. A service that echoes one cannot get it printed.
    pub async fn read(mut response: Response, secrets: &[&str]) -> Result<Self, Failure> {
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| Failure::lost(&error.without_url()))? {
            if bytes.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(Failure::unknown(format!("an answer of more than {} MiB", MAX_ANSWER_BYTES >> 20)));
            }
            bytes.extend_from_slice(&chunk);
        }
        let secrets = secrets.iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES);
        let body =
            secrets.fold(String::from_utf8_lossy(&bytes).into_owned(), |body, secret| body.replace(secret, "***"));
        Ok(Self { status: response.status(), headers: response.headers().clone(), body })
    }

    /// The parser's message may quote a token, so there is none.
    pub fn json<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.body).ok()
    }

    pub fn success<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        self.json().filter(|_| self.status.is_success()).ok_or_else(|| self.not_understood())
    }

    pub fn text(self) -> Result<String, Failure> {
        if self.status.is_success() { Ok(self.body) } else { Err(self.not_understood()) }
    }

    /// A 4xx that does not mean "later".
    pub fn is_refusal(&self) -> bool {
        self.status.is_client_error() && !matches!(self.status.as_u16(), 408 | 429)
    }

    pub fn number_in(&self, header: &str) -> Option<u64> {
        self.headers.get(header)?.to_str().ok()?.trim().parse().ok()
    }

    pub fn not_understood(&self) -> Failure {
        let kind = match self.body.trim_start().chars().next() {
            Some('<') => " with an HTML page",
            _ if self.status.is_success() => " with an answer that is cut short or not understood",
            _ => "",
        };
        Failure::Unknown {
            why: format!("HTTP {}{kind}", self.status.as_u16()),
            pause: self.number_in(RETRY_AFTER.as_str()).map(Duration::from_secs),
        }
    }
}

pub(crate) fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(Duration::from_secs(3))
        .with_jitter()
}

/// Repeats `call` a few times while its outcome is unknown.
pub(crate) async fn retry<T, F>(service: &str, call: impl FnMut() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    call.retry(backoff().with_max_times(MAX_RETRIES))
        .when(|failure| matches!(failure, Failure::Unknown { .. }) && failure.pause() <= Some(MAX_PAUSE))
        .adjust(|failure, planned| planned.map(|planned| planned.max(failure.pause().unwrap_or_default())))
        .notify(|failure, _| log::line(&format!("{service}: {failure}; asking again")))
        .await
}
