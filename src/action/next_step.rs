//! The command that starts the next run, ready to paste.

use cellfence_core::Reason;
use cellfence_core::api::broker::{Mode, Outcome, Report, Request};

use crate::github::RepositoryName;
use crate::log;

const USUAL_FILE: &str = "fence.yml";

/// The workflow that this run belongs to.
pub(super) struct Workflow {
    pub repository: RepositoryName,
    /// Set on GitHub Enterprise.
    host: Option<String>,
    file: String,
}

impl Workflow {
    /// `workflow_ref` looks like `acme/infra/.github/workflows/fence.yml@refs/heads/main`.
    pub fn new(repository: RepositoryName, server_url: Option<&str>, workflow_ref: Option<&str>) -> Self {
        let host = server_url
            .and_then(|url| url.trim_end_matches('/').strip_prefix("https://"))
            .filter(|host| *host != "github.com");
        let file = workflow_ref.and_then(|text| text.split_once("/.github/workflows/")?.1.split('@').next());
        Self { repository, host: host.map(str::to_owned), file: file.unwrap_or(USUAL_FILE).to_owned() }
    }

    /// The line that runs `mode` after `report`, from the default branch.
    pub fn command(&self, mode: Mode, request: &Request, report: &Report) -> String {
        let Self { repository, host, file } = self;
        let repository = host.as_ref().map_or_else(|| repository.to_string(), |host| format!("{host}/{repository}"));
        let broker_commit = report.broker_commit.as_ref().filter(|_| report.reason == Reason::WrongCommit);
        let mut fields = vec![
            ("mode", mode.to_string()),
            ("cell", request.cell.to_string()),
            ("fence_commit", broker_commit.unwrap_or(&request.fence_commit).to_string()),
            ("confirm", mode.confirmation(&request.cell)),
        ];
        // The id makes sure that what is applied is the plan that was shown. Later, a successor may have another id.
        let attempt_id = match report.result {
            Outcome::Prepared => report.attempt.as_ref().map(|attempt| &attempt.id),
            _ if mode == request.mode && mode != Mode::Prepare && report.reason != Reason::AttemptMismatch => {
                request.attempt_id.as_ref()
            }
            _ => None,
        };
        fields.extend(attempt_id.map(|id| ("attempt_id", id.to_string())));
        let fields: String = fields.iter().map(|(name, value)| format!(" -f {name}={}", quoted(value))).collect();
        format!("gh workflow run {} --repo {}{fields}", quoted(file), quoted(&repository))
    }
}

fn quoted(word: &str) -> String {
    if word.chars().all(|it| it.is_ascii_alphanumeric() || "-_./:".contains(it)) {
        word.to_owned()
    } else {
        format!("'{}'", log::one_line(word).replace('\'', r"'\''"))
    }
}
