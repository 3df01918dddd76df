//! `cellfence-broker`: observes, asks the core what comes next, and does it.

mod broker;
mod doctor;
mod fence;
mod fence_records;
mod gate;
mod observe;
mod outage;
mod recovery;
mod resize;
mod root;
mod routes;
mod routing;
mod saved_machines;
mod scope;
mod settings;
mod status;
mod watch;

use std::sync::Arc;

use cellfence_core::{Reason, fences::facts::Unknown};
use cellfence_service::{runs::Runs, serve, serve::CancellationToken};
use utoipa::OpenApi;

use crate::broker::Broker;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    let about = "Applies one reviewed Terraform plan to fence a cell.";
    serve::main(env!("CARGO_BIN_NAME"), about, routes::Description::openapi, run).await
}

async fn run(stop: CancellationToken) -> anyhow::Result<()> {
    let runs = Runs::new(stop.clone());
    let routes = match Broker::from_environment().await.map(Arc::new) {
        Ok(broker) => {
            runs.background(broker.clone().warm_up());
            runs.background(watch::regularly(broker.clone()));
            routes::router(broker, runs.clone())
        }
        // A new start may mend this one.
        Err(error) if error.downcast_ref().is_some_and(|it: &Unknown| it.reason == Reason::TerraformFailed) => {
            return Err(error);
        }
        Err(error) => serve::misconfigured(&error),
    };
    serve::serve(routes, &stop, runs.all_ended()).await
}
