//! The action's inputs and the runner's variables, all checked before anything is sent.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use cellfence_client::endpoint::private_url;
use cellfence_core::api::broker::{DoctorRequest, Mode};
use cellfence_core::api::fleet::StatusRequest;
use cellfence_core::api::workspaces;
use cellfence_core::fences::status::MAX_CELLS_IN_A_RUN;
use cellfence_core::{AttemptId, CellId, Check, Commit, InvalidId, Reason};
use cellfence_github::api::{PUBLIC_API, RepositoryName, check_token};
use cellfence_github::next_step::Workflows;
use cellfence_process::settings::{Span, variable};
use reqwest::Url;

use super::identity::{self, Federation, TokenService};
use super::task::{DOCTOR, Fence, PROPOSE, STATUS, Task};
use crate::commands::propose::{self, Change};
use crate::commands::{email, word};

const DEFAULT_PATH: &str = ".";
const DEFAULT_APPROVALS: &str = "1";
const DEFAULT_TIMEOUT: &str = "15m";
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const MAX_VALUE_BYTES: usize = 16 << 10;
const PROVIDER_EXAMPLE: &str = "projects/123456789/locations/global/workloadIdentityPools/github/providers/fence";

pub(super) struct Settings {
    /// One for each cell of a mode that takes several, and otherwise just one.
    pub tasks: Vec<Task>,
    pub broker: Url,
    pub director: Option<Url>,
    pub federation: Federation,
    pub checkout: PathBuf,
    pub required_approvals: usize,
    pub timeout: Duration,
    pub github_api: Url,
    pub github_token: Option<String>,
    pub repository: RepositoryName,
    pub workflows: Workflows,
}

impl Settings {
    /// Fails with one check for each bad value.
    pub fn from_env() -> Result<Self, Vec<Check>> {
        let mut read = Reader { variable: &variable, faults: Vec::new() };
        Self::parse(&mut read).filter(|_| read.faults.is_empty()).ok_or(read.faults)
    }

    fn parse(read: &mut Reader) -> Option<Self> {
        let tasks = tasks(read);
        let broker = read.required("broker_url", "https://cellfence-broker-abc123.a.run.app", service_url);
        let director = read.optional("director_url", "https://cellfence-director-abc123.a.run.app", service_url);
        let federation = federation(read);
        let required_approvals = read.defaulted("required_approvals", DEFAULT_APPROVALS, approvals);
        let timeout = read.defaulted("timeout", DEFAULT_TIMEOUT, timeout);
        let path = read.defaulted("path", DEFAULT_PATH, PathBuf::from_str);
        let github_token = read.optional("github_token", "${{ github.token }}", token);
        let github_api = read.defaulted("GITHUB_API_URL", PUBLIC_API, service_url);
        let repository = read.required("GITHUB_REPOSITORY", "acme/infra", RepositoryName::from_str);
        let (tasks, repository) = (tasks?, repository?);
        let fence_ref = tasks.first()?.fence().and(read.text("GITHUB_WORKFLOW_REF"));
        Some(Self {
            tasks,
            director,
            broker: broker?,
            federation: federation?,
            checkout: PathBuf::from(read.text("GITHUB_WORKSPACE").as_deref().unwrap_or(DEFAULT_PATH))
                .join(path?)
                .components()
                .collect(),
            required_approvals: required_approvals?,
            timeout: timeout?,
            github_api: github_api?,
            github_token,
            workflows: Workflows::new(&repository, read.text("GITHUB_SERVER_URL").as_deref(), fence_ref.as_deref()),
            repository,
        })
    }
}

fn tasks(read: &mut Reader) -> Option<Vec<Task>> {
    let mode = read.text("mode");
    let is = |name: &str| mode.as_ref().is_some_and(|mode| mode.eq_ignore_ascii_case(name));
    if is(STATUS) {
        let request = StatusRequest { cell: read.optional("cell", CellId::EXAMPLE, id) };
        let fail_on_outage = read.defaulted("fail_on_outage", "false", flag)?;
        return Some(vec![Task::Status { request, fail_on_outage }]);
    }
    if is(PROPOSE) {
        return proposal(read).map(|request| vec![Task::Propose(request)]);
    }
    let workspace_mode = workspaces::Mode::ALL.into_iter().find(|mode| is(mode.as_str()));
    if !is(DOCTOR) && workspace_mode.is_none() {
        return fences(read);
    }
    let given = read.text("fence_commit").or_else(|| read.text("GITHUB_SHA"));
    let commit = read.check("fence_commit", given, Commit::EXAMPLE, |text| id(&text.to_lowercase()));
    let Some(mode) = workspace_mode else { return Some(vec![Task::Doctor(DoctorRequest { commit: commit? })]) };
    let workspace = read.optional("workspace", "network", workspace_name);
    if mode == workspaces::Mode::Forget {
        let example = format!("forget {}", workspace.as_deref().unwrap_or("network"));
        read.required("workspace", "network", String::from_str);
        read.required("confirm", &example, |text| {
            (text == example).then_some(()).ok_or("not the words for this workspace")
        });
    }
    let fail_on_drift = read.defaulted("fail_on_drift", "false", flag);
    Some(vec![Task::Workspaces {
        request: workspaces::Request { mode, commit: commit?, workspace },
        fail_on_drift: fail_on_drift?,
    }])
}

fn proposal(read: &mut Reader) -> Option<propose::Request> {
    let change =
        read.defaulted("change", "fence", |text| Change::from_str(text).or(Err("not fence, unfence or ratify")));
    let cells = match change {
        Some(Change::Ratify) => Some(read.optional("cell", "cell-1", cell_ids).unwrap_or_default()),
        _ => read.required("cell", "cell-1 cell-2", cell_ids),
    };
    let reason = read.optional("reason", "the disk is failing", String::from_str);
    let role = read.optional("role", "failed_target", propose::FenceRole::from_str);
    let replacements = read.optional("replacement", "cell-3", cell_ids).unwrap_or_default();
    let unfenced = read.optional("unfence", "cell-1", cell_ids).unwrap_or_default();
    Some(propose::Request {
        unfenced,
        change: change?,
        cells: cells?,
        reason,
        role,
        replacements,
        is_from_workflow: true,
        deployed: None,
    })
}

fn fences(read: &mut Reader) -> Option<Vec<Task>> {
    let mode = read.required("mode", Mode::Fence.as_str(), |text| {
        let mode = Mode::ALL.into_iter().find(|mode| mode.as_str().eq_ignore_ascii_case(text));
        mode.ok_or(
            "not one of status, propose, fence, drain, prepare, apply, resume, abort, release, restore, doctor, reconcile, sync, forget and pause",
        )
    });
    let cells = read.required("cell", CellId::EXAMPLE, |text| match (mode, cell_ids(text)?) {
        (_, cells) if cells.len() > MAX_CELLS_IN_A_RUN => Err(format!("more than {MAX_CELLS_IN_A_RUN} cells")),
        (Some(mode), cells) if cells.len() > 1 && !mode.takes_several_cells() => {
            Err("several cells, which only `fence`, `restore`, `abort` and `release` take".into())
        }
        (_, cells) => Ok(cells),
    });
    let commit = read.optional("fence_commit", Commit::EXAMPLE, |text| id(&text.to_lowercase()));

    let verb = mode.unwrap_or(Mode::Fence).verb();
    let named = cells.as_ref().map(|cells| Vec::from_iter(cells.iter().map(CellId::as_str)).join(" "));
    let example = format!("{verb} {}", named.as_deref().unwrap_or(CellId::EXAMPLE));
    read.required("confirm", &example, |text| {
        let confirmed = text.strip_prefix(verb).and_then(|rest| cell_ids(rest.strip_prefix(' ')?).ok());
        // With a bad mode or cell there is nothing to compare the words with.
        (mode.is_none() || cells.is_none() || confirmed == cells)
            .then_some(())
            .ok_or("not the words for this mode and cell")
    });
    let attempt_id = read.optional("attempt_id", AttemptId::EXAMPLE, id);
    if cells.as_ref().is_some_and(|cells| cells.len() > 1) {
        read.optional("attempt_id", "nothing", |_| Err::<(), _>("given for several cells"));
    }
    let force = read.defaulted("force", "false", flag);
    let (mode, cells, force) = (mode?, cells?, force?);
    let task = |cell| Task::Fence(Fence { mode, cell, commit: commit.clone(), attempt_id: attempt_id.clone(), force });
    Some(cells.into_iter().map(task).collect())
}

fn federation(read: &mut Reader) -> Option<Federation> {
    let provider = read.required("workload_identity_provider", PROVIDER_EXAMPLE, provider);
    let service_account = read.required("service_account", "fence@acme.iam.gserviceaccount.com", email);
    let sts = read.defaulted("CELLFENCE_STS_URL", identity::STS, service_url);
    let iam = read.defaulted("CELLFENCE_IAM_CREDENTIALS_URL", identity::IAM, service_url);
    let from_runner = "the one that the runner sets";
    let url = read.optional("ACTIONS_ID_TOKEN_REQUEST_URL", from_runner, private_url);
    let bearer = read.optional("ACTIONS_ID_TOKEN_REQUEST_TOKEN", from_runner, token);
    let token_service = url.zip(bearer).map(|(url, bearer)| TokenService { url, bearer });
    Some(Federation { token_service, provider: provider?, service_account: service_account?, sts: sts?, iam: iam? })
}

/// Reads an input by its name, or a variable of the runner's by its name in capitals.
struct Reader<'a> {
    variable: &'a dyn Fn(&str) -> Option<String>,
    /// The bad values so far. None is repeated back: a secret pasted into the wrong input must not reach the log.
    faults: Vec<Check>,
}

type Parser<T, E> = fn(&str) -> Result<T, E>;

impl Reader<'_> {
    fn text(&self, name: &str) -> Option<String> {
        let prefix = if name.contains(char::is_lowercase) { "INPUT_" } else { "" };
        (self.variable)(&format!("{prefix}{}", name.to_uppercase()))
    }

    fn required<T, E: Display>(
        &mut self,
        name: &str,
        example: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.check(name, self.text(name), example, parse)
    }

    fn optional<T, E: Display>(&mut self, name: &str, example: &str, parse: Parser<T, E>) -> Option<T> {
        self.text(name).and_then(|_| self.required(name, example, parse))
    }

    fn defaulted<T, E: Display>(&mut self, name: &str, default: &str, parse: Parser<T, E>) -> Option<T> {
        self.check(name, self.text(name).or_else(|| Some(default.to_owned())), default, parse)
    }

    fn check<T, E: Display>(
        &mut self,
        name: &str,
        value: Option<String>,
        example: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Option<T> {
        let fault = match value {
            None => "missing".to_owned(),
            Some(text) if text.len() > MAX_VALUE_BYTES => format!("longer than {MAX_VALUE_BYTES} bytes"),
            Some(text) => match parse(&text) {
                Ok(parsed) => return Some(parsed),
                Err(why) => why.to_string(),
            },
        };
        self.faults.push(Check::new(name, Reason::InvalidInput, format!("a value such as: {example}"), fault, false));
        None
    }
}

fn id<T: FromStr<Err = InvalidId>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: InvalidId| format!("not {} ({})", error.what, error.shape))
}

/// With spaces or commas between them.
fn cell_ids(text: &str) -> Result<BTreeSet<CellId>, String> {
    let ids = text.split(|it: char| it == ',' || it.is_whitespace()).filter(|part| !part.is_empty());
    let cells: BTreeSet<CellId> = ids.map(id).collect::<Result<_, _>>()?;
    if cells.is_empty() { Err("no cell id".to_owned()) } else { Ok(cells) }
}

fn flag(text: &str) -> Result<bool, &'static str> {
    text.to_lowercase().parse().map_err(|_| "neither true nor false")
}

fn service_url(text: &str) -> Result<Url, &'static str> {
    let url = private_url(text)?;
    if url.query().is_some() || url.fragment().is_some() { Err("has a query or a fragment") } else { Ok(url) }
}

fn provider(text: &str) -> Result<String, &'static str> {
    let name = text.trim_start_matches("https:").trim_start_matches("//iam.googleapis.com/");
    let is_id = |part: &str| !part.is_empty() && part.chars().all(|it| it.is_ascii_alphanumeric() || it == '-');
    match name.split('/').collect::<Vec<_>>()[..] {
        ["projects", project, "locations", "global", "workloadIdentityPools", pool, "providers", provider]
            if is_id(pool) && is_id(provider) =>
        {
            let has_number = is_id(project) && project.chars().all(|it| it.is_ascii_digit());
            has_number.then(|| name.to_owned()).ok_or("names the project by its id and not by its number")
        }
        _ => Err("not the full name of a provider"),
    }
}

fn workspace_name(text: &str) -> Result<String, &'static str> {
    word(text).ok().filter(|name| name.len() <= 256).ok_or("not the name of a claim")
}

fn token(text: &str) -> Result<String, &'static str> {
    check_token(text).map(|()| text.to_owned())
}

fn approvals(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|count| (1..=10).contains(count)).ok_or("not a whole number from 1 to 10")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().map(|Span(duration)| duration);
    duration.filter(|it| *it <= MAX_TIMEOUT).ok_or("not a time with its unit (s, m or h), up to 24h")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn action_yml_declares_these_inputs_and_defaults() {
        let manifest: Value = serde_saphyr::from_str(include_str!("../../action.yml")).unwrap();
        let declared = manifest["inputs"].as_object().unwrap();
        let read = std::cell::RefCell::new(BTreeSet::new());
        for mode in ["fence", "status", "propose", "forget"] {
            let variable = |name: &str| {
                read.borrow_mut().extend(name.strip_prefix("INPUT_").map(str::to_lowercase));
                (name == "INPUT_MODE").then(|| mode.to_owned())
            };
            Settings::parse(&mut Reader { variable: &variable, faults: Vec::new() });
        }
        assert_eq!(read.into_inner(), declared.keys().cloned().collect());

        let defaults: Value =
            declared.iter().filter_map(|(name, it)| Some((name, it.get("default")?.clone()))).collect();
        let expected = json!({
            "change": "fence",
            "fail_on_drift": "false",
            "fail_on_outage": "false",
            "force": "false",
            "github_token": "${{ github.token }}",
            "path": DEFAULT_PATH,
            "required_approvals": DEFAULT_APPROVALS,
            "timeout": DEFAULT_TIMEOUT,
        });
        assert_eq!(defaults, expected);
    }
}
