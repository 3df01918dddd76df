//! Everything that runs share: the image, the clients and the roots.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
};

use anyhow::ensure;
use cellfence_client::{
    director::{self, Director, Identity},
    endpoint::Endpoint,
    http::Http,
    metadata::Metadata,
};
use cellfence_core::{
    Attempt, CellId, Commit, Reason,
    api::broker::{AttemptSummary, Deployed},
    fences::facts::{Fact, Unknown},
};
use cellfence_engine::{
    clean_up::CleanUp,
    image::Image,
    lease::{Held, Lease},
    plans::Plans,
};
use cellfence_formats::{
    config::{Root, Target},
    inputs,
};
use cellfence_google::{Api, compute::Compute, kms::Kms, secrets::Secrets, storage::Storage, token::Verifier};
use cellfence_process::settings::Settings;
use cellfence_service::auth::Authenticator;
use tokio::{
    sync::{Mutex, OnceCell, Semaphore},
    task::JoinHandle,
    time::timeout,
};
use tracing::Instrument;

use crate::{
    fence_records::FenceRecords,
    gate::{Service, Upstream},
    outage::misconfigured,
    resize::Resizer,
    root::{TerraformRoot, Toolchain},
    saved_machines::SavedMachines,
    settings::{BrokerSettings, SHORT_DEADLINE, Trust, Waits},
};

const LEASE_OBJECT: &str = "lease.json";
const START_UPS_AT_ONCE: usize = 4;

pub(crate) struct Broker {
    pub image: Image,
    pub deployed: Deployed,
    pub authenticator: Authenticator,
    pub google_tokens: Verifier,
    pub trust: Trust,
    pub waits: Waits,
    pub director: Director,
    pub compute: Compute,
    pub resizer: Resizer,
    pub resource_manager: Api,
    pub kms: Kms,
    pub evidence_key: Option<String>,
    pub lease: Lease,
    pub plans: Plans,
    pub fence_records: FenceRecords,
    pub saved_machines: SavedMachines,
    /// Those of the image's commit, which every run shares.
    pub ancestors: Arc<BTreeSet<Commit>>,
    /// Set once the roots have been initialised, or tried. An `Err` is a fault that no retry would mend.
    pub warm: OnceCell<Result<(), String>>,
    roots: Mutex<BTreeMap<Root, Arc<TerraformRoot>>>,
    tools: Arc<Toolchain>,
}

impl Broker {
    pub(crate) async fn from_environment() -> anyhow::Result<Self> {
        let settings = Settings::read(BrokerSettings::read)?;
        let (image, workdir) = Image::from_environment()?;

        let http = Http::new(settings.waits.call)?;
        let metadata = Metadata::from_env(http.clone());
        let api = |endpoint: &Endpoint| Api::new(&http, &metadata, &endpoint.0);
        let service = |(name, url): (&String, &String)| {
            let (origin, base) = service_address(name, url, settings.gate_services.as_ref())?;
            Ok((name.clone(), Service { api: api(&origin), base }))
        };
        let (compute, storage) = (Compute(api(&settings.compute)), Storage(api(&settings.storage)));
        let director = Director::new(http.clone(), settings.director.clone(), Identity::Metadata(metadata.clone()));
        let resizer = Resizer { director: director.clone(), compute: compute.clone(), deadline: settings.waits.resize };
        let bucket = storage.bucket(&settings.bucket);
        let upstream = Upstream {
            compute: compute.clone(),
            storage,
            resizer: resizer.clone(),
            services: image.config.gate.services.iter().map(service).collect::<anyhow::Result<_>>()?,
            remote_state: image.config.gate.remote_state.clone(),
            owner: settings.bucket,
        };
        let tools = Toolchain {
            engine: settings.engine,
            upstream: Arc::new(upstream),
            secrets: Secrets(api(&settings.secrets)),
            checkout: image.checkout.clone(),
            start_ups: Semaphore::new(START_UPS_AT_ONCE),
            workdir,
        };
        let inputs = inputs::of_broker(&image.checkout, &image.config);
        let broker = Self {
            deployed: Deployed { commit: image.bake.commit.clone(), inputs },
            authenticator: Authenticator::new(http.clone(), &settings.trust.repository),
            google_tokens: Verifier::of_google(http.clone(), settings.google_keys.0.to_string()),
            kms: Kms(api(&settings.kms).within(SHORT_DEADLINE)),
            evidence_key: settings.evidence_key,
            trust: settings.trust,
            waits: settings.waits,
            resource_manager: api(&settings.resource_manager),
            lease: Lease::new(bucket.clone(), LEASE_OBJECT, settings.waits.lease_term),
            plans: Plans(bucket.clone()),
            saved_machines: SavedMachines(bucket.clone()),
            ancestors: Arc::new(image.bake.ancestors.clone()),
            fence_records: FenceRecords(bucket),
            warm: OnceCell::new(),
            roots: Mutex::default(),
            tools: Arc::new(tools),
            director,
            compute,
            resizer,
            image,
        };
        for cell in broker.image.config.named_cells() {
            broker.locate(&cell).await?.1.fence_set().await?;
        }
        Ok(broker)
    }

    pub(crate) fn check_disk(&self) -> Fact<()> {
        let unusable =
            |error| Unknown::new(Reason::DiskUnusable, format!("cannot write to CELLFENCE_WORK_DIR: {error}"));
        self.tools.workdir.probe().map_err(unusable)
    }

    /// Where the cell's group is declared, and that root.
    pub(crate) async fn locate(&self, cell: &CellId) -> Fact<(Target, Arc<TerraformRoot>)> {
        let target = self.image.config.target(cell).map_err(misconfigured)?;
        let root = self.root(&target.root).await?;
        Ok((target, root))
    }

    async fn root(&self, config: &Root) -> Fact<Arc<TerraformRoot>> {
        Ok(match self.roots.lock().await.entry(config.clone()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                new.insert(Arc::new(TerraformRoot::new(self.tools.clone(), config).map_err(misconfigured)?)).clone()
            }
        })
    }

    /// The roots of these cells, and the one that all unnamed cells share if there is one.
    pub(crate) async fn roots_of(&self, cells: impl IntoIterator<Item = CellId>) -> BTreeMap<Root, Arc<TerraformRoot>> {
        let config = &self.image.config;
        let own = cells.into_iter().filter_map(|cell| config.target(&cell).ok()).map(|target| target.root);
        let mut roots = BTreeMap::new();
        for config in own.chain(config.shared_root()).collect::<BTreeSet<_>>() {
            roots.extend(self.root(&config).await.map(|root| (config, root)));
        }
        roots
    }

    /// The cells that the configuration names, and those that a state has.
    pub(crate) async fn declared_cells(&self, others: impl IntoIterator<Item = CellId>) -> BTreeSet<CellId> {
        let config = &self.image.config;
        let mut cells: BTreeSet<CellId> = others.into_iter().chain(config.mentioned_cells()).collect();
        for root in self.roots_of(cells.clone()).await.into_values() {
            if let Some((_, state)) = root.state().await.ok().flatten() {
                cells.extend(state.groups.keys().filter_map(|address| config.cell_at(address)));
            }
        }
        cells
    }

    /// After a failure the next look tries again, and a fence registers its own cell.
    pub(crate) async fn register_agentless_cells(&self) {
        let config = &self.image.config;
        let register_all = async {
            let known: BTreeSet<CellId> = self.director.statuses().await?.into_iter().map(|it| it.cell).collect();
            for cell in self.declared_cells([]).await.difference(&known).filter(|cell| config.is_agentless(cell)) {
                self.director.register(cell).await?;
            }
            Ok::<(), director::Error>(())
        };
        if config.has_agentless_cells() && !matches!(timeout(SHORT_DEADLINE * 2, register_all).await, Ok(Ok(()))) {
            tracing::warn!("cannot register the cells that have no agent yet");
        }
    }

    /// Removes leftovers and releases the lease. Detached, so that a stop in the middle leaves neither half done.
    pub(crate) fn release(self: &Arc<Self>, held: Held) -> JoinHandle<()> {
        let broker = self.clone();
        tokio::spawn(
            async move { broker.cleaner().await.release(held, broker.open_attempts()).await }.in_current_span(),
        )
    }

    /// The lease, if there are leftovers that no living holder will remove.
    pub(crate) async fn lease_for_clean_up(&self, latest: Option<&Attempt>) -> Option<Held> {
        let taken = self.cleaner().await.lease_if_needed(latest, self.open_attempts()).await;
        taken.inspect_err(|error| tracing::warn!(%error, "cannot look for leftovers")).ok()?
    }

    async fn cleaner(&self) -> CleanUp {
        let states = self.roots.lock().await.values().filter_map(|root| root.known_location()).collect();
        CleanUp {
            lease: self.lease.clone(),
            plans: self.plans.clone(),
            states,
            owner: self.tools.upstream.owner.clone(),
        }
    }

    async fn open_attempts(&self) -> anyhow::Result<Vec<AttemptSummary>> {
        Ok(self.director.open_attempts().await?)
    }

    /// Does what a first fence would wait for: `terraform init`, tokens, connections and the state. A failure is met
    /// again by the run that needs the thing.
    pub(crate) async fn warm_up(self: Arc<Self>) {
        let roots = async {
            for root in self.roots_of(self.image.config.incident.to_fence().cloned()).await.into_values() {
                match root.ready().await {
                    Ok(()) => drop(timeout(SHORT_DEADLINE, root.state()).await),
                    Err(obstacle) if obstacle.reason == Reason::BrokerMisconfigured => return Err(obstacle.message),
                    Err(obstacle) => {
                        tracing::warn!(problem = obstacle.message, "cannot initialise a root yet");
                        break;
                    }
                }
            }
            Ok(())
        };
        let (roots, ..) = tokio::join!(
            roots,
            timeout(SHORT_DEADLINE, self.director.open_attempts()),
            timeout(SHORT_DEADLINE, self.lease.is_taken())
        );
        self.register_agentless_cells().await;
        let _ = self.warm.set(roots);
    }
}

/// The origin and the path of one of `[gate] services`. The broker's own token goes there, so it must be Google's.
fn service_address(name: &str, url: &str, instead: Option<&Endpoint>) -> anyhow::Result<(Endpoint, String)> {
    let mut endpoint: Endpoint = url.parse().map_err(|error| anyhow::anyhow!("gate.services.{name}: {error}"))?;
    let google = endpoint.0.host_str().is_some_and(|host| host.ends_with(".googleapis.com"));
    ensure!(google || endpoint.is_loopback(), "gate.services.{name} must be a URL under googleapis.com");
    let base = endpoint.0.path().to_owned();
    endpoint.0.set_path("");
    Ok((instead.filter(|_| google).cloned().unwrap_or(endpoint), base))
}
