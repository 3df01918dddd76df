//! Makes a service's image of one clean, reviewed commit: a thin layer on the base image.

pub mod choice;
mod context;
mod engine;
mod lock_file;
mod modules;
mod proposals;
mod providers;
mod trust;
mod workspaces;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use cellfence_client::{endpoint, http};
use cellfence_core::{Check, Commit, Review, inputs::LOCK_FILE};
use cellfence_engine::{command::Program, variables};
use cellfence_formats::bake::{self, Bake};
use cellfence_formats::config::{self, Config, Root};
use cellfence_formats::provider::{ALWAYS_ALLOWED, Provider};
use cellfence_formats::{file, root};
use cellfence_github::api::{GitHub, PUBLIC_API};
use cellfence_github::checkout::{self, Checkout, Tree};
use cellfence_github::review;
use cellfence_process::{log, settings::variable};
use cellfence_workspaces::{claims::Repository, merges};

use self::context::{BuildContext, Builder, ImageName};
use self::lock_file::LockFile;
use self::providers::{Store, Unavailable};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Service {
    Broker,
    Workspaces,
}

#[derive(clap::Args)]
#[command(after_help = "The review is read from GitHub with GITHUB_REPOSITORY (owner/name), GITHUB_TOKEN and, for \
                        GitHub Enterprise, GITHUB_API_URL.")]
pub struct Args {
    /// Whose modules and providers are added: the cells' roots', or the claims'
    #[arg(long, default_value = "broker")]
    service: Service,
    /// The service's base image, best named by digest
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
    #[command(flatten)]
    trust: trust::Trust,
    /// A provider to allow besides google, google-beta, random, null, time and those of `[providers] allow`; repeat
    /// for more
    #[arg(long = "allow-provider", value_name = "NAMESPACE/NAME")]
    allowed_providers: Vec<Provider>,
    /// Where providers are kept from one bake to the next [default: ~/.cache/cellfence/providers]
    #[arg(long, value_name = "DIR")]
    provider_cache: Option<PathBuf>,
    /// Add no provider: the base image holds those that the lock files name
    #[arg(long)]
    base_providers: bool,
    /// The program that reads the fence set, and fetches remote modules and the providers of lock files
    #[arg(long, default_value = "terraform")]
    engine: Program,
}

impl Args {
    fn cache(&self) -> Option<Store> {
        self.provider_cache.clone().map(Store).or_else(Store::default_cache)
    }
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
    let github = github()?;
    let record = reviewed(&github, &checkout.root, &checkout.head, args.trust.required_approvals).await?;
    if let Some(oldest) = args.trust.unreviewed(&github, &checkout.root, args.service, &checkout.head).await?.pop() {
        return Err(Refusal { cause: oldest.to_string(), fix: trust::HOW_TO_RATIFY }.into());
    }

    let context = BuildContext::new(args.context_only.as_deref())?;
    let files = context.checkout();
    checkout::export(&checkout.root, &record.commit, &files).await?;
    let config = read_config(&files)?;
    let roots = if args.service == Service::Broker { config.roots()? } else { BTreeSet::new() };
    for root in &roots {
        check_root(&files, root, args.engine).await?;
    }
    let allowed = allowed_providers(&config, args)?;
    let mut directories = BTreeSet::new();
    for root in &roots {
        if directories.insert(files.join(&root.dir).canonicalize()?) {
            complete_root(&context, root, &config, &allowed, args).await?;
        }
    }
    if args.service == Service::Workspaces {
        let inputs = Repository::read(&files, &config)?.inputs(&files, &config);
        let known = args.provider_cache.as_ref().and_then(|cache| fs::read(cache.join(bake::MERGES_FILE)).ok());
        let known = known.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        let merges = serde_json::to_vec(&merges::find(&github, &checkout.root, &record.commit, &inputs, known).await?)?;
        // The copy beside the providers reaches the next bake.
        for dir in [context.image(), context.providers().0] {
            file::write(&dir.join(bake::MERGES_FILE), &merges)?;
        }
        workspaces::complete(&context, &config, &allowed, args).await?;
    }
    context.complete(&record, &args.base, &roots)?;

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

async fn review_facts(github: &GitHub, commit: &Commit) -> Result<review::Facts> {
    let facts = github.indexed_review_facts(commit).await;
    facts.context("cannot read the review; GITHUB_TOKEN must be able to read contents and pull requests")
}

async fn reviewed(github: &GitHub, checkout: &Path, commit: &Commit, required_approvals: u8) -> Result<Bake> {
    let facts = review_facts(github, commit).await?;
    let verdict = review::judge(commit, &facts, required_approvals.into());
    require(&verdict.checks, "Check out a commit that an approved pull request merged into the default branch.")?;
    let Review { pull_request, approvers } = verdict.approval.context("the review has no approval")?;
    let proposals = proposals::find(github, checkout, commit, &facts).await;
    let history = Tree::open(checkout, commit.as_str()).await?.history(bake::MAX_ANCESTORS + 1, &[]).await?;
    let ancestors = history.into_iter().skip(1).collect();
    Ok(Bake { version: bake::VERSION, commit: commit.clone(), pull_request, approvers, proposals, ancestors })
}

fn github() -> Result<GitHub> {
    let repository = variable("GITHUB_REPOSITORY").context("set GITHUB_REPOSITORY to the repository's owner/name")?;
    let repository = repository.parse().map_err(|why| anyhow!("GITHUB_REPOSITORY is {why}"))?;
    let api = variable("GITHUB_API_URL").unwrap_or(PUBLIC_API.to_owned());
    let api = endpoint::private_url(&api).map_err(|why| anyhow!("GITHUB_API_URL cannot be used: {why}"))?;
    Ok(GitHub::new(http::client()?, &api, repository, variable("GITHUB_TOKEN").as_deref())?)
}

fn read_config(files: &Path) -> Result<Config> {
    let bytes = file::read(&files.join(config::FILE_NAME), config::MAX_BYTES);
    Ok(config::read(&bytes.with_context(|| format!("the commit needs a {} at its top", config::FILE_NAME))?)?)
}

/// Reads the root as the broker will when it starts.
async fn check_root(files: &Path, root: &Root, engine: Program) -> Result<()> {
    if engine.is_installed() {
        variables::fence_set(&engine.to_string(), files, root).await?;
    } else {
        root::fence_set(files, root)?;
    }
    let is_inside = files.join(&root.dir).canonicalize()?.starts_with(files.canonicalize()?);
    ensure!(is_inside, "{} is a link that leaves the repository; commit the root itself", root.dir);
    Ok(())
}

/// Adds the root's remote modules and the providers of its lock file.
async fn complete_root(
    context: &BuildContext,
    root: &Root,
    config: &Config,
    allowed: &BTreeSet<Provider>,
    args: &Args,
) -> Result<()> {
    let (files, directory, engine) = (context.checkout(), &root.dir, args.engine);
    let lock = LockFile::of(&files, directory)?;
    let mut needed = modules::install(&files, root, engine, &config.modules).await?;
    needed.extend(lock.iter().flat_map(|lock| &lock.providers).map(|locked| Provider::new(&locked.source)));
    require_allowed(directory, &needed, allowed)?;

    let Some(lock) = lock.filter(|_| !args.base_providers) else { return Ok(()) };
    // The image's own check of the roots still holds the base image's providers to the lock file.
    if !engine.is_installed() || !cfg!(target_os = "linux") {
        log::line(&format!("{directory} gets the base image's providers: adding others takes Linux and {engine}"));
        return Ok(());
    }
    let cache = args.cache();
    // A build checks the base image's providers at once. A context alone is not checked until somebody builds it.
    let base_may_do = args.context_only.is_none() || lock.suits_released_base();
    match providers::install(&lock, engine, cache.as_ref(), &context.providers()).await {
        Err(error) if error.is::<Unavailable>() && base_may_do => {
            log::line(&format!("{directory} gets the base image's providers: those of its lock file could not be had"));
            Ok(())
        }
        result => result.with_context(|| format!("cannot install the providers of {directory}/{LOCK_FILE}")),
    }
}

fn allowed_providers(config: &Config, args: &Args) -> Result<BTreeSet<Provider>> {
    let parse = |text: &String| text.parse().map_err(|why| anyhow!("[providers] allow has {text:?}: {why}"));
    let configured = config.providers.allow.iter().map(parse).collect::<Result<Vec<Provider>>>()?;
    Ok(ALWAYS_ALLOWED.map(Provider::new).into_iter().chain(configured).chain(args.allowed_providers.clone()).collect())
}

fn require_allowed(directory: &str, needed: &BTreeSet<Provider>, allowed: &BTreeSet<Provider>) -> Result<(), Refusal> {
    let others: Vec<_> = needed.difference(allowed).map(Provider::to_string).collect();
    if others.is_empty() {
        return Ok(());
    }
    Err(Refusal {
        cause: format!("the root {directory} needs or locks providers that are not allowed: {}", others.join(", ")),
        fix: "A provider is a program that runs beside the broker's credentials. If you trust these, name them in \
              `allow` under [providers] in cellfence.toml, or with --allow-provider. If not, move their resources to \
              another root, and run `terraform init` to take them out of the lock file.",
    })
}
