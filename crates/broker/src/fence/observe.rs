//! Reading the facts. Nothing here changes or judges anything.

use std::{collections::BTreeSet, sync::Arc};

use cellfence_core::{
    Attempt, CellId, Link, Resize, Stage,
    fences::{
        attest,
        facts::{Fact, Facts, LiveGroup, SavedPlan, StateGroup},
        ledger::Ledger,
        route::Routing,
    },
};
use cellfence_formats::{config::Target, state};
use cellfence_google::compute::Compute;
use futures_util::future::try_join_all;

use crate::{
    broker::Broker,
    outage::{compute_unknown, storage_unknown},
    root::TerraformRoot,
};

pub(crate) async fn cloud(broker: &Broker, cell: &CellId, ledger: Ledger) -> Facts {
    let (target, root) = match broker.locate(cell).await {
        Ok(found) => found,
        Err(unknown) => return Facts { state: Err(unknown), ..Facts::of_ledger(Ok(ledger)) },
    };
    let attempt = ledger.attempt.as_ref();
    let ((state, group, routing), machines_gone, finished_resize, lock, saved_plan) = tokio::join!(
        topology(broker, &root, &target),
        machines_gone(&broker.compute, &ledger),
        finished_resize(broker, attempt),
        root.lock(),
        saved_plan(broker, attempt),
    );
    let group = if matches!(state, Ok(None)) { bound_group(&broker.compute, &ledger).await } else { group };
    Facts { state, group, routing, machines_gone, finished_resize, lock, saved_plan, ledger: Ok(ledger) }
}

/// For a group that state lacks. Only Compute can say that it is deleted.
pub(crate) async fn bound_group(compute: &Compute, ledger: &Ledger) -> Fact<Option<LiveGroup>> {
    let Some(attempt) = &ledger.attempt else { return Ok(None) };
    compute.group(&attempt.binding.group.link).await.map_err(compute_unknown)
}

/// The group in state, and then the live group and the route that state names.
async fn topology(
    broker: &Broker,
    root: &Arc<TerraformRoot>,
    target: &Target,
) -> (Fact<Option<StateGroup>>, Fact<Option<LiveGroup>>, Fact<Routing>) {
    let found = root.state().await.map(|found| {
        let (generation, state) = found?;
        state.group_at(&target.address, generation).map(|(group, declared)| (group, declared.clone()))
    });
    let (group, routing) = match &found {
        Ok(Some((_, declared))) if declared.link.zone().is_some() => {
            tokio::join!(broker.compute.group(&declared.link), routing(broker, declared, target))
        }
        _ => (Ok(None), Ok(Routing::default())),
    };
    (found.map(|found| found.map(|(group, _)| group)), group.map_err(compute_unknown), routing)
}

async fn routing(broker: &Broker, group: &state::Group, target: &Target) -> Fact<Routing> {
    let url_maps: BTreeSet<&Link> = group.url_maps.iter().chain(&target.url_map).collect();
    let backends = try_join_all(group.backends.iter().map(|link| broker.compute.backend(link)));
    let url_maps = try_join_all(url_maps.into_iter().map(|link| broker.compute.url_map(link)));
    let (backends, url_maps) = tokio::try_join!(backends, url_maps).map_err(compute_unknown)?;
    Ok(Routing {
        backends: backends.into_iter().flatten().collect(),
        url_maps: url_maps.into_iter().flatten().collect(),
    })
}

pub(crate) async fn machines_gone(compute: &Compute, ledger: &Ledger) -> Fact<BTreeSet<Link>> {
    let started = ledger.attempt.iter().filter(|attempt| attempt.started_at.is_some());
    let named: Vec<Link> = started.flat_map(|attempt| attest::named_machines(&attempt.binding, ledger)).collect();
    let gone = try_join_all(named.iter().map(|machine| compute.is_gone(machine))).await.map_err(compute_unknown)?;
    Ok(named.into_iter().zip(gone).filter_map(|(machine, gone)| gone.then_some(machine)).collect())
}

async fn finished_resize(broker: &Broker, attempt: Option<&Attempt>) -> Fact<Option<Resize>> {
    let Some(attempt) = attempt else { return Ok(None) };
    for resize in attempt.resizes() {
        if let Stage::Running { operation } = &resize.stage {
            let stage =
                broker.compute.operation(&attempt.binding.group.link, operation).await.map_err(compute_unknown)?;
            if !stage.in_flight() {
                return Ok(Some(Resize { id: resize.id.clone(), stage }));
            }
        }
    }
    Ok(None)
}

async fn saved_plan(broker: &Broker, attempt: Option<&Attempt>) -> Fact<SavedPlan> {
    let Some(open) = attempt.filter(|attempt| attempt.status.is_open()) else { return Ok(SavedPlan::Missing) };
    let loaded = broker.plans.load(&open.binding.cell, &open.binding.plan_digest).await.map_err(storage_unknown)?;
    Ok(loaded.err().unwrap_or(SavedPlan::Intact))
}
