//! A router that keeps its assignments in the director. `/work/KEY` redirects to the cell that owns KEY.
//!
//! It asks the director for every request and caches nothing, so a drain takes effect at once. It runs as a service
//! account with the director's operator role, and leaves authenticating its own clients to you.

use std::time::Duration;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{
        Method, StatusCode,
        header::{LOCATION, RETRY_AFTER},
    },
    response::{IntoResponse, Response},
    routing::any,
};
use cellfence_client::director::{Director, Identity};
use cellfence_client::{http::Http, metadata::Metadata};
use cellfence_core::{
    WorkKey,
    api::director::{Assign, Assignment},
};
use cellfence_process::{json_log, settings::Settings, stop_signal};
use cellfence_service::serve::serve;

const CALL_DEADLINE: Duration = Duration::from_secs(10);

async fn route(State(director): State<Director>, Path(key): Path<WorkKey>) -> Response {
    // A key that has an owner keeps it. A new one goes to a healthy cell whose admission is on.
    let assign = Assign { key, cell: None };
    match director.call::<Assignment>(Method::POST, "/v1/assignments", Some(&assign)).await {
        // The old owner is letting go, and the new one may not begin until it has or is fenced.
        Ok(Assignment { migrating_to: Some(_), .. }) => come_back("this work is moving to another cell"),
        Ok(owner) => {
            let location = format!("{}/work/{}", owner.origin, owner.key);
            (StatusCode::TEMPORARY_REDIRECT, [(LOCATION, location)], Json(owner)).into_response()
        }
        // Guessing an owner could make two.
        Err(error) => {
            tracing::warn!(%error, "no owner");
            come_back("no cell can take this work now")
        }
    }
}

fn come_back(why: &'static str) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "1")], why).into_response()
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    json_log::init();
    let url = Settings::read(|read| read.required("CELLFENCE_DIRECTOR_URL", "https://director-123.us-east1.run.app"))?;
    let http = Http::new(CALL_DEADLINE)?;
    let director = Director::new(http.clone(), url, Identity::Metadata(Metadata::from_env(http)));
    let routes = Router::new().route("/work/{key}", any(route)).with_state(director);
    serve(routes, &stop_signal()?, async {}).await
}
