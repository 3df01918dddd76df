//! `cellfence init`

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cellfence_core::{Environment, fences::target::ProofKind};
use cellfence_process::log;

use crate::commands::doctor::terraform::{Engine, EngineChoice};
use crate::commands::init::{self, Action, Choices, Proposal};
use crate::commands::{Exit, doctor};

#[derive(clap::Args)]
pub struct Args {
    /// The Terraform root, from the top of the repository [default: the only one that has groups]
    root: Option<PathBuf>,
    /// The released action that the workflows use
    #[arg(long, value_name = "OWNER/cellfence@REF")]
    action: Action,
    /// The top of the repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    checkout: PathBuf,
    /// The name of the director's environment, and of the protected one on GitHub
    #[arg(long, value_name = "NAME", default_value = "production")]
    environment: Environment,
    /// A variables file, from the root; repeat for more [default: the only one, or the environment's]
    #[arg(long, value_name = "FILE")]
    var_file: Vec<String>,
    /// The variable that holds the fence set [default: the one that the sizes follow]
    #[arg(long, value_name = "NAME")]
    fence_set_variable: Option<String>,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
    /// The program that plans the root, with mock providers and in a copy
    #[arg(long, value_enum, default_value_t = EngineChoice::Auto)]
    engine: EngineChoice,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    ensure!(args.checkout.is_dir(), "--checkout {} is not a directory", args.checkout.display());
    let choices = Choices {
        checkout: &args.checkout,
        root: args.root.as_deref(),
        action: &args.action,
        environment: &args.environment,
        var_files: &args.var_file,
        fence_set_variable: args.fence_set_variable.as_deref(),
    };
    let engine = Engine::find(args.engine)?;
    let found = init::discover(&choices, &engine)?;
    let files = init::files(&found.proposal, &choices)?;
    let existing = files.iter().filter(|(path, _)| args.checkout.join(path).symlink_metadata().is_ok());
    let existing: Vec<String> = existing.map(|(path, _)| path.display().to_string()).collect();
    ensure!(args.force || existing.is_empty(), "wrote nothing; --force would replace {}", existing.join(", "));
    for (path, text) in &files {
        write(&args.checkout.join(path), text, args.force)
            .with_context(|| format!("cannot write {}", path.display()))?;
        log::line(&format!("wrote {}", path.display()));
    }
    describe(&found.proposal);
    Ok(doctor::cli::print(&found.examine(&args.checkout, &engine)?))
}

fn write(path: &Path, text: &str, replace: bool) -> io::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(dir)?;
    let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(dir)?;
    file.write_all(text.as_bytes())?;
    if replace { file.persist(path) } else { file.persist_noclobber(path) }.map(drop).map_err(|error| error.error)
}

fn describe(proposal: &Proposal) {
    let Proposal { root, fence_set_variable, cells, left_out, route, proof, .. } = proposal;
    let each = match proof {
        ProofKind::Heartbeat => "Each cell must heartbeat under its id",
        ProofKind::Compute => "No agent was found, so Compute alone will prove a fence of these cells",
    };
    log::line("");
    log::line(&format!("The fence set is `{fence_set_variable}` in {root}. {each}:"));
    cells.iter().for_each(|(cell, address)| log::line(&format!("  {cell}  {address}")));
    log::line(&format!("It suggests route = \"{route}\" and proof = \"{proof}\". Check both in cellfence.toml."));
    left_out.iter().for_each(|line| log::line(&format!("left out: {line}")));
    log::line("");
    log::line("Your ordinary pipeline needs this between `terraform plan -out=tfplan` and `terraform apply tfplan`:");
    log::line("");
    init::guard_step(root).lines().for_each(|line| log::line(&format!("      {line}")));
    log::line("");
}
