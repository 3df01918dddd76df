//! `cellfence-ctl deploy-commit`: which commit of the default branch a service should run.
//!
//! It is the oldest reviewed commit that has the inputs of the newest reviewed one. So a merge that changes no input
//! deploys nothing, and an unapproved commit on top holds up only what comes after it.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use cellfence_core::Commit;
use cellfence_github::api::GitHub;
use cellfence_github::checkout::Tree;
use cellfence_github::review;
use cellfence_process::log;

use super::Service;
use super::trust::{HOW_TO_RATIFY, Trust, inputs_at};

/// How far back the inputs are compared.
const MAX_COMMITS: usize = 200;
/// How many commits in a row may lack a review.
const MAX_UNREVIEWED: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "It reads GitHub as `bake` does, and needs a checkout with its history.")]
pub struct Args {
    /// Whose inputs count
    #[arg(long, default_value = "broker")]
    service: Service,
    #[command(flatten)]
    trust: Trust,
    /// Print a commit even if the deployed one has the same inputs
    #[arg(long)]
    always: bool,
    /// A checkout of the default branch
    #[arg(long, value_name = "DIR", default_value = ".")]
    path: PathBuf,
    /// Print the bake.json that `bake` would write, in place of the commit
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let github = super::github()?;
    let tip = Tree::open(&args.path, "HEAD").await;
    let mut tip = tip.with_context(|| format!("{} is no git checkout; give --path", args.path.display()))?;
    let mut is_blocked = false;
    while let Some(oldest) = args.trust.unreviewed(&github, &args.path, args.service, &tip.commit).await?.pop() {
        log::note(&format!("refused: {oldest}. Nothing from there on is deployed. {HOW_TO_RATIFY}"));
        let earlier = Tree::open(&args.path, oldest.commit.as_str()).await?.history(MAX_COMMITS, &[]).await?;
        if !args.trust.deployed.as_ref().is_some_and(|deployed| earlier[1..].contains(deployed)) {
            return Ok(ExitCode::FAILURE);
        }
        (tip, is_blocked) = (Tree::open(&args.path, &format!("{}^", oldest.commit)).await?, true);
    }
    let Some(newest) = first_reviewed(&github, &args, tip.history(MAX_UNREVIEWED, &[]).await?.iter()).await? else {
        log::note(&format!(
            "refused: none of the last {MAX_UNREVIEWED} commits came from an approved pull request. Merge one."
        ));
        return Ok(ExitCode::FAILURE);
    };
    if newest != tip.commit {
        log::note(&format!("The commits after {newest} have no approved pull request, so they are not deployed."));
    }
    let Some(alike) = with_the_same_inputs(&args, &newest).await? else {
        if is_blocked {
            return Ok(ExitCode::FAILURE);
        }
        log::note("The deployed commit has the same inputs, so there is nothing to deploy.");
        return Ok(ExitCode::SUCCESS);
    };
    let older = alike.iter().rev().filter(|it| **it != newest).take(MAX_UNREVIEWED);
    let chosen = first_reviewed(&github, &args, older).await?.unwrap_or(newest);
    let answer = match args.json {
        true => {
            serde_json::to_string(&super::reviewed(&github, &args.path, &chosen, args.trust.required_approvals).await?)?
        }
        false => chosen.to_string(),
    };
    writeln!(std::io::stdout(), "{answer}")?;
    Ok(ExitCode::SUCCESS)
}

async fn first_reviewed(
    github: &GitHub,
    args: &Args,
    commits: impl Iterator<Item = &Commit>,
) -> Result<Option<Commit>> {
    for commit in commits {
        let facts = super::review_facts(github, commit).await?;
        if review::judge(commit, &facts, args.trust.required_approvals.into()).approval.is_some() {
            return Ok(Some(commit.clone()));
        }
    }
    Ok(None)
}

/// `commit` and the ancestors before it that have its inputs. `None` if the deployed commit has them too.
async fn with_the_same_inputs(args: &Args, commit: &Commit) -> Result<Option<Vec<Commit>>> {
    let (tree, Trust { trusted_commit, deployed, .. }) = (Tree::open(&args.path, commit.as_str()).await?, &args.trust);
    let inputs = inputs_at(&args.path, args.service, commit).await?;
    let is_alike =
        async |other: &Commit| anyhow::Ok(!tree.changed_since(other).await?.iter().any(|path| inputs.includes(path)));
    if let Some(deployed) = deployed.as_ref().filter(|_| !args.always)
        && is_alike(deployed).await?
    {
        return Ok(None);
    }
    let mut alike = Vec::new();
    for other in tree.history(MAX_COMMITS, &[]).await? {
        if !is_alike(&other).await? {
            break;
        }
        alike.push(other.clone());
        // A deploy must descend from both.
        if [trusted_commit, deployed].contains(&&Some(other)) {
            break;
        }
    }
    Ok(Some(alike))
}
