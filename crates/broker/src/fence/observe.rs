//! Reading the facts. Nothing here changes or judges anything.

use std::{collections::BTreeSet, sync::Arc};

use cellfence_core::{
    Attempt, CellId, Link, Reason, Resize, Stage, attest,
    facts::{Fact, Facts, LiveGroup, SavedPlan, StateGroup, Unknown},
    ledger::Ledger,
    route::Routing,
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
    let (target, site) = match broker.locate(cell).await {
        Ok(found) => found,
        Err(unknown) => return Facts { state: Err(unknown), ..Facts::of_ledger(Ok(ledger)) },
    };
    let attempt = ledger.attempt.as_ref();
    let state_is_zero =
        |state: Arc<state::State>| state.groups.get(&target.address).is_some_and(|group| group.size == 0);
    let is_applied = attempt.is_some_and(|it| matches!(it.resize.stage, Stage::Done { .. }))
        && site.last_state().await.is_some_and(state_is_zero);
    let ((state, group, routing), machines_gone, finished_resize, lock, saved_plan) = tokio::join!(
        topology(broker, &site, &target),
        machines_gone(&broker.compute, &ledger),
        finished_resize(broker, attempt),
        site.lock(),
        saved_plan(broker, attempt, is_applied),
    );
    Facts { state, group, routing, machines_gone, finished_resize, lock, saved_plan, ledger: Ok(ledger) }
}

/// The group and route that the last state named are read beside the state, and count only if it still names them.
async fn topology(
    broker: &Broker,
    site: &Arc<TerraformRoot>,
    target: &Target,
) -> (Fact<Option<StateGroup>>, Fact<Option<LiveGroup>>, Fact<Routing>) {
    let live = async |declared: Option<&state::Group>| match declared.filter(|group| group.link.zone().is_some()) {
        Some(declared) => {
            let (group, routing) =
                tokio::join!(broker.compute.group(&declared.link), routing(broker, declared, target));
            (group.map_err(compute_unknown), routing)
        }
        None => (Ok(None), Ok(Routing::default())),
    };
    let last = site.last_state().await;
    let expected = last.as_ref().and_then(|state| state.groups.get(&target.address));
    let (found, mut seen) = tokio::join!(state_group(site, target), live(expected));
    let declared = found.as_ref().ok().and_then(Option::as_ref).map(|(_, declared)| declared);
    let names = |group: &state::Group| (group.link.clone(), group.backends.clone(), group.url_maps.clone());
    if declared.map(names) != expected.map(names) {
        seen = live(declared).await;
    }
    (found.map(|found| found.map(|(group, _)| group)), seen.0, seen.1)
}

async fn state_group(site: &Arc<TerraformRoot>, target: &Target) -> Fact<Option<(StateGroup, state::Group)>> {
    let Some((generation, state)) = site.state().await? else { return Ok(None) };
    Ok(state.group_at(&target.address, generation).map(|(found, declared)| (found, declared.clone())))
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

async fn saved_plan(broker: &Broker, attempt: Option<&Attempt>, is_applied: bool) -> Fact<SavedPlan> {
    // The plan holds the whole state. If it is needed after all, the next look reads it.
    if is_applied {
        return Err(Unknown::new(Reason::StorageUnavailable, "not read, since it has been applied"));
    }
    let Some(open) = attempt.filter(|attempt| attempt.status.is_open()) else { return Ok(SavedPlan::Missing) };
    let loaded = broker.plans.load(&open.binding.cell, &open.binding.plan_digest).await.map_err(storage_unknown)?;
    Ok(loaded.err().unwrap_or(SavedPlan::Intact))
}
