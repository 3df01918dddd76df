//! `cellfence-ctl deploy-commit`: which commit of the default branch a service should run.
//!
//! It is the oldest reviewed commit that has the inputs of the newest reviewed one. So a merge that changes no input
//! deploys nothing, and an unapproved commit on top holds nothing up.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use cellfence_core::{Commit, inputs::Inputs};
use cellfence_formats::{claims::Repository, inputs};
use cellfence_github::api::GitHub;
use cellfence_github::checkout::{self, Tree};
use cellfence_github::review;
use cellfence_process::log;
use clap::value_parser;

use super::Service;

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
    /// The commit that the service runs now. Without it, a commit is always printed
    #[arg(long, value_name = "SHA")]
    deployed: Option<Commit>,
    /// A checkout of the default branch
    #[arg(long, value_name = "DIR", default_value = ".")]
    path: PathBuf,
    /// How many people with write permission must have approved a pull request
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=10))]
    required_approvals: u8,
    /// Print the bake.json that `bake` would write, in place of the commit
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let github = super::github()?;
    let tip = Tree::open(&args.path, "HEAD").await;
    let tip = tip.with_context(|| format!("{} is no git checkout; give --path", args.path.display()))?;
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
        log::note("The deployed commit has the same inputs, so there is nothing to deploy.");
        return Ok(ExitCode::SUCCESS);
    };
    let older = alike.iter().rev().filter(|it| **it != newest).take(MAX_UNREVIEWED);
    let chosen = first_reviewed(&github, &args, older).await?.unwrap_or(newest);
    let answer = match args.json {
        true => serde_json::to_string(&super::reviewed(&github, &args.path, &chosen, args.required_approvals).await?)?,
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
        let facts = github.indexed_review_facts(commit).await;
        let facts =
            facts.context("cannot read the review; GITHUB_TOKEN must be able to read contents and pull requests")?;
        if review::judge(commit, &facts, args.required_approvals.into()).approval.is_some() {
            return Ok(Some(commit.clone()));
        }
    }
    Ok(None)
}

/// `commit` and the ancestors before it that have its inputs. `None` if the deployed commit has them too.
async fn with_the_same_inputs(args: &Args, commit: &Commit) -> Result<Option<Vec<Commit>>> {
    let (tree, files) = (Tree::open(&args.path, commit.as_str()).await?, tempfile::tempdir()?);
    let exported = files.path().join("checkout");
    checkout::export(&args.path, commit, &exported).await?;
    // `bake` says what is wrong with a configuration that cannot be read.
    let inputs = match (args.service, super::read_config(&exported)) {
        (Service::Broker, Ok(config)) => inputs::of_broker(&exported, &config),
        (Service::Workspaces, Ok(config)) => Repository::read(&exported, &config)
            .map_or_else(|_| Inputs::whole_repository(), |claims| claims.inputs(&exported, &config)),
        _ => Inputs::whole_repository(),
    };
    let is_alike = async |other: &Commit| {
        let changed = tree.changed_since(&Tree::open(&args.path, other.as_str()).await?).await?;
        anyhow::Ok(!changed.iter().any(|path| inputs.includes(path)))
    };
    let history = tree.history(usize::from(u16::MAX), &[]).await?;
    if let Some(deployed) = args.deployed.as_ref().filter(|it| history.contains(it))
        && is_alike(deployed).await?
    {
        return Ok(None);
    }
    let mut alike = Vec::new();
    for other in history.into_iter().take(MAX_COMMITS) {
        if !is_alike(&other).await? {
            break;
        }
        alike.push(other);
    }
    Ok(Some(alike))
}
