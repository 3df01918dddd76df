//! Reading the facts. Nothing here changes or judges anything.

use std::collections::BTreeSet;

use cellfence_core::{
    Attempt, CellId, Link, Reason, Resize, Stage, attest,
    facts::{Fact, Facts, SavedPlan, StateGroup, Unknown},
    ledger::Ledger,
    route::Routing,
};
use cellfence_formats::{config::Target, state};
use cellfence_google::compute::Compute;
use futures_util::future::try_join_all;

use crate::{
    broker::Broker,
    resize::compute_unknown,
    site::{Site, storage_unknown},
};

/// How often to start over when another run moves the attempt while this one is looking.
const MAX_LOOKS: usize = 5;

pub(super) async fn ledger(broker: &Broker, cell: &CellId, replacement: Option<&CellId>) -> Fact<Ledger> {
    broker.director.ledger(cell, replacement).await.map_err(|error| Unknown::new(Reason::DirectorUnavailable, error))
}

/// Adds the cloud to the ledger that `facts` holds, and makes sure that the two belong together.
pub(super) async fn everything(
    broker: &Broker,
    cell: &CellId,
    replacement: Option<&CellId>,
    mut facts: Facts,
) -> Facts {
    let reference = |ledger: &Ledger| ledger.attempt.as_ref().map(Attempt::reference);
    for _ in 0..MAX_LOOKS {
        let Ok(before) = facts.ledger else { return facts };
        let seen = cloud(broker, cell, before.clone()).await;
        facts = Facts::of_ledger(ledger(broker, cell, replacement).await);
        if facts.ledger.as_ref().is_ok_and(|after| reference(after) == reference(&before)) {
            return seen;
        }
    }
    Facts::of_ledger(Err(Unknown::new(Reason::KeepsChanging, "another run keeps moving the attempt")))
}

pub(crate) async fn cloud(broker: &Broker, cell: &CellId, ledger: Ledger) -> Facts {
    let (target, site) = match broker.locate(cell).await {
        Ok(found) => found,
        Err(unknown) => return Facts { state: Err(unknown), ..Facts::of_ledger(Ok(ledger)) },
    };
    let attempt = ledger.attempt.as_ref();
    let topology = async {
        match state_group(&site, &target).await {
            Ok(Some((found, declared))) if found.link.zone().is_some() => {
                let (group, routing) =
                    tokio::join!(broker.compute.group(&found.link), routing(broker, &declared, &target));
                (Ok(Some(found)), group.map_err(compute_unknown), routing)
            }
            other => (other.map(|found| found.map(|(group, _)| group)), Ok(None), Ok(Routing::default())),
        }
    };
    let ((state, group, routing), machines_gone, finished_resize, lock, saved_plan) = tokio::join!(
        topology,
        machines_gone(&broker.compute, &ledger),
        finished_resize(broker, attempt),
        site.lock(broker),
        saved_plan(broker, attempt),
    );
    Facts { state, group, routing, machines_gone, finished_resize, lock, saved_plan, ledger: Ok(ledger) }
}

async fn state_group(site: &Site, target: &Target) -> Fact<Option<(StateGroup, state::Group)>> {
    let Some((generation, state)) = site.state().await? else { return Ok(None) };
    Ok(state.groups.get(&target.address).map(|group| {
        let found =
            StateGroup { version: state.version.clone(), generation, link: group.link.clone(), size: group.size };
        (found, group.clone())
    }))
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
