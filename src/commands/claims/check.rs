//! `cellfence claims check`

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::bail;
use cellfence_formats::bake;
use cellfence_formats::workspaces::Workspaces;
use cellfence_process::log;
use cellfence_workspaces::claims::{Claim, Claims, Finding, Severity, configuration};

use super::read;
use crate::commands::doctor::terraform::{Engine, EngineChoice, validate};
use crate::commands::{Exit, Input};

const TOP: &str = ".";

#[derive(clap::Args)]
pub struct Args {
    /// Claim files, directories of them, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<Input>,
    /// The program that validates each module. It downloads the module's providers
    #[arg(long, value_name = "NAME", default_value = "auto")]
    engine: EngineChoice,
}

pub fn run(args: &Args) -> anyhow::Result<Exit> {
    let settings = configuration(Path::new(TOP))?.and_then(|config| config.workspaces);
    let others = settings.as_ref().and_then(|it| Claims::configured(Path::new(TOP), it).ok()).unwrap_or_default().valid;
    let (engine, claims) = (Engine::find(args.engine)?, read(&args.paths, &others)?);
    // The merge that removes the last claim leaves its directory empty.
    let are_configured = || settings.as_ref().is_some_and(|all| args.paths.iter().all(|it| is_configured(&it.0, all)));
    if claims.valid.is_empty() && claims.findings.is_empty() && !are_configured() {
        bail!("found no TFWorkspaceClaim in any .yaml or .yml file there");
    }
    let mut mistakes = claims.mistakes(Path::new(TOP), settings.as_ref(), &others);
    mistakes.extend(ask_engine(&engine, &claims, &mistakes));
    // A file by itself may be missing what its repository has.
    if settings.is_none() && !args.paths.iter().any(|it| it.0.is_dir()) {
        mistakes.iter_mut().for_each(|finding| finding.severity = Severity::Warning);
    }
    let is_error = |finding: &&Finding| finding.severity == Severity::Error;
    let valid =
        claims.valid.iter().filter(|claim| !mistakes.iter().filter(is_error).any(|it| it.file == claim.file)).count();
    let findings = [claims.findings, mistakes].concat();
    let in_workflow = std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true");
    for finding in &findings {
        log::note(&finding.to_string());
        if in_workflow {
            let level = finding.severity.into();
            log::annotate_file(level, &finding.file, finding.line, &format!("{}; {}", finding.cause, finding.fix));
        }
    }
    let errors = findings.iter().filter(is_error).count();
    log::line(&format!("valid workspaces: {valid}, errors: {errors}"));
    Ok(if errors == 0 { Exit::Yes } else { Exit::No })
}

fn is_configured(path: &Path, settings: &Workspaces) -> bool {
    let real = path.canonicalize().ok();
    real.is_some() && settings.claims.iter().any(|it| Path::new(it).canonicalize().ok() == real)
}

/// Once for each module, and not for a file that has a mistake already.
fn ask_engine(engine: &Engine, claims: &Claims, known: &[Finding]) -> Vec<Finding> {
    let (faulty, mut seen) = (BTreeSet::from_iter(known.iter().map(|it| &it.file)), BTreeSet::new());
    let ask = |claim: &Claim| {
        let desired = claim.desired(Path::new(TOP)).ok().filter(|it| seen.insert(bake::modules_of(&it.spec)))?;
        validate(engine, Path::new(TOP), claim, &desired)
    };
    claims.valid.iter().filter(|it| !faulty.contains(&it.file)).filter_map(ask).collect()
}
