//! The director's routes, and the one table of who may call which.

mod attempts;
mod cells;
mod records;
mod status;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Query, Request, State},
    http::StatusCode,
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{MethodRouter, get, post, put},
};
use cellfence_core::{
    CellId, Reason,
    api::{
        audit::{Action, Event},
        director::Refusal,
    },
};
use cellfence_google::{
    http::{Http, shorten},
    token::Verifier,
};
use cellfence_service::serve::bearer;
use utoipa::OpenApi;

use crate::{
    Error,
    auth::{Door, Role},
    settings::DirectorSettings,
    store::Store,
};

const MAX_BODY_BYTES: usize = 512 << 10;
const REQUEST_DEADLINE: Duration = Duration::from_secs(20);
const KEYS_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
enum Access {
    Roles(&'static [Role]),
    /// The cell that the path names.
    OwnCell,
}

pub fn router(store: Store, settings: &DirectorSettings) -> anyhow::Result<Router> {
    use Role::{Broker, Monitor, Operator, Requester, Workspaces};
    let verifier = Verifier::of_google(Http::new(KEYS_DEADLINE)?, settings.keys_url.0.to_string());
    let door = Arc::new(Door { verifier, audiences: settings.audiences.clone(), roles: settings.roles.clone() });

    let aggregates = Access::Roles(&[Monitor, Requester, Workspaces, Operator, Broker]);
    let attempt_status = Access::Roles(&[Requester, Workspaces, Operator, Broker]);
    let steering = Access::Roles(&[Operator, Broker]);
    let table: [(&str, MethodRouter<Store>, Access); 21] = [
        ("/v1/status/selector", get(status::selector), aggregates),
        ("/v1/status/cells", get(status::cells), aggregates),
        ("/v1/status/evacuation", get(status::evacuation), aggregates),
        ("/v1/status/runtime", get(status::runtime), aggregates),
        ("/v1/attempts", get(attempts::open_attempts), attempt_status),
        ("/v1/attempts/{id}", get(attempts::attempt), attempt_status),
        ("/v1/cells/{cell}/heartbeat", post(cells::heartbeat), Access::OwnCell),
        ("/v1/cells/{cell}/releases", post(cells::release), Access::OwnCell),
        ("/v1/cells/{cell}/admission", put(cells::admission), steering),
        ("/v1/cells/{cell}/migrations", post(cells::migrate), steering),
        ("/v1/assignments/{key}", get(cells::assignment), steering),
        ("/v1/assignments", post(cells::assign), Access::Roles(&[Operator])),
        ("/v1/cells/{cell}/reopen", post(cells::reopen), Access::Roles(&[Operator])),
        ("/v1/cells/{cell}/unproven-release", post(cells::release_unproven), Access::Roles(&[Operator])),
        ("/v1/cells/{cell}/ledger", get(attempts::ledger), Access::Roles(&[Broker])),
        ("/v1/cells/{cell}/moves", post(attempts::make_move), Access::Roles(&[Broker])),
        ("/v1/cells/{cell}/histories", get(records::histories), Access::Roles(&[Broker])),
        ("/v1/evidence/{id}", get(records::evidence), attempt_status),
        ("/v1/evidence/{id}", put(records::keep_evidence), Access::Roles(&[Broker])),
        ("/v1/audit", get(records::trail), steering),
        ("/v1/audit", post(records::append), Access::Roles(&[Broker])),
    ];
    let routes = table.into_iter().fold(Router::new(), |routes, (path, handler, access)| {
        routes.route(
            path,
            handler.route_layer(middleware::from_fn_with_state((door.clone(), store.clone(), access), admit)),
        )
    });
    Ok(routes.route("/readyz", get(ready)).layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).with_state(store))
}

/// Runs before the body is read, so a stranger learns nothing from a malformed one.
async fn admit(
    State((door, store, access)): State<(Arc<Door>, Store, Access)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let caller = door.identify(bearer(request.headers())).await?;
    let (method, path) = (request.method().clone(), shorten(request.uri().path()));
    let cell: Option<CellId> = path.strip_prefix("/v1/cells/").and_then(|rest| rest.split('/').next()?.parse().ok());
    let allowed = match access {
        Access::Roles(roles) => roles.iter().any(|role| caller.has(*role)),
        Access::OwnCell => cell.as_ref().is_some_and(|cell| caller.is_cell(cell.as_str())),
    };
    // Only the broker, which has verified a workflow's token, may say for whom it acts.
    let named = Query::<OnBehalf>::try_from_uri(request.uri()).ok().filter(|_| caller.has(Role::Broker));
    let store = store.acting_as(&caller.email, named.and_then(|query| query.0.actor).as_deref().map(shorten));
    let response = if allowed {
        request.extensions_mut().insert(Acting(store.clone()));
        request.extensions_mut().insert(caller);
        let answer = tokio::time::timeout(REQUEST_DEADLINE, next.run(request)).await;
        answer.map_err(|_| Error::Unavailable("a request took too long".into()))?
    } else {
        tracing::warn!(caller = caller.email, path, "forbidden");
        caller.forbidden().into_response()
    };
    // A fenced cell is refused every few seconds, and a router whenever it finds no room. Neither is a decision.
    let is_decision = !method.is_safe() && !matches!(access, Access::OwnCell) && path != "/v1/assignments";
    if let Some(refusal) = response.extensions().get::<Refusal>().filter(|_| !allowed || is_decision) {
        let event = Event::new(Action::Refused, cell.as_ref(), format!("{method} {path}: {}", refusal.message));
        if let Err(error) = store.audit(Event { reason: Some(refusal.reason.clone()), ..event }).await {
            tracing::error!(%error, path, "cannot add a refusal to the audit trail");
        }
    }
    Ok(response)
}

#[derive(serde::Deserialize)]
struct OnBehalf {
    actor: Option<String>,
}

/// The store, writing the caller's name into the audit trail.
#[derive(Clone)]
struct Acting(Store);

impl<S: Sync> FromRequestParts<S> for Acting {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut axum::http::request::Parts, _: &S) -> Result<Self, Error> {
        parts.extensions.remove().ok_or_else(|| Error::Unavailable("a route has no door".into()))
    }
}

async fn ready(State(store): State<Store>) -> Result<StatusCode, Error> {
    store.ping().await.map(|()| StatusCode::OK)
}

/// Wraps one of axum's extractors so that its rejection is a refusal like any other.
struct Checked<T>(T);

fn bad_request(rejection: impl std::fmt::Display) -> Error {
    Error::refused(Reason::BadRequest, shorten(&rejection.to_string()))
}

impl<S: Sync, T: FromRequestParts<S, Rejection: std::fmt::Display>> FromRequestParts<S> for Checked<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut axum::http::request::Parts, state: &S) -> Result<Self, Error> {
        T::from_request_parts(parts, state).await.map(Self).map_err(bad_request)
    }
}

/// A JSON body, likewise.
struct Body<T>(T);

impl<S: Send + Sync, T: serde::de::DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self, Error> {
        axum::Json::from_request(request, state).await.map(|json| Self(json.0)).map_err(bad_request)
    }
}

#[derive(OpenApi)]
#[openapi(
    info(
        title = "cellfence director",
        description = "Send a Google ID token as a bearer token in both `Authorization` and \
                       `X-Serverless-Authorization`. A refusal has a 4xx status and a `Refusal` as its body."
    ),
    components(schemas(Refusal)),
    paths(
        status::selector,
        status::cells,
        status::evacuation,
        status::runtime,
        attempts::open_attempts,
        attempts::attempt,
        attempts::ledger,
        attempts::make_move,
        cells::heartbeat,
        cells::release,
        cells::admission,
        cells::migrate,
        cells::assignment,
        cells::assign,
        cells::reopen,
        cells::release_unproven,
        records::trail,
        records::append,
        records::histories,
        records::evidence,
        records::keep_evidence,
    )
)]
struct Description;

pub fn openapi() -> utoipa::openapi::OpenApi {
    Description::openapi()
}
