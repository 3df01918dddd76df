//! One HTTP exchange, with a deadline, a size limit and retries.

use std::{error::Error as _, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use reqwest::{Client, RequestBuilder, StatusCode, header::HeaderMap};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

pub const DEFAULT_LIMIT: usize = 16 << 20;
const MAX_QUOTE_CHARS: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("no answer ({0})")]
    NoAnswer(String),
    #[error("HTTP {status}: {message}")]
    Status { status: u16, message: String },
    #[error("an answer that makes no sense ({0})")]
    NotUnderstood(String),
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

#[derive(Deserialize)]
struct Envelope {
    error: GoogleError,
}

#[derive(Deserialize)]
struct GoogleError {
    code: u16,
    #[serde(default)]
    message: String,
    #[serde(default)]
    errors: Vec<Detail>,
}

#[derive(Deserialize)]
struct Detail {
    #[serde(default)]
    reason: String,
}

impl Answer {
    /// The body of a success.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        if !self.status.is_success() {
            return Err(self.error());
        }
        // The parser's own message may quote the body.
        serde_json::from_slice(&self.body)
            .map_err(|error| Error::NotUnderstood(format!("{:?} error at column {}", error.classify(), error.column())))
    }

    /// Whether Google itself gave this status. The same status from a proxy on the way says nothing.
    pub fn is(&self, status: StatusCode) -> bool {
        self.status == status && self.google_error().is_some_and(|error| error.code == status.as_u16())
    }

    pub fn error(&self) -> Error {
        let fallback = || self.status.canonical_reason().unwrap_or("no explanation").to_owned();
        let message = self.google_error().map_or_else(fallback, |error| shorten(&error.message));
        Error::Status { status: self.status.as_u16(), message }
    }

    fn google_error(&self) -> Option<GoogleError> {
        serde_json::from_slice::<Envelope>(&self.body).ok().map(|envelope| envelope.error)
    }

    fn is_passing(&self) -> bool {
        let passing = |detail: &Detail| {
            ["rateLimitExceeded", "userRateLimitExceeded", "resourceNotReady"].contains(&detail.reason.as_str())
        };
        match self.status.as_u16() {
            408 | 429 | 500.. => true,
            400 | 403 => self.google_error().is_some_and(|error| error.errors.iter().any(passing)),
            _ => false,
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        self.headers.get("retry-after")?.to_str().ok()?.parse().ok().map(Duration::from_secs)
    }
}

/// Bounds text from an outside service before it is stored or shown.
pub fn shorten(text: &str) -> String {
    text.chars().take(MAX_QUOTE_CHARS).collect()
}

#[derive(Clone, Debug)]
pub struct Http {
    pub client: Client,
    deadline: Duration,
}

impl Http {
    /// `deadline` covers one call with all its retries.
    pub fn new(deadline: Duration) -> Result<Self, Error> {
        let builder = Client::builder().redirect(reqwest::redirect::Policy::none());
        let client = builder.user_agent(concat!("cellfence/", env!("CARGO_PKG_VERSION"))).build().map_err(no_answer)?;
        Ok(Self { client, deadline })
    }

    /// The same client, with a deadline that is no longer than this.
    pub fn within(&self, deadline: Duration) -> Self {
        Self { client: self.client.clone(), deadline: self.deadline.min(deadline) }
    }

    /// Sends a request that is safe to repeat, until it gets an answer that repeating would not change.
    pub async fn send(&self, request: &RequestBuilder, limit: usize) -> Result<Answer, Error> {
        let end = Instant::now() + self.deadline;
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_jitter();
        let mut pauses = backoff.with_max_delay(self.deadline / 8).without_max_times().build();
        loop {
            let request = request.try_clone().ok_or_else(|| Error::NoAnswer("the request is malformed".into()))?;
            let patience = end.saturating_duration_since(Instant::now()).min(self.deadline / 2);
            let (error, asked) = match exchange(request.timeout(patience), limit).await {
                Ok(answer) if answer.is_passing() => (answer.error(), answer.retry_after()),
                Err(error @ Error::NoAnswer(_)) => (error, None),
                final_word => return final_word,
            };
            match pauses.next().max(asked) {
                Some(pause) if pause < end.saturating_duration_since(Instant::now()) => sleep(pause).await,
                _ => return Err(error),
            }
        }
    }
}

async fn exchange(request: RequestBuilder, limit: usize) -> Result<Answer, Error> {
    let mut response = request.send().await.map_err(no_answer)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(no_answer)? {
        if body.len() + chunk.len() > limit {
            return Err(Error::NotUnderstood(format!("larger than {limit} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Answer { status: response.status(), headers: std::mem::take(response.headers_mut()), body })
}

fn no_answer(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let cause = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    Error::NoAnswer(cause.map_or_else(|| error.to_string(), ToString::to_string))
}
