//! Joining a service: the operator's commands, the example router and the agent, against the real director.

mod agent;
mod operator;
mod router;

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{
    harness::{Sandbox, binary, wait_until},
    leaks,
    own_broker::Variables,
    probes::address,
};

/// What a machine that runs as `identity` has. Its metadata server is the sandbox's.
pub fn machine(sandbox: &Sandbox, identity: &str) -> Variables {
    let variables: Variables = serde_json::from_str(&sandbox.call("env", &[identity])).unwrap();
    assert!(variables["GCE_METADATA_HOST"].starts_with("127.0.0.1:"));
    variables
}

/// `cellfence-ctl` with these variables and no others.
#[derive(Clone)]
pub struct Ctl(pub Variables);

pub struct Said {
    exit_code: i32,
    pub out: String,
    all: String,
}

impl Ctl {
    pub fn with_token(url: &str, token: &str) -> Self {
        // Nothing listens on port 0, so a command that asked for metadata by mistake would fail on this machine.
        let variables =
            [("CELLFENCE_DIRECTOR_URL", url), ("CELLFENCE_ID_TOKEN", token), ("GCE_METADATA_HOST", "127.0.0.1:0")];
        Self(variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into())
    }

    pub fn of(sandbox: &Sandbox, identity: &str) -> Self {
        let url = address(sandbox, "director");
        Self::with_token(&url, &sandbox.call("token", &[identity, "--audience", &url]))
    }

    pub fn set(&self, name: &str, value: &str) -> Self {
        let mut changed = self.clone();
        changed.0.insert(name.to_owned(), value.to_owned());
        changed
    }

    /// `line` is split at spaces.
    pub fn run(&self, line: &str) -> Said {
        self.run_program("cellfence-ctl", line)
    }

    pub fn run_program(&self, program: &str, line: &str) -> Said {
        let mut command = Command::new(binary(program));
        let output = command.env_clear().envs(&self.0).args(line.split(' ')).output().unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let all = format!("$ {program} {line}\n{out}{errors}");
        leaks::assert_clean("the output", &all);
        Said { exit_code: output.status.code().unwrap(), out, all }
    }

    /// One entry of `cells --json`.
    pub fn cell(&self, cell: &str) -> Value {
        let cells: Vec<Value> = serde_json::from_str(&self.run("cells --json").exits(0).out).unwrap();
        cells.into_iter().find(|it| it["cell"] == cell).unwrap()
    }

    pub fn wait_for(&self, cell: &str, expected: &Value) {
        wait_until(&format!("{cell} has {expected}"), || has(&self.cell(cell), expected));
    }
}

fn has(object: &Value, expected: &Value) -> bool {
    expected.as_object().unwrap().iter().all(|(key, value)| object.get(key) == Some(value))
}

impl Said {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.exit_code, code, "{}", self.all);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.all.contains(text), "{text:?} is not in\n{}", self.all);
        self
    }
}

/// A program that logs JSON lines. Killed on drop.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

impl Daemon {
    pub fn start(program: &Path, arguments: &[&str], variables: &Variables) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || File::options().append(true).open(log.path()).unwrap();
        let mut command = Command::new(program);
        command.env_clear().envs(variables).env("CELLFENCE_LISTEN", "127.0.0.1:0").args(arguments);
        Self { child: command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn().unwrap(), log }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    pub fn url(&self) -> String {
        let address = || {
            let log = self.log();
            let mut entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            Some(entries.find(|entry| entry["message"] == "listening")?["address"].as_str()?.to_owned())
        };
        wait_until("the program listens", || address().is_some());
        format!("http://{}", address().unwrap())
    }

    pub fn terminate(&mut self) -> ExitStatus {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        wait_until("the program has ended", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}
