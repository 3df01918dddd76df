//! The status of every cell: from the broker, or from the director alone when the broker is down.

pub(super) mod cli;
mod rows;

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use cellfence_client::director::{self, Director, Identity};
use cellfence_client::endpoint::{Endpoint, base, private_url};
use cellfence_client::http::{self, Http};
use cellfence_client::{broker, id_token::Credentials, retry::Failure};
use cellfence_core::{
    CellId,
    api::broker::Report,
    fences::status::{self, Trouble},
};
use cellfence_github::next_step::Subject;
use reqwest::{Client, Url};

pub use self::rows::{HEADINGS, row};

const DIRECTOR_DEADLINE: Duration = Duration::from_secs(10);

/// Where an operator's command reads the status.
#[derive(clap::Args)]
pub struct Source {
    /// The broker's URL
    #[arg(long, env = "CELLFENCE_BROKER_URL", value_name = "URL", value_parser = private_url)]
    broker_url: Option<Url>,
    /// The director's URL, which is asked if the broker is down
    #[arg(long, env = "CELLFENCE_DIRECTOR_URL", value_name = "URL", value_parser = private_url)]
    director_url: Option<Url>,
    #[command(flatten)]
    credentials: Credentials,
}

impl Source {
    /// `cell` is the one that the next step should be about.
    pub async fn read(&self, cell: Option<&CellId>) -> Result<Report> {
        let client = http::client()?;
        ensure!(
            self.broker_url.is_some() || self.director_url.is_some(),
            "set CELLFENCE_BROKER_URL and CELLFENCE_DIRECTOR_URL. The control root's output `operator_settings` has both"
        );
        let gap = match &self.broker_url {
            None => "no broker was asked: set CELLFENCE_BROKER_URL".to_owned(),
            Some(url) => {
                let token = self.credentials.token(base(url)).await?;
                match broker::status(&client, url, &token, cell).await {
                    Ok(report) => return Ok(report),
                    Err(failure) => format!("the broker gave {failure}"),
                }
            }
        };
        let url = self.director_url.as_ref().ok_or_else(|| anyhow!("{gap}, and CELLFENCE_DIRECTOR_URL is not set"))?;
        let token = self.credentials.token(base(url)).await?;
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
    let http = Http::without_retries(client, DIRECTOR_DEADLINE);
    let director = Director::new(http, Endpoint(director.clone()), Identity::Token(token.into()));
    let (statuses, runtimes) =
        tokio::try_join!(director.statuses(), director.runtimes()).map_err(|error| match error {
            director::Error::Refused(refusal) => Failure::Denied(format!("a refusal: {}", refusal.message)),
            director::Error::Unknown(error) => error.into(),
        })?;
    let trouble = if statuses.iter().any(|status| status.restored) { Trouble::Restored } else { Trouble::BrokerDown };
    Ok(status::report(status::from_aggregates(statuses, &runtimes), vec![gap], Some(trouble), cell))
}

/// What the next step after this status is about.
pub fn subject(report: &Report) -> Subject<'_> {
    let commit = report.broker_commit.as_ref();
    let Some(fleet) = report.fleet() else { return Subject { commit, ..Subject::default() } };
    let unfence = fleet.cells.iter().any(|view| view.called_off && Some(&view.cell) == fleet.focus.as_ref());
    Subject { cells: fleet.focus.iter().chain(&fleet.also).collect(), commit, unfence, ..Subject::default() }
}
