//! Everything that the supervisor holds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use cellfence_formats::root::StateLocation;
use tokio::time::sleep;

use crate::adopt::{self, Recorded};
use crate::cells::Process;
use crate::cli::Settings;
use crate::containers::Images;
use crate::faults::Lasting;
use crate::fleet::Fleet;
use crate::github::{self, GitHub};
use crate::google::compute::Compute;
use crate::google::credentials::{self, Credentials};
use crate::google::door::{self, Flakiness};
use crate::google::iam::Iam;
use crate::google::kms::{self, Kms};
use crate::google::storage::Storage;
use crate::google::{self, Caller};
use crate::http::{self, Call, Port, Reply};
use crate::keys::SigningKey;
use crate::layout::Layout;
use crate::names::Cell;
use crate::timing::Timing;
use crate::topology::Topology;
use crate::traffic::Traffic;

/// Cloud Run's default limit on a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);

/// A mutex that survives a panic in one request, so that `down` still works.
#[derive(Default)]
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Urls {
    pub compute: String,
    pub storage: String,
    pub secrets: String,
    pub kms: String,
    /// Every other Google service that a data source reads.
    pub services: String,
    /// STS, IAM credentials and Google's keys.
    pub accounts: String,
    pub github: String,
    pub broker: String,
    pub director: String,
    pub workspaces: String,
    /// Answers 404 to everything. As Terraform's proxy and metadata server it keeps the provider on loopback.
    pub nowhere: String,
}

pub struct World {
    pub layout: Layout,
    pub settings: Settings,
    pub topology: Topology,
    /// Known once the pipeline has run `init`.
    pub state: OnceLock<StateLocation>,
    pub recorded: Shared<Recorded>,
    pub urls: Urls,
    pub http: reqwest::Client,
    pub iam: Iam,
    pub credentials: Credentials,
    pub compute: Shared<Compute>,
    pub storage: Shared<Storage>,
    pub kms: Kms,
    pub github: GitHub,
    pub brokers: Fleet,
    pub directors: Fleet,
    /// Runs only once a deployed commit has `[workspaces]`.
    pub workspaces: Fleet,
    /// The commit whose image brokers start from.
    pub deployed: Shared<String>,
    /// The commit that the workspaces service starts from.
    pub workspaces_deployed: Shared<String>,
    /// Held while an image is written.
    pub baking: tokio::sync::Mutex<()>,
    pub images: Shared<Images>,
    pub cells: BTreeMap<Cell, tokio::sync::Mutex<Process>>,
    pub faults: Shared<Lasting>,
    pub flakiness: Shared<Flakiness>,
    pub traffic: Traffic,
    pub timing: Shared<Timing>,
}

impl World {
    /// Starts every stand-in, with an empty project and no services behind the doors.
    pub async fn start(layout: Layout, settings: Settings, topology: Topology) -> Result<Arc<Self>> {
        let generate = || tokio::task::spawn_blocking(SigningKey::generate);
        let (google_key, github_key) = tokio::try_join!(generate(), generate())?;
        let bind = Port::bind;
        let (compute, storage, secrets, kms, accounts, github, broker, director, workspaces, nowhere) =
            tokio::try_join!(bind(), bind(), bind(), bind(), bind(), bind(), bind(), bind(), bind(), bind())?;
        let services = bind().await?;
        let urls = Urls {
            services: services.url.clone(),
            compute: compute.url.clone(),
            storage: storage.url.clone(),
            secrets: secrets.url.clone(),
            kms: kms.url.clone(),
            accounts: accounts.url.clone(),
            github: github.url.clone(),
            broker: broker.url.clone(),
            director: director.url.clone(),
            workspaces: workspaces.url.clone(),
            nowhere: nowhere.url.clone(),
        };
        let world = Arc::new(Self {
            urls,
            http: http::client(REQUEST_TIMEOUT)?,
            iam: Iam::load()?,
            credentials: Credentials::new(google_key?),
            compute: Shared::default(),
            storage: Shared::new(Storage::new(settings.state.is_some())),
            kms: Kms::generate()?,
            github: GitHub::new(github_key?, layout.repo()),
            brokers: Fleet::new("broker", settings.brokers),
            directors: Fleet::new("director", settings.directors),
            workspaces: Fleet::new("workspaces", 1),
            deployed: Shared::default(),
            workspaces_deployed: Shared::default(),
            baking: tokio::sync::Mutex::default(),
            images: Shared::default(),
            cells: topology.places.keys().map(|&cell| (cell, Process::default().into())).collect(),
            faults: Shared::default(),
            flakiness: Shared::default(),
            traffic: Traffic::default(),
            timing: Shared::default(),
            state: OnceLock::new(),
            recorded: Shared::default(),
            topology,
            layout,
            settings,
        });
        world.serve(compute, google::serve_compute);
        world.serve(storage, google::serve_storage);
        world.serve(secrets, google::secrets::serve);
        world.serve(kms, kms::serve);
        world.serve(services, adopt::serve_services);
        world.serve(accounts, |world, call| async move { credentials::serve_accounts(&world, &call) });
        world.serve(github, github::serve);
        world.serve(broker, door::serve_broker);
        world.serve(director, door::serve_director);
        world.serve(workspaces, door::serve_workspaces);
        nowhere.serve(|_| async { Reply::html(404, "Not Found") });
        Ok(world)
    }

    fn serve<H, F>(self: &Arc<Self>, port: Port, handler: H)
    where
        H: Fn(Arc<Self>, Call) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Reply> + Send + 'static,
    {
        let world = self.clone();
        port.serve(move |call| {
            let (one_way, perform) = (world.timing.lock().arrive(&call) / 2, handler(world.clone(), call));
            async move {
                if one_way.is_zero() {
                    return perform.await;
                }
                sleep(one_way).await;
                let reply = perform.await;
                sleep(one_way).await;
                reply
            }
        });
    }

    /// Starts a metadata server for `caller` and returns its `host:port`.
    pub async fn metadata_server(self: &Arc<Self>, caller: Caller) -> Result<String> {
        let port = Port::bind().await?;
        let host = http::authority(&port.url).to_owned();
        self.serve(port, move |world, call| async move { credentials::serve_metadata(&world, caller, &call) });
        Ok(host)
    }

    pub fn terraform_root(&self) -> PathBuf {
        self.layout.repo().join(&self.topology.root.dir)
    }

    pub fn state_location(&self) -> Result<&StateLocation> {
        self.state.get().context("the sandbox is still starting")
    }

    pub fn database_url(&self) -> String {
        self.settings.database.clone().unwrap_or_else(|| format!("sqlite://{}", self.layout.database().display()))
    }
}
