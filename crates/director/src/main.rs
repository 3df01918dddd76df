//! `cellfence-director`.

use std::time::Duration;

use anyhow::Context;
use cellfence_client::backoff::Backoff;
use cellfence_director::{Error, gauges, routes, settings::DirectorSettings, store::Store};
use cellfence_service::serve::{self, CancellationToken};
use tokio::time::Instant;

const PRUNE_PAUSE: Duration = Duration::from_secs(3600);
const SWEEP_PAUSE: Duration = Duration::from_millis(500);
const CENSUS_PAUSE: Duration = Duration::from_secs(60);
/// Within the two minutes that the module's startup probe allows.
const DATABASE_PATIENCE: Duration = Duration::from_secs(100);
const DATABASE_PAUSE: Duration = Duration::from_secs(1);

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let about = "Knows the cells and keeps the ledger of attempts and fences.";
    serve::main(env!("CARGO_BIN_NAME"), about, routes::openapi, run).await
}

async fn run(stop: CancellationToken) -> anyhow::Result<()> {
    let settings = DirectorSettings::from_environment()?;
    let Some(store) = stop.run_until_cancelled(open(&settings)).await else { return Ok(()) };
    let store = store.context("cannot open the database that CELLFENCE_DATABASE_URL names")?;
    let own = store.acting_as("the director", None);
    tokio::spawn(regularly(SWEEP_PAUSE, "move the keys of silent cells", own.clone(), async |it| it.sweep().await));
    tokio::spawn(regularly(CENSUS_PAUSE, "count the cells", own.clone(), gauges::log));
    tokio::spawn(regularly(PRUNE_PAUSE, "prune ended attempts", own, async |it| it.prune().await));
    serve::serve(routes::router(store, settings)?, &stop, async {}).await
}

/// On a first deploy the database, its user or the grant to reach it may come a little after the director.
async fn open(settings: &DirectorSettings) -> Result<Store, sqlx::Error> {
    let is_remote = settings.database_url.starts_with("postgres");
    let again = |error: &sqlx::Error| {
        let may_pass = matches!(error, sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut | sqlx::Error::Database(_));
        (is_remote && may_pass).then_some(DATABASE_PAUSE)
    };
    let open = || Store::open(&settings.database_url, settings.terms.clone());
    let tell = |error: &sqlx::Error| tracing::warn!(%error, "waiting for the database");
    Backoff::default().until(Instant::now() + DATABASE_PATIENCE).retry(open, again, tell).await
}

async fn regularly<T, F>(pause: Duration, what: &str, store: Store, task: impl Fn(Store) -> F)
where
    F: Future<Output = Result<T, Error>>,
{
    loop {
        if let Err(error) = task(store.clone()).await {
            tracing::warn!(%error, "cannot {what}");
        }
        tokio::time::sleep(pause).await;
    }
}
