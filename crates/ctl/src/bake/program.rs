//! Runs a program whose output is for the user.

use std::io;
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

const DEADLINE: Duration = Duration::from_secs(15 * 60);

/// `flag` is the option that chooses the program.
pub async fn run(command: &mut Command, flag: &str) -> Result<()> {
    let status = output(command.stdout(io::stderr()).stderr(io::stderr()), flag).await?.status;
    ensure!(status.success(), "{} failed ({status}); its reasons are above", name_of(command));
    Ok(())
}

/// Has the streams that the caller set to be piped.
pub async fn output(command: &mut Command, flag: &str) -> Result<Output> {
    let name = name_of(command);
    let child = command.stdin(Stdio::null()).kill_on_drop(true).spawn();
    let child = child.with_context(|| format!("cannot run {name}; put it on PATH, or give {flag}"))?;
    let output = tokio::time::timeout(DEADLINE, child.wait_with_output()).await;
    Ok(output.with_context(|| format!("{name} took more than {} s", DEADLINE.as_secs()))??)
}

fn name_of(command: &Command) -> String {
    command.as_std().get_program().to_string_lossy().into_owned()
}
