//! Opens the pull request that fences cells or brings them back, and explains one to its reviewer.

pub(super) mod cli;
mod description;
mod draft;
mod existence;
mod explain;
mod literal;
mod open;
mod publish;
mod ratify;
mod roles;

use std::collections::BTreeSet;
use std::path::Path;

use cellfence_core::api::broker::{Mode, Next, Outcome, Report};
use cellfence_core::api::fleet::Fleet;
use cellfence_core::{CellId, Commit, Reason};
use cellfence_github::{api::GitHub, review::Pull};
use strum::{Display, EnumString, IntoStaticStr};

pub use self::draft::Draft;
pub use self::explain::{Explanation, explain};
pub(crate) use self::open::{add_open_proposal, add_unmerged_proposal};
pub(crate) use self::ratify::add_unreviewed;
pub use self::roles::Choice;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub change: Change,
    pub cells: BTreeSet<CellId>,
    /// Cells that the same pull request as a fence takes out of the fence set.
    pub unfenced: BTreeSet<CellId>,
    /// Why, in the proposer's words.
    pub reason: Option<String>,
    /// For all of `cells`, in place of what status suggests.
    pub role: Option<FenceRole>,
    /// The cells that share the work.
    pub replacements: BTreeSet<CellId>,
    /// A workflow only pushes the branch. Whoever follows its link opens the pull request, and so is its author.
    pub is_from_workflow: bool,
    /// The broker's commit. The unreviewed commits after it are ratified too, or the merge would deploy nothing.
    pub deployed: Option<Commit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Display, EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Change {
    /// Add the cells to the fence set, and give them roles
    Fence,
    /// Take the cells out of the fence set and [incident]
    Unfence,
    /// Only have the commits reviewed that landed without a review
    Ratify,
}

/// As text, its key in `[incident]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
#[strum(parse_err_ty = String, parse_err_fn = no_role)]
pub enum FenceRole {
    Source,
    #[strum(to_string = "failed_target", serialize = "failed-target")]
    FailedTarget,
}

#[derive(Clone, Debug)]
pub struct Proposal {
    /// Its texts are plain, and may quote GitHub. Its `next` of `fence` or `restore` is for after the merge.
    pub report: Report,
    /// The roles that the pull request gives. Empty if it is an earlier one, whose roles may differ.
    pub roles: Vec<Choice>,
    pub pull_request: Option<Pull>,
    /// Of that pull request, or of the page that opens it.
    pub link: Option<String>,
}

/// Makes one commit on a new branch, on top of the checkout's `HEAD`, and opens its pull request or links to that.
///
/// `fleet` is what status shows, if anything. The checkout is only read. A repeat gives the same pull request.
pub async fn propose(github: &GitHub, checkout: &Path, request: &Request, fleet: Option<&Fleet>) -> Proposal {
    let proposal = async {
        let ratified = ratify::find(github, checkout, request).await?;
        publish::publish(github, Draft::new(checkout, request, fleet, ratified).await?, request).await
    };
    let mut proposal = proposal.await.unwrap_or_else(Proposal::from);
    proposal.report.next = match (proposal.report.result, request.change) {
        (Outcome::Proposed, Change::Fence) => Some(Next::Run(Mode::Fence)),
        (Outcome::Proposed, Change::Unfence) => Some(Next::Run(Mode::Restore)),
        (Outcome::Unfinished, _) => Some(Next::Propose),
        (Outcome::Observed, _) => Some(Next::Status),
        _ => None,
    };
    if let Some(Next::Run(mode)) = proposal.report.next {
        let then = format!("run `{mode}`");
        proposal.report.advice = proposal.report.advice.replace("take the step that its description names", &then);
    }
    if let Some(note) = fleet.and_then(|fleet| description::left_out(request, fleet)) {
        proposal.report.message += &format!("\n{note}");
    }
    proposal.report.unserved = fleet.iter().flat_map(|fleet| &fleet.cells).map(|view| view.unserved).sum();
    proposal
}

/// Why there is no pull request.
#[derive(Debug)]
pub struct Stop(Box<Report>);

impl From<Stop> for Proposal {
    fn from(Stop(report): Stop) -> Self {
        Self { report: *report, roles: Vec::new(), pull_request: None, link: None }
    }
}

impl Stop {
    fn new(outcome: Outcome, reason: Reason, message: impl Into<String>) -> Self {
        Self(Box::new(Report::new(outcome, reason, message)))
    }

    fn refused(reason: Reason, message: impl Into<String>) -> Self {
        Self::new(Outcome::Refused, reason, message)
    }

    /// For a reason whose usual advice is about a fence that is merged already.
    fn advise(mut self, advice: &str) -> Self {
        advice.clone_into(&mut self.0.advice);
        self
    }
}

fn no_role(_: &str) -> String {
    "not source or failed_target".to_owned()
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
