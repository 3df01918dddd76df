//! `cellfence plan guard`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Context;
use cellfence_core::CellId;
use cellfence_core::fences::plan::{self, GuardOptions, Rule};
use cellfence_formats::{config, file, plan::read_with_groups};
use cellfence_process::log;

use super::{Exit, Input};

/// A `prepare` that is refused for a pending change sends the user here, with the fence commit merged.
const BEFORE_THE_FENCE: &str = "To apply other changes before the fence, leave the size out of the plan. Either plan \
    with -target=ADDRESS for each of them, or, if one is the group's own or depends on it, plan with a last \
    -var-file whose fence set holds only the cells that are at zero already. Guard that plan, apply it, and then run \
    the fence workflow.";

#[derive(clap::Args)]
pub struct Args {
    /// The cellfence.toml that says which groups are cells. Others are ignored, and a running cell cannot be deleted
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A group that may come back from size zero; repeat for more
    #[arg(long, value_name = "ADDRESS")]
    allow_restore: Vec<String>,
    /// A running cell whose group may be deleted; repeat for more
    #[arg(long, value_name = "ADDRESS")]
    allow_delete: Vec<String>,
    /// The plan as JSON, or - for standard input
    #[arg(value_name = "PLAN.json")]
    plan: Input,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Exit> {
    let cells = args.config.as_deref().map(CellAddresses::read).transpose()?;
    let (plan, groups) = args.plan.read_plan_with(read_with_groups)?;
    let is_cell = |address: &str| cells.as_ref().is_none_or(|cells| cells.contains(address));
    let options = GuardOptions {
        allow_restore: &args.allow_restore,
        allow_delete: &args.allow_delete,
        is_cell: cells.is_some().then_some(&is_cell),
    };
    let violations = plan::guard_groups(&plan, &groups, &options);
    if violations.is_empty() {
        log::line("accepted: the plan fences no cell and restores none without --allow-restore");
        if !groups.changes.is_empty() && !groups.changes.iter().any(|group| is_cell(&group.address)) {
            log::line("note: none of the plan's groups is a cell; if one should be, correct group_address");
        }
        return Ok(Exit::Yes);
    }
    log::line("rejected: an ordinary apply must not fence or restore a cell");
    for violation in &violations {
        log::line(&format!("  {violation}"));
    }
    if violations.iter().any(|violation| violation.rule == Rule::ToZero) {
        log::line(BEFORE_THE_FENCE);
    }
    Ok(Exit::No)
}

/// The addresses that the configuration gives to cells.
struct CellAddresses {
    named: BTreeSet<String>,
    /// The address of any other cell, split at each place where its id goes.
    pattern: Vec<String>,
}

impl CellAddresses {
    fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = file::read(path, config::MAX_BYTES).with_context(|| format!("cannot read {}", path.display()))?;
        let config = config::read(&bytes)?;
        let named = config.named_cells().into_iter().map(|cell| config.target(&cell).map(|target| target.address));
        let other: CellId = "any-other-cell".parse()?;
        let address = config.target(&other).ok().map(|target| target.address);
        let pattern = address.iter().flat_map(|address| address.split(other.as_str())).map(str::to_owned).collect();
        Ok(Self { named: named.collect::<Result<_, _>>()?, pattern })
    }

    fn contains(&self, address: &str) -> bool {
        self.named.contains(address) || self.fits_pattern(address).unwrap_or(false)
    }

    fn fits_pattern(&self, address: &str) -> Option<bool> {
        let fixed: usize = self.pattern.iter().map(String::len).sum();
        let start = self.pattern.first()?.len();
        let Some(length) = address.len().checked_sub(fixed)?.checked_div(self.pattern.len() - 1) else {
            return Some(address == self.pattern[0]);
        };
        let id = address.get(start..start + length)?;
        Some(id.parse::<CellId>().is_ok() && self.pattern.join(id) == address)
    }
}
