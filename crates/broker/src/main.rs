//! `cellfence-broker`: observes, asks the core what comes next, and does it.

mod broker;
mod doctor;
mod fence;
mod gate;
mod outage;
mod resize;
mod root;
mod routes;
mod scope;
mod settings;
mod status;

use std::sync::Arc;

use cellfence_service::{runs::Runs, serve};
use clap::Parser;

use crate::broker::Broker;

/// Applies one reviewed Terraform plan to fence a cell. Settings come from CELLFENCE_* variables.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<serve::Command>,
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    serve::main(Arguments::parse().command, routes::openapi, run()).await
}

async fn run() -> anyhow::Result<()> {
    serve::log_as_json();
    let stop = serve::stop_signal()?;
    // A misconfigured broker stays up, so that the engineer reads the cause in the job and not in Cloud Run's log.
    let broker = Broker::from_environment().await.map(Arc::new).map_err(|error| format!("{error:#}"));
    let runs = Runs::new(stop.clone());
    match &broker {
        Ok(broker) => runs.background(broker.clone().warm_up()),
        Err(problem) => tracing::error!(problem, "misconfigured, so every request is refused"),
    }
    serve::serve(routes::router(broker, runs.clone()), &stop, runs.all_ended()).await
}
