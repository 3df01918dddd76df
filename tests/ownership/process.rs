//! A real process that can be paused and killed.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::eventually;

pub fn built(name: &str) -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_cellfence")).with_file_name(name)
}

/// `scripts/fault-run --against` sets the variable, to try another commit's director or agent.
pub fn built_unless(variable: &str, name: &str) -> PathBuf {
    std::env::var_os(variable).map_or_else(|| built(name), PathBuf::from)
}

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &mut Command, logs: &Path) -> Self {
        let name = Path::new(command.get_program()).file_name().unwrap().to_string_lossy();
        let log = logs.join(format!("{name}-{}.log", uuid::Uuid::new_v4().simple()));
        let file = File::create(&log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self { child: child.expect("a binary is missing; run scripts/test, which builds them all"), log }
    }

    /// The URL at which it says that it listens.
    pub async fn url(&mut self) -> String {
        eventually("a service listens", async || {
            let log = fs::read_to_string(&self.log).unwrap();
            assert!(self.child.try_wait().unwrap().is_none(), "it ended: {log}");
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find_map(|line| Some(format!("http://{}", line["address"].as_str()?)))
        })
        .await
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
