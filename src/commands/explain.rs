//! `cellfence explain`

use std::path::PathBuf;

use cellfence_process::log;

use super::Exit;
use super::github_access::Access;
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
    args.access.keep_comment(&args.checkout, number, MARKER, &text, explanation.is_news()).await?;
    Ok(Exit::Yes)
}
