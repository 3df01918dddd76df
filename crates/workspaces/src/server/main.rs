//! `cellfence-workspaces`: reconciles and syncs claims, as far as each one's policy allows.

mod cells;
mod execute;
mod impersonation;
mod modules;
mod outputs;
mod pause;
mod reconciler;
mod records;
mod render;
mod routes;
mod run;
mod service;
mod settings;
mod state;
mod upgrade;

use std::sync::Arc;

use cellfence_core::Time;
use cellfence_service::{runs::Runs, serve, serve::CancellationToken};
use utoipa::OpenApi;

use crate::service::Service;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let about = "Reconciles and syncs Terraform workspace claims.";
    serve::main(env!("CARGO_BIN_NAME"), about, routes::Description::openapi, start).await
}

async fn start(stop: CancellationToken) -> anyhow::Result<()> {
    let runs = Runs::new(stop.clone());
    let routes = Service::from_environment().map(|service| routes::router(Arc::new(service), runs.clone()));
    serve::serve(routes.unwrap_or_else(|error| serve::misconfigured(&error)), &stop, runs.all_ended()).await
}

fn now() -> Time {
    Time::from_millis(jiff::Timestamp::now().as_millisecond())
}
