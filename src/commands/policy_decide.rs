//! `cellfence policy decide`

use cellfence_core::workspaces::policy::{Decision, Operation, Policies, PolicyError};
use cellfence_process::log;

use super::Exit;

#[derive(clap::Args)]
pub struct Args {
    /// The general policy; observe if left out
    #[arg(long, value_name = "P")]
    policy: Option<String>,
    /// The sync policy; a sync only plans if it is left out
    #[arg(long, value_name = "S")]
    sync_policy: Option<String>,
    /// The claim's name, for the message about policies that do not fit together
    #[arg(long, value_name = "NAME", default_value = "unnamed")]
    claim: String,
    /// CREATED, UPDATED, RENAMED, SYNC, MARKED_TO_DELETION, RETRY or NOTHING, in any case
    operation: Operation,
}

pub(super) fn run(args: &Args) -> anyhow::Result<Exit> {
    // A shell variable that is not set arrives as an empty argument.
    let [general, sync] = [&args.policy, &args.sync_policy].map(|name| name.as_deref().filter(|name| !name.is_empty()));
    let decision = match Policies::read(general, sync, &args.claim) {
        Ok(policies) => policies.decide(args.operation),
        Err(error @ PolicyError::NotFound { .. }) => return Err(error.into()),
        Err(error @ PolicyError::Incompatible { .. }) => {
            log::note(&error.to_string());
            Decision::Refused
        }
    };
    log::line(decision.as_str());
    Ok(if decision == Decision::Refused { Exit::No } else { Exit::Yes })
}
