//! What the broker knows beyond the database: broken fences, and fences that a restore has lost.

use axum::Json;
use axum::extract::{Path, Query};
use cellfence_core::{
    CellId,
    api::director::{Alarm, Comparison, LostFence, Recovered, SeenFence},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Answer;
use crate::store::Store;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Force {
    /// Recover even though no restore was noticed.
    #[serde(default)]
    force: bool,
}

/// Records that a fence is broken, or holds again. For the broker.
#[utoipa::path(put, path = "/v1/cells/{cell}/alarm", tag = "recovery", params(("cell" = String, Path)),
    request_body = Alarm, responses((status = OK, body = Alarm)))]
pub async fn set_alarm(store: Store, Path(cell): Path<CellId>, Json(alarm): Json<Alarm>) -> Answer<Alarm> {
    store.set_alarm(&cell, &alarm).await.map(|()| Json(alarm))
}

/// Compares up to 1000 fences with the database. One that it lacks marks it as restored. For the broker.
#[utoipa::path(post, path = "/v1/recovery/comparison", tag = "recovery", request_body = Vec<SeenFence>,
    responses((status = OK, body = Comparison)))]
pub async fn compare(store: Store, Json(seen): Json<Vec<SeenFence>>) -> Answer<Comparison> {
    store.compare(&seen).await.map(Json)
}

/// Brings a lost fence back into a restored database. For the broker.
#[utoipa::path(post, path = "/v1/recovery/fences", tag = "recovery", request_body = LostFence,
    responses((status = OK)))]
pub async fn recover_fence(store: Store, Json(lost): Json<LostFence>) -> Answer<()> {
    store.recover_fence(&lost).await.map(Json)
}

/// Ends a recovery: every incarnation so far is refused, and work resumes when their permits have run out. For the broker.
#[utoipa::path(post, path = "/v1/recovery", tag = "recovery", params(Force),
    responses((status = OK, body = Recovered)))]
pub async fn recover(store: Store, Query(Force { force }): Query<Force>) -> Answer<Recovered> {
    store.recover(force).await.map(Json)
}
