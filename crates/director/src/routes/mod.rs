//! The director's routes, and the one table of who may call which, and in which bulkhead.

mod attempts;
mod bulkheads;
mod cells;
mod records;
mod recovery;
mod status;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    body::{HttpBody, to_bytes},
    extract::{FromRequestParts, Query, Request, State, rejection::ExtensionRejection},
    http::{StatusCode, request::Parts},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use cellfence_client::http::{Http, shorten};
use cellfence_core::{
    CellId, Reason,
    api::{
        audit::{Action, Event},
        director::Refusal,
    },
};
use cellfence_google::token::Verifier;
use cellfence_service::serve::bearer;
use tokio::time::timeout;
use utoipa::OpenApi;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use self::bulkheads::{Bulkhead, Bulkheads};
use crate::{
    Error,
    auth::{Caller, Role},
    settings::DirectorSettings,
    store::Store,
};

const REQUEST_DEADLINE: Duration = Duration::from_secs(20);
const KEYS_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Access {
    Roles(&'static [Role]),
    /// The cell that the path names.
    OwnCell,
}

/// What all routes share.
struct Shared {
    verifier: Verifier,
    settings: DirectorSettings,
    bulkheads: Bulkheads,
    store: Store,
}

/// With who may call one route, and which bulkhead its requests use.
type RoutePolicy = (Arc<Shared>, Access, Bulkhead);

fn table() -> [(UtoipaMethodRouter<Store>, Access, Bulkhead); 35] {
    use Role::{Broker, Monitor, Operator, Requester, Workspaces};
    let aggregates = Access::Roles(&[Monitor, Requester, Workspaces, Operator, Broker]);
    let attempt_status = Access::Roles(&[Requester, Workspaces, Operator, Broker]);
    let steering = Access::Roles(&[Operator, Broker]);
    [
        (routes!(status::selector), aggregates, Bulkhead::FleetReads),
        (routes!(status::cells), aggregates, Bulkhead::FleetReads),
        (routes!(status::evacuation), aggregates, Bulkhead::FleetReads),
        (routes!(status::runtime), aggregates, Bulkhead::FleetReads),
        (routes!(attempts::open_attempts), attempt_status, Bulkhead::FleetReads),
        (routes!(attempts::fenced_groups), attempt_status, Bulkhead::FleetReads),
        (routes!(attempts::attempt), attempt_status, Bulkhead::Rest),
        (routes!(cells::heartbeat), Access::OwnCell, Bulkhead::Heartbeats),
        (routes!(cells::release), Access::OwnCell, Bulkhead::Releases),
        (routes!(cells::confirm), Access::OwnCell, Bulkhead::Releases),
        (routes!(cells::hand_back), Access::OwnCell, Bulkhead::Releases),
        (routes!(cells::admission), steering, Bulkhead::Rest),
        (routes!(cells::migrate), steering, Bulkhead::Rest),
        (routes!(cells::cancel_migration), Access::Roles(&[Operator]), Bulkhead::Rest),
        (routes!(cells::retire), Access::Roles(&[Operator]), Bulkhead::Rest),
        (routes!(cells::assignment), steering, Bulkhead::Assignments),
        (routes!(cells::assign), Access::Roles(&[Operator]), Bulkhead::Assignments),
        (routes!(cells::reopen), Access::Roles(&[Operator]), Bulkhead::Rest),
        (routes!(cells::release_unproven), Access::Roles(&[Operator]), Bulkhead::Rest),
        (routes!(cells::release_reviewed), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(cells::note_watch), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(cells::register), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(attempts::ledger), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(attempts::make_move), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(attempts::note_run), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(records::histories), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(recovery::set_alarm), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(recovery::compare), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(recovery::recover_fence), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(recovery::recover), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(records::evidence), attempt_status, Bulkhead::Rest),
        (routes!(records::keep_evidence), Access::Roles(&[Broker]), Bulkhead::Ledger),
        (routes!(records::latest_evidence), attempt_status, Bulkhead::Rest),
        (routes!(records::trail), steering, Bulkhead::Rest),
        (routes!(records::append), Access::Roles(&[Broker]), Bulkhead::Ledger),
    ]
}

pub fn router(store: Store, settings: DirectorSettings) -> anyhow::Result<Router> {
    let verifier = Verifier::of_google(Http::new(KEYS_DEADLINE)?, settings.keys_url.0.to_string());
    let shared = Arc::new(Shared { verifier, settings, bulkheads: Bulkheads::new(), store: store.clone() });
    let mut routes = OpenApiRouter::new();
    for ((schemas, paths, handler), access, bulkhead) in table() {
        let handler = handler.route_layer(middleware::from_fn_with_state((shared.clone(), access, bulkhead), admit));
        routes = routes.routes((schemas, paths, handler));
    }
    Ok(Router::from(routes)
        .route("/readyz", get(ready))
        .route("/metrics", get(crate::gauges::scrape))
        .with_state(store))
}

/// A stranger's body is never read, so it learns nothing from a malformed one.
async fn admit(State(policy): State<RoutePolicy>, request: Request, next: Next) -> Result<Response, Error> {
    let (shared, access, bulkhead) = policy;
    let account = shared.verifier.account(bearer(request.headers()), &shared.settings.audiences).await?;
    let caller = shared.settings.roles.caller(account);
    let (method, path) = (request.method().clone(), shorten(request.uri().path()));
    let cell: Option<CellId> = path.strip_prefix("/v1/cells/").and_then(|rest| rest.split('/').next()?.parse().ok());
    let allowed = match access {
        Access::Roles(roles) => roles.iter().any(|role| caller.has(*role)),
        Access::OwnCell => cell.is_some() && cell == caller.cell,
    };
    // Only the broker, which has verified a workflow's token, may say for whom it acts.
    let named = Query::<OnBehalf>::try_from_uri(request.uri()).ok().filter(|_| caller.has(Role::Broker));
    let store = shared.store.acting_as(&caller.email, named.and_then(|query| query.0.actor).as_deref().map(shorten));
    // A fenced cell is refused every few seconds, and a router whenever it finds no room. Neither is a decision.
    let is_decision = !method.is_safe() && !matches!(access, Access::OwnCell) && path != "/v1/assignments";
    let (bulkheads, quota) = (&shared.bulkheads, &caller.quota);
    let body_bytes = request.body().size_hint().upper();
    let queue = async {
        if !allowed {
            let slot = bulkheads.slot(Bulkhead::Forbidden, quota).await?;
            tracing::warn!(caller = caller.email, path, "forbidden");
            return Ok((None, Err(caller.forbidden()), slot));
        }
        let room = bulkheads.room_for(body_bytes, quota).await?;
        let request = bulkheads::with_whole_body(request).await;
        // The broker also steers, through routes that it shares with operators.
        let is_fencing = caller.has(Role::Broker) && matches!(bulkhead, Bulkhead::Rest);
        Ok::<_, Error>((
            room,
            request,
            bulkheads.slot(if is_fencing { Bulkhead::Ledger } else { bulkhead }, quota).await?,
        ))
    };
    let (room, request, slot) = timeout(REQUEST_DEADLINE, queue).await.map_err(|_| too_long())??;
    // The database goes on with a query whose caller has hung up, so the slot must go on too.
    let served = tokio::spawn(async move {
        let response = answer(request, caller.clone(), &store, next).await.into_response();
        if is_decision {
            tracing::info!(caller = caller.email, %method, path, status = response.status().as_u16(), "answered");
        }
        drop(room);
        if let Some(refusal) = response.extensions().get::<Refusal>().filter(|_| !allowed || is_decision) {
            let event = Event::new(Action::Refused, cell.as_ref(), format!("{method} {path}: {}", refusal.message));
            if let Err(error) = store.audit(Event { reason: Some(refusal.reason.clone()), ..event }).await {
                tracing::error!(%error, path, "cannot add a refusal to the audit trail");
            }
        }
        slot.end_with(response).await
    });
    Ok(served.await?)
}

async fn answer(request: Result<Request, Error>, caller: Caller, store: &Store, next: Next) -> Result<Response, Error> {
    let mut request = request?;
    request.extensions_mut().insert(store.clone());
    request.extensions_mut().insert(caller);
    let response = timeout(REQUEST_DEADLINE, next.run(request)).await.map_err(|_| too_long())?;
    if response.status().is_client_error() && response.extensions().get::<Refusal>().is_none() {
        // A path, query or body that does not parse is a refusal like any other.
        let cause = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
        return Err(bad_request(String::from_utf8_lossy(&cause)));
    }
    Ok(response)
}

fn too_long() -> Error {
    Error::Unavailable("a request took too long".into())
}

#[derive(serde::Deserialize)]
struct OnBehalf {
    actor: Option<String>,
}

async fn ready(State(store): State<Store>) -> Result<StatusCode, Error> {
    store.ping().await.map(|()| StatusCode::OK)
}

type Answer<T> = Result<Json<T>, Error>;

/// A route gets the store that writes its caller's name into the audit trail.
impl<S: Send + Sync> FromRequestParts<S> for Store {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ExtensionRejection> {
        Extension::from_request_parts(parts, state).await.map(|store| store.0)
    }
}

fn bad_request(rejection: impl std::fmt::Display) -> Error {
    Error::refused(Reason::BadRequest, shorten(&rejection.to_string()))
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "cellfence director",
        description = "Send a Google ID token as a bearer token in both `Authorization` and \
                       `X-Serverless-Authorization`. A refusal has a 4xx status and a `Refusal` as its body."
    ),
    components(schemas(Refusal))
)]
struct Description;

pub fn openapi() -> utoipa::openapi::OpenApi {
    let described = OpenApiRouter::with_openapi(Description::openapi());
    table().into_iter().fold(described, |routes, (route, ..)| routes.routes(route)).into_openapi()
}
