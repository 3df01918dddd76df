//! For measuring: a chosen pace, the moments that matter in a fence, and a way back to the start.

use std::fs::File;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cli::Tempo;
use crate::google::compute::Pace;
use crate::world::World;

pub fn set_pace(world: &World, Tempo { latency, operation, deletion }: Tempo) -> Result<()> {
    let calls = File::options().create(true).append(true).open(world.layout.log("calls"))?;
    let mut timing = world.timing.lock();
    (timing.latency, timing.calls) = (latency, Some(calls));
    let mut compute = world.compute.lock();
    (compute.pace, compute.pipeline_pace) = (Pace { operation, deletion }, Pace { operation, deletion });
    Ok(())
}

pub fn remember_start(world: &World) -> Result<()> {
    let location = world.state_location()?;
    let state = world.storage.lock().get(&location.bucket, &location.state_object()).map(|state| state.content.clone());
    world.timing.lock().start = state.map(|state| (world.compute.lock().groups.clone(), state));
    Ok(())
}

pub fn rewind(world: &World) -> Result<()> {
    let (groups, state) = world.timing.lock().start.clone().context("this sandbox began with no state")?;
    let location = world.state_location()?;
    world.compute.lock().advance();
    world.compute.lock().groups = groups;
    world.storage.lock().put(&location.bucket, &location.state_object(), state);
    Ok(())
}

pub fn moments(world: &World) -> Result<Value> {
    let location = world.state_location()?;
    let written: Option<Timestamp> =
        world.storage.lock().get(&location.bucket, &location.state_object()).map(|state| state.created);
    let compute = world.compute.lock();
    let gone = compute.groups.values().filter_map(|group| group.deleted_at).max();
    Ok(json!({"machine_gone": gone, "state_written": written}))
}
