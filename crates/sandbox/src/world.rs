//! Everything that the supervisor holds.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Bytes;
use cellfence_formats::root::StateLocation;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use crate::cell_process::Process;
use crate::cli::Settings;
use crate::faults::Lasting;
use crate::fleet::Fleet;
use crate::github::GitHub;
use crate::google::compute::{Compute, Groups};
use crate::google::{credentials::Credentials, iam::Iam, kms::Kms, recorded::Recorded, storage::Storage};
use crate::http::{self, Call};
use crate::keys::SigningKey;
use crate::layout::Layout;
use crate::names::{Cell, Identity};
use crate::topology::Topology;
use crate::traffic::Traffic;

/// Cloud Run's default limit on a request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);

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
    pub recorded: Mutex<Recorded>,
    pub urls: Urls,
    pub http: reqwest::Client,
    pub iam: Iam,
    pub credentials: Credentials,
    pub compute: Mutex<Compute>,
    pub storage: Mutex<Storage>,
    pub kms: Kms,
    pub github: GitHub,
    pub brokers: Fleet,
    pub directors: Fleet,
    /// Runs only once a deployed commit has `[workspaces]`.
    pub workspaces: Fleet,
    /// Held while an image is written.
    pub baking: tokio::sync::Mutex<()>,
    pub cells: BTreeMap<Cell, tokio::sync::Mutex<Process>>,
    pub faults: Mutex<Lasting>,
    pub traffic: Mutex<Traffic>,
    pub timing: Mutex<Timing>,
}

impl World {
    /// An empty project, with no services behind the doors.
    pub async fn new(layout: Layout, settings: Settings, topology: Topology, urls: Urls) -> Result<Self> {
        let generate = || tokio::task::spawn_blocking(SigningKey::generate);
        let (google_key, github_key) = tokio::try_join!(generate(), generate())?;
        Ok(Self {
            urls,
            http: http::client(REQUEST_TIMEOUT)?,
            iam: Iam::load()?,
            credentials: Credentials::new(google_key?),
            compute: Mutex::default(),
            storage: Mutex::new(Storage::new(settings.state.is_some())),
            kms: Kms::generate()?,
            github: GitHub::new(github_key?, layout.repo()),
            brokers: Fleet::new("broker", settings.brokers, &layout),
            directors: Fleet::new("director", settings.directors, &layout),
            workspaces: Fleet::new("workspaces", 1, &layout),
            baking: tokio::sync::Mutex::default(),
            cells: topology.places.keys().map(|&cell| (cell, Process::default().into())).collect(),
            faults: Mutex::default(),
            traffic: Mutex::default(),
            timing: Mutex::default(),
            state: OnceLock::new(),
            recorded: Mutex::default(),
            topology,
            layout,
            settings,
        })
    }

    /// What Google's ID tokens say of the machine on which a cell runs now.
    pub fn machine_claims(&self, identity: Identity) -> Option<Value> {
        let Identity::Cell(cell) = identity else { return None };
        self.compute.lock().claims(self.topology.places.get(&cell)?)
    }

    pub fn terraform_root(&self) -> PathBuf {
        self.layout.repo().join(&self.topology.root.dir)
    }

    pub fn state_location(&self) -> Result<&StateLocation> {
        self.state.get().context("the sandbox is still starting")
    }

    pub fn database_url(&self) -> String {
        self.settings
            .database
            .clone()
            .unwrap_or_else(|| format!("sqlite://{}", self.layout.top().join("director.db").display()))
    }
}

#[derive(Default)]
pub struct Timing {
    pub latency: Duration,
    /// Every call since the pace was set, as a profile.
    pub calls: Option<File>,
    pub start: Option<(Groups, Bytes)>,
}

impl Timing {
    /// Notes the call, and returns the latency to add to it.
    pub fn arrive(&mut self, call: &Call) -> Duration {
        if let Some(calls) = self.calls.as_mut().filter(|_| !call.path().ends_with("/heartbeat")) {
            calls.write_all(format!("{:.3} {} {}\n", Timestamp::now(), call.method, call.path()).as_bytes()).ok();
        }
        self.latency
    }
}
