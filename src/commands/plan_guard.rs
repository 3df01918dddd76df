//! `cellfence plan guard`

use cellfence::log;
use cellfence_core::plan;

use super::{Answer, Input};

#[derive(clap::Args)]
pub struct Args {
    /// A group that may come back from size zero; repeat for more
    #[arg(long, value_name = "ADDRESS")]
    allow_restore: Vec<String>,
    /// The plan as JSON, or - for standard input
    #[arg(value_name = "PLAN.json")]
    plan: Input,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Answer> {
    let violations = plan::guard(&args.plan.read_plan()?, &args.allow_restore);
    if violations.is_empty() {
        log::line("accepted: the plan fences no cell and restores none without --allow-restore");
        return Ok(Answer::Yes);
    }
    log::line("rejected: an ordinary apply must not fence or restore a cell");
    for violation in &violations {
        log::line(&format!("  {violation}"));
    }
    Ok(Answer::No)
}
