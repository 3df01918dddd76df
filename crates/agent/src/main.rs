use std::process::ExitCode;

use clap::Parser;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let ended = cellfence_agent::run(cellfence_agent::Args::parse()).await;
    ended.inspect_err(|error| eprintln!("error: {error:#}")).unwrap_or(ExitCode::from(2))
}
