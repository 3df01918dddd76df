//! The four writes that pass: lock, resize, state, unlock. The gate makes each request anew; it forwards no bytes
//! but the content of lock and state.

use axum::{
    Json,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use cellfence_core::{
    Reason,
    fences::{next::Obstacle, resize::ResizeProtocol},
};
use cellfence_engine::state_lock::OWNER_STAMP;
use cellfence_google::storage::{ABSENT, Object, ObjectStore, Upload};
use serde_json::json;

use super::{
    Session, Shared, refusal, stopped,
    upload::{self, Incoming, Received},
};
use crate::outage::{lease_lost, storage_unknown};

/// What this run has written so far.
#[derive(Default)]
pub(super) struct Written {
    lock_generation: Option<i64>,
    state_generation: Option<i64>,
    /// A resumable upload that has not ended yet.
    upload: Option<Incoming>,
}

impl Shared {
    /// Answers only when the operation is done, which spares the provider's ten-second poll.
    pub(super) async fn resize(&self) -> Result<Response, Obstacle> {
        let apply = self.purpose.apply().ok_or_else(|| stopped("a resize"))?;
        let protocol = ResizeProtocol::for_apply(&apply.attempt, apply.write.clone(), apply.resize);
        self.upstream.resizer.run(&apply.attempt.binding.cell, protocol, Some(&self.session()?.lease_guard)).await?;
        Ok(Json(json!({ "kind": "compute#operation", "name": "cellfence-gate", "status": "DONE" })).into_response())
    }

    pub(super) async fn upload(&self, request: Request) -> Result<Response, Obstacle> {
        let mut written = self.written.lock().await;
        let incoming = match upload::receive(request, &format!("http://{}", self.address), &mut written.upload).await {
            Some(Received::Whole(incoming)) => incoming,
            Some(Received::Part(answer)) => return Ok(answer),
            None => return Err(stopped("an upload that it cannot read")),
        };
        let Session { location, lease_guard, .. } = self.session()?;
        lease_guard.is_live().then_some(()).ok_or_else(lease_lost)?;
        let (kms_key, content_type) = (incoming.kms_key.as_deref(), incoming.content_type.as_deref());
        let upload = Upload { bytes: &incoming.bytes, kms_key, content_type, ..Upload::default() };
        if incoming.name == location.lock_object() {
            let metadata = [(OWNER_STAMP.to_owned(), self.upstream.owner.clone())].into();
            let Some(lock) = self.write(&incoming, ABSENT, Upload { metadata, ..upload }).await? else {
                return Ok(refusal(StatusCode::PRECONDITION_FAILED));
            };
            written.lock_generation = Some(lock.generation);
            return Ok(Json(lock).into_response());
        }
        let own_state = incoming.name == location.state_object() && written.lock_generation.is_some();
        let apply = self.purpose.apply().filter(|_| own_state).ok_or_else(|| stopped("a write to an object"))?;
        let state = self.write(&incoming, written.state_generation.unwrap_or(apply.state_generation), upload).await?;
        let state = state.ok_or_else(|| Obstacle::new(Reason::KeepsChanging, "somebody else wrote the state"))?;
        written.state_generation = Some(state.generation);
        Ok(Json(state).into_response())
    }

    pub(super) async fn unlock(&self, generation: i64) -> Result<Response, Obstacle> {
        if self.written.lock().await.lock_generation.take() != Some(generation) {
            return Err(stopped("the release of a lock that is not this run's"));
        }
        let location = &self.session()?.location;
        let bucket = self.upstream.storage.bucket(&location.bucket);
        bucket.delete(&location.lock_object(), generation).await.map_err(storage_unknown)?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    async fn write(&self, to: &Incoming, generation: i64, upload: Upload<'_>) -> Result<Option<Object>, Obstacle> {
        let bucket = self.upstream.storage.bucket(&self.session()?.location.bucket);
        let upload = Upload { if_generation: Some(generation), ..upload };
        Ok(bucket.write(&to.name, upload).await.map_err(storage_unknown)?)
    }

    fn session(&self) -> Result<&Session, Obstacle> {
        self.purpose.session().ok_or_else(|| stopped("a write during `init`"))
    }
}
