//! Writing a workspace into a private directory, ready for Terraform.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, anyhow};
use cellfence_core::workspaces::{Module, Record, StateLocation};
use cellfence_engine::{
    terraform::{Terraform, Variables},
    workdir::copy_tree,
};
use cellfence_formats::{
    claims::references::{self, Reference},
    config::Root,
};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::{service::Service, state::WorkspaceState};

/// Where each claim's state is.
pub(crate) type Locations = BTreeMap<String, StateLocation>;

/// Fills `top`, which must not exist yet, and initialises the result.
pub(crate) async fn render(
    service: &Service,
    record: &Record,
    locations: &Locations,
    top: &Path,
    variables: &Variables,
) -> Result<Terraform> {
    let spec = &record.desired.spec;
    let (values, providers) = (values(service, &spec.values, locations).await?, providers(service, &spec.providers)?);
    let dir = match &spec.module {
        // The whole checkout, since a root may use modules beside it.
        Module::Local { dir, .. } => copy_tree(&service.image.checkout, top).map(|()| dir.as_str())?,
        Module::Inline(_) | Module::Remote(_) => "",
    };
    let write = |name: &str, text: &str| {
        let path = top.join(dir).join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text))
    };
    fs::create_dir_all(top.join(dir))?;
    let root = Root {
        workspace: record.state.workspace.clone(),
        ..cells_root(service, record).unwrap_or(Root::plain(dir, ""))
    };
    let terraform = Terraform::new(service.engine.clone(), &service.workdir, top, root)?.without_locking();
    match &spec.module {
        Module::Inline(text) => write("main.tf", text)?,
        Module::Remote(address) => terraform.fetch_module(address, variables).await?,
        Module::Local { .. } => {}
    }
    spec.files.iter().try_for_each(|(name, text)| write(name, text))?;
    if !providers.is_empty() {
        write("cellfence.tf.json", &json!({ "provider": providers }).to_string())?;
    }
    // These two sort last, so they win over what the module brings.
    write("zz_cellfence_override.tf.json", &json!({ "terraform": { "backend": { "gcs": {} } } }).to_string())?;
    write("zz_cellfence.auto.tfvars.json", &values.to_string())?;
    terraform.init(&record.state, variables).await?;
    Ok(terraform)
}

/// A root that declares cells runs with the variables that a fence of it would have.
pub(crate) fn cells_root(service: &Service, record: &Record) -> Option<Root> {
    let Module::Local { dir, .. } = &record.desired.spec.module else { return None };
    service.image.config.root_at(dir)
}

fn providers<'a>(service: &'a Service, names: &[String]) -> Result<BTreeMap<&'a str, Vec<&'a Value>>> {
    let mut blocks: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    for name in names {
        let missing =
            || format!("the provider {name} is not configured; add [workspaces.providers.{name}] to cellfence.toml");
        for (kind, settings) in service.settings.providers.get(name).with_context(missing)? {
            blocks.entry(kind).or_default().push(settings);
        }
    }
    Ok(blocks)
}

async fn values(service: &Service, values: &Value, locations: &Locations) -> Result<Value> {
    let mut known = BTreeMap::new();
    for reference in references::all(values) {
        let value = match &reference {
            Reference::Output { claim, key } => {
                let location = locations.get(claim).with_context(|| format!("{reference} names no workspace"))?;
                WorkspaceState::new(service, location).inventory().await?.outputs.remove(key)
            }
            Reference::Secret { name } => {
                let missing =
                    || format!("{reference} is not configured; add it to [workspaces.secrets] in cellfence.toml");
                let version = service.settings.secrets.get(name).with_context(missing)?;
                let secret = service.secrets.access(version).await.with_context(|| format!("cannot read {version}"))?;
                Some(secret.expose_secret().into())
            }
        };
        known.extend(value.map(|value| (reference, value)));
    }
    references::resolve(values, &known).map_err(|why| anyhow!(why))
}
