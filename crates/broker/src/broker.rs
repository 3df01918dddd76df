//! Everything that runs share: the image, the clients and the roots.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, ensure};
use cellfence_core::{CellId, Reason, facts::Unknown, next::Scope};
use cellfence_engine::{image::Image, lease::Lease, plans::Plans, terraform::Engine, workdir::Workdir};
use cellfence_formats::config::{Root, Target};
use cellfence_google::{
    Api,
    compute::Compute,
    credentials::Metadata,
    http::Http,
    kms::Kms,
    secrets::Secrets,
    storage::{Bucket, Storage},
    token::Verifier,
};
use cellfence_service::{
    director::{Director, Identity},
    door::Door,
    settings::{Endpoint, Settings},
};
use tokio::{
    sync::{Mutex, OnceCell},
    time::timeout,
};

use crate::{
    scope::{self, Scopes},
    settings::{BrokerSettings, Trust, Waits},
    site::Site,
};

const LEASE_OBJECT: &str = "lease.json";
/// The deadline of a call that a run can do without.
pub(crate) const GLANCE: Duration = Duration::from_secs(4);

pub(crate) struct Broker {
    pub image: Image,
    pub scopes: Scopes,
    pub door: Door,
    pub google_tokens: Verifier,
    pub trust: Trust,
    pub waits: Waits,
    pub engine: Engine,
    pub director: Director,
    pub compute: Compute,
    pub storage: Storage,
    pub secrets: Secrets,
    pub resource_manager: Api,
    pub kms: Kms,
    pub evidence_key: Option<String>,
    /// The other Google services that Terraform may read, by the provider's name for them.
    pub services: BTreeMap<String, Api>,
    /// The broker's private bucket. Its name is also the identity that marks our state locks.
    pub bucket: Bucket,
    pub lease: Lease,
    pub plans: Plans,
    /// Set once the incident's roots have been initialised, or tried.
    pub warm: OnceCell<()>,
    sites: Mutex<BTreeMap<Root, Arc<Site>>>,
    pub workdir: Workdir,
}

impl Broker {
    pub(crate) fn from_environment() -> anyhow::Result<Self> {
        let settings = Settings::read(BrokerSettings::read)?;
        let workdir = Workdir::claim(&settings.work_dir).context("cannot use CELLFENCE_WORK_DIR")?;
        let image = Image::load(&settings.image_dir, &workdir)?;
        scope::validate(&image)?;
        let (http, endpoints) = (Http::new(settings.waits.call)?, settings.endpoints);
        let metadata = Metadata::new(http.clone(), &endpoints.metadata_host);
        let api = |endpoint: &Endpoint| Api::new(&http, &metadata, &endpoint.0);
        let service = |(name, url): (&String, &String)| Ok((name.clone(), api(&google_endpoint(name, url)?)));
        let storage = Storage(api(&endpoints.storage));
        let bucket = storage.bucket(&settings.bucket);
        Ok(Self {
            door: Door::new(http.clone(), &settings.trust.repository),
            google_tokens: Verifier::of_google(http.clone(), endpoints.google_keys.0.to_string()),
            scopes: Scopes::default(),
            kms: Kms(api(&endpoints.kms).within(GLANCE)),
            evidence_key: settings.evidence_key,
            trust: settings.trust,
            waits: settings.waits,
            engine: settings.engine,
            director: Director::new(http.clone(), endpoints.director, Identity::Metadata(metadata.clone())),
            compute: Compute(api(&endpoints.compute)),
            secrets: Secrets(api(&endpoints.secrets)),
            resource_manager: api(&endpoints.resource_manager),
            services: image.config.gate.services.iter().map(service).collect::<anyhow::Result<_>>()?,
            lease: Lease::new(bucket.clone(), LEASE_OBJECT, settings.waits.lease_term),
            plans: Plans(bucket.clone()),
            warm: OnceCell::new(),
            sites: Mutex::default(),
            storage,
            bucket,
            image,
            workdir,
        })
    }

    pub(crate) fn scope(&self, cell: &CellId) -> Scope {
        self.scopes.of(&self.image, cell)
    }

    /// Where the cell's group is declared, and that root.
    pub(crate) async fn locate(&self, cell: &CellId) -> Result<(Target, Arc<Site>), Unknown> {
        let misconfigured = |error: anyhow::Error| Unknown::new(Reason::BrokerMisconfigured, format!("{error:#}"));
        let target = self.image.config.target(cell).map_err(|error| misconfigured(error.into()))?;
        let site = match self.sites.lock().await.entry(target.root.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Arc::new(Site::new(self, &target.root).map_err(misconfigured)?)).clone(),
        };
        Ok((target, site))
    }

    /// The roots that this process has looked at.
    pub(crate) async fn sites(&self) -> Vec<Arc<Site>> {
        self.sites.lock().await.values().cloned().collect()
    }

    /// Does what a first fence would wait for: `terraform init`, tokens, connections and the state. A failure is met
    /// again by the run that needs the thing.
    pub(crate) async fn warm_up(self: Arc<Self>) {
        let roots = async {
            for cell in self.image.config.incident.to_fence() {
                let Ok((_, site)) = self.locate(cell).await else { continue };
                if let (Err(obstacle), _) = tokio::join!(site.ready(&self), timeout(GLANCE, site.state())) {
                    tracing::warn!(%cell, problem = obstacle.message, "cannot initialise the root yet");
                    break;
                }
            }
        };
        let _ =
            tokio::join!(roots, timeout(GLANCE, self.director.open_attempts()), timeout(GLANCE, self.lease.is_taken()));
        let _ = self.warm.set(());
    }
}

/// The broker's own token goes to this address, so it must be Google's.
fn google_endpoint(name: &str, url: &str) -> anyhow::Result<Endpoint> {
    let endpoint: Endpoint = url.parse().map_err(|error| anyhow::anyhow!("gate.services.{name}: {error}"))?;
    let google = endpoint.0.host_str().is_some_and(|host| host.ends_with(".googleapis.com"));
    ensure!(google || endpoint.is_loopback(), "gate.services.{name} must be a URL under googleapis.com");
    Ok(endpoint)
}
