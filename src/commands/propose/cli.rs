//! `cellfence propose`

use std::path::PathBuf;

use anyhow::bail;
use cellfence_core::CellId;
use cellfence_core::api::broker::{Next, Outcome, Report};
use cellfence_github::next_step::{Subject, Workflows};
use cellfence_process::log;
use cellfence_process::settings::variable;

use crate::commands::Exit;
use crate::commands::github_access::Access;
use crate::commands::propose::{self, Change, Choice, Draft, FenceRole, Proposal, Request};
use crate::commands::status;

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    change: Change,
    #[arg(value_name = "CELL", required_if_eq_any = [("change", "fence"), ("change", "unfence")])]
    cells: Vec<CellId>,
    /// Why, for the reviewer
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// source or failed_target, for every CELL [default: source if healthy, failed_target if silent]
    #[arg(long)]
    role: Option<FenceRole>,
    /// The cells that take the work [default: the present ones if they are fit, else those with the most room]
    #[arg(long, value_name = "CELL,...", value_delimiter = ',')]
    replacement: Vec<CellId>,
    /// With `fence`: cells that the same pull request takes out of the fence set
    #[arg(long, value_name = "CELL,...", value_delimiter = ',')]
    unfence: Vec<CellId>,
    /// Print the pull request, and ask nothing of GitHub
    #[arg(long)]
    dry_run: bool,
    /// A checkout of the default branch. It is only read
    #[arg(long, value_name = "DIR", default_value = ".")]
    checkout: PathBuf,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    source: status::Source,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(args: &Args) -> anyhow::Result<Exit> {
    let status = status(args).await;
    let fleet = status.as_ref().and_then(Report::fleet);
    let request = Request {
        change: args.change,
        cells: args.cells.iter().cloned().collect(),
        unfenced: args.unfence.iter().cloned().collect(),
        reason: args.reason.clone(),
        role: args.role,
        replacements: args.replacement.iter().cloned().collect(),
        is_from_workflow: variable("GITHUB_ACTIONS").is_some(),
        deployed: status.as_ref().and_then(|report| report.broker_commit.clone()),
    };
    if args.dry_run {
        return match Draft::new(&args.checkout, &request, fleet, Vec::new()).await {
            Ok(draft) => Ok(show(&draft)),
            Err(stop) => conclude(&stop.into(), &request),
        };
    }
    let github = args.access.connect(&args.checkout).await?;
    conclude(&propose::propose(&github, &args.checkout, &request, fleet).await, &request)
}

async fn status(args: &Args) -> Option<Report> {
    let report = args.source.read(None).await;
    report.inspect_err(|error| log::note(&format!("warning: going on without status: {error:#}"))).ok()
}

fn show(draft: &Draft) -> Exit {
    log::line(&format!("Title: {}", draft.title));
    log::line(&format!("Branch: {}", draft.branch));
    draft.files.iter().for_each(|file| log::line(&format!("Changes: {}", file.path)));
    log::line("");
    draft.description.lines().for_each(log::line);
    Exit::Yes
}

fn conclude(Proposal { report, roles, link, .. }: &Proposal, request: &Request) -> anyhow::Result<Exit> {
    match report.result {
        Outcome::Proposed | Outcome::Observed => {}
        Outcome::Invalid => bail!("{}: {}", report.reason, report.message),
        result => {
            log::note(&format!("{}: {}: {}", result.as_str(), report.reason, report.message));
            log::note(&format!("Next: {}", report.advice));
            return Ok(Exit::No);
        }
    }
    report.message.lines().for_each(log::line);
    link.iter().filter(|_| request.is_from_workflow).for_each(|link| log::line(link));
    roles.iter().for_each(|Choice { cell, role, why }| log::line(&format!("  {role} = {cell}: {why}")));
    log::line(&format!("Next: {}", report.advice));
    if let (Some(next @ Next::Run(_)), Some(_)) = (report.next, link) {
        let subject = Subject { cells: request.cells.iter().collect(), ..Subject::default() };
        Workflows::default().command(next, &subject).iter().for_each(|command| log::line(&format!("  {command}")));
    }
    Ok(Exit::Yes)
}
