//! `cellfence explain`

use cellfence_formats::{config, file};
use cellfence_github::checkout::Tree;
use cellfence_process::log;
use cellfence_workspaces::claims::Repository;

use super::Exit;
use super::github_access::Commenting;
use crate::commands::propose;

const MARKER: &str = "<!-- cellfence explain -->";
const ANOTHER_APPROVAL: &str = "**This needs one approval more than usual**, because its author is not the one writer \
    who pushed it. With fewer, its merge is not deployed.";

#[derive(clap::Args)]
pub struct Args {
    /// The commit before the change
    #[arg(default_value = "HEAD^")]
    base: String,
    /// The commit after it
    #[arg(default_value = "HEAD")]
    head: String,
    #[command(flatten)]
    commenting: Commenting,
}

#[tokio::main(flavor = "current_thread")]
pub(super) async fn run(args: &Args) -> anyhow::Result<Exit> {
    let explanation = propose::explain(&args.commenting.checkout, &args.base, &args.head).await?;
    let (mut text, mut is_news) = (explanation.to_string(), explanation.is_news());
    // Without an answer the comment is still worth having.
    if needs_another_approval(args).await.unwrap_or(false) {
        text += &format!("\n{ANOTHER_APPROVAL}\n");
        is_news = true;
    }
    text.lines().for_each(log::line);
    args.commenting.keep(MARKER, &text, is_news).await?;
    Ok(Exit::Yes)
}

async fn needs_another_approval(args: &Args) -> anyhow::Result<bool> {
    let Commenting { checkout, pull_request: Some(number), access } = &args.commenting else { return Ok(false) };
    let base = Tree::open(checkout, &args.base).await?;
    let config = config::read(&file::read(&checkout.join(config::FILE_NAME), config::MAX_BYTES)?)?;
    let inputs = Repository::read(checkout, &config)?.inputs(checkout, &config);
    let changed = Tree::open(checkout, &args.head).await?.changed_since(&base.commit).await?;
    Ok(changed.iter().any(|path| inputs.includes(path))
        && access.connect(checkout).await?.needs_another_approval(*number).await?)
}
