//! Shell completions.

use std::io::{self, Write};

use anyhow::Context;
use clap_complete::Shell;

pub fn print(shell: Shell, mut command: clap::Command, name: &str) -> anyhow::Result<()> {
    // Writing straight to a closed pipe would panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, name, &mut script);
    io::stdout().write_all(&script).context("cannot print the script")
}
