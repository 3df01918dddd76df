//! The broker's HTTP routes.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Query, Request as Call, State},
    http::{HeaderMap, StatusCode, Uri},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use cellfence_core::{
    Reason,
    api::{
        audit::Event,
        broker::{
            DEPLOYED_PATH, DOCTOR_PATH, Deployed, DoctorRequest, Progress, RUNS_PATH, Report, Request, STOPS_PATH,
            StopRequest,
        },
        fleet::{RECOVERY_PATH, Recovery, STATUS_PATH, StatusRequest},
    },
    fences::stops::{RunEvent, RunNote},
};
use cellfence_service::{
    auth::{Follow, Followed, Rejection},
    limiter::{FairLimiter, Quota, Rate},
    metrics::Gauges,
    runs::{Reporter, Runs},
    serve::{UNUSABLE, bearer},
};
use tokio::sync::Mutex;
use tracing::Instrument;
use utoipa::{IntoParams, OpenApi};

use crate::{broker::Broker, doctor, fence, recovery, settings::SHORT_DEADLINE, status};

const AUDITED_REFUSALS_PER_SECOND: u32 = 1;
const OPERATOR_STATUS_QUOTA: Quota = Quota { at_once: 1, under_way: 8, per_second: 2 };

#[derive(Clone)]
struct App {
    broker: Arc<Broker>,
    runs: Runs,
    audited_refusals: Arc<Rate>,
    /// A look reads every cell from the director and from Compute, which a fence needs too. So they run one at a time.
    workflow_status: Arc<Mutex<()>>,
    operator_status: Arc<FairLimiter>,
}

pub(crate) fn router(broker: Arc<Broker>, runs: Runs) -> Router {
    let app = App {
        broker,
        runs,
        audited_refusals: Arc::new(Rate::per_second(AUDITED_REFUSALS_PER_SECOND)),
        workflow_status: Arc::default(),
        operator_status: Arc::new(FairLimiter::new(1, OPERATOR_STATUS_QUOTA)),
    };
    Router::new()
        .route(RUNS_PATH, post(run))
        .route(STOPS_PATH, post(stop))
        .route(DOCTOR_PATH, post(check_up))
        .route(STATUS_PATH, post(follow_status).get(read_status))
        .route(RECOVERY_PATH, post(recover))
        .route_layer(middleware::from_fn_with_state(app.clone(), audit_refusals))
        .route(DEPLOYED_PATH, get(deployed))
        .route("/readyz", get(ready))
        .route("/metrics", get(async || Gauges::default()))
        .with_state(app)
}

/// A run records its own end. This records the requests that never became one. A flood of them is only logged.
async fn audit_refusals(State(app): State<App>, call: Call, next: Next) -> Response {
    let route = format!("{} {}", call.method(), call.uri().path());
    let response = next.run(call).await;
    let refusal = response.extensions().get::<Progress>().and_then(|progress| progress.report.as_ref());
    if let Some(report) = refusal.filter(|_| app.audited_refusals.check().is_ok()) {
        app.broker.director.within(SHORT_DEADLINE).audit(&Event::of_run(&route, None, None, report)).await;
    }
    response
}

async fn ready(State(App { broker, .. }): State<App>) -> Response {
    let Some(warm) = broker.warm.get() else {
        return (StatusCode::SERVICE_UNAVAILABLE, "initialising Terraform").into_response();
    };
    match warm.clone().and_then(|()| broker.check_disk().map_err(|unusable| unusable.why)) {
        Ok(()) => format!("ready at {}", broker.image.bake.commit).into_response(),
        Err(problem) => (StatusCode::SERVICE_UNAVAILABLE, UNUSABLE, problem).into_response(),
    }
}

/// The broker's commit, and which of its files a fence reads. Only Cloud Run's check guards it.
#[utoipa::path(get, path = "/v1/deployed", responses((status = OK, body = Deployed)))]
async fn deployed(State(app): State<App>) -> Json<Deployed> {
    Json(app.broker.deployed.clone())
}

/// Starts a run or follows it, waiting up to 20 seconds for news. Repeat the call until `report` is set.
#[utoipa::path(post, path = "/v1/runs", params(Follow), request_body = Request, responses(Followed))]
async fn run(State(App { broker, runs, .. }): State<App>, call: Call) -> Result<Json<Progress>, Rejection> {
    let admitted = broker.authenticator.admit::<Request>(&broker.trust.fence, &[], call).await?;
    let confirmation = admitted.request.mode.confirmation(&admitted.request.cell);
    if admitted.request.confirm != confirmation {
        return Err(Rejection::bad(format!(
            "confirm must be `{confirmation}`, and {} sent other words",
            admitted.actor
        )));
    }
    let (mode, (admitted, run)) = (admitted.request.mode, admitted.apart_from_other_runs()?);
    let start = |request, actor, reporter| fence::run(broker, request, actor, run, reporter);
    admitted.follow_as(mode.as_str(), &runs, start).await
}

/// Stops the calling workflow run, unless the cell's attempt has started. It is followed like a run.
#[utoipa::path(post, path = "/v1/stops", params(Follow), request_body = StopRequest, responses(Followed))]
async fn stop(State(App { broker, runs, .. }): State<App>, call: Call) -> Result<Json<Progress>, Rejection> {
    let admitted = broker.authenticator.admit::<StopRequest>(&broker.trust.fence, &[], call).await?;
    let (admitted, run) = admitted.apart_from_other_runs()?;
    let start = |request: StopRequest, actor, reporter| {
        fence::stop(broker, request.stop, RunNote { listed_at: None, event: RunEvent::Cancelled, run, actor }, reporter)
    };
    admitted.follow_as("stop", &runs, start).await
}

/// Starts or follows a check that every cell could be fenced. It plans, and never applies or saves a plan.
#[utoipa::path(post, path = "/v1/checkups", params(Follow), request_body = DoctorRequest, responses(Followed))]
async fn check_up(State(App { broker, runs, .. }): State<App>, call: Call) -> Result<Json<Progress>, Rejection> {
    let admitted =
        broker.authenticator.admit::<DoctorRequest>(&broker.trust.fence, broker.trust.doctor.as_slice(), call).await?;
    let missing = admitted.missing_claims.clone();
    admitted
        .follow_as("doctor", &runs, |request, actor, reporter| doctor::run(broker, request, actor, missing, reporter))
        .await
}

/// Starts or follows one look at every cell, for a workflow. It changes nothing.
#[utoipa::path(post, path = "/v1/status", params(Follow), request_body = StatusRequest, responses(Followed))]
async fn follow_status(State(app): State<App>, call: Call) -> Result<Json<Progress>, Rejection> {
    let trust = &app.broker.trust;
    let admitted = app.broker.authenticator.admit::<StatusRequest>(&trust.fence, &trust.observers, call).await?;
    let look = |request, actor: String, reporter: Reporter| {
        let whole = async move {
            // A later caller must not be given this older look.
            reporter.decided();
            let in_turn = async {
                let _slot = app.workflow_status.lock().await;
                status::look(&app.broker, &request).await
            };
            if let Some(report) = reporter.stop.run_until_cancelled(in_turn).await {
                reporter.end(report);
            }
        };
        whole.instrument(tracing::info_span!("run", mode = "status", actor))
    };
    admitted.follow_as("status", &app.runs, look).await
}

/// One look at every cell, for an operator. Send a Google ID token in both headers.
#[utoipa::path(get, path = "/v1/status", params(("cell" = Option<String>, Query)), responses(
    (status = OK, body = Report),
    (status = "4XX", body = Progress, description = "Turned away; the report says why."),
))]
async fn read_status(State(app): State<App>, headers: HeaderMap, uri: Uri) -> Result<Response, Rejection> {
    let email = operator(&app.broker, &headers).await?;
    let Query(request) = Query::try_from_uri(&uri).map_err(Rejection::bad)?;
    let slot = app.operator_status.take(&email).await?;
    Ok(slot.end_with(Json(status::look(&app.broker, &request).await).into_response()).await)
}

#[derive(serde::Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Force {
    /// Recover even though no restore was noticed.
    #[serde(default)]
    force: bool,
}

/// Brings the fences back into a restored database, for an operator. Send a Google ID token in both headers.
#[utoipa::path(post, path = "/v1/recovery", params(Force), responses(
    (status = OK, body = Recovery),
    (status = "4XX", body = Progress, description = "Not finished; the report says why. It is safe to repeat."),
))]
async fn recover(State(app): State<App>, headers: HeaderMap, uri: Uri) -> Result<Response, Rejection> {
    let email = operator(&app.broker, &headers).await?;
    let Query(Force { force }) = Query::try_from_uri(&uri).map_err(Rejection::bad)?;
    let slot = app.operator_status.take(&email).await?;
    let recovered = recovery::recover(&app.broker, &email, force).await;
    let recovery = recovered.map_err(|it| Rejection::refused(StatusCode::FAILED_DEPENDENCY, it.reason, it.message))?;
    Ok(slot.end_with(Json(recovery).into_response()).await)
}

/// The email of the operator who is calling.
async fn operator(broker: &Broker, headers: &HeaderMap) -> Result<String, Rejection> {
    let email = broker.google_tokens.account(bearer(headers), &broker.trust.audiences).await?.email;
    if broker.trust.operators.iter().any(|operator| operator.eq_ignore_ascii_case(&email)) {
        return Ok(email);
    }
    Err(Rejection::refused(StatusCode::FORBIDDEN, Reason::Forbidden, format!("{email} is not an operator")))
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "cellfence broker",
        description = "Send a Google ID token in `X-Serverless-Authorization`, and in `Authorization` a GitHub OIDC \
                       token whose audience is `cellfence:` followed by the SHA-256 of the body in hex."
    ),
    paths(run, stop, deployed, check_up, follow_status, read_status, recover)
)]
pub(crate) struct Description;
