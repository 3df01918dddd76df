//! Everything that runs share: the image with its claims, and the clients.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, ensure};
use cellfence_client::{
    director::{Director, Identity},
    endpoint::Endpoint,
};
use cellfence_client::{http::Http, metadata::Metadata};
use cellfence_engine::{
    image::Image,
    lease::Lease,
    terraform::{Engine, Variables},
    workdir::Workdir,
};
use cellfence_formats::{claims::Claims, workspaces::Workspaces};
use cellfence_google::{
    Api,
    accounts::Accounts,
    secrets::Secrets,
    storage::{Bucket, Storage},
};
use cellfence_process::settings::Settings;
use cellfence_service::auth::{Authenticator, Workflow};
use tokio::sync::Mutex;

use crate::{
    records::Records,
    settings::{ServiceSettings, Waits},
};

/// Of our own variables, Terraform gets those that say how to reach Google.
const PASSED_ON: [&str; 3] = ["GCE_METADATA_HOST", "HTTPS_PROXY", "NO_PROXY"];

pub(crate) struct Service {
    pub image: Image,
    pub settings: Workspaces,
    pub claims: Claims,
    pub authenticator: Authenticator,
    pub workflow: Workflow,
    pub waits: Waits,
    pub engine: Engine,
    pub director: Option<Director>,
    pub storage: Storage,
    pub secrets: Secrets,
    accounts: Accounts,
    /// The private bucket. Its name is also the identity that marks our state locks.
    pub bucket: Bucket,
    pub records: Records,
    pub turn: Mutex<()>,
    leases: Mutex<BTreeMap<String, Lease>>,
    pub workdir: Workdir,
}

impl Service {
    pub(crate) fn from_environment() -> Result<Self> {
        let own = Settings::read(ServiceSettings::read)?;
        let workdir = Workdir::claim(&own.work_dir).context("cannot use CELLFENCE_WORK_DIR")?;
        let image = Image::load(&own.image_dir, &workdir)?;
        let settings = image.config.workspaces.clone().context("cellfence.toml has no [workspaces]")?;
        let has_cells = image.config.has_cells();
        ensure!(own.director.is_some() || !has_cells, "cellfence.toml describes cells, so set CELLFENCE_DIRECTOR_URL");
        let http = Http::new(own.waits.call)?;
        let metadata = Metadata::from_env(http.clone());
        let api = |endpoint: &Endpoint| Api::new(&http, &metadata, &endpoint.0);
        let storage = Storage(api(&own.storage));
        Ok(Self {
            claims: claims(&image.checkout, &settings.claims)?,
            authenticator: Authenticator::new(http.clone(), &own.repository),
            workflow: own.workflow,
            waits: own.waits,
            engine: own.engine,
            director: own.director.map(|url| Director::new(http.clone(), url, Identity::Metadata(metadata.clone()))),
            secrets: Secrets(api(&own.secrets)),
            accounts: Accounts(api(&own.accounts)),
            bucket: storage.bucket(&own.bucket),
            records: Records(storage.bucket(&own.bucket)),
            turn: Mutex::default(),
            leases: Mutex::default(),
            storage,
            image,
            settings,
            workdir,
        })
    }

    pub(crate) async fn lease(&self, id: &str) -> Lease {
        let new = || Lease::new(self.bucket.clone(), &format!("leases/{id}.json"), self.waits.lease_term);
        self.leases.lock().await.entry(id.to_owned()).or_insert_with(new).clone()
    }

    /// With no account of its own, a workspace runs as this service, through the metadata server.
    pub(crate) async fn variables(&self, account: Option<&str>) -> Result<Variables> {
        let passed = |name: &str| {
            PASSED_ON.contains(&name) || (name.starts_with("GOOGLE_") && name.ends_with("_CUSTOM_ENDPOINT"))
        };
        let own =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        let mut variables: Variables =
            own.filter(|(name, _)| passed(name)).map(|(name, it)| (name, it.into())).collect();
        if let Some(account) = account {
            let token =
                self.accounts.access_token(account).await.with_context(|| format!("cannot act as {account}"))?;
            variables.push(("GOOGLE_OAUTH_ACCESS_TOKEN".to_owned(), token));
        }
        Ok(variables)
    }
}

/// A path that is missing is an error, or a slip in a directory's name would delete every workspace in it.
fn claims(checkout: &Path, paths: &[String]) -> Result<Claims> {
    let mut claims = Claims::default();
    for path in paths {
        let advice =
            || format!("cannot read {path}, which workspaces.claims names; an empty directory needs a .gitkeep");
        claims.read_path(checkout, Path::new(path)).with_context(advice)?;
    }
    claims.reject_duplicates();
    Ok(claims)
}
