//! Makes a broker image of one clean, reviewed commit: a thin layer on the base image.

mod context;
mod export;
mod modules;
mod program;
mod sources;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use cellfence::checkout::Checkout;
use cellfence::github::{GitHub, PUBLIC_API};
use cellfence::{http, log, review};
use cellfence_core::{CellId, Check, Commit};
use cellfence_formats::bake::{self, Bake};
use cellfence_formats::config::{self, Config, Root};
use cellfence_formats::{file, root};
use cellfence_service::settings::variable;
use clap::value_parser;

use self::context::{BuildContext, Builder, ImageName};
use self::modules::Engine;
use self::sources::Provider;

#[derive(clap::Args)]
#[command(after_help = "The review is read from GitHub with GITHUB_REPOSITORY (owner/name), GITHUB_TOKEN and, for \
                        GitHub Enterprise, GITHUB_API_URL.")]
pub struct Args {
    /// The broker's base image, best named by digest
    #[arg(long, value_name = "IMAGE")]
    base: ImageName,
    /// The name of the new image. It is not pushed
    #[arg(long, required_unless_present = "context_only")]
    tag: Option<ImageName>,
    /// The checkout whose commit is baked
    #[arg(long, value_name = "DIR", default_value = ".")]
    path: PathBuf,
    /// The program that builds the image
    #[arg(long, default_value = "docker")]
    builder: Builder,
    /// Write the build context, with its Dockerfile, to a new or empty directory and build nothing
    #[arg(long, value_name = "DIR")]
    context_only: Option<PathBuf>,
    /// How many people with write permission must have approved the pull request
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=10))]
    required_approvals: u8,
    /// A provider that the base image holds. Give it once for each
    #[arg(long = "allow-provider", value_name = "NAMESPACE/NAME", default_value = "hashicorp/google")]
    allowed_providers: Vec<Provider>,
    /// The program that fetches remote modules. A root with only local ones needs none
    #[arg(long, default_value = "terraform")]
    engine: Engine,
}

/// The input was understood, and the answer is no.
#[derive(Debug, thiserror::Error)]
#[error("{cause}. {fix}")]
struct Refusal {
    cause: String,
    fix: &'static str,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    match bake(&args).await {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) => {
            let refusal: Refusal = error.downcast().map_err(|error| anyhow!(log::inert(&format!("{error:#}"))))?;
            eprintln!("refused: {}", log::inert(&refusal.to_string()));
            Ok(ExitCode::FAILURE)
        }
    }
}

async fn bake(args: &Args) -> Result<()> {
    let checkout = Checkout::inspect(&args.path).await;
    let checkout = checkout.with_context(|| format!("{} is no git checkout; give --path", args.path.display()))?;
    require(&checkout.checks(&checkout.head), "Bake from a fresh checkout of the merged commit.")?;
    let record = reviewed(&checkout.head, args.required_approvals).await?;

    let context = BuildContext::new(args.context_only.as_deref())?;
    let files = context.checkout();
    export::commit(&checkout.root, &record.commit, &files).await?;
    let directories = root_directories(&files)?;
    for directory in &directories {
        let needed = modules::install(&files, directory, args.engine).await?;
        require_allowed(directory, needed, &args.allowed_providers)?;
    }
    context.complete(&record, &args.base, &directories)?;

    let what = format!("{} (#{}, approved by {})", record.commit, record.pull_request, record.approvers.join(", "));
    if let Some(directory) = &args.context_only {
        context.keep_as(directory)?;
        log::line(&format!("Wrote the build context for {what} to {}", directory.display()));
    } else if let Some(tag) = &args.tag {
        context.build(args.builder, tag).await?;
        log::line(&format!("Baked {what} as {tag}"));
    }
    Ok(())
}

fn require(checks: &[Check], fix: &'static str) -> Result<(), Refusal> {
    let failed: Vec<_> = checks.iter().filter(|check| !check.passed()).map(Check::to_string).collect();
    if failed.is_empty() { Ok(()) } else { Err(Refusal { cause: failed.join("; "), fix }) }
}

async fn reviewed(commit: &Commit, required_approvals: u8) -> Result<Bake> {
    let facts = github()?.review_facts(commit).await;
    let facts =
        facts.context("cannot read the review; GITHUB_TOKEN must be able to read contents and pull requests")?;
    let verdict = review::judge(commit, &facts, required_approvals.into());
    require(&verdict.checks, "Check out a commit that an approved pull request merged into the default branch.")?;
    let review::Approval { pull_request, approvers } = verdict.approval.context("the review has no approval")?;
    Ok(Bake { version: bake::VERSION, commit: commit.clone(), pull_request, approvers })
}

fn github() -> Result<GitHub> {
    let repository = variable("GITHUB_REPOSITORY").context("set GITHUB_REPOSITORY to the repository's owner/name")?;
    let repository = repository.parse().map_err(|why| anyhow!("GITHUB_REPOSITORY is {why}"))?;
    let api = variable("GITHUB_API_URL").unwrap_or(PUBLIC_API.to_owned());
    let api = http::private_url(&api).map_err(|why| anyhow!("GITHUB_API_URL cannot be used: {why}"))?;
    Ok(GitHub::new(http::client()?, &api, repository, variable("GITHUB_TOKEN").as_deref())?)
}

/// Reads the configuration and its roots as the broker will when it starts.
fn root_directories(files: &Path) -> Result<BTreeSet<String>> {
    let bytes = file::read(&files.join(config::FILE_NAME), config::MAX_BYTES);
    let bytes = bytes.with_context(|| format!("the commit needs a {} at its top", config::FILE_NAME))?;
    let mut directories = BTreeSet::new();
    for root in roots(&config::read(&bytes)?)? {
        root::fence_set(files, &root)?;
        root::state_location(files, &root)?;
        let is_inside = files.join(&root.dir).canonicalize()?.starts_with(files.canonicalize()?);
        ensure!(is_inside, "{} is a link that leaves the repository; commit the root itself", root.dir);
        directories.insert(root.dir);
    }
    Ok(directories)
}

/// The roots of the named cells, and the one that all other cells share if there is one.
fn roots(config: &Config) -> Result<BTreeSet<Root>> {
    let root_of = |cell: &CellId| config.target(cell).map(|target| target.root);
    let mut roots = config.named_cells().iter().map(root_of).collect::<Result<BTreeSet<_>, _>>()?;
    let (one, other) = (root_of(&"any-cell".parse()?).ok(), root_of(&"any-other-cell".parse()?).ok());
    if one == other {
        roots.extend(one);
    }
    Ok(roots)
}

fn require_allowed(directory: &str, needed: BTreeSet<Provider>, allowed: &[Provider]) -> Result<(), Refusal> {
    let others: Vec<_> = needed.iter().filter(|it| !allowed.contains(it)).map(Provider::to_string).collect();
    if others.is_empty() {
        return Ok(());
    }
    Err(Refusal {
        cause: format!("the root {directory} needs providers that are not allowed: {}", others.join(", ")),
        fix: "Move those resources to another root, or build a base image that holds the providers and name each \
              of its providers with --allow-provider.",
    })
}
