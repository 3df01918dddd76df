//! Who may ask: one workflow of one repository, started by hand, vouching for this very request.
//! A second workflow may ask for a checkup, and for nothing else.

use cellfence_core::{Check, Reason, api::broker::audience, blocking};
use cellfence_google::{
    http::{Http, shorten},
    token::{self, Verifier},
};
use cellfence_service::settings::Endpoint;
use serde::Deserialize;
use sha2::{Digest, Sha256};

pub(crate) struct Trust {
    pub issuer: Endpoint,
    /// The id, because a name passes to whoever takes it after a rename.
    pub repository_id: u64,
    /// `org/repo/.github/workflows/fence.yml@refs/heads/main`.
    pub fence_workflow: String,
    pub doctor_workflow: Option<String>,
    pub environment: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Fence,
    Checkup,
}

pub(crate) struct Door {
    verifier: Verifier,
    trust: Trust,
}

pub(crate) enum Denial {
    Token(token::Error),
    Claims(Vec<Check>),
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
}

impl Door {
    pub(crate) fn new(http: Http, trust: Trust) -> Self {
        let issuer = trust.issuer.as_str();
        Self { verifier: Verifier::new(http, format!("{issuer}/.well-known/jwks"), vec![issuer.to_owned()]), trust }
    }

    /// The GitHub login that started the workflow.
    pub(crate) async fn admit(&self, purpose: Purpose, token: &str, body: &[u8]) -> Result<String, Denial> {
        let audiences = [audience(Sha256::digest(body).into())];
        let claims: Claims = self.verifier.verify(token, &audiences).await.map_err(Denial::Token)?;
        let trust = &self.trust;
        let claim = |name: &str, expected: &str, observed: &str| {
            Check::equal(&format!("claim {name}"), Reason::WrongWorkflow, expected, &shorten(observed))
        };
        let doctor =
            trust.doctor_workflow.as_ref().filter(|it| purpose == Purpose::Checkup && **it == claims.workflow_ref);
        let workflow = doctor.unwrap_or(&trust.fence_workflow);
        let mut checks = vec![
            claim("repository_id", &trust.repository_id.to_string(), &claims.repository_id),
            claim("workflow_ref", workflow, &claims.workflow_ref),
            claim("ref", workflow.split_once('@').map_or("", |(_, branch)| branch), &claims.r#ref),
        ];
        if doctor.is_none() {
            checks.push(claim("environment", &trust.environment, claims.environment.as_deref().unwrap_or("(none)")));
        }
        let is_scheduled = doctor.is_some() && claims.event_name == "schedule";
        checks.push(claim(
            "event_name",
            if is_scheduled { "schedule" } else { "workflow_dispatch" },
            &claims.event_name,
        ));
        match blocking(&checks) {
            None => Ok(shorten(&claims.actor)),
            Some(_) => Err(Denial::Claims(checks)),
        }
    }
}
