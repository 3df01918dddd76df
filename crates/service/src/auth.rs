//! Who may start a run: named workflows of one repository, each vouching for the very request that it sends.

use std::time::Duration;

use axum::{
    Extension, Json,
    body::{Body, Bytes, to_bytes},
    extract::{Query, Request},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use cellfence_client::http::{Http, shorten};
use cellfence_core::{
    Check, Reason, WorkflowRun,
    api::broker::{Outcome, Progress, Report, audience},
    blocking,
};
use cellfence_google::token::{self, Verifier};
use serde::{Deserialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};
use utoipa::{IntoParams, IntoResponses};

use crate::{
    limiter::Busy,
    runs::{Reporter, Runs},
    serve::bearer,
};
use cellfence_client::endpoint::Endpoint;
use cellfence_process::settings::Settings;

const MAX_BODY_BYTES: usize = 4 << 10;
const MAX_KEY_BYTES: usize = 128;
const BODY_DEADLINE: Duration = Duration::from_secs(10);

pub struct Repository {
    issuer: Endpoint,
    /// The id, because a name passes to whoever takes it after a rename.
    id: u64,
}

pub struct Workflow {
    /// `org/repo/.github/workflows/fence.yml@refs/heads/main`.
    pub reference: String,
    pub environment: Option<String>,
    pub events: &'static [&'static str],
}

pub struct Authenticator {
    verifier: Verifier,
    repository_id: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct Follow {
    /// Picked at random by the caller, and the same in every call for one run.
    key: String,
    /// The `cursor` of the last answer.
    after: Option<String>,
}

/// The answers to such a call, for the OpenAPI description.
#[derive(IntoResponses)]
pub enum Followed {
    #[response(status = OK)]
    News(Progress),
    #[response(status = "4XX", description = "Turned away; the report says why.")]
    Refused(Progress),
    #[response(status = "5XX", description = "Nothing is known. Repeat the call.")]
    Unknown,
}

/// A call that may start or follow a run.
pub struct Admitted<T> {
    pub request: T,
    /// The GitHub login that started the workflow.
    pub actor: String,
    pub workflow_run: Option<WorkflowRun>,
    /// The claims that we or Google's condition rest on, and that the token lacks.
    pub missing_claims: Vec<&'static str>,
    follow: Follow,
    body: Bytes,
}

#[derive(derive_more::From)]
pub enum Rejection {
    Refused(StatusCode, Box<Report>),
    /// The caller should ask again, perhaps of another instance.
    Unavailable(String),
    #[from]
    Busy(Busy),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Claims {
    repository_id: String,
    workflow_ref: String,
    r#ref: String,
    environment: Option<String>,
    event_name: String,
    actor: String,
    repository: String,
    run_id: Option<String>,
    run_attempt: String,
    runner_environment: String,
}

impl Claims {
    fn missing(&self) -> Vec<&'static str> {
        let all = [
            ("run_id", self.run_id.as_deref().unwrap_or_default()),
            ("run_attempt", &self.run_attempt),
            ("runner_environment", &self.runner_environment),
        ];
        all.into_iter().filter(|(_, value)| value.is_empty()).map(|(name, _)| name).collect()
    }
}

impl Repository {
    pub fn read(read: &mut Settings) -> Option<Self> {
        Some(Self {
            issuer: read.or("CELLFENCE_GITHUB_ISSUER", "https://token.actions.githubusercontent.com")?,
            id: read.required("CELLFENCE_GITHUB_REPOSITORY_ID", "123456789")?,
        })
    }
}

impl Workflow {
    /// The same file and branch under the repository's present name. The id is what says which repository it is.
    fn reference_in(&self, repository: &str) -> String {
        match self.reference.splitn(3, '/').nth(2).filter(|_| !repository.is_empty()) {
            Some(file) => format!("{repository}/{file}"),
            None => self.reference.clone(),
        }
    }
}

impl Authenticator {
    pub fn new(http: Http, repository: &Repository) -> Self {
        Self { verifier: Verifier::of_github(http, repository.issuer.as_str()), repository_id: repository.id }
    }

    /// Lets in `usual`, or the one of `others` that the token names.
    pub async fn admit<T: DeserializeOwned>(
        &self,
        usual: &Workflow,
        others: &[Workflow],
        call: Request<Body>,
    ) -> Result<Admitted<T>, Rejection> {
        let (head, body) = call.into_parts();
        let body = tokio::time::timeout(BODY_DEADLINE, to_bytes(body, MAX_BODY_BYTES)).await.ok().and_then(Result::ok);
        let body =
            body.ok_or_else(|| Rejection::bad(format!("the body must arrive whole, within {MAX_BODY_BYTES} bytes")))?;
        let claims: Claims =
            self.verifier.verify(bearer(&head.headers), &[audience(Sha256::digest(&body).into())]).await?;
        let checks = self.checks(
            others.iter().find(|it| it.reference_in(&claims.repository) == claims.workflow_ref).unwrap_or(usual),
            &claims,
        );
        if let Some(check) = blocking(&checks) {
            let message = format!("{check}.\nIt was started by {}.", shorten(&claims.actor));
            let report = Report { checks, ..Report::new(Outcome::Refused, Reason::WrongWorkflow, message) };
            return Err(Rejection::Refused(StatusCode::FORBIDDEN, Box::new(report)));
        }
        let Query(follow) = Query::<Follow>::try_from_uri(&head.uri).map_err(Rejection::bad)?;
        if follow.key.is_empty() || follow.key.len() > MAX_KEY_BYTES {
            return Err(Rejection::bad(format!("key must have 1 to {MAX_KEY_BYTES} bytes")));
        }
        let request = serde_json::from_slice(&body).map_err(Rejection::bad)?;
        let missing_claims = claims.missing();
        let workflow_run = claims.run_id.map(|id| WorkflowRun {
            repository: shorten(&claims.repository),
            run_id: shorten(&id),
            run_attempt: shorten(&claims.run_attempt),
        });
        // No claim says who re-ran a job, and `actor` is still whoever started it first.
        let is_rerun = !["", "1"].contains(&claims.run_attempt.as_str());
        let actor = shorten(&if is_rerun { format!("re-run-of-{}", claims.actor) } else { claims.actor });
        Ok(Admitted { request, actor, workflow_run, missing_claims, follow, body })
    }

    fn checks(&self, workflow: &Workflow, claims: &Claims) -> Vec<Check> {
        let claim = |name: &str, expected: &[&str], observed: &str| {
            let passed = expected.contains(&observed);
            Check::new(
                &format!("claim {name}"),
                Reason::WrongWorkflow,
                expected.join(" or "),
                shorten(observed),
                passed,
            )
        };
        let mut checks = vec![
            claim("repository_id", &[&self.repository_id.to_string()], &claims.repository_id),
            claim("workflow_ref", &[&workflow.reference_in(&claims.repository)], &claims.workflow_ref),
            claim("ref", &[workflow.reference.split_once('@').map_or("", |(_, branch)| branch)], &claims.r#ref),
        ];
        let observed = claims.environment.as_deref().unwrap_or("(none)");
        // GitHub ignores the case of an environment's name.
        let spelt =
            |name: &'_ String| if name.eq_ignore_ascii_case(observed) { observed.to_owned() } else { name.clone() };
        checks.extend(workflow.environment.iter().map(|name| claim("environment", &[&spelt(name)], observed)));
        checks.push(claim("event_name", workflow.events, &claims.event_name));
        checks
    }
}

impl<T> Admitted<T> {
    /// Keeps another workflow run with the same request from following this one, since either can be stopped alone.
    pub fn apart_from_other_runs(self) -> Result<(Self, WorkflowRun), Rejection> {
        let run = self.workflow_run.clone().ok_or_else(|| Rejection::bad("GitHub's token lacks the claim run_id"))?;
        let body = [format!("{} {} ", run.run_id, run.run_attempt).as_bytes(), &self.body].concat().into();
        Ok((Self { body, ..self }, run))
    }

    /// Starts the run with `start` unless it is under way, and waits for its news.
    pub async fn follow_as<F>(
        self,
        mode: &'static str,
        runs: &Runs,
        start: impl FnOnce(T, String, Reporter) -> F,
    ) -> Result<Json<Progress>, Rejection>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let run =
            runs.join(mode, &self.follow.key, &self.body, |reporter| start(self.request, self.actor, reporter))?;
        Ok(Json(run.progress(self.follow.after.as_deref()).await?))
    }
}

impl Rejection {
    pub fn bad(message: impl ToString) -> Self {
        Self::refused(StatusCode::BAD_REQUEST, Reason::BadRequest, shorten(&message.to_string()))
    }

    pub fn refused(status: StatusCode, reason: Reason, message: String) -> Self {
        Self::Refused(status, Box::new(Report::new(Outcome::Refused, reason, message)))
    }
}

impl From<token::Error> for Rejection {
    fn from(error: token::Error) -> Self {
        match error {
            token::Error::KeysUnavailable(_) => Self::Unavailable(error.to_string()),
            token::Error::Rejected(_) => {
                Self::refused(StatusCode::UNAUTHORIZED, Reason::TokenRejected, error.to_string())
            }
        }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        match self {
            Self::Unavailable(why) => (StatusCode::SERVICE_UNAVAILABLE, why).into_response(),
            Self::Busy(busy) => busy.answer(busy.to_string()),
            Self::Refused(status, report) => {
                tracing::warn!(reason = %report.reason, detail = report.message, "turned a request away");
                let progress =
                    Progress { cursor: String::new(), events: Vec::new(), attempt: None, report: Some(*report) };
                (status, Extension(progress.clone()), Json(progress)).into_response()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_repository_and_another_case_of_the_environment_pass_and_another_repository_does_not() {
        let repository = Repository { issuer: "https://issuer.example.com".parse().unwrap(), id: 7 };
        let authenticator = Authenticator::new(Http::new(BODY_DEADLINE).unwrap(), &repository);
        let file = ".github/workflows/fence.yml@refs/heads/main";
        let workflow =
            Workflow { reference: format!("org/old/{file}"), environment: Some("production".into()), events: &[""] };
        let passes = |id: &str, owner_of_file: &str, environment: &str| {
            let claims = Claims {
                repository_id: id.into(),
                repository: "org/new".into(),
                workflow_ref: format!("{owner_of_file}/{file}"),
                r#ref: "refs/heads/main".into(),
                environment: Some(environment.into()),
                ..Claims::default()
            };
            blocking(&authenticator.checks(&workflow, &claims)).is_none()
        };
        assert!(passes("7", "org/new", "Production"));
        assert!(
            !passes("8", "org/new", "production")
                && !passes("7", "org/old", "production")
                && !passes("7", "org/new", "staging")
        );
    }
}
