//! The gate: Terraform's only way out.
//!
//! IAM cannot grant "resize this one group to zero", so Terraform never holds the broker's credentials. It gets a
//! random token and a loopback endpoint for one run. What passes is decided in [`rules`]; all else stops here.

mod ahead;
mod rules;
mod upload;
mod writes;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, OnceLock},
};

use axum::{
    Json, Router,
    extract::{Request, State},
    http::{Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use cellfence_core::{Attempt, Reason, facts::Unknown, next::Obstacle};
use cellfence_engine::{lease::Tenure, terraform::Variables};
use cellfence_formats::{root::StateLocation, state};
use cellfence_google::{Api, http::Answer};
use cellfence_service::serve::bearer;
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::{
    net::TcpListener,
    sync::{Mutex, SetOnce},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::{
    ahead::Ahead,
    rules::{Passage, Rules, SERVICES_PATH},
};
use crate::{
    broker::Broker,
    outage::{compute_unknown, storage_unknown},
};

/// Object metadata on a state lock: the lease under which it was made.
const COUNTER_STAMP: &str = "cellfence-lease";

/// What one Terraform run may do besides reading.
pub(crate) struct Permit {
    pub location: StateLocation,
    /// Lets it lock the state, for as long as the lease lasts.
    pub tenure: Option<Tenure>,
    pub apply: Option<Apply>,
}

/// Lets it resize the attempt's group and write the state.
pub(crate) struct Apply {
    pub attempt: Attempt,
    /// If not set, the gate answers the resize itself and forwards nothing.
    pub resize: bool,
    /// The state is written only over this generation.
    pub state_generation: i64,
}

/// Closed on drop. A Terraform process that outlives it can do nothing.
pub(crate) struct Gate {
    shared: Arc<Shared>,
    _closes: DropGuard,
}

struct Shared {
    broker: Arc<Broker>,
    permit: Permit,
    address: SocketAddr,
    token: String,
    closed: CancellationToken,
    /// Why the run must end now.
    trip: SetOnce<Obstacle>,
    /// The first read that was refused, which is the likely cause if Terraform then fails.
    complaint: OnceLock<String>,
    written: Mutex<writes::Written>,
    ahead: Ahead,
}

impl Gate {
    pub(crate) async fn open(broker: Arc<Broker>, permit: Permit) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let closed = CancellationToken::new();
        let shared = Arc::new(Shared {
            broker,
            permit,
            address: listener.local_addr()?,
            token: uuid::Uuid::new_v4().simple().to_string(),
            closed: closed.clone(),
            trip: SetOnce::new(),
            complaint: OnceLock::new(),
            written: Mutex::default(),
            ahead: Ahead::default(),
        });
        if shared.permit.tenure.is_some() {
            shared.ahead.read(&shared.broker, &shared.permit.location);
        }
        let server = axum::serve(listener, Router::new().fallback(handle).with_state(shared.clone()));
        tokio::spawn(server.with_graceful_shutdown(closed.clone().cancelled_owned()).into_future());
        Ok(Self { shared, _closes: closed.drop_guard() })
    }

    /// Terraform's endpoints and token. Its proxy and metadata server are the gate too, which refuses both.
    pub(crate) fn variables(&self) -> Variables {
        let Shared { address, token, broker, .. } = &*self.shared;
        let fixed = [
            ("GOOGLE_OAUTH_ACCESS_TOKEN", token.clone()),
            ("GOOGLE_COMPUTE_CUSTOM_ENDPOINT", format!("http://{address}/compute/v1/")),
            ("GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", format!("http://{address}/storage/v1/")),
            ("GCE_METADATA_HOST", address.to_string()),
            ("HTTP_PROXY", format!("http://{address}")),
            ("HTTPS_PROXY", format!("http://{address}")),
        ];
        let services = broker.services.keys().map(|name| {
            let variable = format!("GOOGLE_{}_CUSTOM_ENDPOINT", name.to_ascii_uppercase());
            (variable, format!("http://{address}/{SERVICES_PATH}/{name}/"))
        });
        let all = services.chain(fixed.map(|(name, value)| (name.to_owned(), value)));
        all.map(|(name, value)| (name, value.into())).collect()
    }

    /// Resolves when a write was refused or failed, Google cannot be reached, or the lease is lost.
    pub(crate) async fn tripped(&self) -> Obstacle {
        let Some(tenure) = &self.shared.permit.tenure else { return self.shared.trip.wait().await.clone() };
        tokio::select! {
            obstacle = self.shared.trip.wait() => obstacle.clone(),
            () = tenure.ended() => lease_lost(),
        }
    }

    pub(crate) fn complaint(&self) -> Option<String> {
        self.shared.complaint.get().cloned()
    }
}

pub(crate) fn lease_lost() -> Obstacle {
    Obstacle::new(Reason::LeaseBusy, "this run lost the lease")
}

async fn handle(State(gate): State<Arc<Shared>>, request: Request) -> Response {
    // Digests are compared, so that the time taken says nothing about the token.
    if Sha256::digest(bearer(request.headers())) != Sha256::digest(&gate.token) || gate.trip.initialized() {
        return refusal(StatusCode::FORBIDDEN);
    }
    match gate.closed.run_until_cancelled(gate.pass(request)).await {
        Some(Ok(response)) => response,
        Some(Err(obstacle)) => {
            let _ = gate.trip.set(obstacle);
            refusal(StatusCode::FORBIDDEN)
        }
        None => refusal(StatusCode::FORBIDDEN),
    }
}

impl Shared {
    async fn pass(&self, request: Request) -> Result<Response, Obstacle> {
        let broker = &self.broker;
        let rules = Rules {
            location: &self.permit.location,
            remote_state: &broker.image.config.gate.remote_state,
            group: self.permit.apply.as_ref().map(|apply| &apply.attempt.binding.group.link),
        };
        let whole = request.uri().path_and_query().map_or("/", |path| path.as_str()).to_owned();
        let (method, uri) = (request.method().clone(), request.uri().clone());
        match rules.judge(&method, &uri) {
            Passage::ComputeRead => self.read(&broker.compute.0, method, &whole, compute_unknown).await,
            Passage::StorageRead => match self.ahead.take(&uri).await {
                Some(answer) => Ok(self.pass_on(answer.map_err(storage_unknown)?)),
                None => self.read(&broker.storage.0, method, &whole, storage_unknown).await,
            },
            Passage::ServiceRead { name, path } => match broker.services.get(&name) {
                Some(api) => self.read(api, method, &path, |error| Unknown::new(Reason::TerraformFailed, error)).await,
                None => Ok(refusal(StatusCode::FORBIDDEN)),
            },
            Passage::Resize => self.resize().await,
            Passage::Upload => self.upload(request).await,
            Passage::Unlock { generation } => self.unlock(generation).await,
            Passage::ForbiddenRead { what } => {
                let _ = self.complaint.set(format!("The gate refused a read of {what}; see [gate] in cellfence.toml"));
                Ok(refusal(StatusCode::FORBIDDEN))
            }
            Passage::ForbiddenWrite { what } => Err(stopped(&format!("{method} on {what}"))),
        }
    }

    async fn read(
        &self,
        api: &Api,
        method: Method,
        path: &str,
        unknown: fn(cellfence_google::Error) -> Unknown,
    ) -> Result<Response, Obstacle> {
        Ok(self.pass_on(api.send(api.request(method, path), state::MAX_BYTES).await.map_err(unknown)?))
    }

    fn pass_on(&self, mut answer: Answer) -> Response {
        if answer.status == StatusCode::FORBIDDEN {
            let _ = self.complaint.set(format!("Google answered a read with {}", answer.error()));
        }
        for hop_by_hop in [header::CONNECTION, header::TRANSFER_ENCODING] {
            answer.headers.remove(hop_by_hop);
        }
        (answer.status, answer.headers, axum::body::Body::from(answer.body)).into_response()
    }
}

fn stopped(what: &str) -> Obstacle {
    tracing::error!(what, "the gate stopped a write");
    Obstacle::new(Reason::GateStoppedWrite, format!("the gate stopped Terraform at {what}"))
}

/// In Google's form, with a status that Terraform does not retry.
fn refusal(status: StatusCode) -> Response {
    let error = json!({ "error": { "code": status.as_u16(), "message": "refused by the cellfence gate" } });
    (status, Json(error)).into_response()
}
