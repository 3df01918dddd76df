//! For measuring: a chosen pace, the moments that matter in a fence, and a way back to the start.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Bytes;
use clap::Args;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::google::compute::{Groups, Pace};
use crate::http::Call;
use crate::world::World;

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub struct Tempo {
    /// Added to every call of a stand-in, half on the way there and half on the way back
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    latency: Duration,
    /// How long an operation takes, also for the ordinary pipeline
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    operation: Duration,
    /// How long a machine outlasts the operation that deletes it
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    deletion: Duration,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<SignedDuration>().ok().filter(|span| span.as_secs() <= 600);
    span.and_then(|span| span.try_into().ok()).ok_or("expected a time of up to 10m, such as 50ms or 2s")
}

#[derive(Default)]
pub struct Timing {
    latency: Duration,
    /// Every call since the pace was set, as a profile.
    calls: Option<File>,
    start: Option<(Groups, Bytes)>,
}

impl Timing {
    /// Notes the call, and returns the latency to add to it.
    pub fn arrive(&mut self, call: &Call) -> Duration {
        if let Some(calls) = self.calls.as_mut().filter(|_| !call.path().ends_with("/heartbeat")) {
            calls.write_all(format!("{:.3} {} {}\n", Timestamp::now(), call.method, call.path()).as_bytes()).ok();
        }
        self.latency
    }
}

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
    world.timing.lock().start = state.map(|state| (world.compute.lock().groups(), state));
    Ok(())
}

pub fn rewind(world: &World) -> Result<()> {
    let (groups, state) = world.timing.lock().start.clone().context("this sandbox began with no state")?;
    let location = world.state_location()?;
    world.compute.lock().put_back(groups);
    world.storage.lock().put(&location.bucket, &location.state_object(), state);
    Ok(())
}

pub fn moments(world: &World) -> Result<Value> {
    let location = world.state_location()?;
    let written: Option<Timestamp> =
        world.storage.lock().get(&location.bucket, &location.state_object()).map(|state| state.created);
    let compute = world.compute.lock();
    Ok(
        json!({"resize_requested": compute.last_resize, "machine_gone": compute.last_deletion(), "state_written": written}),
    )
}
