//! The broker's HTTP routes.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request as Call, State},
    http::StatusCode,
    routing::{get, post},
};
use cellfence_core::api::broker::{CHECKUPS_PATH, CheckupRequest, Progress, RUNS_PATH, Request};
use cellfence_service::{
    door::{Follow, NoRun},
    runs::Runs,
};
use utoipa::OpenApi;

use crate::{broker::Broker, checkup, fence};

#[derive(Clone)]
struct App {
    /// Or what is wrong with the configuration.
    broker: Result<Arc<Broker>, String>,
    runs: Runs,
}

pub(crate) fn router(broker: Result<Arc<Broker>, String>, runs: Runs) -> Router {
    Router::new()
        .route(RUNS_PATH, post(run))
        .route(CHECKUPS_PATH, post(check_up))
        .route("/readyz", get(ready))
        .with_state(App { broker, runs })
}

async fn ready(State(app): State<App>) -> (StatusCode, String) {
    match app.broker {
        Ok(broker) if broker.warm.initialized() => (StatusCode::OK, format!("ready at {}", broker.image.bake.commit)),
        Ok(_) => (StatusCode::SERVICE_UNAVAILABLE, "initialising Terraform".to_owned()),
        Err(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem),
    }
}

/// Starts a run or follows it, waiting up to 20 seconds for news. Repeat the call until `report` is set.
#[utoipa::path(post, path = "/v1/runs", params(Follow), request_body = Request, responses(
    (status = OK, body = Progress),
    (status = "4XX", body = Progress, description = "Turned away; the report says why."),
    (status = "5XX", description = "Nothing is known. Repeat the call."),
))]
async fn run(State(app): State<App>, call: Call) -> Result<Json<Progress>, NoRun> {
    let broker = app.broker.map_err(NoRun::misconfigured)?;
    let admitted = broker.door.admit::<Request>(&broker.trust.fence, None, call).await?;
    let confirmation = admitted.request.mode.confirmation(&admitted.request.cell);
    if admitted.request.confirm != confirmation {
        return Err(NoRun::bad(format!("confirm must be `{confirmation}`")));
    }
    admitted.follow(&app.runs, |request, actor, journal| fence::run(broker, request, actor, journal)).await
}

/// Starts or follows a check that every cell could be fenced. It plans, and never applies or saves a plan.
#[utoipa::path(post, path = "/v1/checkups", params(Follow), request_body = CheckupRequest, responses(
    (status = OK, body = Progress),
    (status = "4XX", body = Progress, description = "Turned away; the report says why."),
    (status = "5XX", description = "Nothing is known. Repeat the call."),
))]
async fn check_up(State(app): State<App>, call: Call) -> Result<Json<Progress>, NoRun> {
    let broker = app.broker.map_err(NoRun::misconfigured)?;
    let admitted = broker.door.admit::<CheckupRequest>(&broker.trust.fence, broker.trust.doctor.as_ref(), call).await?;
    admitted.follow(&app.runs, |request, actor, journal| checkup::run(broker, request, actor, journal)).await
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "cellfence broker",
        description = "Send a Google ID token in `X-Serverless-Authorization`, and in `Authorization` a GitHub OIDC \
                       token whose audience is `cellfence:` followed by the SHA-256 of the body in hex."
    ),
    paths(run, check_up)
)]
struct Description;

pub(crate) fn openapi() -> utoipa::openapi::OpenApi {
    Description::openapi()
}
