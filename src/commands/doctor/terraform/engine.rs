//! Finding Terraform or OpenTofu, and running it under a deadline.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::Context;
use cellfence_formats::config::Root;
use cellfence_formats::sources::{self, Dialect};
use rustix::process::{Pid, Signal, kill_process};

use super::Error;

const DEADLINE: Duration = Duration::from_secs(600);
/// For an interrupted engine to stop its providers.
const GRACE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);
/// The broker's Terraform gets none of these, so they must not shape the answer.
const HIDDEN_PREFIXES: [&str; 4] = ["TF_VAR_", "TF_CLI_ARGS", "TF_DATA_DIR", "TF_LOG"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum EngineChoice {
    /// `terraform`, or else `tofu`; for a root with .tofu files, `tofu` first
    Auto,
    Terraform,
    Tofu,
    /// Only read the sources
    None,
}

/// The programs that may be asked, the preferred one first.
#[derive(Clone, Debug, Default)]
pub struct Engine(Vec<Program>);

#[derive(Clone, Debug)]
pub(crate) struct Program {
    name: &'static str,
    path: PathBuf,
    pub dialect: Dialect,
}

impl Engine {
    /// Looks on `PATH`. Fails only if the program that was asked for by name is not there.
    pub fn find(choice: EngineChoice) -> anyhow::Result<Self> {
        let terraform = || Program::on_path("terraform", Dialect::Terraform);
        let tofu = || Program::on_path("tofu", Dialect::OpenTofu);
        Ok(Self(match choice {
            EngineChoice::Auto => terraform().into_iter().chain(tofu()).collect(),
            EngineChoice::Terraform => vec![terraform().context("--engine terraform: it is not on PATH")?],
            EngineChoice::Tofu => vec![tofu().context("--engine tofu: it is not on PATH")?],
            EngineChoice::None => Vec::new(),
        }))
    }

    pub(crate) fn for_root(&self, checkout: &Path, root: &Root) -> Option<&Program> {
        let names = sources::file_names(checkout, Path::new(&root.dir)).unwrap_or_default();
        if names.iter().any(|name| sources::is_source(name) && name.trim_end_matches(".json").ends_with(".tofu")) {
            return self.0.iter().find(|it| it.dialect == Dialect::OpenTofu);
        }
        self.0.first()
    }
}

impl Program {
    fn on_path(name: &'static str, dialect: Dialect) -> Option<Self> {
        let is_program =
            |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
        let path = env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(name)).find(is_program)?;
        Some(Self { name, path: std::path::absolute(path).ok()?, dialect })
    }

    pub(super) fn command(&self, verb: &str) -> String {
        format!("{} {verb}", self.name)
    }

    /// Whether it succeeded, and its standard output.
    pub(super) fn run(
        &self,
        dir: &Path,
        root: &Root,
        verb: &str,
        flags: &[&str],
    ) -> Result<(bool, BufReader<File>), Error> {
        let failed = |cause| Error::Run { command: self.command(verb), cause };
        let mut output = tempfile::tempfile().map_err(failed)?;
        let mut command = Command::new(&self.path);
        command.current_dir(dir).args([verb, "-json"]).args(flags);
        command.args(root.var_files.iter().map(|file| format!("-var-file={file}")));
        let is_hidden =
            |name: &std::ffi::OsString| HIDDEN_PREFIXES.iter().any(|it| name.to_string_lossy().starts_with(it));
        for name in env::vars_os().map(|(name, _)| name).filter(is_hidden) {
            command.env_remove(name);
        }
        // A secret is not at hand. This stands in for a string, a number or a boolean.
        command.envs(root.secret_variables.keys().map(|name| (format!("TF_VAR_{name}"), "1")));
        command.env("TF_WORKSPACE", &root.workspace);
        command.envs([
            ("CHECKPOINT_DISABLE", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GOGC", "400"),
            ("TF_LOG_SDK", "off"),
        ]);
        command.stdin(Stdio::null()).stdout(output.try_clone().map_err(failed)?).stderr(Stdio::null());
        let Some(status) = finish(command.spawn().map_err(failed)?, DEADLINE).map_err(failed)? else {
            return Err(Error::TimedOut { command: self.command(verb), seconds: DEADLINE.as_secs() });
        };
        output.rewind().map_err(failed)?;
        Ok((status.success(), BufReader::new(output)))
    }
}

/// `None` if it had to be stopped.
fn finish(mut child: Child, deadline: Duration) -> io::Result<Option<ExitStatus>> {
    let status = wait(&mut child, deadline)?;
    if status.is_none() {
        kill_process(Pid::from_child(&child), Signal::INT)?;
        if wait(&mut child, GRACE)?.is_none() {
            child.kill()?;
            child.wait()?;
        }
    }
    Ok(status)
}

fn wait(child: &mut Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let start = Instant::now();
    while child.try_wait()?.is_none() && start.elapsed() < limit {
        thread::sleep(POLL);
    }
    child.try_wait()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_outlasts_its_deadline_is_stopped() {
        let child = Command::new("sleep").arg("600").spawn().unwrap();
        let pid = Pid::from_child(&child);
        assert!(finish(child, POLL).unwrap().is_none());
        assert!(rustix::process::test_kill_process(pid).is_err());
    }
}
