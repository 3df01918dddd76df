//! What cells and operators do.

use axum::extract::{Path, Query, rejection::JsonRejection};
use axum::{Extension, Json, http::Uri};
use cellfence_core::{
    CellId, WorkKey,
    api::director::{
        Admission, AdmissionSet, Assign, Assignment, CellStatus, Confirm, Confirmed, Evacuation, HandBack, Heartbeat,
        HeartbeatAnswer, Migrate, Moved, Release, ReviewedRelease, Vote, Votes,
    },
};

use super::{Answer, bad_request};
use crate::{
    auth::{Caller, Role},
    store::{Call, Store},
};

/// Reports that the cell is alive. A 409 means that it must stop serving. For that cell.
#[utoipa::path(post, path = "/v1/cells/{cell}/heartbeat", tag = "cells", request_body = Heartbeat,
    params(("cell" = String, Path),
        ("generation" = Option<u64>, Query, description = "Of the last `position` that this machine was given."),
        ("serial" = Option<u64>, Query, description = "Likewise."),
        ("permit" = Option<String>, Query, description = "What became of that permit: `running`, `ended`, or `earlier` if it was another incarnation's."),
        ("confirms" = Option<bool>, Query, description = "Whether the service confirms a key before it takes it up."),
        ("supervised" = Option<bool>, Query, description = "Whether the kernel kills the service before its permit ends.")),
    responses((status = OK, body = HeartbeatAnswer)))]
pub async fn heartbeat(
    store: Store,
    Extension(caller): Extension<Caller>,
    Path(cell): Path<CellId>,
    uri: Uri,
    Json(beat): Json<Heartbeat>,
) -> Answer<HeartbeatAnswer> {
    let query = uri.query().filter(|query| query.contains("permit=")).map(|_| Query::try_from_uri(&uri));
    let seen = query.transpose().map_err(bad_request)?.map(|query| query.0);
    let Query(habits) = Query::try_from_uri(&uri).map_err(bad_request)?;
    store.answer(Call { cell, beat, machine: caller.machine, seen, habits }).await.map(Json)
}

/// Which of these keys are the cell's own, each with its epoch. For the incarnation that has the cell's permit.
#[utoipa::path(post, path = "/v1/cells/{cell}/confirmations", tag = "cells", params(("cell" = String, Path)),
    request_body = Confirm, responses((status = OK, body = Confirmed)))]
pub async fn confirm(store: Store, Path(cell): Path<CellId>, Json(confirm): Json<Confirm>) -> Answer<Confirmed> {
    store.confirm(&cell, &confirm).await.map(Json)
}

/// Ends the permit of an incarnation that has stopped for good. For that cell.
#[utoipa::path(post, path = "/v1/cells/{cell}/hand-back", tag = "cells", params(("cell" = String, Path)),
    request_body = HandBack, responses((status = OK, body = HandBack)))]
pub async fn hand_back(store: Store, Path(cell): Path<CellId>, Json(hand_back): Json<HandBack>) -> Answer<HandBack> {
    store.hand_back(&cell, &hand_back).await.map(|()| Json(hand_back))
}

/// Hands back work that the cell has stopped. For that cell.
#[utoipa::path(post, path = "/v1/cells/{cell}/releases", tag = "cells", params(("cell" = String, Path)),
    request_body = Release, responses((status = OK, body = Moved)))]
pub async fn release(
    store: Store,
    Path(cell): Path<CellId>,
    release: Result<Json<Release>, JsonRejection>,
) -> Answer<Moved> {
    let Json(release) =
        release.map_err(|error| bad_request(format!("an agent must name epochs; upgrade it ({error})")))?;
    store.release(&cell, &release).await.map(Json)
}

/// Makes a cell known that has no agent. For the broker.
#[utoipa::path(put, path = "/v1/cells/{cell}/registration", tag = "cells", params(("cell" = String, Path)),
    responses((status = OK)))]
pub async fn register(store: Store, Path(cell): Path<CellId>) -> Answer<()> {
    store.register(&cell).await.map(Json)
}

/// Switches admission. Switching it on stops the runs that are under way. For operators; the broker may switch it
/// off, and on as the last step of a restore.
#[utoipa::path(put, path = "/v1/cells/{cell}/admission", tag = "cells", params(("cell" = String, Path)),
    request_body = Admission, responses((status = OK, body = AdmissionSet)))]
pub async fn admission(
    store: Store,
    Extension(caller): Extension<Caller>,
    Path(cell): Path<CellId>,
    Json(admission): Json<Admission>,
) -> Answer<AdmissionSet> {
    let is_the_brokers = if admission.admitting { admission.restore.is_some() } else { admission.restore.is_none() };
    if !is_the_brokers && !caller.has(Role::Operator) {
        return Err(caller.forbidden());
    }
    store.set_admission(&cell, &admission).await.map(Json)
}

/// Starts moving the cell's work. For operators; the broker may once admission is off.
#[utoipa::path(post, path = "/v1/cells/{cell}/migrations", tag = "cells", params(("cell" = String, Path)),
    request_body = Migrate, responses((status = OK, body = Evacuation)))]
pub async fn migrate(
    store: Store,
    Extension(caller): Extension<Caller>,
    Path(cell): Path<CellId>,
    Json(wish): Json<Migrate>,
) -> Answer<Evacuation> {
    if !caller.has(Role::Operator) && store.overview_of(&cell).await?.status().admitting {
        return Err(caller.forbidden());
    }
    let is_partial = store.migrate(&cell, &wish).await?;
    Ok(Json(Evacuation { is_partial, ..store.overview_of(&cell).await?.evacuation }))
}

/// Leaves on the cell what it has not released yet. For operators.
#[utoipa::path(post, path = "/v1/cells/{cell}/migrations/cancellation", tag = "cells", params(("cell" = String, Path)),
    responses((status = OK, body = Evacuation)))]
pub async fn cancel_migration(store: Store, Path(cell): Path<CellId>) -> Answer<Evacuation> {
    store.cancel_migration(&cell).await?;
    Ok(Json(store.overview_of(&cell).await?.evacuation))
}

/// Ends the watch of a cell that is off for good. Its records stay, and its heartbeats stay refused. For operators.
#[utoipa::path(post, path = "/v1/cells/{cell}/retirement", tag = "cells", params(("cell" = String, Path)),
    responses((status = OK, body = CellStatus)))]
pub async fn retire(store: Store, Path(cell): Path<CellId>) -> Answer<CellStatus> {
    store.retire(&cell).await?;
    Ok(Json(store.overview_of(&cell).await?.status()))
}

/// The owner of a key. For operators and the broker.
#[utoipa::path(get, path = "/v1/assignments/{key}", tag = "cells", params(("key" = String, Path)),
    responses((status = OK, body = Assignment)))]
pub async fn assignment(store: Store, Path(key): Path<WorkKey>) -> Answer<Assignment> {
    store.assignment(&key).await.map(Json)
}

/// The owner of a key, chosen now if it has none or its cell is fenced. For operators.
#[utoipa::path(post, path = "/v1/assignments", tag = "cells", request_body = Assign,
    responses((status = OK, body = Assignment)))]
pub async fn assign(store: Store, Json(assign): Json<Assign>) -> Answer<Assignment> {
    store.assign(&assign).await.map(Json)
}

/// Lets new incarnations of a closed cell beat again, with admission off. For operators.
#[utoipa::path(post, path = "/v1/cells/{cell}/reopen", tag = "cells", params(("cell" = String, Path)),
    responses((status = OK, body = CellStatus)))]
pub async fn reopen(store: Store, Path(cell): Path<CellId>) -> Answer<CellStatus> {
    store.reopen(&cell).await?;
    Ok(Json(store.overview_of(&cell).await?.status()))
}

/// Votes to release a silent cell's work without proof. Two votes do it once its permit has run out.
#[utoipa::path(post, path = "/v1/cells/{cell}/unproven-release", tag = "cells", params(("cell" = String, Path)),
    request_body = Vote, responses((status = OK, body = Votes)))]
pub async fn release_unproven(
    store: Store,
    Extension(caller): Extension<Caller>,
    Path(cell): Path<CellId>,
    Json(vote): Json<Vote>,
) -> Answer<Votes> {
    let votes = store.vote_to_release(&cell, &caller.email, &vote.reason).await?;
    tracing::warn!(%cell, caller = caller.email, released = votes.released, "vote for an unproven release");
    Ok(Json(votes))
}

/// Releases a silent cell's work without proof, for a reviewed and confirmed run. For the broker.
#[utoipa::path(post, path = "/v1/cells/{cell}/reviewed-release", tag = "cells", params(("cell" = String, Path)),
    request_body = ReviewedRelease, responses((status = OK)))]
pub async fn release_reviewed(
    store: Store,
    Path(cell): Path<CellId>,
    Json(release): Json<ReviewedRelease>,
) -> Answer<()> {
    store.release_reviewed(&cell, &release).await.map(Json)
}

/// Notes that the broker has looked at every fence. For the broker.
#[utoipa::path(put, path = "/v1/watch", tag = "cells", responses((status = OK)))]
pub async fn note_watch(store: Store) -> Answer<()> {
    store.note_watch().await.map(Json)
}
