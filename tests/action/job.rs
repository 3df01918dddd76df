//! A workflow job: a checkout, the runner's variables and files, and the action's process.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::mock::{Mock, PROVIDER, SECRET};

pub struct Job {
    pub mock: Mock,
    pub commit: String,
    directory: TempDir,
    variables: BTreeMap<String, OsString>,
}

pub struct Ended {
    pub code: i32,
    pub outputs: BTreeMap<String, String>,
    pub summary: String,
    pub log: String,
}

impl Ended {
    /// `expected` is the exit code, `result`, `reason` and `next`, with a dash for an empty one.
    #[track_caller]
    pub fn is(&self, expected: &str) -> &Self {
        let output = |name: &str| self.outputs.get(name).filter(|it| !it.is_empty()).map_or("-", String::as_str);
        let found = format!("{} {} {} {}", self.code, output("result"), output("reason"), output("next"));
        assert_eq!(found, expected, "\n{}", self.log);
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.log.contains(text), "no {text:?} in\n{}", self.log);
        self
    }
}

pub fn git(directory: &Path, args: &[&str]) -> String {
    let mut git = Command::new("git");
    git.current_dir(directory)
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        for (field, value) in [("NAME", "author"), ("EMAIL", "author@example.com"), ("DATE", "2030-01-01T00:00:00Z")] {
            git.env(format!("GIT_{role}_{field}"), value);
        }
    }
    let output = git.args(args).output().unwrap();
    assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Job {
    /// A job whose `apply` ends `fenced`.
    pub fn new() -> Self {
        let mut job = Self {
            mock: Mock::start(),
            commit: String::new(),
            directory: tempfile::tempdir().unwrap(),
            variables: BTreeMap::new(),
        };
        fs::create_dir_all(job.path("repo/infra")).unwrap();
        git(&job.path("repo"), &["init", "--initial-branch=main"]);
        job.write("repo/.gitignore", "*.log\n");
        job.commit_all();
        job.write("repo/infra/production.tfvars", "relay_gce_fenced_cells = [\"cell-1\"]\n");
        job.commit_all();

        job.input("mode", "apply").input("cell", "cell-1").input("confirm", "fence cell-1");
        job.input("workload_identity_provider", PROVIDER)
            .input("service_account", "fence@acme.iam.gserviceaccount.com");
        job.input("github_token", format!("ghs-{SECRET}")).input("timeout", "90s");
        for (name, path) in
            [("GITHUB_WORKSPACE", "repo"), ("GITHUB_OUTPUT", "output"), ("GITHUB_STEP_SUMMARY", "summary")]
        {
            job.set(name, job.path(path));
        }
        job.set("PATH", std::env::var_os("PATH").unwrap())
            .set("GITHUB_ACTIONS", "true")
            .set("GITHUB_REPOSITORY", "acme/infra");
        job.set("GITHUB_WORKFLOW_REF", "acme/infra/.github/workflows/fence-cell.yml@refs/heads/main");
        job.set("ACTIONS_ID_TOKEN_REQUEST_TOKEN", format!("runner-{SECRET}"));
        job.use_services_at(&job.mock.url.clone());
        job
    }

    pub fn use_services_at(&mut self, url: &str) {
        for name in ["INPUT_BROKER_URL", "GITHUB_API_URL", "CELLFENCE_STS_URL", "CELLFENCE_IAM_CREDENTIALS_URL"] {
            self.set(name, url);
        }
        self.set("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{url}/oidc?api-version=2.0"));
    }

    /// Commits the work tree, and makes that the fence commit.
    pub fn commit_all(&mut self) {
        git(&self.path("repo"), &["add", "--all"]);
        git(&self.path("repo"), &["commit", "--message", "Fence"]);
        self.commit = git(&self.path("repo"), &["rev-parse", "HEAD"]);
        self.input("fence_commit", self.commit.clone());
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.directory.path().join(relative)
    }

    pub fn write(&self, relative: &str, text: &str) {
        fs::write(self.path(relative), text).unwrap();
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) -> &mut Self {
        self.variables.insert(name.to_owned(), value.into());
        self
    }

    pub fn input(&mut self, name: &str, value: impl Into<OsString>) -> &mut Self {
        self.set(&format!("INPUT_{}", name.to_uppercase()), value)
    }

    pub fn run(&self) -> Ended {
        self.finish(self.start())
    }

    pub fn start(&self) -> Child {
        self.write("output", "");
        self.write("summary", "");
        let log = File::create(self.path("log")).unwrap();
        let mut action = Command::new(env!("CARGO_BIN_EXE_cellfence"));
        action.env_clear().envs(&self.variables).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
    }

    pub fn finish(&self, mut action: Child) -> Ended {
        let deadline = Instant::now() + Duration::from_secs(120);
        while action.try_wait().unwrap().is_none() {
            if Instant::now() > deadline {
                action.kill().unwrap();
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let [outputs, summary, log] =
            ["output", "summary", "log"].map(|name| fs::read_to_string(self.path(name)).unwrap());
        for text in [&outputs, &summary, &log] {
            assert!(!text.contains(SECRET), "a token leaked:\n{text}");
        }
        let code = action.wait().unwrap().code().unwrap_or_else(|| panic!("the action was killed:\n{log}"));
        Ended { code, outputs: parse_outputs(&outputs), summary, log }
    }
}

/// Reads the file as the runner does.
fn parse_outputs(text: &str) -> BTreeMap<String, String> {
    let mut outputs = BTreeMap::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let (name, delimiter) = line.split_once("<<").unwrap();
        let value: Vec<_> = lines.by_ref().take_while(|line| *line != delimiter).collect();
        assert!(outputs.insert(name.to_owned(), value.join("\n")).is_none(), "{name} is set twice");
    }
    outputs
}
