//! What the deploy workflows do. The real `cellfence-ctl deploy-commit` picks the commit.

use std::fs;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::containers::Images;
use crate::environment::basics;
use crate::http::text;
use crate::layout::sibling;
use crate::names::{REPOSITORY, REVIEWER};
use crate::services::deploy_workspaces;
use crate::world::World;

const DEADLINE: Duration = Duration::from_secs(120);

pub async fn bake_first(world: &World) -> Result<()> {
    let commit = bake(world, &choose(world, None).await?.context("the first commit cannot be deployed")?).await?;
    world.deployed.lock().clone_from(&commit);
    *world.workspaces_deployed.lock() = commit;
    Ok(())
}

pub async fn after_push(world: &Arc<World>) -> Result<()> {
    let deployed = world.deployed.lock().clone();
    let record = choose(world, Some(&deployed)).await?;
    tokio::try_join!(broker(world, record.as_ref()), workspaces(world, record.as_ref())).map(drop)
}

/// A service that is given no image runs from its binary. The broker is baked from the newest commit, as by `bake`.
pub async fn images(world: &Arc<World>, images: Images) -> Result<String> {
    let can_reach_database = images.director.is_none() || world.settings.database.is_some();
    ensure!(can_reach_database, "a director in a container needs Postgres; start the sandbox with --database");
    images.require_present().await?;
    let before = std::mem::replace(&mut *world.images.lock(), images.clone());
    if before.director.is_some() || images.director.is_some() {
        world.directors.restart().await;
        world.directors.ready(world).await?;
    }
    let record = newest(world)?;
    tokio::try_join!(broker(world, Some(&record)), workspaces(world, Some(&record)))?;
    Ok(text(&record["commit"]).to_owned())
}

async fn broker(world: &Arc<World>, record: Option<&Value>) -> Result<()> {
    let Some(record) = record else { return Ok(()) };
    *world.deployed.lock() = bake(world, record).await?;
    world.brokers.restart().await;
    world.brokers.ready(world).await
}

async fn workspaces(world: &Arc<World>, brokers: Option<&Value>) -> Result<()> {
    let record = newest(world)?;
    *world.workspaces_deployed.lock() =
        bake(world, brokers.filter(|it| it["commit"] == record["commit"]).unwrap_or(&record)).await?;
    deploy_workspaces(world).await
}

fn newest(world: &World) -> Result<Value> {
    let pull = world.github.repo.newest()?;
    Ok(json!({"version": 1, "commit": pull.merge_commit, "pull_request": pull.number, "approvers": [REVIEWER]}))
}

/// The `bake.json` of the commit to deploy, if there is one.
async fn choose(world: &World, deployed: Option<&str>) -> Result<Option<Value>> {
    let mut command = Command::new(sibling("cellfence-ctl")?);
    command.env_clear().envs(basics(world.layout.top())).env("GITHUB_API_URL", &world.urls.github);
    command.env("GITHUB_REPOSITORY", REPOSITORY).env("GITHUB_TOKEN", &world.github.personal_token);
    command.args(["deploy-commit", "--json"]).args(deployed.map(|commit| format!("--deployed={commit}")));
    let running = command.current_dir(world.layout.repo()).stdin(Stdio::null()).kill_on_drop(true).output();
    let output =
        tokio::time::timeout(DEADLINE, running).await.context("cellfence-ctl deploy-commit took too long")??;
    ensure!(matches!(output.status.code(), Some(0 | 1)), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout).ok())
}

/// Makes the image that a service starts from, and returns its commit.
async fn bake(world: &World, record: &Value) -> Result<String> {
    let (commit, _turn) = (text(&record["commit"]), world.baking.lock().await);
    let image = world.layout.image(commit);
    if !image.join("bake.json").exists() {
        world.github.repo.export(commit, &image.join("checkout")).await?;
        crate::pipeline::fetch_modules(world, &image.join("checkout")).await?;
        fs::write(image.join("bake.json"), record.to_string())?;
    }
    Ok(commit.to_owned())
}
