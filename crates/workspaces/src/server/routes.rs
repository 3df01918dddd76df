//! The service's HTTP routes.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request as Call, State},
    routing::{get, post},
};
use cellfence_core::api::{
    broker::{DEPLOYED_PATH, Deployed, Progress},
    workspaces::{Mode, RUNS_PATH, Request},
};
use cellfence_service::{
    auth::{Follow, Followed, Rejection},
    metrics::Gauges,
    runs::Runs,
};
use utoipa::OpenApi;

use crate::{run, service::Service};

type App = (Arc<Service>, Runs);

pub(crate) fn router(service: Arc<Service>, runs: Runs) -> Router {
    Router::new()
        .route(RUNS_PATH, post(follow))
        .route(DEPLOYED_PATH, get(deployed))
        .route("/readyz", get(ready))
        .route("/metrics", get(async || Gauges::default()))
        .with_state((service, runs))
}

async fn ready(State((service, _)): State<App>) -> String {
    format!("ready at {}", service.image.bake.commit)
}

/// The commit that this service was baked from, and the files of it that count.
#[utoipa::path(get, path = "/v1/deployed", responses((status = OK, body = Deployed)))]
async fn deployed(State((service, _)): State<App>) -> Json<Deployed> {
    Json(service.deployed.clone())
}

/// Starts a run or follows it, waiting up to 20 seconds for news. Repeat the call until `report` is set.
#[utoipa::path(post, path = "/v1/workspace-runs", params(Follow), request_body = Request, responses(Followed))]
async fn follow(State((service, runs)): State<App>, call: Call) -> Result<Json<Progress>, Rejection> {
    let admitted = service
        .authenticator
        .admit::<Request>(&service.own.workflow, service.own.deploy_workflow.as_slice(), call)
        .await?;
    if admitted.request.mode == Mode::Forget && admitted.request.workspace.is_none() {
        return Err(Rejection::bad("mode `forget` needs `workspace`"));
    }
    let mode = admitted.request.mode.as_str();
    admitted.follow_as(mode, &runs, |request, actor, reporter| run::run(service, request, actor, reporter)).await
}

#[derive(OpenApi)]
#[openapi(
    info(title = "cellfence workspaces", description = "It takes the same two tokens as the broker."),
    paths(follow, deployed),
    components(schemas(Progress))
)]
pub(crate) struct Description;
