//! `cellfence init`

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cellfence_core::{Environment, Reason, fences::target::ProofKind};
use cellfence_formats::config::{self, Config, Root};
use cellfence_formats::{file, root, sources::Sources};
use cellfence_github::checkout;
use cellfence_process::log;

use super::{configuration, control, workflows};
use crate::commands::doctor::terraform::{Engine, EngineChoice, Group, Session};
use crate::commands::github_access::Access;
use crate::commands::init::{self, Action, Proposal, Rehearsal};
use crate::commands::{Exit, doctor};

#[derive(clap::Args)]
pub struct Args {
    /// The Terraform root, from the top of the repository [default: the likeliest one that has machines]
    pub(super) root: Option<PathBuf>,
    /// The release that the workflows use. Without it, only cellfence.toml is written
    #[arg(long, value_name = "OWNER/cellfence@REF")]
    action: Option<Action>,
    /// The repository's default branch [default: as git knows it]
    #[arg(long, value_name = "NAME")]
    branch: Option<String>,
    /// Also write the workflows of the workspaces service
    #[arg(long, requires = "action")]
    workspaces: bool,
    #[command(flatten)]
    access: Access,
    /// The top of the repository
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub(super) checkout: PathBuf,
    /// The name of the director's environment
    #[arg(long, value_name = "NAME", default_value = "production")]
    pub(super) environment: Environment,
    /// The environment on GitHub in which fences run [default: the director's]
    #[arg(long, value_name = "NAME", requires = "action")]
    github_environment: Option<Environment>,
    /// A variables file, from the root; repeat for more [default: the only one, or the environment's]
    #[arg(long, value_name = "FILE")]
    pub(super) var_file: Vec<String>,
    /// A file with the backend's bucket, from the root [default: the only one, or the environment's]
    #[arg(long, value_name = "FILE")]
    pub(super) backend_config: Option<String>,
    /// Terraform's workspace
    #[arg(long, value_name = "NAME", env = "TF_WORKSPACE", default_value = "default")]
    pub(super) workspace: String,
    /// The variable that holds the fence set [default: the one that the sizes follow]
    #[arg(long, value_name = "NAME")]
    pub(super) fence_set_variable: Option<String>,
    /// Replace files that exist
    #[arg(long)]
    force: bool,
    /// The program that plans the root, with mock providers and in a copy
    #[arg(long, value_enum, default_value_t = EngineChoice::Auto)]
    engine: EngineChoice,
    #[command(flatten)]
    control: control::Args,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    ensure!(args.checkout.is_dir(), "--checkout {} is not a directory", args.checkout.display());
    if let Some((project, action)) = args.control.project.as_deref().zip(args.action.as_ref()) {
        return set_up(args, project, action);
    }
    let engine = Engine::find(args.engine)?;
    let found = init::discover(args, &engine)?;
    let mut files = vec![(config::FILE_NAME.into(), configuration::render(&found, &args.environment)?)];
    files.extend(args.action.iter().flat_map(|action| workflow_files(args, action, &args.environment)));
    let existing = files.iter().filter(|(path, _)| exists(args, path));
    let existing: Vec<String> = existing.map(|(path, _)| path.display().to_string()).collect();
    ensure!(
        args.force || existing.is_empty(),
        "wrote nothing, because `init` has run here before. `cellfence doctor` checks what is there; --force would replace {}",
        existing.join(", ")
    );
    write_all(args, &files)?;
    describe(&found);
    match args.action {
        Some(_) => describe_guard(&found.root.dir),
        None => describe_rehearsal(&found),
    }
    Ok(conclude(&doctor::report(&args.checkout, &engine, found.survey.as_ref())?))
}

/// It follows the cellfence.toml that the rehearsal made, and is safe to repeat.
fn set_up(args: &Args, project: &str, action: &Action) -> anyhow::Result<Exit> {
    let action = &control::pin(action, &args.checkout);
    let (engine, mut files) = (Engine::find(args.engine)?, Vec::new());
    let text = match exists(args, Path::new(config::FILE_NAME)) {
        true => file::read(&args.checkout.join(config::FILE_NAME), config::MAX_BYTES)?,
        false => {
            let text = configuration::render(&init::discover(args, &engine)?, &args.environment)?;
            files.push((config::FILE_NAME.into(), text.clone()));
            text.into_bytes()
        }
    };
    let config = config::read(&text).with_context(|| format!("cannot use {}", config::FILE_NAME))?;
    let roots = config.roots()?;
    let root = roots.first().context("cellfence.toml names no root of cells")?;
    let found = control::Found {
        action,
        environment: &config.environment,
        github_environment: args.github_environment.as_ref().unwrap_or(&config.environment),
        repository: runtime()?.block_on(args.access.repository(&args.checkout))?,
        trusted_commit: control::trusted_commit(&args.checkout, &default_branch(args)),
        uses_tofu: roots.iter().any(|root| engine.is_tofu(&args.checkout, root)),
        roots: roots
            .iter()
            .map(|root| read_root(&args.checkout, &engine, &config, root))
            .collect::<anyhow::Result<_>>()?,
    };
    files.extend(workflow_files(args, action, &config.environment));
    files.extend(args.control.files(project, &found)?);
    for (path, text) in files.extract_if(.., |(path, _)| exists(args, path) && !args.force) {
        let is_same = file::read(&args.checkout.join(&path), text.len()).is_ok_and(|had| had == text.as_bytes());
        log::line(&match is_same {
            true => format!("unchanged {}", path.display()),
            false => format!(
                "kept {}, which differs from what these flags give. Edit it, or lose its edits with --force",
                path.display()
            ),
        });
    }
    write_all(args, &files)?;
    describe_guard(&root.dir);
    let exit = conclude(&doctor::report(&args.checkout, &engine, None)?);
    args.control.warnings(project, &found).for_each(|warning| log::line(&format!("warning: {warning}")));
    let remote = found.roots.iter().flat_map(|root| root.sources.remote_sources());
    for source in remote.filter(|source| !config.modules.may_be_fixed(source)) {
        log::line(&format!(
            "warning: the first deploy will refuse the module {source}. Give it a commit as its `ref`, or an exact `version` and the digest that `bake` prints"
        ));
    }
    if args.github_environment.is_none() {
        log::line(&format!(
            "warning: fences will run in GitHub's environment `{}`. If your deploys use it too, they share its reviewers and secrets: give --github-environment",
            config.environment
        ));
    }
    log::line(&format!("Next: terraform -chdir={} init", control::DIR));
    Ok(exit)
}

/// The guard is the user's next step, so that it is missing is shown and fails nothing.
fn conclude(report: &doctor::Report) -> Exit {
    let exit = doctor::cli::print(report);
    if report.findings.iter().all(|it| it.reason == Reason::PipelineUnseen) { Exit::Yes } else { exit }
}

fn read_root(checkout: &Path, engine: &Engine, config: &Config, root: &Root) -> anyhow::Result<control::FoundRoot> {
    let state = root::state_location(checkout, root).context("cannot tell which bucket has the cells' state")?;
    let (sources, mut machines) = (Sources::committed(checkout, root)?, Vec::new());
    if config.has_plain_machines() && sources.declarations().iter().any(|it| it.is_machine) {
        let survey = Session::open(engine, checkout, root).and_then(|it| it.survey(&root.fence_set_variable, |_| None));
        let named =
            Vec::from_iter(config.named_cells().iter().filter_map(|cell| Some(config.target(cell).ok()?.address)));
        let is_cell = |it: &Group| {
            it.declared.is_machine && (named.contains(&it.address) || config.cell_at(&it.address).is_some())
        };
        machines =
            survey.map_or(vec![None], |it| it.groups.into_iter().filter(is_cell).map(|it| it.machine_path).collect());
    }
    Ok(control::FoundRoot { state_bucket: state.bucket, sources, machines })
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn default_branch(args: &Args) -> String {
    let found = || runtime().ok()?.block_on(checkout::default_branch(&args.checkout));
    args.branch.clone().or_else(found).unwrap_or_else(|| "main".to_owned())
}

fn workflow_files(args: &Args, action: &Action, environment: &Environment) -> Vec<(PathBuf, String)> {
    let (branch, environment) = (default_branch(args), args.github_environment.as_ref().unwrap_or(environment));
    workflows::render(action, environment, args.workspaces)
        .map(|(path, text)| (path, workflows::on_branch(&text, &branch)))
        .collect()
}

fn exists(args: &Args, path: &Path) -> bool {
    args.checkout.join(path).symlink_metadata().is_ok()
}

fn write_all(args: &Args, files: &[(PathBuf, String)]) -> anyhow::Result<()> {
    for (path, text) in files {
        write(&args.checkout.join(path), text, args.force)
            .with_context(|| format!("cannot write {}", path.display()))?;
        log::line(&format!("wrote {}", path.display()));
    }
    Ok(())
}

fn write(path: &Path, text: &str, replace: bool) -> io::Result<()> {
    let dir = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(dir)?;
    let mut file = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(dir)?;
    file.write_all(text.as_bytes())?;
    if replace { file.persist(path) } else { file.persist_noclobber(path) }.map(drop).map_err(|error| error.error)
}

fn describe(proposal: &Proposal) {
    let Proposal { root: Root { dir: root, fence_set_variable, .. }, cells, left_out, route, proof, .. } = proposal;
    let each = match proof {
        ProofKind::Heartbeat => "Each cell must heartbeat under its id",
        ProofKind::Compute => "No agent was found, so Compute alone will prove a fence of these cells",
    };
    log::line("");
    log::line(&format!("The fence set is `{fence_set_variable}` in the root `{root}`. {each}:"));
    cells.iter().for_each(|(cell, address)| log::line(&format!("  {cell}  {address}")));
    log::line(&format!("It suggests route = \"{route}\" and proof = \"{proof}\". Check both in cellfence.toml."));
    left_out.iter().for_each(|line| log::line(&format!("left out: {line}")));
}

fn describe_rehearsal(Proposal { root: Root { dir: root, fence_set_variable, .. }, rehearsal, .. }: &Proposal) {
    let Some(Rehearsal { cell, file }) = rehearsal else {
        return log::line("A rehearsal needs a running cell, and a variables file that holds the fence set.");
    };
    let file = file.as_deref().unwrap_or("your variables file");
    for line in [
        "",
        &format!("To rehearse, add \"{cell}\" to `{fence_set_variable}` in {file}, and keep every cell that it lists."),
        &format!("In cellfence.toml, set failed_target = \"{cell}\" under [incident]. Then run:"),
        "",
        &format!(
            "  terraform -chdir={root} state pull | cellfence-sandbox up /tmp/rehearsal --fast --adopt . --state -"
        ),
        &format!("  cellfence-sandbox run /tmp/rehearsal fence {cell}"),
        "  cellfence-sandbox down /tmp/rehearsal",
        "",
    ] {
        log::line(line);
    }
}

fn describe_guard(root: &str) {
    log::line("");
    log::line(
        "Before the first fence is merged, put this in your ordinary pipeline, between `terraform plan -out=tfplan` and `terraform apply tfplan`:",
    );
    log::line("");
    init::guard_step(root).lines().for_each(|line| log::line(&format!("      {line}")));
    log::line("");
}
