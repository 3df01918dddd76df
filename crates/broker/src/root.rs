//! One Terraform root: its state, its lock, and its commands behind the gate.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use cellfence_core::{
    Change, Reason,
    fences::{
        facts::{Fact, Lock, Unknown},
        next::Obstacle,
        plan::{Plan, hold_back::HeldBack},
    },
};
use cellfence_engine::{
    lease::LeaseGuard,
    state_lock,
    terraform::{self, Cause, Engine, PlanOptions, Terraform, Variables},
    variables,
    workdir::Workdir,
};
use cellfence_formats::{
    config::Root,
    root::{self, FenceSet, StateLocation},
    state::{self, State},
};
use cellfence_google::{secrets::Secrets, storage::Bucket, storage::ObjectStore};
use tokio::sync::{Mutex, OnceCell, Semaphore};

use crate::{
    gate::{Apply, Gate, Purpose, Session, Upstream},
    outage::{misconfigured, storage_unknown},
};

const PLAN_FILE: &str = "fence.tfplan";
/// The plain plan, one that holds changes back, and one that also keeps what the root itself ignores.
const MAX_PLANS: usize = 3;

/// What all roots run Terraform with.
pub(crate) struct Toolchain {
    pub engine: Engine,
    pub upstream: Arc<Upstream>,
    pub secrets: Secrets,
    pub checkout: PathBuf,
    /// A `status` of many roots must not start a Terraform for each at once.
    pub start_ups: Semaphore,
    pub workdir: Workdir,
}

pub(crate) struct TerraformRoot {
    tools: Arc<Toolchain>,
    config: Root,
    terraform: Terraform,
    has_ephemerals: bool,
    fence_set: OnceCell<FenceSet>,
    location: OnceLock<StateLocation>,
    initialised: OnceCell<()>,
    /// The last state that was read, with its generation.
    cached: Mutex<Option<(i64, Arc<State>)>>,
}

/// The plan to make for one group.
pub(crate) struct PlanRequest<'a> {
    pub address: &'a str,
    pub change: Change,
    /// The group's live size, if only state has the change.
    pub true_size: Option<u32>,
    /// Replaces the committed fence set, as a JSON list. Such a plan is for looking at, never for applying.
    pub fence_set: Option<String>,
}

pub(crate) struct Planned {
    pub bytes: Vec<u8>,
    pub plan: Plan,
    pub held_back: Vec<String>,
}

impl TerraformRoot {
    pub(crate) fn new(tools: Arc<Toolchain>, config: &Root) -> anyhow::Result<Self> {
        // Both are passed to `init`, where they beat whatever the root says.
        let configured = config.backend.get("bucket").zip(config.backend.get("prefix"));
        let location = configured.map(|(bucket, prefix)| StateLocation::new(bucket, prefix, &config.workspace));
        Ok(Self {
            has_ephemerals: root::mentions(&tools.checkout, config, "ephemeral")?,
            terraform: Terraform::new(tools.engine.clone(), &tools.workdir, &tools.checkout, config.clone())?,
            config: config.clone(),
            fence_set: OnceCell::new(),
            location: location.map(OnceLock::from).unwrap_or_default(),
            initialised: OnceCell::new(),
            cached: Mutex::default(),
            tools,
        })
    }

    /// The committed fence set, which cannot change within an image.
    pub(crate) async fn fence_set(&self) -> Fact<&FenceSet> {
        let ask = async || {
            let _slot = self.tools.start_ups.acquire().await;
            variables::fence_set(&self.tools.engine.program, &self.tools.checkout, &self.config).await
        };
        self.fence_set.get_or_try_init(ask).await.map_err(|error| match error {
            variables::Error::Run(terraform::Error::TimedOut { .. }) => Unknown::new(Reason::TerraformFailed, error),
            _ => misconfigured(error),
        })
    }

    /// The state's bucket and its place there, if they have been found out.
    pub(crate) fn known_location(&self) -> Option<(Bucket, StateLocation)> {
        self.location.get().map(|location| (self.tools.upstream.storage.bucket(&location.bucket), location.clone()))
    }

    /// Where the state is. An `init` that fails later, say at a provider, has still told us.
    async fn location(self: &Arc<Self>) -> Fact<(Bucket, StateLocation)> {
        let mut failure = None;
        if self.location.get().is_none() {
            // Detached, so that a caller who cannot wait still leaves the answer for the next.
            let root = self.clone();
            failure = tokio::spawn(async move { root.ready().await }).await.ok().and_then(Result::err);
        }
        let unknown = || match failure {
            Some(obstacle) => Unknown::new(obstacle.reason, obstacle.message),
            None => Unknown::new(Reason::TerraformFailed, "Terraform's `init` was cut short"),
        };
        self.known_location().ok_or_else(unknown)
    }

    /// The state and its generation, if there is one.
    pub(crate) async fn state(self: &Arc<Self>) -> Fact<Option<(i64, Arc<State>)>> {
        let (bucket, location) = self.location().await?;
        let name = location.state_object();
        let Some(object) = bucket.stat(&name).await.map_err(storage_unknown)? else { return Ok(None) };
        if let Some(cached) = self.cached.lock().await.clone().filter(|(known, _)| *known == object.generation) {
            return Ok(Some(cached));
        }
        let read = match bucket.content(&object, state::MAX_BYTES).await.map_err(storage_unknown)? {
            Some(bytes) => Some((object, bytes)),
            None => bucket.read(&name, state::MAX_BYTES).await.map_err(storage_unknown)?,
        };
        let Some((object, bytes)) = read else { return Ok(None) };
        let state = state::read(&bytes).map_err(|error| Unknown::new(Reason::StorageUnavailable, error))?;
        Ok(Some(self.cached.lock().await.insert((object.generation, Arc::new(state))).clone()))
    }

    /// The group as the last reading of the state had it.
    pub(crate) async fn last_seen(&self, address: &str) -> Option<state::Group> {
        self.cached.lock().await.as_ref().and_then(|(_, state)| state.groups.get(address).cloned())
    }

    pub(crate) async fn lock(self: &Arc<Self>) -> Fact<Lock> {
        let (bucket, location) = self.location().await?;
        state_lock::read(&bucket, &location, &self.tools.upstream.owner).await.map_err(storage_unknown)
    }

    pub(crate) async fn unlock(self: &Arc<Self>, generation: i64) -> Fact<()> {
        let (bucket, location) = self.location().await?;
        bucket.delete(&location.lock_object(), generation).await.map_err(storage_unknown)
    }

    /// Runs `terraform init` until it has worked once.
    pub(crate) async fn ready(&self) -> Result<(), Obstacle> {
        let init = async || {
            let _slot = self.tools.start_ups.acquire().await;
            let init = async |variables: Variables| self.terraform.init(None, &variables).await;
            match (self.behind_gate(Purpose::Init, init).await, self.terraform.state_location()) {
                (ended, Ok(location)) => {
                    self.location.get_or_init(|| location);
                    ended
                }
                (Ok(()), Err(error)) => Err(misconfigured(error).into()),
                (failed, Err(_)) => failed,
            }
        };
        self.initialised.get_or_try_init(init).await.copied()
    }

    /// Plans the group alone, without a refresh, and again while that holds more pending changes back.
    pub(crate) async fn plan(
        self: &Arc<Self>,
        lease_guard: &LeaseGuard,
        request: PlanRequest<'_>,
    ) -> Result<Planned, Obstacle> {
        let (session, secrets) = (self.session(lease_guard, request.address).await?, self.secrets().await?);
        let uses = session.group.as_ref().map(|group| group.uses.clone()).unwrap_or_default();
        let options = PlanOptions { target: request.address, uses: &uses, fence_set: request.fence_set };
        let dir = self.tools.workdir.private_dir().map_err(disk_failed)?;
        let file = dir.path().join(PLAN_FILE);
        let plan_in = async |terraform: &Terraform| {
            let purpose = Purpose::Plan { session: session.clone(), true_size: request.true_size };
            let commands = async |variables: Variables| {
                terraform.plan(&options, &file, &[variables.clone(), secrets.clone()].concat()).await?;
                terraform.show(&file, &variables).await
            };
            self.behind_gate(purpose, commands).await
        };
        let (mut plan, mut held) = (plan_in(&self.terraform).await?, HeldBack::default());
        for _ in 1..MAX_PLANS {
            if !held.add(&plan, request.address, request.change) {
                break;
            }
            plan = plan_in(&self.terraform.ignoring(&self.tools.workdir, &held.blocks).map_err(disk_failed)?).await?;
        }
        Ok(Planned { bytes: tokio::fs::read(&file).await.map_err(disk_failed)?, plan, held_back: held.names })
    }

    /// The resize comes back as an HTTP request, which the gate answers in `gate/writes.rs`.
    pub(crate) async fn apply(
        self: &Arc<Self>,
        lease_guard: &LeaseGuard,
        address: &str,
        plan: &[u8],
        apply: Apply,
    ) -> Result<(), Obstacle> {
        let session = self.session(lease_guard, address).await?;
        let dir = self.tools.workdir.private_dir().map_err(disk_failed)?;
        let file = dir.path().join(PLAN_FILE);
        tokio::fs::write(&file, plan).await.map_err(disk_failed)?;
        let secrets = if self.has_ephemerals { self.secrets().await? } else { Variables::new() };
        let command =
            async |variables| self.terraform.apply(&file, self.has_ephemerals, &[variables, secrets].concat()).await;
        self.behind_gate(Purpose::Apply { session, apply: Box::new(apply) }, command).await
    }

    async fn session(self: &Arc<Self>, lease_guard: &LeaseGuard, address: &str) -> Result<Session, Obstacle> {
        self.ready().await?;
        let location = self.location().await?.1;
        let group = self.last_seen(address).await;
        Ok(Session { location, lease_guard: lease_guard.clone(), address: address.to_owned(), group })
    }

    async fn secrets(&self) -> Result<Variables, Obstacle> {
        let mut secrets = Variables::new();
        for (name, version) in &self.config.secret_variables {
            let unreadable = |error| Obstacle::new(Reason::TerraformFailed, format!("cannot read {version}: {error}"));
            secrets.push((format!("TF_VAR_{name}"), self.tools.secrets.access(version).await.map_err(unreadable)?));
        }
        Ok(secrets)
    }

    /// When the gate trips, Terraform is killed before it can write a state that would make the plan stale.
    async fn behind_gate<T, F: Future<Output = Result<T, terraform::Error>>>(
        &self,
        purpose: Purpose,
        commands: impl FnOnce(Variables) -> F,
    ) -> Result<T, Obstacle> {
        let gate = Gate::open(self.tools.upstream.clone(), purpose).await.map_err(disk_failed)?;
        let error = tokio::select! {
            biased;
            obstacle = gate.tripped() => return Err(obstacle),
            ended = commands(gate.variables()) => match ended {
                Ok(value) => return Ok(value),
                Err(error) => error,
            },
        };
        let reason = match &error {
            terraform::Error::Failed { cause: Cause::Locked, .. } => Reason::StateLocked,
            terraform::Error::Failed { cause: Cause::StateBehind, .. } => Reason::PlanRejected,
            _ => Reason::TerraformFailed,
        };
        // What the gate refused is the cause, and Terraform's error only its effect.
        let mut sentences = gate.complaints();
        sentences.push(format!("Terraform's {error}"));
        let Upstream { storage, owner, .. } = &*self.tools.upstream;
        sentences.extend(error.keep_text(&storage.bucket(owner)).await);
        Err(Obstacle::new(reason, sentences.join(". ")))
    }
}

fn disk_failed(error: std::io::Error) -> Obstacle {
    Obstacle::new(Reason::TerraformFailed, format!("the broker cannot set up a run: {error}"))
}
