//! Runs the engine that is installed where the image is baked. Its output is for the user.

use std::io;
use std::path::Path;
use std::time::Duration;

use cellfence_engine::command::{Command, Error, Program};

/// For the engine and for the image's builder.
pub const DEADLINE: Duration = Duration::from_secs(15 * 60);

/// An `init` that installs providers through `plugin_cache`, and leaves the backend alone.
pub fn init(engine: Program, directory: &Path, plugin_cache: &Path) -> Command {
    let init = Command::local(engine, "init", directory, DEADLINE).args(["-backend=false", "-input=false"]);
    init.envs([("TF_PLUGIN_CACHE_DIR", plugin_cache)])
}

pub async fn run_aloud(command: Command) -> Result<(), Error> {
    command.stdout(io::stderr()).run().await.inspect_err(show_text)
}

pub fn show_text(error: &Error) {
    eprint!("{}", error.text().unwrap_or_default());
}
