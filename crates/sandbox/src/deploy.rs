//! What the deploy workflows do. The real `cellfence-ctl deploy-commit` picks the commit.

use std::fs::{self, File};
use std::process::{Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::cli::{Program, Workflow};
use crate::containers::Images;
use crate::environment::{self, basics};
use crate::http::text;
use crate::layout::sibling;
use crate::names::{REPOSITORY, REVIEWER};
use crate::pipeline::{with_own_downloads, write_cli_config};
use crate::services::deploy_workspaces;
use crate::world::World;

const DEADLINE: Duration = Duration::from_secs(120);

pub async fn bake_first(world: &World) -> Result<()> {
    let record = choose(world, "broker", "").await?.context("the first commit cannot be deployed")?;
    *world.brokers.commit.lock() = bake(world, &record).await?;
    Ok(())
}

pub async fn after_push(world: &Arc<World>) -> Result<()> {
    let deployed = world.brokers.commit.lock().clone();
    let broker = async { broker(world, choose(world, "broker", &deployed).await?.as_ref()).await };
    tokio::try_join!(broker, workspaces(world)).map(drop)
}

/// A service that is given no image runs from its binary. The broker is baked from the newest commit, as by `bake`.
pub async fn images(world: &Arc<World>, images: Images) -> Result<String> {
    let can_reach_database = images.director.is_none() || world.settings.database.is_some();
    ensure!(can_reach_database, "a director in a container needs Postgres; start the sandbox with --database");
    images.require_present().await?;
    *world.brokers.image.lock() = images.broker;
    let before = std::mem::replace(&mut *world.directors.image.lock(), images.director.clone());
    if before.is_some() || images.director.is_some() {
        world.directors.restart().await;
        world.directors.ready().await?;
    }
    let record = newest(world).await?;
    tokio::try_join!(broker(world, Some(&record)), workspaces(world))?;
    Ok(text(&record["commit"]).to_owned())
}

async fn broker(world: &Arc<World>, record: Option<&Value>) -> Result<()> {
    let Some(record) = record else { return Ok(()) };
    *world.brokers.commit.lock() = bake(world, record).await?;
    world.brokers.restart().await;
    world.brokers.ready().await
}

/// The service exists from the first commit that has `[workspaces]`.
pub async fn workspaces(world: &Arc<World>) -> Result<()> {
    let configuration = fs::read_to_string(world.layout.repo().join("cellfence.toml")).unwrap_or_default();
    if !configuration.lines().any(|line| line.trim().starts_with("[workspaces")) {
        return Ok(());
    }
    let deployed = world.workspaces.commit.lock().clone();
    let Some(record) = choose(world, "workspaces", &deployed).await? else { return Ok(()) };
    let commit = text(&record["commit"]);
    bake_workspaces(world, commit, &deployed).await?;
    if !deployed.is_empty() {
        // As in the workflow, a service that cannot answer is replaced all the same.
        let (mut pause, files) = (Command::new(sibling("cellfence")?), tempfile::tempdir_in(world.layout.top())?);
        pause.env_clear().envs(environment::of(world, Program::Action(Workflow::DeployWorkspaces)).await?);
        pause.env("INPUT_MODE", "pause").env("GITHUB_OUTPUT", files.path().join("output"));
        pause.stdin(Stdio::null()).stdout(File::create(world.layout.log("pause"))?).status().await?;
    }
    deploy_workspaces(world, commit).await
}

/// With the real `bake`, whose cache is the deployed image's providers.
async fn bake_workspaces(world: &World, commit: &str, deployed: &str) -> Result<()> {
    let (context, scratch) = (world.layout.workspaces_context(commit), tempfile::tempdir_in(world.layout.top())?);
    let checkout = scratch.path().join("checkout");
    world.github.repo.clone_at(commit, &checkout).await.with_context(|| format!("cannot check {commit} out"))?;
    let mut bake = with_own_downloads(world, sibling("cellfence-ctl")?)?;
    bake.env_remove("TF_DATA_DIR").args([
        "bake",
        "--service=workspaces",
        "--base=base",
        "--engine",
        &world.settings.engine,
    ]);
    bake.args((!deployed.is_empty()).then(|| format!("--deployed={deployed}")));
    bake.arg("--provider-cache").arg(world.layout.workspaces_context(deployed).join("providers"));
    let output = ctl(world, bake.arg("--context-only").arg(&context).current_dir(&checkout)).await?;
    fs::write(world.layout.log("bake-workspaces"), [&output.stdout[..], &output.stderr].concat())?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    write_cli_config(world, &context.join("terraformrc"), Some(context.join("providers/mirror")))
}

async fn ctl(world: &World, command: &mut Command) -> Result<Output> {
    command.env("GITHUB_API_URL", &world.urls.github).env("GITHUB_REPOSITORY", REPOSITORY);
    let running =
        command.env("GITHUB_TOKEN", &world.github.personal_token).stdin(Stdio::null()).kill_on_drop(true).output();
    Ok(tokio::time::timeout(DEADLINE, running).await.context("cellfence-ctl took too long")??)
}

async fn newest(world: &World) -> Result<Value> {
    let pull = world.github.repo.newest()?;
    let ancestors = world.github.repo.ancestors(&pull.merge_commit).await?;
    Ok(
        json!({"version": 1, "commit": pull.merge_commit, "pull_request": pull.number, "approvers": [REVIEWER], "ancestors": ancestors}),
    )
}

/// The `bake.json` of the commit to deploy, if there is one.
async fn choose(world: &World, service: &str, deployed: &str) -> Result<Option<Value>> {
    let mut command = Command::new(sibling("cellfence-ctl")?);
    command.env_clear().envs(basics(world.layout.top())).args(["deploy-commit", "--json", "--service", service]);
    command.args((!deployed.is_empty()).then(|| format!("--deployed={deployed}")));
    let output = ctl(world, command.current_dir(world.layout.repo())).await?;
    fs::write(world.layout.log(&format!("deploy-{service}")), &output.stderr)?;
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
