//! The status of every cell: from the broker, or from the director alone when the broker is down.

mod rows;

use std::time::Duration;

use anyhow::{Result, anyhow};
use cellfence_core::api::broker::{Progress, Report};
use cellfence_core::api::director::Refusal;
use cellfence_core::api::fleet::STATUS_PATH;
use cellfence_core::{CellId, status};
use reqwest::{Client, Url};
use serde::de::DeserializeOwned;

pub use self::rows::{HEADINGS, row};
use crate::http::{self, Answer, Failure};
use crate::id_token::Credentials;
use crate::next_step::{Revision, Subject};

/// The broker answers within this even when every part behind it is down.
const BROKER_DEADLINE: Duration = Duration::from_secs(40);
const DIRECTOR_DEADLINE: Duration = Duration::from_secs(10);

/// Where an operator's command reads the status.
#[derive(clap::Args)]
pub struct Source {
    /// The broker's URL
    #[arg(long, env = "CELLFENCE_BROKER_URL", value_name = "URL", value_parser = http::private_url)]
    broker_url: Option<Url>,
    /// The director's URL, which is asked if the broker is down
    #[arg(long, env = "CELLFENCE_DIRECTOR_URL", value_name = "URL", value_parser = http::private_url)]
    director_url: Option<Url>,
    #[command(flatten)]
    credentials: Credentials,
}

impl Source {
    /// `cell` is the one that the next step should be about.
    pub async fn read(&self, cell: Option<&CellId>) -> Result<Report> {
        let client = http::client()?;
        let gap = match &self.broker_url {
            None => "no broker was asked: set CELLFENCE_BROKER_URL".to_owned(),
            Some(url) => {
                let token = self.credentials.token(http::base(url)).await?;
                let query = cell.map(|cell| format!("?cell={cell}")).unwrap_or_default();
                match get(&client, url, &format!("{STATUS_PATH}{query}"), &token, BROKER_DEADLINE).await {
                    Ok(report) => return Ok(report),
                    Err(failure) => format!("the broker gave {failure}"),
                }
            }
        };
        let url = self.director_url.as_ref().ok_or_else(|| anyhow!("{gap}, and CELLFENCE_DIRECTOR_URL is not set"))?;
        let token = self.credentials.token(http::base(url)).await?;
        from_director(&client, url, &token, gap.clone(), cell).await.map_err(|failure| {
            anyhow!("{gap}, and the director gave {failure}; check both URLs, and that your account is an operator")
        })
    }
}

/// `gap` says why the broker's fuller answer is missing.
pub(crate) async fn from_director(
    client: &Client,
    director: &Url,
    token: &str,
    gap: String,
    cell: Option<&CellId>,
) -> Result<Report, Failure> {
    let (statuses, runtimes) = tokio::try_join!(
        get(client, director, "/v1/status/cells", token, DIRECTOR_DEADLINE),
        get::<Vec<_>>(client, director, "/v1/status/runtime", token, DIRECTOR_DEADLINE),
    )?;
    Ok(status::report(status::from_aggregates(statuses, &runtimes), vec![gap], cell))
}

/// What the next step after this status is about.
pub fn subject(report: &Report) -> Subject<'_> {
    let cell = report.fleet.as_ref().and_then(|fleet| fleet.focus.as_ref());
    Subject { cell, commit: report.broker_commit.as_ref().map(Revision::Known), attempt_id: None }
}

async fn get<T: DeserializeOwned>(
    client: &Client,
    url: &Url,
    path: &str,
    token: &str,
    deadline: Duration,
) -> Result<T, Failure> {
    let request = client.get(format!("{}{path}", http::base(url))).bearer_auth(token).timeout(deadline);
    let answer = Answer::to(request.header("x-serverless-authorization", format!("Bearer {token}")), &[token]).await?;
    if !answer.is_refusal() {
        return answer.success();
    }
    let by_broker = answer.json::<Progress>().and_then(|progress| progress.report).map(|report| report.message);
    let why = by_broker.or_else(|| answer.json::<Refusal>().map(|refusal| refusal.message));
    Err(why.map_or_else(|| answer.not_understood(), |why| Failure::Denied(format!("a refusal: {why}"))))
}
