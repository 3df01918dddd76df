//! `cellfence-director`.

use std::time::Duration;

use anyhow::Context;
use cellfence_director::{gauges, routes, settings::DirectorSettings, store::Store};
use cellfence_service::{metrics, serve};

const PRUNE_EVERY: Duration = Duration::from_secs(3600);

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let about = "Knows the cells and keeps the ledger of attempts and fences.";
    serve::main(serve::command(env!("CARGO_BIN_NAME"), about), routes::openapi, run()).await
}

async fn run() -> anyhow::Result<()> {
    serve::log_as_json();
    let stop = serve::stop_signal()?;
    let settings = DirectorSettings::from_environment()?;
    let store = Store::open(&settings.database_url, settings.terms.clone())
        .await
        .context("cannot open the database that CELLFENCE_DATABASE_URL names")?
        .with_permit_term(settings.permit_term);
    tokio::spawn(prune_regularly(store.clone()));
    let scraped = store.clone();
    metrics::before_scrape(move || gauges::read(scraped.clone()));
    serve::serve(routes::router(store, &settings)?, &stop, async {}).await
}

async fn prune_regularly(store: Store) {
    let mut ticks = tokio::time::interval(PRUNE_EVERY);
    loop {
        ticks.tick().await;
        match store.prune().await {
            Ok(0) => {}
            Ok(attempts) => tracing::info!(attempts, "pruned ended attempts"),
            Err(error) => tracing::warn!(%error, "cannot prune ended attempts"),
        }
    }
}
