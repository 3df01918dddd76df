//! One Terraform root: its state, its lock, and its commands behind the gate.

use std::sync::Arc;

use cellfence_core::{
    Reason,
    facts::{Fact, Lock, Unknown},
    next::Obstacle,
    plan::Plan,
};
use cellfence_engine::{
    lease::Tenure,
    state_lock,
    terraform::{self, PlanOptions, Terraform, Variables},
};
use cellfence_formats::{
    config::Root,
    root::{self, StateLocation},
    state::{self, State},
};
use cellfence_google::storage::Bucket;
use tokio::sync::{Mutex, OnceCell};

use crate::{
    broker::Broker,
    gate::{Apply, Gate, Permit},
    outage::storage_unknown,
};

const PLAN_FILE: &str = "fence.tfplan";

pub(crate) struct Site {
    root: Root,
    location: StateLocation,
    bucket: Bucket,
    terraform: Terraform,
    has_ephemerals: bool,
    initialised: OnceCell<()>,
    /// The last state that was read, with its generation.
    cached: Mutex<Option<(i64, Arc<State>)>>,
}

impl Site {
    pub(crate) fn new(broker: &Broker, root: &Root) -> anyhow::Result<Self> {
        let location = root::state_location(&broker.image.checkout, root)?;
        Ok(Self {
            root: root.clone(),
            bucket: broker.storage.bucket(&location.bucket),
            terraform: Terraform::new(broker.engine.clone(), &broker.workdir, &broker.image.checkout, root.clone())?,
            has_ephemerals: root::mentions(&broker.image.checkout, root, "ephemeral")?,
            initialised: OnceCell::new(),
            cached: Mutex::default(),
            location,
        })
    }

    /// The state and its generation, if there is one.
    pub(crate) async fn state(&self) -> Fact<Option<(i64, Arc<State>)>> {
        let name = self.location.state_object();
        let Some(object) = self.bucket.stat(&name).await.map_err(storage_unknown)? else { return Ok(None) };
        if let Some(cached) = self.cached.lock().await.clone().filter(|(known, _)| *known == object.generation) {
            return Ok(Some(cached));
        }
        let read = match self.bucket.content(&object, state::MAX_BYTES).await.map_err(storage_unknown)? {
            Some(bytes) => Some((object, bytes)),
            None => self.bucket.read(&name, state::MAX_BYTES).await.map_err(storage_unknown)?,
        };
        let Some((object, bytes)) = read else { return Ok(None) };
        let state = state::read(&bytes).map_err(|error| Unknown::new(Reason::StorageUnavailable, error))?;
        Ok(Some(self.cached.lock().await.insert((object.generation, Arc::new(state))).clone()))
    }

    /// The state as it was last read, which may be out of date.
    pub(crate) async fn last_state(&self) -> Option<Arc<State>> {
        self.cached.lock().await.as_ref().map(|(_, state)| state.clone())
    }

    /// What the group at `address` uses, as of the last look.
    pub(crate) async fn used_by(&self, address: &str) -> Vec<String> {
        self.last_state().await.and_then(|state| Some(state.groups.get(address)?.uses.clone())).unwrap_or_default()
    }

    /// Takes note of a state that the gate has written, so that it need not be downloaded.
    pub(crate) async fn wrote(&self, generation: i64, bytes: &[u8]) {
        *self.cached.lock().await = state::read(bytes).ok().map(|state| (generation, Arc::new(state)));
    }

    pub(crate) async fn lock(&self, broker: &Broker) -> Fact<Lock> {
        state_lock::read(&self.bucket, &self.location, broker.bucket.name()).await.map_err(storage_unknown)
    }

    pub(crate) async fn unlock(&self, generation: i64) -> Fact<()> {
        self.bucket.delete(&self.location.lock_object(), generation).await.map_err(storage_unknown)
    }

    pub(crate) async fn ready(&self, broker: &Arc<Broker>) -> Result<(), Obstacle> {
        let permit = Permit { location: self.location.clone(), tenure: None, apply: None };
        let init = async |variables: Variables| self.terraform.init(&self.location, &variables).await;
        self.initialised.get_or_try_init(|| self.behind_gate(broker, permit, init)).await.copied()
    }

    /// A plan's bytes, and what it would do.
    pub(crate) async fn plan(
        &self,
        broker: &Arc<Broker>,
        tenure: &Tenure,
        options: &PlanOptions<'_>,
    ) -> Result<(Vec<u8>, Plan), Obstacle> {
        self.ready(broker).await?;
        let secrets = self.secrets(broker).await?;
        let dir = broker.workdir.private_dir().map_err(disk_failed)?;
        let file = dir.path().join(PLAN_FILE);
        let permit = Permit { location: self.location.clone(), tenure: Some(tenure.clone()), apply: None };
        let plan = self.behind_gate(broker, permit, async |variables: Variables| {
            self.terraform.plan(options, &file, &[variables.clone(), secrets].concat()).await?;
            self.terraform.show(&file, &variables).await
        });
        let plan = plan.await?;
        Ok((tokio::fs::read(&file).await.map_err(disk_failed)?, plan))
    }

    pub(crate) async fn apply(
        &self,
        broker: &Arc<Broker>,
        tenure: &Tenure,
        plan: &[u8],
        apply: Apply,
    ) -> Result<(), Obstacle> {
        self.ready(broker).await?;
        let dir = broker.workdir.private_dir().map_err(disk_failed)?;
        let file = dir.path().join(PLAN_FILE);
        tokio::fs::write(&file, plan).await.map_err(disk_failed)?;
        let permit = Permit { location: self.location.clone(), tenure: Some(tenure.clone()), apply: Some(apply) };
        let secrets = if self.has_ephemerals { self.secrets(broker).await? } else { Variables::new() };
        let apply =
            async |variables| self.terraform.apply(&file, self.has_ephemerals, &[variables, secrets].concat()).await;
        self.behind_gate(broker, permit, apply).await
    }

    async fn secrets(&self, broker: &Broker) -> Result<Variables, Obstacle> {
        let mut secrets = Variables::new();
        for (name, version) in &self.root.secret_variables {
            let unreadable = |error| Obstacle::new(Reason::TerraformFailed, format!("cannot read {version}: {error}"));
            secrets.push((format!("TF_VAR_{name}"), broker.secrets.access(version).await.map_err(unreadable)?));
        }
        Ok(secrets)
    }

    /// When the gate trips, Terraform is killed before it can write a state that would make the plan stale.
    async fn behind_gate<T, F: Future<Output = Result<T, terraform::Error>>>(
        &self,
        broker: &Arc<Broker>,
        permit: Permit,
        commands: impl FnOnce(Variables) -> F,
    ) -> Result<T, Obstacle> {
        let gate = Gate::open(broker.clone(), permit).await.map_err(disk_failed)?;
        let error = tokio::select! {
            biased;
            obstacle = gate.tripped() => return Err(obstacle),
            ended = commands(gate.variables()) => match ended {
                Ok(value) => return Ok(value),
                Err(error) => error,
            },
        };
        let reason = if error.is_lock_conflict() { Reason::StateLocked } else { Reason::TerraformFailed };
        let mut sentences = vec![format!("Terraform's {error}")];
        sentences.extend(gate.complaint());
        sentences.extend(error.keep_text(&broker.bucket).await);
        Err(Obstacle::new(reason, sentences.join(". ")))
    }
}

fn disk_failed(error: std::io::Error) -> Obstacle {
    Obstacle::new(Reason::TerraformFailed, format!("the broker cannot set up a run: {error}"))
}
