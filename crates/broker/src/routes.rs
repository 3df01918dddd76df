//! The broker's HTTP routes.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, Bytes, to_bytes},
    extract::{Query, State, rejection::QueryRejection},
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use cellfence_core::{
    Reason,
    api::broker::{CHECKUPS_PATH, CheckupRequest, Outcome, Progress, RUNS_PATH, Report, Request},
    blocking,
};
use cellfence_google::{http::shorten, token};
use cellfence_service::serve::bearer;
use serde::Deserialize;
use utoipa::{IntoParams, OpenApi};

use crate::{
    broker::Broker,
    checkup,
    door::{Denial, Purpose},
    fence,
    runs::{Runs, Unavailable},
};

const MAX_BODY_BYTES: usize = 4 << 10;
const MAX_KEY_BYTES: usize = 128;
const BODY_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct App {
    /// Or what is wrong with the configuration.
    broker: Result<Arc<Broker>, String>,
    runs: Runs,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Follow {
    /// Picked at random by the caller, and the same in every call for one run.
    key: String,
    /// The `cursor` of the last answer.
    after: Option<String>,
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
async fn run(
    State(app): State<App>,
    follow: Result<Query<Follow>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Progress>, NoRun> {
    let Admitted { broker, actor, follow, body } = admit(&app, Purpose::Fence, follow, &headers, body).await?;
    let request: Request = serde_json::from_slice(&body).map_err(NoRun::bad)?;
    let confirmation = request.mode.confirmation(&request.cell);
    if request.confirm != confirmation {
        return Err(NoRun::bad(format!("confirm must be `{confirmation}`")));
    }
    let run = app.runs.join(&follow.key, &body, |journal| fence::run(broker, request, actor, journal))?;
    Ok(Json(run.news(follow.after.as_deref()).await?))
}

/// Starts or follows a check that every cell could be fenced. It plans, and never applies or saves a plan.
#[utoipa::path(post, path = "/v1/checkups", params(Follow), request_body = CheckupRequest, responses(
    (status = OK, body = Progress),
    (status = "4XX", body = Progress, description = "Turned away; the report says why."),
    (status = "5XX", description = "Nothing is known. Repeat the call."),
))]
async fn check_up(
    State(app): State<App>,
    follow: Result<Query<Follow>, QueryRejection>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Progress>, NoRun> {
    let Admitted { broker, actor, follow, body } = admit(&app, Purpose::Checkup, follow, &headers, body).await?;
    // Runs are found by their body. No fence's body parses as this, so this route cannot follow a fence.
    let request: CheckupRequest = serde_json::from_slice(&body).map_err(NoRun::bad)?;
    let run = app.runs.join(&follow.key, &body, |journal| checkup::run(broker, request, actor, journal))?;
    Ok(Json(run.news(follow.after.as_deref()).await?))
}

struct Admitted {
    broker: Arc<Broker>,
    actor: String,
    follow: Follow,
    body: Bytes,
}

async fn admit(
    app: &App,
    purpose: Purpose,
    follow: Result<Query<Follow>, QueryRejection>,
    headers: &HeaderMap,
    body: Body,
) -> Result<Admitted, NoRun> {
    let misconfigured = |problem| NoRun::refused(StatusCode::CONFLICT, Reason::BrokerMisconfigured, problem);
    let broker = app.broker.clone().map_err(misconfigured)?;
    let body = tokio::time::timeout(BODY_DEADLINE, to_bytes(body, MAX_BODY_BYTES)).await.ok().and_then(Result::ok);
    let body = body.ok_or_else(|| NoRun::bad(format!("the body must arrive whole, within {MAX_BODY_BYTES} bytes")))?;
    let actor = broker.door.admit(purpose, bearer(headers), &body).await?;
    let Query(follow) = follow.map_err(NoRun::bad)?;
    if follow.key.is_empty() || follow.key.len() > MAX_KEY_BYTES {
        return Err(NoRun::bad(format!("key must have 1 to {MAX_KEY_BYTES} bytes")));
    }
    Ok(Admitted { broker, actor, follow, body })
}

enum NoRun {
    Refused(StatusCode, Box<Report>),
    Unavailable(String),
}

impl NoRun {
    fn refused(status: StatusCode, reason: Reason, message: impl ToString) -> Self {
        Self::Refused(status, Box::new(Report::new(Outcome::Refused, reason, message.to_string())))
    }

    fn bad(message: impl ToString) -> Self {
        Self::refused(StatusCode::BAD_REQUEST, Reason::BadRequest, shorten(&message.to_string()))
    }
}

impl From<Unavailable> for NoRun {
    fn from(Unavailable(why): Unavailable) -> Self {
        Self::Unavailable(why.to_owned())
    }
}

impl From<Denial> for NoRun {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Token(error @ token::Error::KeysUnavailable(_)) => Self::Unavailable(error.to_string()),
            Denial::Token(error) => Self::refused(StatusCode::UNAUTHORIZED, Reason::TokenRejected, error),
            Denial::Claims(checks) => {
                let message = blocking(&checks).map(ToString::to_string).unwrap_or_default();
                let report = Report { checks, ..Report::new(Outcome::Refused, Reason::WrongWorkflow, message) };
                Self::Refused(StatusCode::FORBIDDEN, Box::new(report))
            }
        }
    }
}

impl IntoResponse for NoRun {
    fn into_response(self) -> Response {
        match self {
            Self::Unavailable(why) => (StatusCode::SERVICE_UNAVAILABLE, why).into_response(),
            Self::Refused(status, report) => {
                tracing::warn!(reason = %report.reason, detail = report.message, "turned a request away");
                let progress =
                    Progress { cursor: String::new(), events: Vec::new(), attempt: None, report: Some(*report) };
                (status, Json(progress)).into_response()
            }
        }
    }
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
