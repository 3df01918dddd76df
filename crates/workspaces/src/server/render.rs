//! Writing a workspace into a private directory, ready for Terraform.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result, anyhow};
use cellfence_core::workspaces::{Desired, Module, Record};
use cellfence_engine::{
    terraform::{Terraform, Variables},
    workdir::copy_tree,
};
use cellfence_formats::{config::Root, file, sources::Place};
use cellfence_workspaces::claims::{
    Claim,
    references::{self, Reference},
};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{modules, outputs::Outputs, service::Service};

/// It sorts last, so it wins over what the module brings. It has one value a line, from the second on.
const VALUES_FILE: &str = "zz_cellfence.auto.tfvars.json";

/// Fills `top`, which must not exist yet, and initialises the result.
pub(crate) async fn render(
    service: &Service,
    record: &Record,
    outputs: &Outputs,
    top: &Path,
    variables: &Variables,
    interrupt: &CancellationToken,
) -> Result<Terraform> {
    modules::require_accepted(service, record)?;
    let spec = &record.desired.spec;
    let (values, providers) = (values(service, &spec.values, outputs).await?, providers(service, &spec.providers)?);
    let (dir, is_baked) = match &spec.module {
        // The whole checkout, since a root may use modules beside it.
        Module::Local { dir, .. } => {
            copy_tree(&service.image.checkout, top)?;
            modules::lock_providers(service, record, &top.join(dir))?;
            (dir.as_str(), true)
        }
        Module::Inline(_) | Module::Remote(_) => ("", modules::restore(service, record, top).await?),
    };
    let write = |name: &str, text: &str| file::write(&top.join(dir).join(name), text);
    let root = Root {
        workspace: record.state.workspace.clone(),
        ..cells_root(service, record).unwrap_or(Root::plain(dir, ""))
    };
    let terraform =
        Terraform::new(service.own.engine.clone(), &service.workdir, top, root)?.under_own_lock(interrupt.clone());
    match &spec.module {
        Module::Inline(text) => write("main.tf", text)?,
        Module::Remote(address) if !is_baked => terraform.fetch_module(address, variables).await?,
        Module::Remote(_) | Module::Local { .. } => {}
    }
    spec.files.iter().try_for_each(|(name, text)| write(name, text))?;
    if !providers.is_empty() {
        write("cellfence.tf.json", &json!({ "provider": providers }).to_string())?;
    }
    write("zz_cellfence_override.tf.json", &json!({ "terraform": { "backend": { "gcs": {} } } }).to_string())?;
    let lines = values.as_object().into_iter().flatten().map(|(key, value)| format!("{}: {value}", json!(key)));
    write(VALUES_FILE, &format!("{{\n{}\n}}\n", Vec::from_iter(lines).join(",\n")))?;
    terraform.init(Some(&record.state), variables).await?;
    Ok(terraform)
}

/// The message with the place that Terraform named changed to where the author wrote that line.
pub(crate) fn at_claim(message: &str, (file, line): (String, u32), claim: &Claim, desired: &Desired) -> String {
    let key = (line as usize).checked_sub(2).and_then(|at| desired.spec.values.as_object()?.keys().nth(at));
    let written = match &desired.spec.module {
        _ if file == VALUES_FILE => {
            format!("{} line {}", claim.file, claim.line_of_value(key.map_or("", String::as_str)))
        }
        Module::Inline(_) => {
            let found =
                claim.finding_at(desired, &Place { file: file.clone().into(), line: Some(line as usize) }, "", "");
            format!("{} line {}", found.file, found.line)
        }
        Module::Local { dir, .. } => format!("{dir}/{file} line {line}"),
        Module::Remote(_) => format!("{file} line {line} of the module that {} names", claim.file),
    };
    message.replace(&format!("{file} line {line})"), &format!("{written})"))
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
        for (kind, settings) in service.workspaces.providers.get(name).with_context(missing)? {
            blocks.entry(kind).or_default().push(settings);
        }
    }
    Ok(blocks)
}

async fn values(service: &Service, values: &Value, outputs: &Outputs) -> Result<Value> {
    let mut known = outputs.values.clone();
    for reference in references::all(values) {
        let Reference::Secret { name } = &reference else { continue };
        let missing = || format!("{reference} is not configured; add it to [workspaces.secrets] in cellfence.toml");
        let version = service.workspaces.secrets.get(name).with_context(missing)?;
        let secret = service.secrets.access(version).await.with_context(|| format!("cannot read {version}"))?;
        known.insert(reference, secret.expose_secret().into());
    }
    references::resolve(values, &known).map_err(|why| anyhow!(why))
}
