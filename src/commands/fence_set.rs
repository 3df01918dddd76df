//! `cellfence fence-set`

use anyhow::Context;
use cellfence_formats::tfvars;
use cellfence_process::log;

use super::{Exit, Input};

#[derive(clap::Args)]
pub struct Args {
    /// The variable that holds the fence set
    #[arg(long, value_name = "NAME", default_value = tfvars::DEFAULT_VARIABLE)]
    variable: String,
    /// A .tfvars or .tfvars.json file, or - for standard input
    file: Input,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Exit> {
    let name = args.file.name();
    let bytes = args.file.bytes(tfvars::MAX_BYTES)?;
    let Some(cells) = tfvars::fence_set(&name, &bytes, &args.variable).with_context(|| name.clone())? else {
        log::note(&format!("{name} does not set `{}`; name another variable with --variable", args.variable));
        return Ok(Exit::No);
    };
    for cell in &cells {
        log::line(cell);
    }
    Ok(Exit::Yes)
}
