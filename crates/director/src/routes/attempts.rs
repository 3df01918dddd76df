//! Attempts: their status for anybody who asks for fences, their moves for the broker alone.

use axum::Json;
use axum::extract::{Path, Query};
use cellfence_core::{
    Attempt, AttemptId, CellId, Reason,
    api::{broker::AttemptSummary, director::FencedGroup},
    fences::{
        ledger::{Ledger, Move},
        stops::RunNote,
    },
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Answer;
use crate::{Error, store::Store};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LedgerQuery {
    /// The cell that would take over the work.
    replacement: Option<CellId>,
    /// Cells that would share it, with commas between them.
    #[serde(default)]
    others: String,
}

/// The attempts that are pending or started. For requester, workspaces, operator and broker.
#[utoipa::path(get, path = "/v1/attempts", tag = "attempts", responses((status = OK, body = Vec<AttemptSummary>)))]
pub async fn open_attempts(store: Store) -> Answer<Vec<AttemptSummary>> {
    Ok(Json(store.open_attempts().await?.iter().map(Attempt::summary).collect()))
}

/// The groups of the cells that must stay off. For requester, workspaces, operator and broker.
#[utoipa::path(get, path = "/v1/fenced-groups", tag = "attempts", responses((status = OK, body = Vec<FencedGroup>)))]
pub async fn fenced_groups(store: Store) -> Answer<Vec<FencedGroup>> {
    store.fenced_groups().await.map(Json)
}

/// One attempt. For requester, workspaces, operator and broker.
#[utoipa::path(get, path = "/v1/attempts/{id}", tag = "attempts", params(("id" = String, Path)),
    responses((status = OK, body = AttemptSummary)))]
pub async fn attempt(store: Store, Path(id): Path<AttemptId>) -> Answer<AttemptSummary> {
    Ok(Json(store.attempt(&id).await?.summary()))
}

/// One consistent reading of all that is known about a cell. For the broker.
#[utoipa::path(get, path = "/v1/cells/{cell}/ledger", tag = "attempts", params(("cell" = String, Path), LedgerQuery),
    responses((status = OK, body = Ledger)))]
pub async fn ledger(store: Store, Path(cell): Path<CellId>, Query(query): Query<LedgerQuery>) -> Answer<Ledger> {
    let others = query.others.split_terminator(',').map(str::parse);
    let replacements = query.replacement.map(Ok).into_iter().chain(others).collect::<Result<Vec<CellId>, _>>();
    let replacements = replacements.map_err(|error| Error::refused(Reason::BadRequest, format!("others: {error}")))?;
    store.ledger(&cell, &replacements).await.map(Json)
}

/// Moves the cell's attempt, in one transaction. For the broker.
#[utoipa::path(post, path = "/v1/cells/{cell}/moves", tag = "attempts", request_body = Move,
    params(("cell" = String, Path), ("actor" = Option<String>, Query, description = "The GitHub login that asked.")),
    responses((status = OK, body = Attempt)))]
pub async fn make_move(store: Store, Path(cell): Path<CellId>, Json(change): Json<Move>) -> Answer<Attempt> {
    let attempt = store.make_move(&cell, &change).await?;
    tracing::info!(%cell, attempt_id = %attempt.id, status = %attempt.status, revision = attempt.revision, "attempt moved");
    Ok(Json(attempt))
}

/// Notes that a workflow run has begun or ended, or stops runs unless the attempt has started. For the broker.
#[utoipa::path(post, path = "/v1/cells/{cell}/runs", tag = "attempts", request_body = RunNote,
    params(("cell" = String, Path)), responses((status = OK)))]
pub async fn note_run(store: Store, Path(cell): Path<CellId>, Json(note): Json<RunNote>) -> Answer<()> {
    store.note_run(&cell, &note).await.map(Json)
}
