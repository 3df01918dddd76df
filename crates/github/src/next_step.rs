//! The command that starts the next run, ready to paste.

use cellfence_core::api::broker::{Mode, Next};
use cellfence_core::{AttemptId, CellId, Commit};
use cellfence_process::log;

use crate::api::RepositoryName;

const FENCE_FILE: &str = "fence.yml";

/// Where the next run is started.
#[derive(Default)]
pub struct Workflows {
    /// As `gh` takes it: with its host on GitHub Enterprise.
    repository: Option<String>,
    /// Set if this run belongs to the fence workflow, whatever that is called.
    fence_file: Option<String>,
}

/// What the next run is about.
#[derive(Clone, Default)]
pub struct Subject<'a> {
    /// A step that takes one cell gets the first.
    pub cells: Vec<&'a CellId>,
    /// `None` leaves it to the run, which takes the newest.
    pub commit: Option<&'a Commit>,
    pub attempt_id: Option<&'a AttemptId>,
    /// A proposal should bring the cells back.
    pub unfence: bool,
    /// The run that this one carries on was forced.
    pub force: bool,
}

impl Subject<'_> {
    fn cells(&self, next: Next) -> Option<String> {
        let takes_several = next == Next::Propose || matches!(next, Next::Run(mode) if mode.takes_several_cells());
        let cells = self.cells.iter().take(if takes_several { usize::MAX } else { 1 });
        cells.map(ToString::to_string).reduce(|all, cell| format!("{all} {cell}"))
    }
}

impl Workflows {
    /// `fence_ref` looks like `acme/infra/.github/workflows/fence.yml@refs/heads/main`.
    pub fn new(repository: &RepositoryName, server_url: Option<&str>, fence_ref: Option<&str>) -> Self {
        let host = server_url
            .and_then(|url| url.trim_end_matches('/').strip_prefix("https://"))
            .filter(|host| *host != "github.com");
        let file = fence_ref.and_then(|text| text.split_once("/.github/workflows/")?.1.split('@').next());
        Self {
            repository: Some(host.map_or_else(|| repository.to_string(), |host| format!("{host}/{repository}"))),
            fence_file: file.map(str::to_owned),
        }
    }

    /// `None` if the mode needs a cell that is not known.
    pub fn command(&self, next: Next, subject: &Subject) -> Option<String> {
        let repository = self.repository.as_ref().map(|name| format!(" --repo {}", quoted(name))).unwrap_or_default();
        let cells = subject.cells(next);
        let cell = cells.as_ref().map(|cells| format!(" -f cell={}", quoted(cells)));
        let change = if subject.unfence { "unfence" } else { "fence" };
        let (file, fields) = match next {
            Next::Status => ("status.yml", cell.unwrap_or_default()),
            Next::Propose if cell.is_none() => ("propose.yml", " -f change=ratify".to_owned()),
            Next::Propose => ("propose.yml", format!(" -f change={change}{}", cell?)),
            Next::Run(mode) => (self.fence_file.as_deref().unwrap_or(FENCE_FILE), run_fields(mode, &cells?, subject)),
        };
        Some(format!("gh workflow run {}{repository}{fields}", quoted(file)))
    }
}

fn run_fields(mode: Mode, cells: &str, subject: &Subject) -> String {
    let commit = subject.commit.map(|it| format!(" -f fence_commit={it}")).unwrap_or_default();
    let force = if subject.force && mode != Mode::Abort { " -f force=true" } else { "" };
    let attempt = subject.attempt_id.map(|id| format!(" -f attempt_id={id}")).unwrap_or_default();
    let (cell, verb) = (quoted(cells), mode.verb());
    format!(" -f mode={mode} -f cell={cell}{commit} -f confirm='{verb} {cells}'{attempt}{force}")
}

fn quoted(word: &str) -> String {
    if word.chars().all(|it| it.is_ascii_alphanumeric() || "-_./:".contains(it)) {
        word.to_owned()
    } else {
        format!("'{}'", log::one_line(word).replace('\'', r"'\''"))
    }
}
