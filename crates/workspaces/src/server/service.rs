//! Everything that runs share: the image with its claims, and the clients.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use cellfence_client::{
    director::{Director, Identity},
    endpoint::Endpoint,
};
use cellfence_client::{http::Http, metadata::Metadata};
use cellfence_core::{api::broker::Deployed, workspaces::Merge};
use cellfence_engine::{image::Image, lease::Lease, terraform::Variables, workdir::Workdir};
use cellfence_formats::{bake, workspaces::Workspaces};
use cellfence_google::{
    Api,
    accounts::Accounts,
    secrets::Secrets,
    storage::{Bucket, Storage},
};
use cellfence_process::settings::Settings;
use cellfence_service::auth::Authenticator;
use cellfence_workspaces::claims::Repository;
use tokio::sync::Mutex;

use crate::{impersonation::Impersonation, pause::Turns, records::Records, settings::ServiceSettings};

/// Of our own variables, Terraform gets those that say how to reach Google.
const PASSED_ON: [&str; 3] = ["GCE_METADATA_HOST", "HTTPS_PROXY", "NO_PROXY"];

pub(crate) struct Service {
    pub image: Image,
    pub own: ServiceSettings,
    pub workspaces: Workspaces,
    pub repository: Repository,
    pub merges: Vec<Merge>,
    pub deployed: Deployed,
    pub authenticator: Authenticator,
    pub director: Option<Director>,
    pub storage: Storage,
    pub secrets: Secrets,
    accounts: Accounts,
    /// The private bucket. Its name is also the identity that marks our state locks.
    pub bucket: Bucket,
    pub records: Records,
    pub turns: Turns,
    leases: Mutex<BTreeMap<String, Lease>>,
    pub workdir: Workdir,
}

impl Service {
    pub(crate) fn from_environment() -> Result<Self> {
        let own = Settings::read(ServiceSettings::read)?;
        let (image, workdir) = Image::from_environment()?;
        let workspaces = image.config.workspaces.clone().context("cellfence.toml has no [workspaces]")?;
        let has_cells = image.config.has_cells();
        ensure!(own.director.is_some() || !has_cells, "cellfence.toml describes cells, so set CELLFENCE_DIRECTOR_URL");
        let http = Http::new(own.call_deadline)?;
        let metadata = Metadata::from_env(http.clone());
        let api = |endpoint: &Endpoint| Api::new(&http, &metadata, &endpoint.0);
        let storage = Storage(api(&own.storage));
        let repository = Repository::read(&image.checkout, &image.config)?;
        // With none, nothing was announced, so nothing is deleted.
        let merges = std::fs::read(image.dir.join(bake::MERGES_FILE)).unwrap_or_else(|_| b"[]".to_vec());
        Ok(Self {
            merges: serde_json::from_slice(&merges).ok().context("merges.json is damaged; bake the image again")?,
            deployed: Deployed {
                commit: image.bake.commit.clone(),
                inputs: repository.inputs(&image.checkout, &image.config),
            },
            repository,
            authenticator: Authenticator::new(http.clone(), &own.repository),
            director: own
                .director
                .clone()
                .map(|url| Director::new(http.clone(), url, Identity::Metadata(metadata.clone()))),
            secrets: Secrets(api(&own.secrets)),
            accounts: Accounts(api(&own.accounts)),
            bucket: storage.bucket(&own.bucket),
            records: Records(storage.bucket(&own.bucket)),
            turns: Turns::new(),
            leases: Mutex::default(),
            storage,
            image,
            own,
            workspaces,
            workdir,
        })
    }

    pub(crate) async fn lease(&self, id: &str) -> Lease {
        let new = || Lease::new(self.bucket.clone(), &format!("leases/{id}.json"), self.own.lease_term);
        self.leases.lock().await.entry(id.to_owned()).or_insert_with(new).clone()
    }

    /// With no account of its own, a workspace runs as this service, through the metadata server.
    pub(crate) async fn variables(&self, account: Option<&str>) -> Result<(Variables, Option<Impersonation>)> {
        let passed = |name: &str| {
            PASSED_ON.contains(&name) || (name.starts_with("GOOGLE_") && name.ends_with("_CUSTOM_ENDPOINT"))
        };
        let own =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let mut variables: Variables =
            own.filter(|(name, _)| passed(name)).map(|(name, it)| (name, it.into())).collect();
        let Some(account) = account else { return Ok((variables, None)) };
        let server = Impersonation::start(&self.accounts, account).await?;
        variables.push(("GCE_METADATA_HOST".to_owned(), server.host.clone().into()));
        Ok((variables, Some(server)))
    }
}
