//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use crate::containers::Images;
use crate::faults::Fault;
use crate::names::{Cell, Identity, workflow_ref};
use crate::traffic::Trap;

/// Rehearse fences on this machine. The action, broker, director, Terraform and its provider are real; Google Cloud
/// and GitHub are stand-ins on loopback.
#[derive(Parser)]
#[command(name = "cellfence-sandbox", version)]
pub enum Cli {
    /// Start a sandbox in a new or empty directory, and return when it is ready
    Up {
        dir: PathBuf,
        #[command(flatten)]
        settings: Settings,
    },
    /// Run the action as a runner would, and exit with its code
    Run(Run),
    /// Run Terraform in the root as an ordinary pipeline would: as admin, and not through the broker. With an adopted
    /// state it does not refresh
    Terraform {
        dir: PathBuf,
        /// Such as: apply -auto-approve -var-file=production.tfvars
        #[arg(last = true, required = true)]
        args: Vec<OsString>,
    },
    #[command(hide = true)]
    Supervise { dir: PathBuf },
    #[command(flatten)]
    Send(Command),
}

#[derive(Args)]
pub struct Run {
    pub dir: PathBuf,
    pub mode: String,
    /// For the modes that are about one cell
    #[arg(default_value = "", hide_default_value = true)]
    pub cell: String,
    /// The workflow that the job belongs to [default: the mode's own]
    #[arg(long)]
    pub workflow: Option<Workflow>,
    /// Override an input
    #[arg(long = "input", value_name = "NAME=VALUE", value_parser = input)]
    pub inputs: Vec<(String, String)>,
    /// Re-run the workflow run with this id, which the first line of its log gives
    #[arg(long, value_name = "RUN_ID")]
    pub rerun: Option<u64>,
    /// Where outputs.json, summary.md and log go [default: DIR/last]
    #[arg(long, value_name = "DIR2")]
    pub out: Option<PathBuf>,
}

/// What the supervisor of the sandbox in `dir` carries out.
#[derive(Subcommand, Serialize, Deserialize)]
pub enum Command {
    /// Cause a fault. Faults can be combined
    Fault {
        #[arg(required_unless_present = "list")]
        dir: Option<PathBuf>,
        #[arg(required_unless_present_any = ["list", "clear"])]
        name: Option<Fault>,
        /// [default: the first cell of the incident]
        cell: Option<Cell>,
        /// Name the faults
        #[arg(long, conflicts_with_all = ["name", "clear"])]
        list: bool,
        /// End every lasting fault, and remove faults and traps that have not fired
        #[arg(long, conflicts_with = "name")]
        clear: bool,
    },
    /// Print the truth as the stand-ins and the director hold it, as JSON
    Inspect { dir: PathBuf },
    /// Stop the sandbox and every process that it started. Its files stay
    Down { dir: PathBuf },
    /// Print, as JSON numbered from 1, the brokers' requests that change the director, a bucket or Compute
    ///
    /// Lease renewals and throttled writes are left out, so that every run has the same ones.
    Requests {
        dir: PathBuf,
        /// Then start the numbering again
        #[arg(long)]
        reset: bool,
    },
    /// Make something go wrong at one request by a broker
    Trap {
        dir: PathBuf,
        #[command(flatten)]
        trap: Trap,
    },
    /// Continue every broker that a freeze-before trap stopped, and deliver its held request
    Thaw { dir: PathBuf },
    /// Set how long calls and operations take, and from now on list the calls in DIR/logs/calls.log
    Pace {
        dir: PathBuf,
        #[command(flatten)]
        tempo: Tempo,
    },
    /// Print when the last machine went and when state was last written, as JSON
    Moments { dir: PathBuf },
    /// Put the groups, their machines and Terraform state back as `up` left them. The director forgets nothing
    Rewind { dir: PathBuf },
    /// Print an access token, or with --audience an ID token
    Token {
        dir: PathBuf,
        /// admin, requester, observer, monitor, broker, director, operator, operator-2, a cell, or github for the workflow's
        /// OIDC token
        identity: String,
        #[arg(long, value_name = "URL", required_if_eq("identity", "github"))]
        audience: Option<String>,
    },
    /// Print the sandbox's addresses, names and process ids, as JSON
    Urls { dir: PathBuf },
    /// Print the permissions that each identity used, left unused and was denied, as JSON
    Access { dir: PathBuf },
    /// Print the variables with which an identity's program runs, as JSON
    Env {
        dir: PathBuf,
        /// action, action:WORKFLOW, pipeline, operator, operator-2, monitor or a cell
        #[arg(value_parser = program)]
        program: Program,
    },
    /// Merge DIR/repo's working changes as an approved, squashed pull request, deploy as the workflows would, print the commit
    Commit {
        dir: PathBuf,
        /// Leave the brokers at their commit
        #[arg(long)]
        no_deploy: bool,
        /// Merge it with no approval
        #[arg(long)]
        unapproved: bool,
    },
    /// Approve and squash the open pull request, check it out in DIR/repo, deploy as the workflows would, print the commit
    Merge {
        dir: PathBuf,
        /// Which pull request [default: the newest]
        number: Option<usize>,
        /// Leave the brokers at their commit
        #[arg(long)]
        no_deploy: bool,
    },
    /// Print the open pull requests with their descriptions and comments, as JSON
    Pulls { dir: PathBuf },
    /// Restart the brokers at the newest merged commit, and print it
    Deploy {
        dir: PathBuf,
        #[command(flatten)]
        images: Images,
    },
}

#[derive(Args, Clone, Serialize, Deserialize)]
pub struct Settings {
    /// How many cells. Those after the third are healthy
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(3..=1000))]
    pub cells: u16,
    /// The program, found on PATH, that plans and applies
    #[arg(long, default_value = "terraform", value_parser = ["terraform", "tofu"])]
    pub engine: String,
    /// A Postgres database for this sandbox alone, created if it is missing [default: SQLite in DIR]
    #[arg(long, value_name = "URL")]
    pub database: Option<String>,
    /// The management policy in cellfence.toml
    #[arg(long, value_name = "P", default_value = "apply")]
    pub policy: String,
    /// How many broker instances
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=16))]
    pub brokers: u8,
    /// How many director instances
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=16))]
    pub directors: u8,
    /// No incident: every cell is healthy and working, and the fence set is empty
    #[arg(long)]
    pub busy: bool,
    /// How many workspaces run side by side
    #[arg(long, value_name = "N")]
    pub parallelism: Option<u8>,
    /// Give the example regional groups
    #[arg(long, conflicts_with = "adopt")]
    pub regional: bool,
    /// Give the example `proof = "compute"`, and run no agent
    #[arg(long, conflicts_with = "adopt")]
    pub agentless: bool,
    /// Start from a copy of these files instead of the example. They need a cellfence.toml. Without --state they also
    /// need a root in infra/ that makes the groups, hosts and URL map that the example does
    #[arg(long, value_name = "CHECKOUT", value_parser = directory)]
    pub adopt: Option<PathBuf>,
    /// The adopted root's state, from `terraform state pull`, or - for standard input. The cloud is built from it, and
    /// the root is never applied
    #[arg(long, value_name = "FILE", requires = "adopt", conflicts_with_all = ["cells", "policy"])]
    pub state: Option<PathBuf>,
    /// Shrink the waits: staleness to 3 s, the lease's term to 4 s, operations to under a second
    #[arg(long)]
    pub fast: bool,
    /// The director's CELLFENCE_PERMIT_TERM [default: the staleness window]
    #[arg(long, value_name = "DURATION")]
    pub permit_term: Option<String>,
    /// The director's CELLFENCE_FAILOVER. With `permit`, the cells are supervised and confirm their keys
    #[arg(long, value_name = "HOW", default_value = "manual", value_parser = ["manual", "permit"])]
    pub failover: String,
    /// The broker's CELLFENCE_WATCH_INTERVAL [default: 60s, or 10s with --fast]
    #[arg(long, value_name = "DURATION")]
    pub watch_interval: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Workflow {
    /// Started by hand, in the protected environment
    Fence,
    /// Started by a schedule, in no environment
    Doctor,
    /// Started by a schedule, for reconcile and sync
    Workspaces,
    /// Started by a push
    DeployBroker,
    /// Started by a push, for pause
    DeployWorkspaces,
    /// status.yml, started by hand, in no environment
    Status,
    /// status.yml, started by its schedule
    Watch,
    /// Started by hand, in no environment. Its token may write to the repository
    Propose,
}

impl Workflow {
    /// As the `workflow_ref` claim has it.
    pub fn reference(self) -> String {
        workflow_ref(&if self == Self::Watch { Self::Status } else { self }.to_string())
    }

    pub fn event(self) -> &'static str {
        match self {
            Self::Fence | Self::Status | Self::Propose => "workflow_dispatch",
            Self::Doctor | Self::Workspaces | Self::Watch => "schedule",
            Self::DeployBroker | Self::DeployWorkspaces => "push",
        }
    }

    /// The Google account that it may act as.
    pub fn account(self) -> Identity {
        match self {
            Self::Fence => Identity::Requester,
            Self::Doctor => Identity::Doctor,
            Self::Status | Self::Watch | Self::Propose => Identity::Observer,
            Self::Workspaces => Identity::Reconciler,
            Self::DeployBroker | Self::DeployWorkspaces => Identity::Deployer,
        }
    }
}

fn directory(text: &str) -> Result<PathBuf, String> {
    std::fs::canonicalize(text).map_err(|error| error.to_string())
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Program {
    Action(Workflow),
    Pipeline,
    RunAs(Identity),
}

fn program(text: &str) -> Result<Program, String> {
    match text.strip_prefix("action:") {
        Some(workflow) => Workflow::from_str(workflow, false).map(Program::Action),
        None if text == "action" => Ok(Program::Action(Workflow::Fence)),
        None if text == "pipeline" => Ok(Program::Pipeline),
        None => text.parse().map(Program::RunAs),
    }
}

fn input(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, such as timeout=5m")?;
    Ok((name.into(), value.into()))
}

#[derive(Args, Clone, Copy, Serialize, Deserialize)]
pub struct Tempo {
    /// Added to every call of a stand-in, half on the way there and half on the way back
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    pub latency: Duration,
    /// How long an operation takes, also for the ordinary pipeline
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    pub operation: Duration,
    /// How long a machine outlasts the operation that deletes it
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    pub deletion: Duration,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let span = text.parse::<SignedDuration>().ok().filter(|span| span.as_secs() <= 600);
    span.and_then(|span| span.try_into().ok()).ok_or("expected a time of up to 10m, such as 50ms or 2s")
}
