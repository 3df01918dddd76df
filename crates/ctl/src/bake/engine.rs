//! Terraform or OpenTofu, as it is installed where the image is baked.

use std::path::Path;
use std::process::Stdio;

use anyhow::Result;
use clap::ValueEnum;
use tokio::process::Command;

use super::program;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Engine {
    Terraform,
    Tofu,
}

impl Engine {
    pub fn program(self) -> &'static str {
        self.into()
    }

    pub fn is_installed(self) -> bool {
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).any(|directory| directory.join(self.program()).is_file())
    }

    /// The rest of the environment stays, since it holds the mirrors and the credentials for private registries.
    pub fn command(self, name: &str, directory: &Path) -> Command {
        let mut command = Command::new(self.program());
        for variable in ["TF_DATA_DIR", "TF_WORKSPACE", "TF_CLI_ARGS", &format!("TF_CLI_ARGS_{name}")] {
            command.env_remove(variable);
        }
        command.env("CHECKPOINT_DISABLE", "1").env("GIT_TERMINAL_PROMPT", "0");
        command.args([name, "-no-color"]).current_dir(directory);
        command
    }

    /// Terraform before 1.15 rejects the flag, and has no use for it.
    pub async fn get_takes_var_files(self, directory: &Path) -> Result<bool> {
        let mut get = self.command("get", directory);
        let help = program::output(get.arg("-help").stdout(Stdio::piped()).stderr(Stdio::piped()), "--engine").await?;
        Ok(String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).contains("-var-file"))
    }
}
