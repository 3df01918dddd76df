//! Runs a program whose output is for the user.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

const DEADLINE: Duration = Duration::from_secs(15 * 60);

/// `flag` is the option that chooses the program.
pub async fn run(command: &mut Command, flag: &str) -> Result<()> {
    let name = command.as_std().get_program().to_string_lossy().into_owned();
    let status = command.stdin(Stdio::null()).stdout(io::stderr()).kill_on_drop(true).status();
    let status = tokio::time::timeout(DEADLINE, status).await;
    let status = status.with_context(|| format!("{name} took more than {} s", DEADLINE.as_secs()))?;
    let status = status.with_context(|| format!("cannot run {name}; put it on PATH, or give {flag}"))?;
    ensure!(status.success(), "{name} failed ({status}); its reasons are above");
    Ok(())
}
