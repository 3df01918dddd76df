//! The few things that fences and workspaces need from Terraform state. Nothing else is kept.

use std::collections::{BTreeMap, BTreeSet};

use cellfence_core::{Link, StateVersion};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::text;

pub const MAX_BYTES: usize = 256 << 20;
const VERSION: u32 = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the state is not a Terraform state in plain JSON ({0}); encrypted state is not supported")]
    Unreadable(String),
    #[error("the state has version {0}, and cellfence reads version {VERSION}")]
    Version(u32),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    pub version: StateVersion,
    /// Managed instance groups by address.
    pub groups: BTreeMap<String, Group>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub link: Link,
    pub size: u32,
    /// Backend services that have this group behind them.
    pub backends: Vec<Link>,
    /// URL maps that name one of those backends.
    pub url_maps: Vec<Link>,
}

#[derive(Deserialize)]
struct File<'a> {
    version: u32,
    serial: u64,
    lineage: String,
    #[serde(default, borrow)]
    resources: Vec<Resource<'a>>,
    #[serde(default, borrow)]
    outputs: BTreeMap<String, Output<'a>>,
}

#[derive(Deserialize)]
struct Output<'a> {
    #[serde(borrow)]
    value: &'a RawValue,
}

/// What a workspace's state holds. It has no `Debug`, because outputs may be secret.
#[derive(Default)]
pub struct Inventory {
    pub addresses: BTreeSet<String>,
    pub outputs: BTreeMap<String, serde_json::Value>,
}

#[derive(Deserialize)]
struct Resource<'a> {
    module: Option<String>,
    mode: String,
    r#type: String,
    name: String,
    #[serde(default, borrow)]
    instances: Vec<Instance<'a>>,
}

#[derive(Deserialize)]
struct Instance<'a> {
    index_key: Option<serde_json::Value>,
    deposed: Option<String>,
    #[serde(borrow)]
    attributes: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Attributes {
    self_link: String,
    target_size: Option<u32>,
    instance_group: Option<String>,
    backend: Option<Vec<Backend>>,
}

#[derive(Deserialize)]
struct Backend {
    group: String,
}

struct Found<'a> {
    address: String,
    link: Link,
    attributes: Attributes,
    text: &'a str,
}

fn parse(bytes: &[u8]) -> Result<File<'_>, Error> {
    let file: File = serde_json::from_slice(bytes).map_err(|error| Error::Unreadable(text::position(&error)))?;
    if file.version == VERSION { Ok(file) } else { Err(Error::Version(file.version)) }
}

pub fn inventory(bytes: &[u8]) -> Result<Inventory, Error> {
    let file = parse(bytes)?;
    let managed = file.resources.iter().filter(|resource| resource.mode == "managed");
    let output =
        |(name, output): (&String, &Output)| Some((name.clone(), serde_json::from_str(output.value.get()).ok()?));
    Ok(Inventory {
        addresses: managed.flat_map(|resource| resource.instances.iter().map(|it| address(resource, it))).collect(),
        outputs: file.outputs.iter().filter_map(output).collect(),
    })
}

pub fn read(bytes: &[u8]) -> Result<State, Error> {
    let file = parse(bytes)?;
    let (backends, url_maps) = (find(&file, "backend_service"), find(&file, "url_map"));
    let group = |found: Found| {
        let instance_group = Link::from_url(found.attributes.instance_group.as_ref()?).ok()?;
        let serves = |backend: &Backend| Link::from_url(&backend.group).as_ref() == Ok(&instance_group);
        let backends = backends.iter().filter(|service| service.attributes.backend.iter().flatten().any(serves));
        let backends: Vec<Link> = backends.map(|service| service.link.clone()).collect();
        let names_one = |map: &&Found| backends.iter().any(|backend| map.text.contains(&format!("{backend}\"")));
        let url_maps = url_maps.iter().filter(names_one).map(|map| map.link.clone()).collect();
        Some((found.address, Group { link: found.link, size: found.attributes.target_size?, backends, url_maps }))
    };
    let managed = find(&file, "instance_group_manager").into_iter().filter(|it| !is_data(&it.address));
    let groups = managed.filter_map(group).collect();
    Ok(State { version: StateVersion { lineage: file.lineage, serial: file.serial }, groups })
}

fn is_data(address: &str) -> bool {
    address.contains("data.google_compute_")
}

/// Every current instance of this kind of Compute resource, global, regional or zonal.
fn find<'a>(file: &File<'a>, kind: &str) -> Vec<Found<'a>> {
    let types = [format!("google_compute_{kind}"), format!("google_compute_region_{kind}")];
    let resources = file.resources.iter().filter(|resource| types.contains(&resource.r#type));
    let found = |resource: &Resource, instance: &Instance<'a>| {
        let text = instance.attributes.filter(|_| instance.deposed.is_none())?.get();
        let attributes: Attributes = serde_json::from_str(text).ok()?;
        let link = Link::from_url(&attributes.self_link).ok()?;
        Some(Found { address: address(resource, instance), link, attributes, text })
    };
    resources.flat_map(|resource| resource.instances.iter().filter_map(move |it| found(resource, it))).collect()
}

fn address(resource: &Resource, instance: &Instance) -> String {
    let module = resource.module.as_ref().map(|module| format!("{module}.")).unwrap_or_default();
    let mode = if resource.mode == "data" { "data." } else { "" };
    let key = instance.index_key.as_ref().map(|key| format!("[{key}]")).unwrap_or_default();
    format!("{module}{mode}{}.{}{key}", resource.r#type, resource.name)
}
