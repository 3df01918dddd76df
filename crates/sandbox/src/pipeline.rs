//! The ordinary Terraform pipeline, which runs as admin straight against the stand-ins.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;

use crate::cli::Program;
use crate::environment;
use crate::world::World;

pub const SET_UP_DEADLINE: Duration = Duration::from_secs(1200);

/// Installs the provider the way this machine usually does, and makes that copy the mirror for every later run.
pub async fn init(world: &Arc<World>) -> Result<()> {
    let (root, is_foreign) = (&world.topology.root, world.settings.state.is_some());
    let mut command = with_own_downloads(world, &world.settings.engine)?;
    // A foreign root's backend may be anywhere, so it waits until Terraform is kept on loopback.
    command.args(["init", "-no-color"]).args(is_foreign.then_some("-backend=false")).args(var_files(world));
    let advice = "if a provider cannot be downloaded here, point TF_CLI_CONFIG_FILE at a provider mirror";
    finish(world, command, "init").await.context(advice)?;

    write_cli_config(world, &world.layout.cli_config(), None)?;

    if is_foreign {
        let mut command = on_loopback(world).await?;
        command.env_remove("TF_WORKSPACE").args(["init", "-no-color"]).args(var_files(world));
        command.args(root.backend.iter().map(|(key, value)| format!("-backend-config={key}={value}")));
        let advice = "the root needs a gcs backend that sets no credentials and impersonates nobody; `cellfence doctor` \
                      names the line";
        finish(world, command, "init").await.context(advice)?;
    }
    let backend = fs::read(world.layout.pipeline().join("terraform.tfstate")).unwrap_or_default();
    let location = cellfence_formats::root::initialised_location(&backend, root)?;
    world.state.get_or_init(|| location);
    Ok(())
}

/// The pipeline's providers stand for the base image's.
pub fn write_cli_config(world: &World, file: &Path, further: Option<PathBuf>) -> Result<()> {
    let mirrors = further.into_iter().chain([world.layout.pipeline().join("providers")]).filter(|it| it.exists());
    let blocks: String =
        mirrors.map(|path| format!("  filesystem_mirror {{\n    path = {}\n  }}\n", serde_json::json!(path))).collect();
    Ok(fs::write(file, format!("provider_installation {{\n{blocks}}}\n"))?)
}

/// As `cellfence-ctl bake` does, since a broker downloads nothing. Most roots have no remote module.
pub async fn fetch_modules(world: &World, checkout: &Path) -> Result<()> {
    let downloaded = fs::read_dir(world.layout.pipeline().join("modules")).into_iter().flatten().count() > 1;
    if downloaded {
        let mut command = with_own_downloads(world, &world.settings.engine)?;
        command.env_remove("TF_DATA_DIR").current_dir(checkout.join(&world.topology.root.dir));
        command.args(["get", "-no-color"]).args(var_files(world));
        finish(world, command, "get").await?;
    }
    Ok(())
}

/// Terraform below `program` gets providers and modules as it usually does on this machine.
pub fn with_own_downloads(world: &World, program: impl Into<PathBuf>) -> Result<Command> {
    let mut command = Command::new(program.into());
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| !changes_a_run(&name.to_string_lossy())));
    if let Some(config) = std::env::var_os("TF_CLI_CONFIG_FILE").filter(|config| Path::new(config).is_file()) {
        command.env("TF_CLI_CONFIG_FILE", std::path::absolute(config)?);
    }
    command.envs(environment::backend(world)).current_dir(world.terraform_root());
    Ok(command)
}

async fn on_loopback(world: &Arc<World>) -> Result<Command> {
    let mut command = Command::new(&world.settings.engine);
    command.env_clear().envs(environment::of(world, Program::Pipeline).await?).current_dir(world.terraform_root());
    Ok(command)
}

fn var_files(world: &World) -> impl Iterator<Item = String> {
    world.topology.root.var_files.iter().map(|file| format!("-var-file={file}"))
}

fn changes_a_run(variable: &str) -> bool {
    let installs = variable == "TF_PLUGIN_CACHE_DIR" || variable.starts_with("TF_TOKEN_");
    !installs && ["TF_", "TOFU_", "GOOGLE_", "STORAGE_"].iter().any(|prefix| variable.starts_with(prefix))
}

/// Applies the root as it was before the fence commit, unless it came with its state.
pub async fn create_cells(world: &Arc<World>) -> Result<()> {
    if world.settings.state.is_some() {
        return Ok(());
    }
    let mut command = on_loopback(world).await?;
    // Collecting garbage is half of Terraform's work here. Only the set-up is spared it: `terraform DIR` runs as it comes.
    command.env("GOGC", "800").env("GOMEMLIMIT", "1GiB").env("TF_LOG_SDK", "off");
    command.args(["apply", "-no-color", "-auto-approve", "-lock-timeout=60s"]);
    if world.terraform_root().join("production.tfvars").exists() {
        command.arg("-var-file=production.tfvars");
    }
    command.args(world.settings.adopt.is_none().then_some("-var=relay_gce_fenced_cells=[]"));
    finish(world, command, "apply").await
}

async fn finish(world: &World, mut command: Command, step: &str) -> Result<()> {
    let engine = &world.settings.engine;
    // Standard output is the plan, which shows the canary.
    let errors = world.layout.log(&format!("pipeline-{step}"));
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let child = command.stderr(File::create(&errors)?).spawn();
    let mut child = child.with_context(|| format!("cannot start {engine}; install it and put it on PATH"))?;
    let Ok(status) = tokio::time::timeout(SET_UP_DEADLINE, child.wait()).await else {
        bail!("{engine} {step} took more than {} s", SET_UP_DEADLINE.as_secs());
    };
    ensure!(status?.success(), "{engine} {step} failed:\n{}", fs::read_to_string(errors)?.trim());
    Ok(())
}
