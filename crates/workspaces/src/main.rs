//! `cellfence-workspaces`: reconciles and syncs claims, as far as each one's policy allows.

mod execute;
mod reconciler;
mod records;
mod render;
mod routes;
mod run;
mod service;
mod settings;
mod state;
mod work_list;

use std::sync::Arc;

use cellfence_core::Time;
use cellfence_service::{runs::Runs, serve};
use clap::Parser;

use crate::service::Service;

/// Reconciles and syncs Terraform workspace claims. Settings come from CELLFENCE_* variables.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Option<serve::Command>,
}

#[tokio::main]
async fn main() -> std::process::ExitCode {
    serve::main(Arguments::parse().command, routes::openapi, start()).await
}

async fn start() -> anyhow::Result<()> {
    serve::log_as_json();
    let stop = serve::stop_signal()?;
    let service = Service::from_environment().map(Arc::new).map_err(|error| format!("{error:#}"));
    if let Err(problem) = &service {
        tracing::error!(problem, "misconfigured, so every request is refused");
    }
    let runs = Runs::new(stop.clone());
    serve::serve(routes::router(service, runs.clone()), &stop, runs.all_ended()).await
}

fn now() -> Time {
    Time::from_millis(jiff::Timestamp::now().as_millisecond())
}
