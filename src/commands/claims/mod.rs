//! `cellfence claims next`, and what the commands on claims share.

pub(super) mod check;
pub(super) mod diff;

use std::path::Path;

use anyhow::{Context, bail};
use cellfence_core::Time;
use cellfence_process::log;
use cellfence_workspaces::claims::{Claim, Claims};

use super::{Exit, Input};

#[derive(clap::Args)]
pub struct NextArgs {
    /// A claim file, or - for standard input
    file: Input,
    /// List the times after this one; now, if left out
    #[arg(long, value_name = "RFC3339")]
    from: Option<jiff::Timestamp>,
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(..=100_000))]
    count: u32,
    /// Which workspace, if the file has several with different schedules
    #[arg(long, value_name = "NAME")]
    workspace: Option<String>,
}

/// References may lead to `others` too.
fn read(inputs: &[Input], others: &[Claim]) -> anyhow::Result<Claims> {
    let mut claims = Claims::default();
    for input in inputs {
        let read = match input.is_stdin() {
            true => claims.read(&input.name(), input.open()?),
            false => claims.read_path(Path::new(""), &input.0),
        };
        read.with_context(|| format!("cannot read {}", input.name()))?;
    }
    claims.reject_duplicates(others);
    Ok(claims)
}

pub(super) fn next(args: &NextArgs) -> anyhow::Result<Exit> {
    let claims = read(std::slice::from_ref(&args.file), &[])?;
    if let Some(error) = claims.errors().next() {
        bail!("{error}");
    }
    let from = Time::from_millis(args.from.unwrap_or_else(jiff::Timestamp::now).as_millisecond());
    let wanted = |claim: &str| args.workspace.as_ref().is_none_or(|name| name == claim);
    let schedules = claims.valid.iter().filter(|it| wanted(&it.claim)).filter_map(|it| it.schedule.as_ref());
    let mut lists = schedules.map(|schedule| {
        let times = std::iter::successors(schedule.after(from), |last| schedule.after(*last));
        times.take(args.count as usize).collect::<Vec<_>>()
    });
    let Some(times) = lists.next().filter(|times| !times.is_empty() || args.count == 0) else {
        log::note(&format!("{} has no sync that is enabled and ever due", args.file.name()));
        return Ok(Exit::No);
    };
    if lists.any(|other| other != times) {
        bail!("{} has several schedules; pick one with --workspace and the claim's name", args.file.name());
    }
    times.iter().for_each(|time| log::line(&time.to_string()));
    Ok(Exit::Yes)
}
