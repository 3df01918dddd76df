//! Reports on the world as it really is.

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};

use crate::cells;
use crate::google::compute::path_of;
use crate::http::{items, text};
use crate::names::{BROKER_BUCKET, Cell, Identity, LEASE_OBJECT, PLAN_PREFIX};
use crate::topology::Place;
use crate::world::World;

pub async fn truth(world: &World) -> Result<Value> {
    // Straight to an instance, so that this works while the door is down.
    let url = format!("{}/v1/status/cells", world.directors.pick().await.context("no director is running")?);
    let statuses =
        cells::call_director(world, &cells::id_token(world, Identity::Monitor)?, Method::GET, &url, None).await?;

    let mut compute = world.compute.lock();
    compute.advance();
    let (location, storage) = (world.state_location()?, world.storage.lock());
    let state = storage.get(&location.bucket, &location.state_object()).map(|state| state.json()).unwrap_or_default();
    let describe = |(cell, place): (&Cell, &Place)| {
        let status = items(&statuses).iter().find(|status| status["cell"] == cell.to_string());
        let (size, instances, resizes, starts, disks) = match (compute.group(place), compute.machines.get(&place.group))
        {
            (Some(it), _) => ((!it.is_deleted).then_some(it.size), it.machines(), it.resizes, it.starts, it.disks()),
            (_, Some(it)) => {
                let is_on = it.status() != "TERMINATED";
                (Some(is_on.into()), is_on.into(), it.stops, it.starts, it.disks())
            }
            (None, None) => Default::default(),
        };
        let facts = json!({
            "live_size": size, "instances": instances, "resizes": resizes, "starts": starts, "disks": disks,
            "state_size": state_size(&state, place),
            "routed": compute.is_routed(place),
            "fenced": status.map(|status| status["standing"] == "fenced"),
            "admitting": status.map(|status| &status["admitting"]),
            "assignments": status.map(|status| &status["assignments"]),
        });
        (cell.to_string(), facts)
    };
    Ok(json!({
        "cells": world.topology.places.iter().map(describe).collect::<Value>(),
        "other_compute_writes": compute.other_broker_writes,
        "state_locked": storage.get(&location.bucket, &location.lock_object()).is_some(),
        "lease_held": storage.get(BROKER_BUCKET, LEASE_OBJECT).is_some_and(|lease| !lease.json()["holder"].is_null()),
        "saved_plans": storage.names(BROKER_BUCKET, PLAN_PREFIX).len(),
    }))
}

fn state_size(state: &Value, place: &Place) -> Option<u64> {
    let resources = items(&state["resources"]).iter().filter(|found| found["mode"] == "managed");
    let mut all = resources.flat_map(|found| items(&found["instances"])).map(|instance| &instance["attributes"]);
    let own = all.find(|attributes| path_of(text(&attributes["self_link"])) == place.group)?;
    own["target_size"].as_u64().or(Some((own["current_status"] != "TERMINATED").into()))
}

pub fn urls(world: &World) -> Result<Value> {
    let per_cell = |of: fn(&Place) -> &str| {
        world.topology.places.iter().map(|(cell, place)| (cell.to_string(), of(place))).collect::<Value>()
    };
    let (urls, location) = (&world.urls, world.state_location()?);
    Ok(json!({
        "compute": urls.compute, "storage": urls.storage, "director": urls.director, "broker": urls.broker,
        "github": urls.github, "accounts": urls.accounts, "secrets": urls.secrets,
        "kms": urls.kms, "evidence_key": crate::names::EVIDENCE_KEY,
        "workspaces": urls.workspaces, "workspaces_bucket": crate::names::WORKSPACES_BUCKET,
        "workspaces_pids": world.workspaces.pids(), "admin_account": crate::names::Identity::Admin.email(),
        "terraform_root": world.terraform_root(), "project": world.topology.project(), "services": urls.services,
        "state_bucket": location.bucket, "broker_bucket": BROKER_BUCKET,
        "state_object": location.state_object(), "lock_object": location.lock_object(),
        "zones": per_cell(Place::zone), "groups": per_cell(Place::group_name),
        "broker_pids": world.brokers.pids(), "director_pids": world.directors.pids(), "supervisor_pid": std::process::id(),
        "broker_commit": *world.brokers.commit.lock(), "sprung_traps": world.traffic.lock().sprung,
    }))
}
