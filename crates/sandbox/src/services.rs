//! How the real services are configured and started.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio::process::Command;

use crate::cli::Workflow;
use crate::containers::contain;
use crate::environment::basics;
use crate::fleet::Fleet;
use crate::google::Caller;
use crate::google::credentials::JWKS_PATH;
use crate::layout::sibling;
use crate::names::{BROKER_BUCKET, ENVIRONMENT, EVIDENCE_KEY, Identity, PROJECT, REPOSITORY_ID, WORKSPACES_BUCKET};
use crate::serve::metadata_server;
use crate::world::World;

const FAST_BROKER: [(&str, &str); 6] = [
    ("CELLFENCE_WATCH_INTERVAL", "10s"),
    ("CELLFENCE_LEASE_TERM", "4s"),
    ("CELLFENCE_CALL_DEADLINE", "4s"),
    ("CELLFENCE_RESIZE_DEADLINE", "5s"),
    ("CELLFENCE_OUTAGE_PATIENCE", "5s"),
    ("CELLFENCE_SETTLE_PATIENCE", "12s"),
];

const FAST_WORKSPACES: [(&str, &str); 4] = [
    ("CELLFENCE_LEASE_TERM", "4s"),
    ("CELLFENCE_CALL_DEADLINE", "4s"),
    ("CELLFENCE_RETRY_BACKOFF", "2s"),
    ("CELLFENCE_OVERDUE_AFTER", "10m"),
];

const OPERATORS: [Identity; 2] = [Identity::Operator, Identity::SecondOperator];

fn emails(identities: [Identity; 2]) -> String {
    identities.map(Identity::email).join(",")
}

/// Keeps one instance of a service running. `configure` is given its disk, and runs again at each start.
fn keep(
    world: &Arc<World>,
    fleet: fn(&World) -> &Fleet,
    index: usize,
    configure: impl Fn(&World, &mut Command, &Path) + Send + Sync + 'static,
) -> Result<()> {
    let (binary, owner) = (sibling(&format!("cellfence-{}", fleet(world).service))?, world.clone());
    fleet(world).keep(index, move |disk| {
        let mut command = Command::new(&binary);
        command.env_clear().envs(basics(disk)).env("TMPDIR", disk).env("CELLFENCE_LISTEN", "127.0.0.1:0");
        configure(&owner, &mut command, disk);
        contain(command, fleet(&owner).image.lock().as_deref())
    });
    Ok(())
}

pub fn start_directors(world: &Arc<World>) -> Result<()> {
    let start = |index| keep(world, |it| &it.directors, index, |world, command, _| director(world, command));
    (0..world.directors.instances.len()).try_for_each(start)
}

fn director(world: &World, command: &mut Command) {
    command
        .env("CELLFENCE_DATABASE_URL", world.database_url())
        .env("CELLFENCE_ENVIRONMENT", ENVIRONMENT)
        .env("CELLFENCE_AUDIENCE", &world.urls.director)
        .env("CELLFENCE_GOOGLE_JWKS_URL", format!("{}{JWKS_PATH}", world.urls.accounts))
        .env("CELLFENCE_ROLE_MONITOR", emails([Identity::Monitor, Identity::Observer]))
        .env("CELLFENCE_ROLE_REQUESTER", Identity::Requester.email())
        .env("CELLFENCE_ROLE_OPERATOR", emails(OPERATORS))
        .env("CELLFENCE_ROLE_WORKSPACES", Identity::Workspaces.email())
        .env("CELLFENCE_ROLE_BROKER", Identity::Broker.email())
        .env("CELLFENCE_ROLE_CELL", format!("relay-{{cell}}@{PROJECT}.iam.gserviceaccount.com"))
        .env("CELLFENCE_FAILOVER", &world.settings.failover)
        .envs(world.settings.fast.then_some(("CELLFENCE_STALE_AFTER", "3s")))
        .envs(world.settings.permit_term.iter().map(|term| ("CELLFENCE_PERMIT_TERM", term)));
}

pub async fn start_brokers(world: &Arc<World>) -> Result<()> {
    for index in 0..world.brokers.instances.len() {
        let metadata = metadata_server(world, Caller { identity: Identity::Broker, broker: Some(index) }).await?;
        let configure = move |world: &World, command: &mut Command, disk: &Path| {
            broker(world, command.env("GCE_METADATA_HOST", &metadata).env("CELLFENCE_WORK_DIR", disk));
        };
        keep(world, |it| &it.brokers, index, configure)?;
    }
    Ok(())
}

/// What the two services that run Terraform have in common.
fn baked(world: &World, command: &mut Command) {
    command
        .env("CELLFENCE_ENGINE", &world.settings.engine)
        .env("CELLFENCE_DIRECTOR_URL", &world.urls.director)
        .env("CELLFENCE_GITHUB_ISSUER", &world.urls.github)
        .env("CELLFENCE_GITHUB_REPOSITORY_ID", REPOSITORY_ID.to_string())
        .env("CELLFENCE_SECRETS_URL", &world.urls.secrets)
        .env("CELLFENCE_STORAGE_URL", &world.urls.storage);
}

fn broker(world: &World, command: &mut Command) {
    baked(world, command);
    command
        .env("CELLFENCE_IMAGE_DIR", world.layout.image(&world.brokers.commit.lock()))
        .env("TF_CLI_CONFIG_FILE", world.layout.cli_config())
        .env("CELLFENCE_BUCKET", BROKER_BUCKET)
        .env("CELLFENCE_GITHUB_WORKFLOW_REF", Workflow::Fence.reference())
        .env("CELLFENCE_GITHUB_DOCTOR_WORKFLOW_REF", Workflow::Doctor.reference())
        .env(
            "CELLFENCE_GITHUB_STATUS_WORKFLOW_REFS",
            [Workflow::Status, Workflow::Propose].map(Workflow::reference).join(","),
        )
        .env("CELLFENCE_AUDIENCE", &world.urls.broker)
        .env("CELLFENCE_GOOGLE_JWKS_URL", format!("{}{JWKS_PATH}", world.urls.accounts))
        .env("CELLFENCE_ROLE_OPERATOR", emails(OPERATORS))
        .env("CELLFENCE_KMS_URL", &world.urls.kms)
        .env("CELLFENCE_EVIDENCE_KEY", EVIDENCE_KEY)
        .env("CELLFENCE_RESOURCE_MANAGER_URL", &world.urls.accounts)
        .env("CELLFENCE_GITHUB_ENVIRONMENT", ENVIRONMENT)
        .env("CELLFENCE_COMPUTE_URL", &world.urls.compute)
        .env("CELLFENCE_GATE_SERVICES_URL", &world.urls.services)
        .envs(FAST_BROKER.into_iter().filter(|_| world.settings.fast))
        .envs(world.settings.watch_interval.iter().map(|interval| ("CELLFENCE_WATCH_INTERVAL", interval)));
}

pub async fn deploy_workspaces(world: &Arc<World>, commit: &str) -> Result<()> {
    let before = std::mem::replace(&mut *world.workspaces.commit.lock(), commit.to_owned());
    if before.is_empty() {
        let metadata = metadata_server(world, Identity::Workspaces.into()).await?;
        let configure = move |world: &World, command: &mut Command, _: &Path| {
            workspaces(world, command.env("GCE_METADATA_HOST", &metadata));
        };
        keep(world, |it| &it.workspaces, 0, configure)?;
    } else {
        world.workspaces.restart().await;
    }
    world.workspaces.ready().await
}

fn workspaces(world: &World, command: &mut Command) {
    let (context, urls) = (world.layout.workspaces_context(&world.workspaces.commit.lock()), &world.urls);
    baked(world, command);
    command
        .env("CELLFENCE_IMAGE_DIR", context.join("image"))
        .env("TF_CLI_CONFIG_FILE", context.join("terraformrc"))
        .env("CELLFENCE_GITHUB_DEPLOY_WORKFLOW_REF", Workflow::DeployWorkspaces.reference())
        .envs(world.settings.parallelism.map(|it| ("CELLFENCE_PARALLELISM", it.to_string())))
        .env("CELLFENCE_BUCKET", WORKSPACES_BUCKET)
        .env("CELLFENCE_GITHUB_WORKFLOW_REF", Workflow::Workspaces.reference())
        .env("CELLFENCE_IAM_CREDENTIALS_URL", &urls.accounts)
        .env("GOOGLE_COMPUTE_CUSTOM_ENDPOINT", format!("{}/compute/v1/", urls.compute))
        .env("GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", format!("{}/storage/v1/", urls.storage))
        .env("HTTPS_PROXY", &urls.nowhere)
        .envs(FAST_WORKSPACES.into_iter().filter(|_| world.settings.fast));
}
