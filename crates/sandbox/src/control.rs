//! The commands that the supervisor takes.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::cli::{Command, Workflow};
use crate::http::{self, Reply};
use crate::names::{Identity, random_id};
use crate::serve::github::oidc_token;
use crate::world::World;
use crate::{deploy, environment, inject, inspect, measure};

#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub url: String,
    /// Keeps the machine's other users from driving the sandbox.
    pub secret: String,
}

pub async fn serve(world: &Arc<World>, down: Arc<Notify>) -> Result<Address> {
    let (world, secret) = (world.clone(), random_id());
    let expected = secret.clone();
    let url = http::listen(move |call| {
        let world = world.clone();
        let (authorised, down) = (call.bearer("authorization") == Some(&expected), down.clone());
        async move {
            if !authorised {
                return Reply::json(401, &json!("wrong secret"));
            }
            let answer = async { perform(&world, serde_json::from_slice(&call.body)?, &down).await }.await;
            answer.map_or_else(|error| Reply::json(400, &json!(format!("{error:#}"))), |answer| Reply::ok(&answer))
        }
    });
    Ok(Address { url: url.await?, secret })
}

async fn perform(world: &Arc<World>, command: Command, down: &Notify) -> Result<Value> {
    Ok(match command {
        Command::Access { .. } => world.iam.report(),
        Command::Commit { no_deploy, unapproved, .. } => {
            merged(world, world.github.repo.merge("Change the cells", !unapproved).await?, no_deploy).await?
        }
        Command::Deploy { images, .. } => deploy::images(world, images).await?.into(),
        Command::Down { .. } => {
            down.notify_one();
            Value::Null
        }
        Command::Env { program, .. } => json!(environment::of(world, program).await?),
        Command::Fault { name: None, .. } => inject::clear(world).await?.into(),
        Command::Fault { name: Some(fault), cell, .. } => {
            inject::cause(world, fault, cell.map_or_else(|| world.topology.first_cell(), Ok)?).await?.into()
        }
        Command::Inspect { .. } => inspect::truth(world).await?,
        Command::Merge { number, no_deploy, .. } => {
            merged(world, world.github.repo.merge_open(number).await?, no_deploy).await?
        }
        Command::Pulls { .. } => json!(world.github.repo.open()),
        Command::Requests { reset, .. } => world.traffic.lock().requests(reset),
        Command::Moments { .. } => measure::moments(world)?,
        Command::Pace { tempo, .. } => measure::set_pace(world, tempo)?.into(),
        Command::Rewind { .. } => measure::rewind(world)?.into(),
        Command::Thaw { .. } => world.brokers.thaw()?.into(),
        Command::Token { identity, audience, .. } => token(world, &identity, audience.as_deref())?.into(),
        Command::Trap { trap, .. } => {
            world.traffic.lock().traps.push(trap);
            Value::Null
        }
        Command::Urls { .. } => inspect::urls(world)?,
    })
}

fn token(world: &World, identity: &str, audience: Option<&str>) -> Result<String> {
    if let ("github", Some(audience)) = (identity, audience) {
        return oidc_token(world, Workflow::Fence, (&world.github.new_run_id(), "1"), audience);
    }
    match (identity.parse().map_err(|error: String| anyhow!(error))?, audience) {
        // A numbered cell need not exist, so that a test can bring new ones to the director.
        (Identity::Cell(cell), _) if !world.cells.contains_key(&cell) && !cell.as_str().starts_with("cell-") => {
            bail!("{cell} is no identity and no cell of this sandbox; `token --help` lists the identities")
        }
        (identity, None) => Ok(world.credentials.access_token(identity.into())),
        (identity, Some(audience)) => world.credentials.id_token(None, identity.into(), audience, true),
    }
}

async fn merged(world: &Arc<World>, commit: String, no_deploy: bool) -> Result<Value> {
    if !no_deploy {
        deploy::after_push(world).await?;
    }
    Ok(commit.into())
}
