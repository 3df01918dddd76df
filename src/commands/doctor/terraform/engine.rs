//! Choosing Terraform or OpenTofu, and asking it for an answer in JSON.

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use cellfence_core::inputs::LOCK_FILE;
use cellfence_engine::command::{self, Command};
use cellfence_formats::config::Root;
use cellfence_formats::sources::{self, Program, Sources};

use super::Error;

const DEADLINE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum EngineChoice {
    /// `terraform`, or else `tofu`; for a root that is written for OpenTofu, `tofu` first
    Auto,
    Terraform,
    Tofu,
    /// Only read the sources
    None,
}

#[derive(Clone, Debug, Default)]
pub struct Engine {
    /// Those that may be asked, the preferred one first.
    programs: Vec<Program>,
    is_named: bool,
}

impl Engine {
    /// Looks on `PATH`. Fails only if the program that was asked for by name is not there.
    pub fn find(choice: EngineChoice) -> anyhow::Result<Self> {
        let named = |program: Program| {
            ensure!(program.is_installed(), "--engine {program}: it is not on PATH");
            Ok(vec![program])
        };
        let programs = match choice {
            EngineChoice::Auto => {
                [Program::Terraform, Program::Tofu].into_iter().filter(|it| it.is_installed()).collect()
            }
            EngineChoice::Terraform => named(Program::Terraform)?,
            EngineChoice::Tofu => named(Program::Tofu)?,
            EngineChoice::None => Vec::new(),
        };
        Ok(Self { programs, is_named: choice != EngineChoice::Auto })
    }

    pub(crate) fn for_root(&self, checkout: &Path, root: &Root) -> Result<Program, Error> {
        let (needs_tofu, prefers_tofu) = (needs_tofu(checkout, root), self.is_tofu(checkout, root));
        let tofu = self.programs.iter().find(|it| prefers_tofu && **it == Program::Tofu);
        tofu.or(self.programs.first().filter(|_| !needs_tofu)).copied().ok_or(Error::NoEngine)
    }

    /// By `--engine` or the root's own files, since what this machine has installed says nothing about the team's.
    pub(crate) fn is_tofu(&self, checkout: &Path, root: &Root) -> bool {
        let has = |name: &str| checkout.join(&root.dir).join(name).exists() || checkout.join(name).exists();
        let lock = sources::read_text(checkout, &Path::new(&root.dir).join(LOCK_FILE)).unwrap_or_default();
        match self.programs[..] {
            [only] if self.is_named => only == Program::Tofu,
            _ => needs_tofu(checkout, root) || has(".opentofu-version") || lock.contains("\"registry.opentofu.org/"),
        }
    }
}

fn needs_tofu(checkout: &Path, root: &Root) -> bool {
    let names = sources::file_names(checkout, Path::new(&root.dir)).unwrap_or_default();
    names.iter().any(|it| sources::is_source(it) && it.trim_end_matches(".json").ends_with(".tofu"))
        || Sources::modules_only(checkout, Path::new(&root.dir), Program::Tofu).is_ok_and(|it| it.needs_tofu())
}

/// Whether it succeeded, and its standard output.
pub(super) fn ask(
    program: Program,
    dir: &Path,
    root: &Root,
    verb: &'static str,
    flags: &[&str],
    values: &[(String, OsString)],
) -> Result<(bool, BufReader<File>), Error> {
    let mut output = tempfile::tempfile()?;
    let command = Command::local(program, verb, dir, DEADLINE)
        .arg("-json")
        .args(flags)
        .args(root.var_file_flags())
        // A secret is not at hand. This stands in for a string, a number or a boolean.
        .envs(root.secret_variables.keys().map(|name| (format!("TF_VAR_{name}"), "1")))
        .envs(values.iter().cloned())
        .envs([("TF_WORKSPACE", root.workspace.as_str()), ("GOGC", "400"), ("TF_LOG_SDK", "off")])
        .stdout(output.try_clone()?);
    let succeeded = match tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command.run()) {
        Ok(()) => true,
        Err(command::Error::Failed { .. }) => false,
        Err(error) => return Err(error.into()),
    };
    output.rewind()?;
    Ok((succeeded, BufReader::new(output)))
}
