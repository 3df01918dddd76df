//! The ordinary Terraform pipeline, which runs as admin straight against the stand-ins.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

use crate::cli::Program;
use crate::client;
use crate::control;
use crate::environment::{self, Variables};
use crate::layout::Layout;
use crate::world::World;

pub const SET_UP_DEADLINE: Duration = Duration::from_secs(1200);

/// Installs the provider the way this machine usually does, and makes that copy the mirror for every later run.
pub async fn init(world: &World) -> Result<()> {
    let mut command = Command::new(world.settings.engine.program());
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !changes_a_run(&name.to_string_lossy())));
    if let Some(config) = std::env::var_os("TF_CLI_CONFIG_FILE").filter(|config| Path::new(config).is_file()) {
        command.env("TF_CLI_CONFIG_FILE", std::path::absolute(config)?);
    }
    command.envs(environment::backend(world)).args(["init", "-no-color"]);
    let advice = "if the Google provider cannot be downloaded here, point TF_CLI_CONFIG_FILE at a provider mirror";
    finish(world, command, "init").await.context(advice)?;
    let mirror = serde_json::to_string(&world.layout.pipeline().join("providers"))?;
    let config = format!("provider_installation {{\n  filesystem_mirror {{\n    path = {mirror}\n  }}\n}}\n");
    Ok(fs::write(world.layout.cli_config(), config)?)
}

fn changes_a_run(variable: &str) -> bool {
    let installs = variable == "TF_PLUGIN_CACHE_DIR" || variable.starts_with("TF_TOKEN_");
    !installs && ["TF_", "TOFU_", "GOOGLE_", "STORAGE_"].iter().any(|prefix| variable.starts_with(prefix))
}

/// Applies the root as it was before the fence commit.
pub async fn create_cells(world: &Arc<World>) -> Result<()> {
    let mut command = Command::new(world.settings.engine.program());
    command.env_clear().envs(environment::of(world, Program::Pipeline).await?);
    // Collecting garbage is half of Terraform's work here. Only the set-up is spared it: `terraform DIR` runs as it comes.
    command.env("GOGC", "800").env("GOMEMLIMIT", "1GiB").env("TF_LOG_SDK", "off");
    command.args(["apply", "-no-color", "-auto-approve", "-lock-timeout=60s"]);
    if world.layout.terraform_root().join("production.tfvars").exists() {
        command.arg("-var-file=production.tfvars");
    }
    command.args(world.settings.adopt.is_none().then_some("-var=relay_gce_fenced_cells=[]"));
    finish(world, command, "apply").await
}

async fn finish(world: &World, mut command: Command, step: &str) -> Result<()> {
    let engine = world.settings.engine.program();
    // Standard output is the plan, which shows the canary.
    let errors = world.layout.log(&format!("pipeline-{step}"));
    command.current_dir(world.layout.terraform_root()).stdin(Stdio::null()).stdout(Stdio::null());
    let child = command.stderr(File::create(&errors)?).spawn();
    let mut child = child.with_context(|| format!("cannot start {engine}; install it and put it on PATH"))?;
    let Ok(status) = tokio::time::timeout(SET_UP_DEADLINE, child.wait()).await else {
        bail!("{engine} {step} took more than {} s", SET_UP_DEADLINE.as_secs());
    };
    ensure!(status?.success(), "{engine} {step} failed:\n{}", fs::read_to_string(errors)?.trim());
    Ok(())
}

/// Becomes Terraform, so that its streams, signals and exit code are the caller's.
pub async fn exec(layout: &Layout, args: &[OsString]) -> Result<ExitCode> {
    let engine = client::settings(layout)?.engine.program();
    let variables = client::send(layout, &control::Command::Env(Program::Pipeline)).await?;
    let mut command = std::process::Command::new(engine);
    command.env_clear().envs(serde_json::from_value::<Variables>(variables)?);
    Err(command.current_dir(layout.terraform_root()).args(args).exec())
        .with_context(|| format!("cannot start {engine}"))
}
