//! GitHub's OIDC issuer and the part of its REST API that proves a review.

mod repo;
mod rest;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde_json::json;

use self::repo::Repo;
use crate::cli::Workflow;
use crate::faults::Fault;
use crate::http::{Call, Reply};
use crate::keys::SigningKey;
use crate::names::{
    AUTHOR, DOCTOR_WORKFLOW_REF, ENVIRONMENT, OTHER_WORKFLOW_REF, OWNER, REPOSITORY, REPOSITORY_ID, WORKFLOW_REF,
    WORKSPACES_WORKFLOW_REF, random_id,
};
use crate::world::World;

pub const OIDC_PATH: &str = "/idtoken";
const JWKS_PATH: &str = "/.well-known/jwks";

pub struct GitHub {
    pub key: SigningKey,
    pub repo: Repo,
    pub api_token: String,
    pub oidc_request_token: String,
}

impl GitHub {
    pub fn new(key: SigningKey, repo: PathBuf) -> Self {
        Self { key, repo: Repo::new(repo), api_token: format!("ghs_{}", random_id()), oidc_request_token: random_id() }
    }
}

fn error(status: u16, message: &str) -> Reply {
    Reply::json(status, &json!({"message": message, "status": status.to_string()}))
}

pub async fn serve(world: Arc<World>, call: Call) -> Reply {
    let github = &world.github;
    let token = call.bearer("authorization").or_else(|| call.header("authorization")?.strip_prefix("token "));
    match call.path() {
        JWKS_PATH => Reply::ok(&github.key.jwks),
        OIDC_PATH if token == Some(&github.oidc_request_token) => {
            let audience = call.query("audience").unwrap_or_else(|| format!("{}/{OWNER}", world.urls.github));
            let workflow = match call.query("job").as_deref() {
                Some("doctor") => Workflow::Doctor,
                Some("workspaces") => Workflow::Workspaces,
                _ => Workflow::Fence,
            };
            match oidc_token(&world, workflow, &audience) {
                Ok(token) => Reply::ok(&json!({"value": token})),
                Err(cause) => error(500, &cause.to_string()),
            }
        }
        OIDC_PATH => error(401, "Bad credentials"),
        // The repository is private, so to a stranger it does not exist.
        _ if token.is_none() => error(404, "Not Found"),
        _ if token != Some(&github.api_token) => error(401, "Bad credentials"),
        _ if call.method != "GET" => error(403, "Resource not accessible by integration"),
        _ => rest::get(&world, &call).await.unwrap_or_else(|| error(404, "Not Found")),
    }
}

pub fn workflow_ref(world: &World, workflow: Workflow) -> &'static str {
    match workflow {
        _ if world.faults.lock().anywhere(Fault::WrongWorkflow) => OTHER_WORKFLOW_REF,
        Workflow::Fence => WORKFLOW_REF,
        Workflow::Doctor => DOCTOR_WORKFLOW_REF,
        Workflow::Workspaces => WORKSPACES_WORKFLOW_REF,
    }
}

pub fn event(workflow: Workflow) -> &'static str {
    if workflow == Workflow::Fence { "workflow_dispatch" } else { "schedule" }
}

pub fn oidc_token(world: &World, kind: Workflow, audience: &str) -> Result<String> {
    let (now, commit) = (jiff::Timestamp::now().as_second(), world.github.repo.newest()?.merge_commit);
    let workflow = workflow_ref(world, kind);
    let mut claims = json!({
        "iss": world.urls.github, "aud": audience, "sub": format!("repo:{REPOSITORY}:ref:refs/heads/main"),
        "jti": random_id(), "iat": now, "nbf": now - 600, "exp": now + 300,
        "repository": REPOSITORY, "repository_id": REPOSITORY_ID.to_string(), "repository_visibility": "private",
        "repository_owner": OWNER, "repository_owner_id": rest::user_id(OWNER).to_string(),
        "actor": AUTHOR, "actor_id": rest::user_id(AUTHOR).to_string(),
        "event_name": event(kind),
        "ref": "refs/heads/main", "ref_type": "branch", "sha": commit, "head_ref": "", "base_ref": "",
        "workflow": "Fence", "workflow_ref": workflow, "workflow_sha": commit,
        "job_workflow_ref": workflow, "job_workflow_sha": commit,
        "run_id": "1", "run_number": "1", "run_attempt": "1", "runner_environment": "github-hosted",
    });
    if kind == Workflow::Fence {
        claims["sub"] = format!("repo:{REPOSITORY}:environment:{ENVIRONMENT}").into();
        claims["environment"] = ENVIRONMENT.into();
    }
    world.github.key.sign(&claims)
}
