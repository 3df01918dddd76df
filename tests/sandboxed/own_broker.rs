//! A broker that the test starts itself, to choose its settings and to keep its disk across a restart.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{
    harness::{Sandbox, binary, wait_until},
    probes::address,
};

pub type Variables = BTreeMap<String, String>;

/// A complete configuration in which every address is the sandbox's.
pub fn settings(sandbox: &Sandbox, disk: &Path) -> Variables {
    let variables_of = |program| serde_json::from_str::<Variables>(&sandbox.call("env", &[program])).unwrap();
    let (mut all, action) = (variables_of("broker"), variables_of("action"));
    let text = |path: &Path| path.to_str().unwrap().to_owned();
    let image = sandbox.dir.join("images").join(address(sandbox, "broker_commit"));
    let own = [
        ("CELLFENCE_LISTEN", "127.0.0.1:0".to_owned()),
        ("CELLFENCE_IMAGE_DIR", text(&image)),
        ("CELLFENCE_WORK_DIR", text(disk)),
        ("TMPDIR", text(disk)),
        ("TF_CLI_CONFIG_FILE", text(&sandbox.dir.join("terraformrc"))),
        ("CELLFENCE_BUCKET", address(sandbox, "broker_bucket")),
        ("CELLFENCE_COMPUTE_URL", address(sandbox, "compute")),
        ("CELLFENCE_STORAGE_URL", address(sandbox, "storage")),
        ("CELLFENCE_SECRETS_URL", address(sandbox, "accounts")),
        ("CELLFENCE_KMS_URL", address(sandbox, "kms")),
        ("CELLFENCE_EVIDENCE_KEY", address(sandbox, "evidence_key")),
        ("CELLFENCE_GOOGLE_JWKS_URL", format!("{}/oauth2/v3/certs", address(sandbox, "accounts"))),
        ("CELLFENCE_GITHUB_ISSUER", address(sandbox, "github")),
        ("CELLFENCE_GITHUB_REPOSITORY_ID", action["GITHUB_REPOSITORY_ID"].clone()),
        ("CELLFENCE_GITHUB_WORKFLOW_REF", action["GITHUB_WORKFLOW_REF"].clone()),
        ("CELLFENCE_GITHUB_ENVIRONMENT", "production".to_owned()),
        ("CELLFENCE_LEASE_TERM", "4s".to_owned()),
    ];
    all.extend(own.map(|(name, value)| (name.to_owned(), value)));
    all
}

/// Killed on drop, with the Terraform that it runs.
pub struct OwnBroker {
    child: Child,
    log: NamedTempFile,
    pub url: String,
}

impl OwnBroker {
    pub fn start(settings: &Variables) -> Self {
        assert!(settings["GCE_METADATA_HOST"].starts_with("127.0.0.1:"));
        let log = NamedTempFile::new().unwrap();
        let output = || File::options().append(true).open(log.path()).unwrap();
        let mut command = Command::new(binary("cellfence-broker"));
        command.env_clear().envs(settings).stdin(Stdio::null()).stdout(output()).stderr(output());
        let mut broker = Self { child: command.spawn().unwrap(), log, url: String::new() };
        wait_until("the broker listens", || broker.address().is_some());
        broker.url = format!("http://{}", broker.address().unwrap());
        broker
    }

    fn address(&self) -> Option<String> {
        let log = self.log();
        let mut entries = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Some(entries.find(|entry| entry["message"] == "listening")?["address"].as_str()?.to_owned())
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    /// The action's input that leads here.
    pub fn input(&self) -> String {
        format!("broker_url={}", self.url)
    }

    pub fn terminate(&mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        wait_until("the broker has ended", || self.child.try_wait().unwrap().is_some());
    }

    /// Ends it as the loss of its container would: no process gets to clean up.
    pub fn kill(&mut self) {
        if self.child.try_wait().unwrap().is_some() {
            return;
        }
        kill_process(Pid::from_child(&self.child), Signal::STOP).unwrap();
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).into_iter().flatten().flatten();
        let children: String =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        for terraform in children.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
            let _ = kill_process_group(terraform, Signal::KILL);
        }
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Drop for OwnBroker {
    fn drop(&mut self) {
        self.kill();
    }
}
