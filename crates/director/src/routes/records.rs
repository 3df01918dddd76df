//! The audit trail and the evidence.

use axum::Json;
use axum::extract::{Path, Query};
use cellfence_core::{
    AttemptId, CellId, Reason,
    api::audit::{Action, Entry, Event, History},
};
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::IntoParams;

use super::Answer;
use crate::{Error, store::Store};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Page {
    /// Only this cell's entries.
    cell: Option<CellId>,
    /// Only entries with a lower number.
    before: Option<i64>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wanted {
    /// An attempt to include even if it is open or signed.
    attempt: Option<AttemptId>,
}

/// Up to 200 entries of the audit trail, newest first. For operators and the broker.
#[utoipa::path(get, path = "/v1/audit", tag = "records", params(Page), responses((status = OK, body = Vec<Entry>)))]
pub async fn trail(store: Store, Query(page): Query<Page>) -> Answer<Vec<Entry>> {
    store.audit_trail(page.cell.as_ref(), page.before).await.map(Json)
}

/// Records how a run ended, or that a request was turned away. For the broker.
#[utoipa::path(post, path = "/v1/audit", tag = "records", request_body = Event, responses((status = OK, body = Entry)))]
pub async fn append(store: Store, Json(event): Json<Event>) -> Answer<Entry> {
    if ![Action::Run, Action::Refused].contains(&event.action) {
        return Err(Error::refused(Reason::BadRequest, "a change is recorded by the route that makes it"));
    }
    store.audit(event).await.map(Json)
}

/// The cell's ended attempts whose evidence is not signed yet, with their entries. For the broker.
#[utoipa::path(get, path = "/v1/cells/{cell}/histories", tag = "records", params(("cell" = String, Path), Wanted),
    responses((status = OK, body = Vec<History>)))]
pub async fn histories(store: Store, Path(cell): Path<CellId>, Query(wanted): Query<Wanted>) -> Answer<Vec<History>> {
    store.histories(&cell, wanted.attempt.as_ref()).await.map(Json)
}

/// An attempt's signed evidence. For requester, workspaces, operator and broker.
#[utoipa::path(get, path = "/v1/evidence/{id}", tag = "records", params(("id" = String, Path)),
    responses((status = OK, body = Object)))]
pub async fn evidence(store: Store, Path(id): Path<AttemptId>) -> Answer<Value> {
    store.evidence(&id).await.map(Json)
}

/// The signed evidence of the cell's latest fence. For requester, workspaces, operator and broker.
#[utoipa::path(get, path = "/v1/cells/{cell}/evidence", tag = "records", params(("cell" = String, Path)),
    responses((status = OK, body = Object)))]
pub async fn latest_evidence(store: Store, Path(cell): Path<CellId>) -> Answer<Value> {
    store.latest_evidence(&cell).await.map(Json)
}

/// Keeps signed evidence, unless the attempt has some. Answers with what is kept. For the broker.
#[utoipa::path(put, path = "/v1/evidence/{id}", tag = "records", params(("id" = String, Path)), request_body = Object,
    responses((status = OK, body = Object)))]
pub async fn keep_evidence(
    store: Store,
    Path(id): Path<AttemptId>,
    Json(evidence): Json<Map<String, Value>>,
) -> Answer<Value> {
    store.keep_evidence(&id, &evidence.into()).await.map(Json)
}
