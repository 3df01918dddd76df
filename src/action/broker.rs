//! One long poll of the broker, and what its answer proves.

use std::time::Duration;

use cellfence_core::Reason;
use cellfence_core::api::broker::{self as api, Outcome, Progress};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Url};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::identity::Tokens;
use super::task::Task;
use crate::http::{self, Answer, Failure};

const POLL_TIMEOUT: Duration = api::LONG_POLL.saturating_add(Duration::from_secs(15));

pub(super) enum Reply {
    /// The broker has taken the request on.
    Progress(Box<Progress>),
    /// The broker turned this one call away. That says nothing about an earlier call.
    TurnedAway(Box<api::Report>),
    /// Cloud Run did not let this call through to the broker.
    Barred { status: u16 },
    /// No connection was made.
    NotSent(Failure),
    /// The broker may or may not have the request.
    Unknown(Failure),
}

pub(super) struct Broker<'a> {
    client: &'a Client,
    url: String,
    task: &'a Task,
    body: Vec<u8>,
    /// Makes a repeated call join the run that the first one started.
    key: Uuid,
    cursor: Option<String>,
}

impl<'a> Broker<'a> {
    pub fn new(client: &'a Client, url: &Url, task: &'a Task) -> Self {
        let (path, body) = task.call();
        let url = format!("{}{}", http::base(url), path);
        let body = body.to_string().into_bytes();
        Self { client, url, task, body, key: Uuid::new_v4(), cursor: None }
    }

    /// The audience that ties a GitHub token to this request and no other.
    pub fn audience(&self) -> String {
        api::audience(Sha256::digest(&self.body).into())
    }

    /// Makes the next call a new run, since the old key would only fetch the old refusal.
    pub fn start_over(&mut self) {
        (self.key, self.cursor) = (Uuid::new_v4(), None);
    }

    pub async fn poll(&mut self, tokens: &Tokens) -> Reply {
        let call = self
            .client
            .post(&self.url)
            .query(&[("key", Some(self.key.simple().to_string())), ("after", self.cursor.clone())])
            .header("x-serverless-authorization", format!("Bearer {}", tokens.google.text))
            .bearer_auth(&tokens.github.text)
            .header(CONTENT_TYPE, "application/json")
            .body(self.body.clone())
            .timeout(POLL_TIMEOUT);
        let response = match call.send().await.map_err(reqwest::Error::without_url) {
            Ok(response) => response,
            Err(error) if error.is_connect() => return Reply::NotSent(Failure::lost(&error)),
            Err(error) => return Reply::Unknown(Failure::lost(&error)),
        };
        match Answer::read(response, &[&tokens.google.text, &tokens.github.text]).await {
            Ok(answer) => self.interpret(&answer),
            Err(failure) => Reply::Unknown(failure),
        }
    }

    fn interpret(&mut self, answer: &Answer) -> Reply {
        let status = answer.status.as_u16();
        match answer.json::<Progress>() {
            Some(Progress { report: Some(report), .. }) if is_turned_away(answer, &report) => {
                Reply::TurnedAway(Box::new(report))
            }
            Some(progress) if status == 200 && self.is_about_our_cell(&progress) => {
                self.cursor = Some(progress.cursor.clone());
                Reply::Progress(Box::new(progress))
            }
            None if matches!(status, 401 | 403) => Reply::Barred { status },
            _ => Reply::Unknown(answer.not_understood()),
        }
    }

    fn is_about_our_cell(&self, progress: &Progress) -> bool {
        let reported = progress.report.as_ref().and_then(|report| report.attempt.as_ref());
        progress
            .attempt
            .iter()
            .chain(reported)
            .all(|attempt| self.task.fence().is_some_and(|it| it.cell == attempt.cell))
    }
}

/// A broker at another commit has not looked at the attempt, whichever status it answers with.
fn is_turned_away(answer: &Answer, report: &api::Report) -> bool {
    let is_at_the_door =
        answer.status.is_client_error() || (answer.status.is_success() && report.reason == Reason::WrongCommit);
    is_at_the_door && report.result == Outcome::Refused
}
