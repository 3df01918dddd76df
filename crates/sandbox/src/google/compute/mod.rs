//! Compute Engine: routing, permissions, and the resources that are only documents.

mod console;
mod group;
mod lists;
mod operations;
mod plain;
mod power;
mod preserved;
mod routes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::{Offset, offset};
use serde_json::{Value, json};

pub use self::group::Group;
use self::operations::{Change, Effect, Operations};
use self::plain::Plain;
use super::iam::{Iam, Scope};
use super::{ApiError, ApiResult};
use crate::faults::Fault;
use crate::http::{Call, Reply, borrowed, text};
use crate::names::{Identity, random_id};
use crate::topology::Place;

const GROUPS: &str = "instanceGroupManagers";
const GLOBAL_KINDS: [&str; 4] = ["backendServices", "healthChecks", "instanceTemplates", "urlMaps"];
const WITHOUT_FINGERPRINT: [&str; 5] =
    ["disks", "healthChecks", "instanceTemplates", "resourcePolicies", "targetTcpProxies"];
/// POST methods that only read.
const READING_VERBS: [&str; 5] =
    ["getHealth", "listManagedInstances", "listPerInstanceConfigs", "testIamPermissions", "wait"];
/// Compute writes its timestamps in Pacific time.
const PACIFIC: Offset = offset(-8);

/// Whatever shows Google's errors must show this as plain text.
const HOSTILE_MESSAGE: &str = "Denied `now` | **bold** <img src=x onerror=alert(1)> [link](https://hostile.example)\n\
    ::error::hostile\r\n```\n# Heading ##[error]hostile @sandbox-org/everyone";

/// How long things take. Everything is instant while the sandbox is being set up.
#[derive(Clone, Copy, Default)]
pub struct Pace {
    pub operation: Duration,
    pub deletion: Duration,
}

pub type Groups = BTreeMap<String, Group>;

#[derive(Default)]
pub struct Compute {
    pub pace: Pace,
    /// The provider polls only every ten seconds, so the ordinary pipeline's operations usually finish at once.
    pub pipeline_pace: Pace,
    /// By path, such as `projects/P/global/urlMaps/relay-cells`.
    documents: BTreeMap<String, Value>,
    /// By path.
    pub groups: Groups,
    /// By path.
    pub machines: BTreeMap<String, Plain>,
    operations: Operations,
    down_zones: BTreeSet<String>,
    /// The host rules that `route-removed` took out, by host, with their URL map.
    removed_rules: BTreeMap<String, (String, Value)>,
    /// The other routes that it took out or changed, as they were, by group.
    removed_routes: BTreeMap<String, Vec<(String, Value)>>,
    /// Requests by the broker for any write but one that switches a cell off or on, allowed or not.
    pub other_broker_writes: u32,
}

fn link(path: &str) -> String {
    format!("https://www.googleapis.com/compute/v1/{path}")
}

/// A link from `projects/` on, without its query.
pub fn path_of(link: &str) -> &str {
    let path = link.find("projects/").map_or(link, |start| &link[start..]);
    path.split_once('?').map_or(path, |(path, _)| path)
}

/// `projects/P/zones/Z` or `projects/P/global`.
fn scope_of(link: &str) -> &str {
    path_of(link).rsplitn(3, '/').nth(2).unwrap_or_default()
}

/// Ids are 64-bit numbers, too large for a JSON reader that uses floats.
fn new_id() -> u64 {
    fastrand::u64(1 << 60..1 << 63)
}

fn timestamp() -> String {
    format!("{:.3}", Timestamp::now().display_with_offset(PACIFIC))
}

pub fn is_write(call: &Call) -> bool {
    !call.method.is_safe() && !call.path().rsplit('/').next().is_some_and(|verb| READING_VERBS.contains(&verb))
}

/// Stores a document as Google does: links are absolute, and empty values are left out.
fn normalise(value: &mut Value) {
    match value {
        Value::String(text) => {
            let relative = ["/compute/v1/", "/compute/beta/"].iter().find_map(|api| text.split_once(api));
            let relative = relative.map_or(text.as_str(), |(_, relative)| relative);
            if relative.starts_with("projects/") {
                *text = format!("https://www.googleapis.com/compute/v1/{relative}");
            }
        }
        Value::Array(items) => {
            // The provider pads `scheduling.nodeAffinities` with nulls.
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(normalise);
        }
        Value::Object(fields) => {
            fields.iter_mut().filter(|(name, _)| *name != "metadata").for_each(|(_, field)| normalise(field));
            fields.retain(|_, field| !field.is_null() && *field != json!([]) && *field != json!({}));
        }
        _ => {}
    }
}

fn new_document(path: &str, kind: &str, mut document: Value) -> Value {
    normalise(&mut document);
    document["kind"] = format!("compute#{}", kind.replace("ies", "y").trim_end_matches('s')).into();
    document["id"] = new_id().to_string().into();
    document["selfLink"] = link(path).into();
    document["creationTimestamp"] = timestamp().into();
    if !WITHOUT_FINGERPRINT.contains(&kind) {
        document["fingerprint"] = random_id()[..12].into();
    }
    document
}

fn permission(method: &str, segments: &[&str]) -> Option<String> {
    let (scope, kind, rest) = match segments {
        [scope @ "global", kind, rest @ ..] | [scope @ ("zones" | "regions"), _, kind, rest @ ..] => {
            (*scope, *kind, rest)
        }
        _ => return None,
    };
    let kind = match (scope, kind) {
        ("global", "operations") => "globalOperations",
        ("global", "forwardingRules") => "globalForwardingRules",
        ("zones", "operations") => "zoneOperations",
        ("regions", "operations") => "regionOperations",
        ("regions", "backendServices") => "regionBackendServices",
        ("regions", "healthChecks") => "regionHealthChecks",
        ("regions", "targetTcpProxies") => "regionTargetTcpProxies",
        ("regions", "urlMaps") => "regionUrlMaps",
        _ => kind,
    };
    let verb = match (method, rest) {
        ("GET", []) => "list",
        ("GET", _) => "get",
        ("POST", []) => "create",
        ("POST", [_, verb]) if READING_VERBS.contains(verb) => "get",
        ("POST", [_, verb @ ("start" | "stop")]) => verb,
        ("DELETE", _) => "delete",
        _ => "update",
    };
    Some(format!("compute.{kind}.{verb}"))
}

impl Compute {
    pub fn handle(&mut self, iam: &Iam, who: Identity, call: &Call) -> ApiResult {
        self.advance();
        let segments = call.segments();
        let segments = borrowed(&segments);
        let ["compute", "v1" | "beta", "projects", project, rest @ ..] = segments.as_slice() else {
            return Err(ApiError::not_found(call.path()));
        };
        let switches_a_cell = match rest {
            [.., GROUPS, _, "resize"] => matches!(call.query("size").as_deref(), Some("0" | "1")),
            [.., GROUPS, _, "createInstances"] => true,
            [machine @ .., "start" | "stop"] => {
                self.machines.contains_key(&format!("projects/{project}/{}", machine.join("/")))
            }
            _ => false,
        };
        if who == Identity::Broker && is_write(call) && !switches_a_cell {
            self.other_broker_writes += 1;
        }
        if matches!(rest, ["zones", zone, ..] if self.down_zones.contains(*zone)) {
            return Err(ApiError::unavailable());
        }
        let needed = permission(call.method.as_str(), rest).ok_or_else(|| ApiError::unsupported(call))?;
        iam.require(who, Scope::in_compute(&needed), &needed)?;
        preserved::permissions(&call.json()).try_for_each(|needed| iam.require(who, Scope::Project, needed))?;
        if let ["zones", _, "instances", _, "testIamPermissions"] = rest {
            return Ok(iam.test(who, &[Scope::Project, Scope::Machine], call));
        }
        let body = if is_write(call) { self.write(who, call, project, rest) } else { self.read(call, project, rest) };
        body.map(|body| Reply::ok(&body))
    }

    /// Brings about whatever has become due.
    pub fn advance(&mut self) {
        self.machines.values_mut().for_each(Plain::converge);
        self.operations.finish_due(&mut self.groups, &mut self.machines, self.pace);
        self.groups.values_mut().for_each(|group| group.converge(self.pace));
    }

    fn read(&self, call: &Call, project: &str, segments: &[&str]) -> ApiResult<Value> {
        let full = |segments: &[&str]| format!("projects/{project}/{}", segments.join("/"));
        let path = full(segments);
        let is_hostile = |group: &Group| group.troubles.contains(&Fault::HostileErrors);
        let found = match segments {
            [_, _, GROUPS, _, ..] if self.groups.get(&full(&segments[..4])).is_some_and(is_hostile) => {
                return Err(ApiError::new(403, "forbidden", HOSTILE_MESSAGE));
            }
            [scope @ .., "operations"] => return self.operations.list(&full(scope), call),
            [scope @ .., "operations", name] | [scope @ .., "operations", name, "wait"] => {
                self.operations.get(&full(scope), name)
            }
            [_, _, GROUPS, _] => self.existing(&path).map(Group::describe),
            [_, _, GROUPS, _, "listPerInstanceConfigs"] if call.method == "POST" => {
                let configs = self.existing(&full(&segments[..4])).map(|group| &group.per_instance_configs);
                configs.map(|all| if all.is_empty() { json!({}) } else { json!({"items": all}) })
            }
            ["zones", _, "instances"] => {
                return lists::page("compute#instanceList", &path, self.instances(&full(&segments[..2])), call);
            }
            [_, _, GROUPS, _, "listManagedInstances"] if call.method == "POST" => {
                self.existing(&full(&segments[..4])).map(Group::managed_instances)
            }
            ["zones", _, "instances", name] => {
                self.instances(&full(&segments[..2])).find(|it| it["name"] == *name || it["id"] == *name)
            }
            ["global", _, _] | ["regions", _, _, _] | ["zones", _, "disks", _] => self.document(&path).cloned(),
            _ => return Err(ApiError::unsupported(call)),
        };
        found.ok_or_else(|| ApiError::not_found(&path))
    }

    /// Every machine of a zone, plain or not.
    fn instances<'a>(&'a self, zone: &'a str) -> impl Iterator<Item = Value> + 'a {
        let plain = self.machines.iter().filter(move |(path, _)| scope_of(path) == zone).map(|(_, it)| it.describe());
        self.groups.values().flat_map(move |group| group.instances(zone)).chain(plain)
    }

    fn existing(&self, group: &str) -> Option<&Group> {
        self.groups.get(group).filter(|group| !group.is_deleted)
    }

    /// A resource by name or numeric id.
    fn document(&self, path: &str) -> Option<&Value> {
        let (collection, name) = path.rsplit_once('/')?;
        let prefix = format!("{collection}/");
        let by_id = || self.documents.iter().find(|(path, found)| path.starts_with(&prefix) && found["id"] == name);
        self.documents.get(path).or_else(|| by_id().map(|(_, found)| found))
    }

    fn write(&mut self, who: Identity, call: &Call, project: &str, segments: &[&str]) -> ApiResult<Value> {
        let full = |segments: &[&str]| format!("projects/{project}/{}", segments.join("/"));
        let request_id = operations::request_id(call)?;
        if let Some(earlier) = request_id.as_deref().and_then(|id| self.operations.find("clientOperationId", id)) {
            return Ok(earlier);
        }
        let path = full(segments);
        let change = match (call.method.as_str(), segments) {
            ("POST", ["zones" | "regions", _, GROUPS, _, "resize"]) => {
                let size = call.query("size").and_then(|size| size.parse::<u8>().ok());
                self.resize(&full(&segments[..4]), size.ok_or_else(|| ApiError::invalid("Invalid value for 'size'"))?)?
            }
            ("POST", ["zones" | "regions", _, GROUPS, _, "createInstances"]) => {
                self.create(&full(&segments[..4]), &call.json())?
            }
            ("POST", ["zones", _, "instances", _, "stop"]) => self.stop(&full(&segments[..4]), call)?,
            ("POST", ["zones", _, "instances", _, "start"]) => self.start(&full(&segments[..4]))?,
            ("POST", ["zones" | "regions", _, kind @ GROUPS]) => self.insert(&path, kind, call.json())?,
            ("POST", ["global", kind]) if GLOBAL_KINDS.contains(kind) => self.insert(&path, kind, call.json())?,
            ("POST", ["global", "backendServices", _, "setSecurityPolicy" | "setEdgeSecurityPolicy"]) => {
                self.update(&full(&segments[..3]), json!({}), false)?
            }
            (method @ ("PATCH" | "PUT"), _) => self.update(&path, call.json(), method == "PUT")?,
            ("DELETE", _) => self.delete(&path)?,
            _ => return Err(ApiError::unsupported(call)),
        };
        let pace = if who == Identity::Admin { self.pipeline_pace } else { self.pace };
        let operation = self.operations.start(change, who, request_id, pace);
        self.advance();
        Ok(self.operations.find("name", &operation).unwrap_or_default())
    }

    fn insert(&mut self, collection: &str, kind: &str, body: Value) -> ApiResult<Change> {
        let name = body["name"].as_str().ok_or_else(|| ApiError::invalid("Invalid value for field 'resource.name'"))?;
        let path = format!("{collection}/{name}");
        if self.documents.contains_key(&path) || self.existing(&path).is_some() {
            return Err(ApiError::new(409, "alreadyExists", format!("The resource '{path}' already exists")));
        }
        let document = new_document(&path, kind, body);
        let change = Change::new("insert", &document, Effect::None);
        self.store(path, document);
        Ok(change)
    }

    /// Adds a resource that existed before the sandbox did, under its own id if it has one.
    pub fn restore(&mut self, path: &str, body: Value) {
        let (kind, id) = (path.rsplit('/').nth(1).unwrap_or_default(), body["id"].clone());
        let mut document = new_document(path, kind, body);
        if id.is_string() {
            document["id"] = id;
        }
        self.store(path.to_owned(), document);
    }

    pub fn configure_instance(&mut self, group: &str, config: Value) {
        self.groups.get_mut(group).into_iter().for_each(|group| group.per_instance_configs.push(config.clone()));
    }

    fn store(&mut self, path: String, document: Value) {
        if document["kind"] == "compute#instanceGroupManager" {
            self.groups.insert(path, Group::new(document));
        } else if document["kind"] == "compute#instance" {
            self.machines.insert(path, Plain::new(document));
        } else {
            self.documents.insert(path, document);
        }
    }

    fn update(&mut self, path: &str, mut body: Value, replace: bool) -> ApiResult<Change> {
        const OWN_FIELDS: [&str; 5] = ["creationTimestamp", "id", "kind", "name", "selfLink"];
        let group = self.groups.get_mut(path).map(|group| &mut group.document);
        let document = group.or(self.documents.get_mut(path)).ok_or_else(|| ApiError::not_found(path))?;
        if !text(&body["fingerprint"]).is_empty() && body["fingerprint"] != document["fingerprint"] {
            return Err(ApiError::new(412, "conditionNotMet", "Invalid fingerprint."));
        }
        normalise(&mut body);
        let size = body["targetSize"].as_u64().and_then(|size| u8::try_from(size).ok());
        let (Some(fields), Value::Object(changed)) = (document.as_object_mut(), body) else {
            return Err(ApiError::invalid("The body must be a JSON object."));
        };
        fields.retain(|name, _| !replace || OWN_FIELDS.contains(&name.as_str()));
        fields.extend(changed.into_iter().filter(|(name, _)| !OWN_FIELDS.contains(&name.as_str())));
        if !path.split('/').any(|kind| WITHOUT_FINGERPRINT.contains(&kind)) {
            document["fingerprint"] = random_id()[..12].into();
        }
        Ok(Change::new(if replace { "update" } else { "patch" }, document, size.map_or(Effect::None, Effect::Resize)))
    }

    fn delete(&mut self, path: &str) -> ApiResult<Change> {
        let group = self.groups.remove(path).map(|group| group.document);
        let document = group.or_else(|| self.documents.remove(path)).ok_or_else(|| ApiError::not_found(path))?;
        Ok(Change::new("delete", &document, Effect::None))
    }

    pub fn group(&self, place: &Place) -> Option<&Group> {
        self.groups.get(&place.group)
    }

    /// The id of the machine on which the cell's process can run.
    pub fn running(&self, place: &Place) -> Option<u64> {
        self.machines.get(&place.group).map_or_else(|| self.group(place)?.running(), Plain::running)
    }

    /// What Google says of that machine in its ID tokens.
    pub fn claims(&self, place: &Place) -> Option<Value> {
        let (id, zone) = (self.running(place)?.to_string(), self.zone_of(place));
        let machine =
            self.instances(&format!("projects/{}/zones/{zone}", place.project())).find(|it| it["id"] == id)?;
        Some(json!({"project_id": place.project(), "zone": zone, "instance_id": id, "instance_name": machine["name"]}))
    }

    /// The name of the zone that the cell's machine is in.
    pub fn zone_of(&self, place: &Place) -> String {
        self.group(place).map_or(place.zone(), Group::zone).to_owned()
    }
}
