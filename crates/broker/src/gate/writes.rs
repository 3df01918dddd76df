//! The four writes that pass: lock, resize, state, unlock. The gate makes each request anew; it forwards no bytes
//! but the content of lock and state.

use axum::{
    Json,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use cellfence_core::{Reason, Stage, next::Obstacle};
use cellfence_engine::{lease::Tenure, state_lock::OWNER_STAMP};
use cellfence_google::storage::{ABSENT, Object, Upload};
use serde_json::json;

use super::{
    COUNTER_STAMP, Shared, lease_lost, refusal, stopped,
    upload::{self, Incoming, Received},
};
use crate::{
    outage::{compute_unknown, storage_unknown},
    resize,
};

/// What this run has written so far.
#[derive(Default)]
pub(super) struct Written {
    lock_generation: Option<i64>,
    state_generation: Option<i64>,
    session: Option<Incoming>,
}

impl Shared {
    /// Answers only when the operation is done, which spares the provider's ten-second poll.
    pub(super) async fn resize(&self) -> Result<Response, Obstacle> {
        let apply = self.permit.apply.as_ref().ok_or_else(|| stopped("a resize"))?;
        let bound = &apply.attempt.binding.group;
        if apply.resize {
            // A resize takes no precondition. This last look is the nearest thing to one.
            let live = self.broker.compute.group(&bound.link).await.map_err(compute_unknown)?;
            let Some(live) = live.filter(|live| live.identity == *bound) else {
                return Err(Obstacle::new(Reason::KeepsChanging, "the group changed just before the resize"));
            };
            self.live_tenure()?;
            if live.size != 0 || apply.attempt.resize.stage != Stage::Unsent {
                resize::complete(&self.broker, &apply.attempt).await?;
            }
        }
        Ok(Json(json!({ "kind": "compute#operation", "name": "cellfence-gate", "status": "DONE" })).into_response())
    }

    pub(super) async fn upload(&self, request: Request) -> Result<Response, Obstacle> {
        let mut written = self.written.lock().await;
        self.ahead.forget();
        let incoming = match upload::receive(request, &format!("http://{}", self.address), &mut written.session).await {
            Some(Received::Whole(incoming)) => incoming,
            Some(Received::Part(answer)) => return Ok(answer),
            None => return Err(stopped("an upload that it cannot read")),
        };
        let (location, tenure) = (&self.permit.location, self.live_tenure()?);
        let upload = Upload { bytes: &incoming.bytes, kms_key: incoming.kms_key.clone(), ..Upload::default() };
        if incoming.name == location.lock_object() {
            let stamp =
                [(OWNER_STAMP, self.broker.bucket.name().to_owned()), (COUNTER_STAMP, tenure.counter.to_string())];
            let metadata = stamp.map(|(key, value)| (key.to_owned(), value)).into();
            let Some(lock) = self.write(&incoming.name, ABSENT, Upload { metadata, ..upload }).await? else {
                return Ok(refusal(StatusCode::PRECONDITION_FAILED));
            };
            written.lock_generation = Some(lock.generation);
            self.ahead.read(&self.broker, location);
            return Ok(Json(lock).into_response());
        }
        let own_state = incoming.name == location.state_object() && written.lock_generation.is_some();
        let apply = self.permit.apply.as_ref().filter(|_| own_state).ok_or_else(|| stopped("a write to an object"))?;
        let state =
            self.write(&incoming.name, written.state_generation.unwrap_or(apply.state_generation), upload).await?;
        let state = state.ok_or_else(|| Obstacle::new(Reason::KeepsChanging, "somebody else wrote the state"))?;
        written.state_generation = Some(state.generation);
        if let Ok((_, site)) = self.broker.locate(&apply.attempt.binding.cell).await {
            let generation = state.generation;
            tokio::spawn(async move { site.wrote(generation, &incoming.bytes).await });
        }
        Ok(Json(state).into_response())
    }

    pub(super) async fn unlock(&self, generation: i64) -> Result<Response, Obstacle> {
        if self.written.lock().await.lock_generation.take() != Some(generation) {
            return Err(stopped("the release of a lock that is not this run's"));
        }
        let location = &self.permit.location;
        let bucket = self.broker.storage.bucket(&location.bucket);
        bucket.delete(&location.lock_object(), generation).await.map_err(storage_unknown)?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    async fn write(&self, name: &str, generation: i64, upload: Upload<'_>) -> Result<Option<Object>, Obstacle> {
        let bucket = self.broker.storage.bucket(&self.permit.location.bucket);
        Ok(bucket.write(name, Upload { if_generation: Some(generation), ..upload }).await.map_err(storage_unknown)?)
    }

    fn live_tenure(&self) -> Result<&Tenure, Obstacle> {
        let tenure = self.permit.tenure.as_ref().ok_or_else(|| stopped("a write during `init`"))?;
        if tenure.is_live() { Ok(tenure) } else { Err(lease_lost()) }
    }
}
