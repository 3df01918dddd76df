//! `cellfence explain`

use std::path::PathBuf;

use cellfence_github::api::Commented;
use cellfence_process::log;

use super::github_access::Access;
use super::{Exit, complain};
use crate::commands::propose;

const MARKER: &str = "<!-- cellfence explain -->";

#[derive(clap::Args)]
pub struct Args {
    /// The commit before the change
    #[arg(default_value = "HEAD^")]
    base: String,
    /// The commit after it
    #[arg(default_value = "HEAD")]
    head: String,
    /// The repository's checkout
    #[arg(long, value_name = "DIR", default_value = ".")]
    checkout: PathBuf,
    /// Also keep one comment on this pull request up to date
    #[arg(long, value_name = "NUMBER")]
    comment: Option<u64>,
    #[command(flatten)]
    access: Access,
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn run(args: &Args) -> anyhow::Result<Exit> {
    let explanation = propose::explain(&args.checkout, &args.base, &args.head).await?;
    let text = explanation.to_string();
    text.lines().for_each(log::line);
    let Some(number) = args.comment else { return Ok(Exit::Yes) };
    let github = args.access.connect(&args.checkout).await?;
    // A fork's token cannot write, and a missing comment must not hold up a merge during an incident.
    complain(&match github.keep_comment(number, MARKER, &text, explanation.is_news()).await {
        Ok(Commented::Posted) => format!("commented on #{number}"),
        Ok(Commented::Updated) => format!("updated the comment on #{number}"),
        Ok(Commented::Untouched) => format!("nothing new to say on #{number}"),
        Err(failure) => format!(
            "warning: cannot comment on #{number}: {failure}. That takes `pull-requests: write`, which a fork's job never has"
        ),
    });
    Ok(Exit::Yes)
}
