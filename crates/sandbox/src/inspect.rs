//! Reports on the world as it really is.

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};

use crate::cells;
use crate::http::items;
use crate::names::{
    BROKER_BUCKET, Cell, Identity, LEASE_OBJECT, LOCK_OBJECT, PLAN_PREFIX, PROJECT, STATE_BUCKET, STATE_OBJECT,
};
use crate::world::World;

pub async fn truth(world: &World) -> Result<Value> {
    // Straight to an instance, so that this works while the door is down.
    let url = format!("{}/v1/status/cells", world.directors.pick().await.context("no director is running")?);
    let statuses =
        cells::call_director(world, &cells::id_token(world, Identity::Monitor)?, Method::GET, &url, None).await?;

    let mut compute = world.compute.lock();
    compute.advance();
    let storage = world.storage.lock();
    let state = storage.get(STATE_BUCKET, STATE_OBJECT).map(|state| state.json()).unwrap_or_default();
    let describe = |&cell: &Cell| {
        let status = items(&statuses).iter().find(|status| status["cell"] == cell.to_string());
        let group = compute.group(cell);
        let facts = json!({
            "live_size": group.map(|group| group.size),
            "instances": group.map_or(0, |group| group.machines()),
            "state_size": state_size(&state, cell),
            "resizes": group.map_or(0, |group| group.resizes),
            "routed": compute.is_routed(cell),
            "fenced": status.map(|status| &status["fenced"]),
            "assignments": status.map(|status| &status["assignments"]),
        });
        (cell.to_string(), facts)
    };
    Ok(json!({
        "cells": world.cells.keys().map(describe).collect::<Value>(),
        "other_compute_writes": compute.other_broker_writes,
        "state_locked": storage.get(STATE_BUCKET, LOCK_OBJECT).is_some(),
        "lease_held": storage.get(BROKER_BUCKET, LEASE_OBJECT).is_some_and(|lease| !lease.json()["holder"].is_null()),
        "saved_plans": storage.names(BROKER_BUCKET, PLAN_PREFIX).len(),
    }))
}

fn state_size(state: &Value, cell: Cell) -> Option<&Value> {
    let resources = items(&state["resources"]).iter();
    let groups = resources
        .filter(|found| found["type"] == "google_compute_instance_group_manager" && found["mode"] == "managed");
    let mut attributes = groups.flat_map(|found| items(&found["instances"])).map(|instance| &instance["attributes"]);
    attributes.find(|attributes| attributes["name"] == cell.group()).map(|attributes| &attributes["target_size"])
}

pub fn urls(world: &World) -> Value {
    let per_cell =
        |of: fn(Cell) -> String| world.cells.keys().map(|&cell| (cell.to_string(), of(cell))).collect::<Value>();
    let urls = &world.urls;
    json!({
        "compute": urls.compute, "storage": urls.storage, "director": urls.director, "broker": urls.broker,
        "github": urls.github, "accounts": urls.accounts, "secrets": urls.secrets,
        "kms": urls.kms, "evidence_key": crate::names::EVIDENCE_KEY,
        "workspaces": urls.workspaces, "workspaces_bucket": crate::names::WORKSPACES_BUCKET,
        "workspaces_pids": world.workspaces.pids(), "admin_account": crate::names::Identity::Admin.email(),
        "project": PROJECT,
        "state_bucket": STATE_BUCKET, "broker_bucket": BROKER_BUCKET,
        "state_object": STATE_OBJECT, "lock_object": LOCK_OBJECT,
        "zones": per_cell(|cell| cell.zone().into()), "groups": per_cell(Cell::group),
        "broker_pids": world.brokers.pids(), "director_pids": world.directors.pids(), "supervisor_pid": std::process::id(),
        "broker_commit": *world.deployed.lock(), "sprung_traps": world.traffic.sprung(),
    })
}
