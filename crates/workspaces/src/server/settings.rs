//! The service's settings. What the repository decides is under `[workspaces]` in `cellfence.toml` instead.

use std::{num::NonZeroU8, time::Duration};

use cellfence_client::endpoint::Endpoint;
use cellfence_engine::terraform::Engine;
use cellfence_google::{accounts, secrets, storage};
use cellfence_process::settings::{Settings, variable};
use cellfence_service::auth::{Repository, Workflow};

use crate::records::MAX_READS;

pub(crate) struct ServiceSettings {
    pub engine: Engine,
    pub bucket: String,
    pub repository: Repository,
    pub workflow: Workflow,
    /// It asks for a pause.
    pub deploy_workflow: Option<Workflow>,
    pub parallelism: usize,
    /// Needed only in a repository that has cells.
    pub director: Option<Endpoint>,
    pub storage: Endpoint,
    pub secrets: Endpoint,
    pub accounts: Endpoint,
    pub lease_term: Duration,
    pub call_deadline: Duration,
    pub backoff: Duration,
    pub overdue_after: Duration,
}

impl ServiceSettings {
    pub(crate) fn read(read: &mut Settings) -> Option<Self> {
        let example = "org/repo/.github/workflows/workspaces.yml@refs/heads/main";
        Some(Self {
            engine: Engine {
                program: read.or("CELLFENCE_ENGINE", "terraform")?,
                deadline: read.duration("CELLFENCE_TERRAFORM_DEADLINE", "2h")?,
                tuning: &[],
            },
            bucket: read.required("CELLFENCE_BUCKET", "example-cellfence-workspaces")?,
            repository: Repository::read(read)?,
            workflow: Workflow {
                reference: read.required("CELLFENCE_GITHUB_WORKFLOW_REF", example)?,
                environment: variable("CELLFENCE_GITHUB_ENVIRONMENT"),
                events: &["push", "schedule", "workflow_dispatch"],
            },
            deploy_workflow: variable("CELLFENCE_GITHUB_DEPLOY_WORKFLOW_REF").map(|reference| Workflow {
                reference,
                environment: None,
                events: &["push", "workflow_dispatch"],
            }),
            director: variable("CELLFENCE_DIRECTOR_URL").and_then(|url| read.or("CELLFENCE_DIRECTOR_URL", &url)),
            storage: read.or("CELLFENCE_STORAGE_URL", storage::DEFAULT_URL)?,
            secrets: read.or("CELLFENCE_SECRETS_URL", secrets::DEFAULT_URL)?,
            accounts: read.or("CELLFENCE_IAM_CREDENTIALS_URL", accounts::DEFAULT_URL)?,
            lease_term: read.duration("CELLFENCE_LEASE_TERM", "30s")?,
            call_deadline: read.duration("CELLFENCE_CALL_DEADLINE", "20s")?,
            backoff: read.duration("CELLFENCE_RETRY_BACKOFF", "5m")?,
            overdue_after: read.duration("CELLFENCE_OVERDUE_AFTER", "3h")?,
            parallelism: usize::from(read.or::<NonZeroU8>("CELLFENCE_PARALLELISM", "4")?.get()).min(MAX_READS),
        })
    }
}
