//! The commands. Each exits 0 for yes, 1 for no and 2 for input that it cannot read.

mod claims;
pub mod doctor;
mod evidence_verify;
mod explain;
mod fence_set;
mod github_access;
mod init;
mod plan_check;
mod plan_guard;
mod policy_decide;
pub mod propose;
pub mod status;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use cellfence_formats::plan;
use cellfence_process::{completions, log};
use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Show every cell, whether it could be fenced now, and the next step. Exit 1 if a fence is broken
    Status(status::cli::Args),
    /// Work with the signed record of an attempt
    #[command(subcommand)]
    Evidence(EvidenceCommand),
    /// Write cellfence.toml, the workflows and the control root for a Terraform root, then run `doctor`
    Init(init::cli::Args),
    /// Find what in a checkout could stop a fence. Needs no credentials, state or cloud
    Doctor(doctor::cli::Args),
    /// Judge the output of `terraform show -json PLANFILE`
    #[command(subcommand)]
    Plan(PlanCommand),
    /// Print the fence set in a .tfvars or .tfvars.json file, sorted, one id a line
    FenceSet(fence_set::Args),
    /// Open the pull request that fences cells, or brings them back
    Propose(propose::cli::Args),
    /// Say in Markdown which fences and restores a change will allow
    Explain(explain::Args),
    /// Ask what a workspace's policy allows
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Work with TFWorkspaceClaim files
    #[command(subcommand)]
    Claims(ClaimsCommand),
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum EvidenceCommand {
    /// Check its signature, and what it is about. Needs no network
    Verify(evidence_verify::Args),
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Print what an operation comes to: apply, destroy, plan, plan-destroy, nothing or refused
    Decide(policy_decide::Args),
}

#[derive(Subcommand)]
pub enum ClaimsCommand {
    /// Validate claims, and name the file, line, cause and fix of every mistake
    Check(claims::check::Args),
    /// Say in Markdown what the work tree does to each workspace, destruction first. Needs no credentials
    Diff(claims::diff::Args),
    /// Print a claim's next sync times, in UTC
    Next(claims::NextArgs),
}

#[derive(Subcommand)]
pub enum PlanCommand {
    /// Is this plan exactly a fence of one group?
    Check(plan_check::Args),
    /// For ordinary pipelines: fail if a group goes to or from size zero, or a running cell is deleted
    Guard(plan_guard::Args),
}

/// How a command ends that could read its input: with exit code 0 or 1.
pub(crate) enum Exit {
    Yes,
    No,
}

impl Command {
    /// `cli` describes the whole command line, for completions.
    pub fn run(self, cli: fn() -> clap::Command) -> ExitCode {
        let exit = match self {
            Self::Status(args) => status::cli::run(&args),
            Self::Evidence(EvidenceCommand::Verify(args)) => evidence_verify::run(&args),
            Self::Completions { shell } => completions::print(shell, cli(), "cellfence").map(|()| Exit::Yes),
            Self::Init(args) => init::cli::run(&args),
            Self::Doctor(args) => doctor::cli::run(&args),
            Self::Plan(PlanCommand::Check(args)) => plan_check::run(&args),
            Self::Plan(PlanCommand::Guard(args)) => plan_guard::run(&args),
            Self::FenceSet(args) => fence_set::run(&args),
            Self::Propose(args) => propose::cli::run(&args),
            Self::Explain(args) => explain::run(&args),
            Self::Policy(PolicyCommand::Decide(args)) => policy_decide::run(&args),
            Self::Claims(ClaimsCommand::Check(args)) => claims::check::run(&args),
            Self::Claims(ClaimsCommand::Diff(args)) => claims::diff::run(&args),
            Self::Claims(ClaimsCommand::Next(args)) => claims::next(&args),
        };
        match exit {
            Ok(Exit::Yes) => ExitCode::SUCCESS,
            Ok(Exit::No) => ExitCode::from(1),
            Err(error) => {
                log::note(&format!("error: {error:#}"));
                ExitCode::from(2)
            }
        }
    }
}

/// A file named on the command line; `-` is standard input.
#[derive(Clone, derive_more::From)]
#[from(std::ffi::OsString)]
struct Input(PathBuf);

impl Input {
    fn is_stdin(&self) -> bool {
        self.0 == Path::new("-")
    }

    fn name(&self) -> String {
        if self.is_stdin() { "standard input".to_owned() } else { self.0.display().to_string() }
    }

    fn open(&self) -> anyhow::Result<Box<dyn Read>> {
        if self.is_stdin() {
            return Ok(Box::new(io::stdin().lock()));
        }
        Ok(Box::new(File::open(&self.0).with_context(|| format!("cannot open {}", self.name()))?))
    }

    /// One byte more than `limit`, so that the reader can tell that there were too many.
    fn bytes(&self, limit: usize) -> anyhow::Result<Vec<u8>> {
        cellfence_formats::file::read_from(self.open()?, limit).with_context(|| format!("cannot read {}", self.name()))
    }

    fn read_plan_with<T>(&self, read: fn(Box<dyn Read>) -> Result<T, plan::Error>) -> anyhow::Result<T> {
        // A file tells its size, which saves reading up to the limit.
        let is_too_large = !self.is_stdin() && self.0.metadata().is_ok_and(|it| it.len() >= plan::MAX_BYTES);
        let plan = if is_too_large { Err(plan::Error::TooLarge) } else { read(self.open()?) };
        plan.with_context(|| self.name())
    }
}

pub(crate) fn word(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "-_.".contains(it));
    is_plain.then(|| text.to_owned()).ok_or("it may hold only letters, digits, '-', '_' and '.'")
}

pub(crate) fn email(text: &str) -> Result<String, &'static str> {
    let (name, domain) = text.split_once('@').unwrap_or_default();
    word(&name.replace('+', "")).and(word(domain)).map(|_| text.to_owned()).or(Err("not an email address"))
}
