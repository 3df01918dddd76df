use std::process::ExitCode;

use cellfence::commands;
use clap::{CommandFactory, Parser};

/// Fence a GCE cell from a GitHub workflow. With no command, runs as the GitHub action.
#[derive(Parser)]
#[command(version, after_help = "Commands exit 0 for yes, 1 for no and 2 for input that they cannot read.")]
struct Cli {
    #[command(subcommand)]
    command: Option<commands::Command>,
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Some(command) => command.run(Cli::command),
        None => cellfence::action::main(),
    }
}
