//! Running other programs, and what that cost.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};

/// One of cellfence's binaries, from the same build as this one.
pub fn built(name: &str) -> Result<PathBuf> {
    let path = std::env::current_exe()?.with_file_name(name);
    ensure!(path.is_file(), "{} is missing; run scripts/bench, which builds it", path.display());
    Ok(path)
}

/// The standard output of a command that must succeed.
pub fn succeed(command: &mut Command) -> Result<String> {
    let output =
        command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let (out, errors) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{:?} failed:\n{out}\n{errors}", command.get_program());
    Ok(out.trim().to_owned())
}

pub fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    work().map(|_| start.elapsed().as_secs_f64())
}

pub struct Cost {
    pub seconds: f64,
    pub peak_megabytes: f64,
}

/// Runs a command that must succeed under GNU time, with only the variables that were set on it.
pub fn cost(command: &Command) -> Result<Cost> {
    let (report, mut timed) = (tempfile::NamedTempFile::new()?, Command::new("time"));
    timed.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    timed.args(["--quiet", "--format=%M", "--output"]).arg(report.path());
    timed.arg(command.get_program()).args(command.get_args());
    let seconds = seconds(|| succeed(&mut timed))?;
    let kibibytes: f64 = fs::read_to_string(report.path())?.trim().parse().context("GNU time gave no peak memory")?;
    Ok(Cost { seconds, peak_megabytes: kibibytes * 1024.0 / 1e6 })
}
