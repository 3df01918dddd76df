//! The broker's settings. What the repository decides is in `cellfence.toml` instead.

use std::time::Duration;

use cellfence_client::endpoint::Endpoint;
use cellfence_engine::terraform::{Engine, FOR_SPEED};
use cellfence_google::{compute, kms, secrets, storage, token::GOOGLE_KEYS_URL};
use cellfence_process::settings::{Settings, list, variable};
use cellfence_service::auth::{Repository, Workflow};

/// The deadline of a call that a run can do without.
pub(crate) const SHORT_DEADLINE: Duration = Duration::from_secs(4);
const RESOURCE_MANAGER_URL: &str = "https://cloudresourcemanager.googleapis.com";

pub(crate) struct BrokerSettings {
    pub engine: Engine,
    pub bucket: String,
    /// The KMS key version that signs evidence.
    pub evidence_key: Option<String>,
    pub trust: Trust,
    pub director: Endpoint,
    pub compute: Endpoint,
    pub storage: Endpoint,
    pub secrets: Endpoint,
    pub resource_manager: Endpoint,
    pub kms: Endpoint,
    pub google_keys: Endpoint,
    /// Takes the reads of `[gate] services` in place of their own hosts.
    pub gate_services: Option<Endpoint>,
    pub waits: Waits,
}

pub(crate) struct Trust {
    pub repository: Repository,
    pub fence: Workflow,
    /// It may ask for a checkup, and for nothing else.
    pub doctor: Option<Workflow>,
    /// They may ask for the status, and for nothing else.
    pub observers: Vec<Workflow>,
    /// Google accounts that may read the status, with a token for one of `audiences`.
    pub operators: Vec<String>,
    pub audiences: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Waits {
    pub lease_term: Duration,
    /// One outside call with its retries.
    pub call: Duration,
    /// How long the gate holds Terraform, and with it lock and lease, for a resize.
    pub resize: Duration,
    /// How long a run waits for a fact that cannot be read, or for a stranger's lock.
    pub outage: Duration,
    /// How long a run waits for a machine to go, or a heartbeat to stop.
    pub settle: Duration,
    /// One Terraform command. Another run may keep the lease for that long.
    pub terraform: Duration,
    /// From one look at every fence to the next.
    pub watch: Duration,
}

impl BrokerSettings {
    pub(crate) fn read(read: &mut Settings) -> Option<Self> {
        let waits = waits(read)?;
        Some(Self {
            engine: Engine {
                program: read.or("CELLFENCE_ENGINE", "terraform")?,
                deadline: waits.terraform,
                tuning: &FOR_SPEED,
            },
            bucket: read.required("CELLFENCE_BUCKET", "example-cellfence-broker")?,
            evidence_key: variable("CELLFENCE_EVIDENCE_KEY"),
            trust: trust(read)?,
            director: read.required("CELLFENCE_DIRECTOR_URL", "https://director-123.us-east1.run.app")?,
            compute: read.or("CELLFENCE_COMPUTE_URL", compute::DEFAULT_URL)?,
            storage: read.or("CELLFENCE_STORAGE_URL", storage::DEFAULT_URL)?,
            secrets: read.or("CELLFENCE_SECRETS_URL", secrets::DEFAULT_URL)?,
            resource_manager: read.or("CELLFENCE_RESOURCE_MANAGER_URL", RESOURCE_MANAGER_URL)?,
            kms: read.or("CELLFENCE_KMS_URL", kms::DEFAULT_URL)?,
            google_keys: read.or("CELLFENCE_GOOGLE_JWKS_URL", GOOGLE_KEYS_URL)?,
            gate_services: read.optional("CELLFENCE_GATE_SERVICES_URL", "https://google-proxy.example.com"),
            waits,
        })
    }
}

fn trust(read: &mut Settings) -> Option<Trust> {
    let workflow =
        read.required("CELLFENCE_GITHUB_WORKFLOW_REF", "org/repo/.github/workflows/fence.yml@refs/heads/main");
    let environment = variable("CELLFENCE_GITHUB_ENVIRONMENT");
    let scheduled = |reference| Workflow { reference, environment: None, events: &["schedule", "workflow_dispatch"] };
    Some(Trust {
        repository: Repository::read(read)?,
        fence: Workflow { reference: workflow?, environment, events: &["workflow_dispatch"] },
        doctor: variable("CELLFENCE_GITHUB_DOCTOR_WORKFLOW_REF").map(scheduled),
        observers: list("CELLFENCE_GITHUB_STATUS_WORKFLOW_REFS").into_iter().map(scheduled).collect(),
        operators: list("CELLFENCE_ROLE_OPERATOR"),
        audiences: list("CELLFENCE_AUDIENCE"),
    })
}

fn waits(read: &mut Settings) -> Option<Waits> {
    Some(Waits {
        terraform: read.duration("CELLFENCE_TERRAFORM_DEADLINE", "5m")?,
        lease_term: read.duration("CELLFENCE_LEASE_TERM", "30s")?,
        call: read.duration("CELLFENCE_CALL_DEADLINE", "20s")?,
        resize: read.duration("CELLFENCE_RESIZE_DEADLINE", "60s")?,
        outage: read.duration("CELLFENCE_OUTAGE_PATIENCE", "60s")?,
        settle: read.duration("CELLFENCE_SETTLE_PATIENCE", "10m")?,
        watch: read.duration("CELLFENCE_WATCH_INTERVAL", "60s")?,
    })
}
