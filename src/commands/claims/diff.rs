//! `cellfence claims diff`

use anyhow::Context;
use cellfence_github::checkout::{self, Tree};
use cellfence_process::log;
use cellfence_workspaces::claims::{Repository, configuration};
use cellfence_workspaces::preview;

use crate::commands::Exit;
use crate::commands::github_access::Commenting;

const MARKER: &str = "<!-- cellfence claims diff -->";
/// GitHub takes 65,536 characters in a comment.
const MAX_COMMENT_BYTES: usize = 60_000;

#[derive(clap::Args)]
pub struct Args {
    /// The commit to compare the work tree with
    #[arg(long, value_name = "REF")]
    base: String,
    #[command(flatten)]
    commenting: Commenting,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Args { base: named, commenting }: &Args) -> anyhow::Result<Exit> {
    let top = &commenting.checkout;
    let base = Tree::open(top, named).await;
    let base = base.with_context(|| format!("cannot find {named} in the checkout; fetch it, or correct --base"))?;
    let files = tempfile::tempdir()?;
    let exported = files.path().join("checkout");
    checkout::export(top, &base.commit, &exported).await?;
    let config = configuration(top)?.context("there is no cellfence.toml; give --checkout")?;
    let after = Repository::read(top, &config)?;
    let (before, mut doubts) = match Repository::read_if_any(&exported) {
        Ok(before) => (before.clone(), Vec::from_iter(before.unread.into_iter().map(|(what, _)| what))),
        Err(_) => (Repository::default(), vec!["cellfence.toml".to_owned()]),
    };
    doubts.dedup();
    // A file or claim that has been mended loses nothing by that.
    doubts.retain(|what| !after.claims.iter().any(|it| it.file == *what || it.claim == *what));
    let changes = after.preview(&before);
    let lines = preview::render(&changes, &doubts, &after);
    lines.iter().for_each(|line| log::line(line));
    let is_news = !(changes.is_empty() && doubts.is_empty() && after.unread.is_empty());
    commenting.keep(MARKER, &comment(&lines), is_news).await?;
    Ok(Exit::Yes)
}

/// The least dangerous rows are last, so they are the ones to cut.
fn comment(lines: &[String]) -> String {
    let mut all = String::new();
    for (at, line) in lines.iter().enumerate() {
        if all.len() + line.len() > MAX_COMMENT_BYTES {
            return all + &format!("\nThe job's summary has {} more lines.", lines.len() - at);
        }
        all += &format!("{line}\n");
    }
    all
}
