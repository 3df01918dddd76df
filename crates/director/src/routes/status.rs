//! The four aggregate routes. They give counts, never a work key.

use axum::Json;
use axum::extract::Query;
use cellfence_core::{
    CellId,
    api::director::{CellStatus, Evacuation, Runtime, Selector},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Answer;
use crate::store::{Overview, Store};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// Only this cell.
    cell: Option<CellId>,
}

async fn view<T>(store: &Store, filter: &Filter, part: fn(&Overview) -> T) -> Answer<Vec<T>> {
    Ok(Json(store.overview(filter.cell.as_ref()).await?.iter().map(part).collect()))
}

/// The cells that new work may go to. For every role but cell.
#[utoipa::path(get, path = "/v1/status/selector", tag = "status", responses((status = OK, body = Selector)))]
pub async fn selector(store: Store) -> Answer<Selector> {
    store.selector().await.map(Json)
}

/// Whether each cell is healthy, admitting or fenced. For every role but cell.
#[utoipa::path(get, path = "/v1/status/cells", tag = "status", params(Filter),
    responses((status = OK, body = Vec<CellStatus>)))]
pub async fn cells(store: Store, Query(filter): Query<Filter>) -> Answer<Vec<CellStatus>> {
    view(&store, &filter, Overview::status).await
}

/// How much work each cell holds and is moving. For every role but cell.
#[utoipa::path(get, path = "/v1/status/evacuation", tag = "status", params(Filter),
    responses((status = OK, body = Vec<Evacuation>)))]
pub async fn evacuation(store: Store, Query(filter): Query<Filter>) -> Answer<Vec<Evacuation>> {
    view(&store, &filter, |cell| cell.evacuation.clone()).await
}

/// What each cell that has ever called last reported. For every role but cell.
#[utoipa::path(get, path = "/v1/status/runtime", tag = "status", params(Filter),
    responses((status = OK, body = Vec<Runtime>)))]
pub async fn runtime(store: Store, Query(filter): Query<Filter>) -> Answer<Vec<Runtime>> {
    let cells = store.overview(filter.cell.as_ref()).await?;
    Ok(Json(cells.iter().filter(|cell| cell.has_called()).map(Overview::runtime).collect()))
}
