//! The one way to start Terraform or OpenTofu: with a deadline, and with an environment that is chosen here.

use std::{env, ffi::OsStr, io, path::Path, process::Stdio, time::Duration};

pub use cellfence_formats::sources::Program;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use crate::diagnostics::Cause;
use crate::{diagnostics, process::Process};

/// The only variables that a service's Terraform gets from our own environment.
const INHERITED: [&str; 4] = ["PATH", "TMPDIR", "TF_CLI_CONFIG_FILE", "GOMEMLIMIT"];
/// A service's Terraform gets none of these, so they must not shape an answer on a user's machine either.
const HIDDEN_PREFIXES: [&str; 5] = ["TF_VAR_", "TF_CLI_ARGS", "TF_DATA_DIR", "TF_WORKSPACE", "TF_LOG"];

/// Terraform or OpenTofu, as a service runs it.
#[derive(Clone, Debug)]
pub struct Engine {
    pub program: String,
    /// For one command.
    pub deadline: Duration,
    /// Variables for the Go runtime and the providers' SDK.
    pub tuning: &'static [(&'static str, &'static str)],
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {program} ({cause}); check that it is installed, and that the disk has room")]
    Io { program: String, cause: io::Error },
    #[error("`{command}` did not end within {} s", .deadline.as_secs())]
    TimedOut { command: &'static str, deadline: Duration },
    /// `stderr` may hold secrets. In a service it belongs in the private bucket and nowhere else.
    #[error("`{command}` failed: {summary}")]
    Failed { command: &'static str, cause: Cause, summary: String, stderr: SecretString },
    #[error("cannot read the plan: {0}")]
    Unreadable(String),
    #[error("{0}. Its state could not be saved")]
    StateLost(Box<Error>),
}

impl Error {
    /// Terraform's own words may quote secrets, so they go to the private bucket. Returns a sentence that says where.
    #[cfg(feature = "storage")]
    pub async fn keep_text(&self, bucket: &cellfence_google::storage::Bucket) -> Option<String> {
        use cellfence_google::storage::{ObjectStore, Upload};
        let name = format!("errors/{}.txt", uuid::Uuid::new_v4());
        bucket.write(&name, Upload { bytes: self.text()?.as_bytes(), ..Upload::default() }).await.ok()?;
        Some(format!("For its own text, run `gcloud storage cat gs://{}/{name}`", bucket.name()))
    }

    /// Terraform's own words, which may quote secrets.
    pub fn text(&self) -> Option<&str> {
        let Self::Failed { stderr, .. } = self else { return None };
        Some(stderr.expose_secret())
    }

    /// The file and the line that the message names.
    pub fn place(&self) -> Option<(String, u32)> {
        diagnostics::first_place(self.text()?)
    }

    /// Only such a Terraform has written down all that it created.
    pub fn has_ended_by_itself(&self) -> bool {
        matches!(self, Self::Failed { cause, .. } if *cause != Cause::Killed)
    }
}

impl Engine {
    /// It starts from an empty environment, and keeps its own files in `data`.
    pub(crate) fn command(&self, name: &'static str, dir: &Path, data: &Path) -> Command {
        let mut process = tokio::process::Command::new(&self.program);
        process.process_group(0).env_clear().envs(self.tuning.iter().copied());
        process.envs(INHERITED.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        process.env("HOME", data).env("TF_DATA_DIR", data).env("TF_IN_AUTOMATION", "1");
        Command::new(process, name, dir, self.deadline)
    }
}

/// One command, such as `init`. It has no input, and its output is dropped, unless the caller sets them.
#[must_use]
pub struct Command {
    process: tokio::process::Command,
    name: &'static str,
    deadline: Duration,
}

impl Command {
    /// For a user's machine. Most of the environment stays, since it holds the mirrors and the credentials for private
    /// registries. So does the process group, so that Ctrl-C reaches it.
    pub fn local(program: Program, name: &'static str, dir: &Path, deadline: Duration) -> Self {
        let mut process = tokio::process::Command::new(program.to_string());
        for (variable, _) in env::vars_os() {
            if HIDDEN_PREFIXES.iter().any(|prefix| variable.to_string_lossy().starts_with(prefix)) {
                process.env_remove(variable);
            }
        }
        process.env("GIT_TERMINAL_PROMPT", "0");
        Self::new(process, name, dir, deadline)
    }

    fn new(mut process: tokio::process::Command, name: &'static str, dir: &Path, deadline: Duration) -> Self {
        process.args(name.split(' ')).arg("-no-color").current_dir(dir).env("CHECKPOINT_DISABLE", "1");
        process.stdin(Stdio::null()).stdout(Stdio::null());
        Self { process, name, deadline }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.process.args(arguments);
        self
    }

    pub fn envs(mut self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        self.process.envs(variables);
        self
    }

    pub(crate) fn stdin(mut self, from: impl Into<Stdio>) -> Self {
        self.process.stdin(from);
        self
    }

    pub fn stdout(mut self, to: impl Into<Stdio>) -> Self {
        self.process.stdout(to);
        self
    }

    pub async fn run(self) -> Result<(), Error> {
        self.run_until(0, &CancellationToken::new()).await.map(drop)
    }

    /// Returns the exit code, if it is 0 or `also_good`.
    pub(crate) async fn run_until(self, also_good: i32, stop: &CancellationToken) -> Result<i32, Error> {
        let Self { process, name: command, deadline } = self;
        let program = process.as_std().get_program().display().to_string();
        let failed = |cause| Error::Io { program: program.clone(), cause };
        let (process, start) = (Process::spawn(process).map_err(failed)?, Instant::now());
        let interrupt = async { drop(tokio::time::timeout(deadline, stop.cancelled()).await) };
        let ended = process.wait(interrupt).await.map_err(failed)?;
        // The console reports a file that it cannot parse, and then answers without it.
        let is_misled = |stderr: &str| command == "console" && diagnostics::has_error(stderr);
        match ended.map(|(status, stderr)| (status.code(), stderr)) {
            Some((Some(code), stderr)) if (code == 0 || code == also_good) && !is_misled(&stderr) => Ok(code),
            Some((code, stderr)) if start.elapsed() < deadline => {
                let (cause, summary) = match code {
                    Some(_) => (Cause::of(&stderr), diagnostics::summarise(&stderr)),
                    None => (Cause::Killed, "a signal ended it, as happens when memory runs out".to_owned()),
                };
                Err(Error::Failed { command, cause, summary, stderr: stderr.into() })
            }
            _ => Err(Error::TimedOut { command, deadline }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_command_that_outlasts_its_deadline_is_stopped() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("plan"), "exec sleep 600").unwrap();
        let engine = Engine { program: "sh".into(), deadline: Duration::from_millis(50), tuning: &[] };
        let ended = engine.command("plan", dir.path(), dir.path()).run().await;
        assert!(matches!(ended, Err(Error::TimedOut { .. })), "{ended:?}");
    }

    #[tokio::test]
    async fn a_flag_that_the_engine_lacks_has_its_own_cause() {
        let dir = tempfile::tempdir().unwrap();
        for program in [Program::Terraform, Program::Tofu] {
            let ended =
                Command::local(program, "get", dir.path(), Duration::from_secs(60)).arg("-unheard-of").run().await;
            assert!(matches!(ended, Err(Error::Failed { cause: Cause::UnknownFlag, .. })), "{ended:?}");
        }
    }
}
