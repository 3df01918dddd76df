//! Takes a draft to GitHub, or finds that an earlier run did.

use cellfence_client::retry::Failure;
use cellfence_core::Reason;
use cellfence_core::api::broker::{Outcome, Report};
use cellfence_github::{api::GitHub, proposal, review::Pull};

use super::{Change, Draft, Proposal, Request, Stop, joined};

pub(super) async fn publish(github: &GitHub, draft: Draft, request: &Request) -> Result<Proposal, Stop> {
    let Draft { title, description, branch, roles, branch_stem, current_stem, base, base_tree, files, .. } = draft;
    let repository = github.repository().await?;
    let default_branch = &repository.default_branch;
    let (is_on_default_branch, same, open) = tokio::try_join!(
        github.contains(default_branch, &base),
        github.pulls_under(&repository, &branch),
        github.open_pulls(&repository),
    )?;
    let elsewhere = |message: String| {
        Stop::refused(Reason::CheckoutElsewhere, message)
            .advise("Check out the newest commit of the default branch, then propose again.")
    };
    if !is_on_default_branch {
        return Err(elsewhere(format!("The checkout is at {base}, which is not on {default_branch}.")));
    }
    if let Some(pull) = same.iter().find(|pull| pull.is_open()) {
        return Ok(Proposal { roles, ..proposed(pull.clone(), "was open already") });
    }
    if let Some(pull) = same.iter().find(|pull| pull.merged_at.is_some()) {
        return Err(elsewhere(format!("The checkout is older than the merge of this very change, {}", pull.html_url)));
    }
    if let Some(pull) = open.iter().find(|pull| pull.head.branch.starts_with(&current_stem)) {
        let mut proposal = proposed(pull.clone(), "asks for this already");
        proposal.report.advice.push_str(" If what it says is out of date, close it and propose again.");
        return Ok(proposal);
    }
    // GitHub fills a pull request in from its one commit, should the link be too long to hold the description.
    let message = if request.is_from_workflow { format!("{title}\n\n{description}") } else { title.clone() };
    let branch = github.branch_for(&branch, &github.commit(&base, &base_tree, &files, &message).await?).await?;
    let mut proposal = match request.is_from_workflow {
        true => pushed(&branch, proposal::link(&repository, &branch, &title, &description)),
        false => proposed(github.open_pull(&repository, &branch, &title, &description).await?, "is open"),
    };
    proposal.roles = roles;
    let number = proposal.pull_request.as_ref().map(|pull| pull.number);
    for other in open.iter().filter(|other| Some(other.number) != number) {
        let fences = other.fences();
        let is_covered = request.change == Change::Fence && !fences.is_empty() && fences.is_subset(&request.cells);
        let note = if other.head.branch.starts_with(&branch_stem) || is_covered {
            let is_closed = number.is_some() && github.close_pull(other.number).await.is_ok();
            format!(
                "It replaces #{}, which {}.",
                other.number,
                if is_closed { "is now closed" } else { "you should close" }
            )
        } else if fences.is_empty() {
            continue;
        } else {
            format!(
                "#{} proposes {} and edits the same lines, so only one of the two will merge. Propose the other again \
                 afterwards, or propose all these cells together now.",
                other.number,
                joined(&fences)
            )
        };
        proposal.report.message += &format!("\n{note}");
    }
    Ok(proposal)
}

fn proposed(pull: Pull, state: &str) -> Proposal {
    let message = format!("Pull request #{} {state}: {}", pull.number, pull.html_url);
    let report = Report::new(Outcome::Proposed, Reason::PullRequestOpen, message);
    Proposal { report, roles: Vec::new(), link: Some(pull.html_url.clone()), pull_request: Some(pull) }
}

fn pushed(branch: &str, link: String) -> Proposal {
    let message = format!("The proposal is on the branch {branch}, and waits for you to open its pull request.");
    let mut report = Report::new(Outcome::Proposed, Reason::PullRequestOpen, message);
    report.advice.insert_str(0, "Follow the link, check the diff and open the pull request. ");
    Proposal { report, roles: Vec::new(), pull_request: None, link: Some(link) }
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Denied(why) => Self::refused(Reason::ProposalDenied, format!("GitHub refused: {why}")),
            Failure::Unknown { why, .. } => {
                Self::new(Outcome::Unfinished, Reason::GithubUnavailable, format!("GitHub did not answer: {why}"))
                    .advise("Propose again. That finishes what was begun, and opens no second pull request.")
            }
        }
    }
}
