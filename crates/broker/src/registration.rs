//! Telling the director of cells with no agent, since no heartbeat will.

use std::collections::BTreeSet;

use axum::http::Method;
use cellfence_client::director::{Director, Error};
use cellfence_core::CellId;
use tokio::time::timeout;

use crate::broker::{Broker, SHORT_DEADLINE};

pub(crate) async fn register(director: &Director, cell: &CellId) -> Result<(), Error> {
    director.call(Method::PUT, &format!("/v1/cells/{cell}/registration"), Some(&())).await
}

impl Broker {
    /// The cells that the configuration names, and those that a state has.
    pub(crate) async fn declared_cells(&self, others: impl IntoIterator<Item = CellId>) -> BTreeSet<CellId> {
        let config = &self.image.config;
        let mut cells: BTreeSet<CellId> = others.into_iter().chain(config.mentioned_cells()).collect();
        for root in self.roots_of(cells.clone()).await.into_values() {
            if let Some((_, state)) = root.state().await.ok().flatten() {
                cells.extend(state.groups.keys().filter_map(|address| config.cell_at(address)));
            }
        }
        cells
    }

    /// After a failure the next look tries again, and a fence registers its own cell.
    pub(crate) async fn register_agentless_cells(&self) {
        let config = &self.image.config;
        let register_all = async {
            let known: BTreeSet<CellId> = self.director.statuses().await?.into_iter().map(|it| it.cell).collect();
            for cell in self.declared_cells([]).await.difference(&known).filter(|cell| config.is_agentless(cell)) {
                register(&self.director, cell).await?;
            }
            Ok::<(), Error>(())
        };
        if config.has_agentless_cells() && !matches!(timeout(SHORT_DEADLINE * 2, register_all).await, Ok(Ok(()))) {
            tracing::warn!("cannot register the cells that have no agent yet");
        }
    }
}
