//! Compute Engine: reading a group and its route, and the one write.

mod routing;

use cellfence_core::{
    GroupIdentity, Link, NumericId, Operation, RequestId, Stage,
    fences::facts::{LiveGroup, ManagedInstance},
};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Deserializer, de::Error as _};

use crate::{Api, Error};
use cellfence_client::http::{DEFAULT_LIMIT, shorten};

pub const DEFAULT_URL: &str = "https://compute.googleapis.com";

#[derive(Clone, Debug)]
pub struct Compute(pub Api);

/// What became of a resize.
pub enum Resized {
    Operation(Stage),
    /// Google answered 403 or 404, not for a rate limit, and lists no operation for the request.
    Refused(Error),
}

/// A link as Google writes it.
struct Url(Link);

impl<'de> Deserialize<'de> for Url {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Link::from_url(&String::deserialize(input)?).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manager {
    id: NumericId,
    instance_group: Url,
    instance_template: Option<Url>,
    #[serde(default)]
    versions: Vec<Version>,
    target_size: u32,
    #[serde(default)]
    target_stopped_size: u32,
    #[serde(default)]
    target_suspended_size: u32,
    status: ManagerStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    instance_template: Url,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManagerStatus {
    #[serde(default)]
    is_stable: bool,
    autoscaler: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Members {
    #[serde(default)]
    managed_instances: Vec<Member>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Member {
    instance: Url,
    id: Option<String>,
    #[serde(default)]
    current_action: String,
}

#[derive(Deserialize)]
struct OperationResource {
    name: Operation,
    status: String,
    error: Option<OperationError>,
}

#[derive(Deserialize)]
struct OperationError {
    #[serde(default)]
    errors: Vec<OperationErrorItem>,
}

#[derive(Deserialize)]
struct OperationErrorItem {
    #[serde(default)]
    code: String,
    #[serde(default)]
    message: String,
}

impl From<OperationResource> for Stage {
    fn from(resource: OperationResource) -> Stage {
        let operation = resource.name;
        match (resource.status.as_str(), resource.error) {
            ("DONE", None) => Stage::Done { operation },
            ("DONE", Some(error)) => {
                let lines: Vec<_> =
                    error.errors.iter().map(|item| format!("{}: {}", item.code, item.message)).collect();
                Stage::Failed { operation, error: shorten(&lines.join("; ")) }
            }
            _ => Stage::Running { operation },
        }
    }
}

impl Compute {
    pub async fn group(&self, link: &Link) -> Result<Option<LiveGroup>, Error> {
        let (path, list) = (path(link), format!("{}/listManagedInstances", path(link)));
        let members = self.0.send(self.0.request(Method::POST, &list), DEFAULT_LIMIT);
        let (manager, members) = tokio::join!(self.0.find::<Manager>(&path), members);
        let Some(manager) = manager? else { return Ok(None) };
        let members: Members = members?.json()?;
        let template = manager.versions.into_iter().next().map(|it| it.instance_template).or(manager.instance_template);
        let template = template.ok_or_else(|| Error::NotUnderstood("a group with no template".into()))?;
        let instance = |member: Member| ManagedInstance {
            link: member.instance.0,
            id: member.id.and_then(|id| id.parse().ok()),
            action: shorten(&member.current_action),
        };
        Ok(Some(LiveGroup {
            identity: GroupIdentity { link: link.clone(), id: manager.id, template: template.0 },
            instance_group: manager.instance_group.0,
            size: manager.target_size,
            stopped: manager.target_stopped_size,
            suspended: manager.target_suspended_size,
            stable: manager.status.is_stable,
            autoscaled: manager.status.autoscaler.is_some_and(|name| !name.is_empty()),
            instances: members.managed_instances.into_iter().map(instance).collect(),
        }))
    }

    pub async fn is_gone(&self, machine: &Link) -> Result<bool, Error> {
        Ok(self.0.find::<serde::de::IgnoredAny>(&path(machine)).await?.is_none())
    }

    pub async fn resize_to_zero(&self, group: &Link, id: &RequestId) -> Result<Stage, Error> {
        match self.send_resize(group, id).await? {
            Resized::Operation(stage) => Ok(stage),
            Resized::Refused(error) => Err(error),
        }
    }

    /// The only write that cellfence makes to Compute. A repeat with the same id changes nothing more.
    pub async fn send_resize(&self, group: &Link, id: &RequestId) -> Result<Resized, Error> {
        let request = self.0.request(Method::POST, &format!("{}/resize?size=0&requestId={id}", path(group)));
        let answer = self.0.send(request, DEFAULT_LIMIT).await;
        let is_refusal = (answer.as_ref())
            .is_ok_and(|it| (it.is(StatusCode::FORBIDDEN) || it.is(StatusCode::NOT_FOUND)) && !it.is_transient());
        match answer.and_then(|answer| answer.json::<OperationResource>()) {
            Ok(operation) => Ok(Resized::Operation(operation.into())),
            // Google promises to ignore a repeat, not to answer it with the first one's operation.
            Err(error) => match self.operation_of(group, id).await {
                Ok(Some(stage)) => Ok(Resized::Operation(stage)),
                Ok(None) if is_refusal => Ok(Resized::Refused(error)),
                Ok(None) | Err(_) => Err(error),
            },
        }
    }

    pub async fn operation(&self, group: &Link, name: &Operation) -> Result<Stage, Error> {
        let found = self.0.find::<OperationResource>(&format!("{}/{name}", operations(group))).await?;
        // Only a finished operation is ever deleted. What it achieved is judged by the group, not by this.
        Ok(found.map_or_else(|| Stage::Done { operation: name.clone() }, Stage::from))
    }

    async fn operation_of(&self, group: &Link, id: &RequestId) -> Result<Option<Stage>, Error> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(default)]
            items: Vec<OperationResource>,
        }
        let filter = format!("clientOperationId = \"{id}\"");
        let request = self.0.request(Method::GET, &operations(group)).query(&[("filter", filter)]);
        let page: Page = self.0.send(request, DEFAULT_LIMIT).await?.json()?;
        Ok(page.items.into_iter().next().map(Stage::from))
    }
}

fn path(link: &Link) -> String {
    format!("/compute/v1/{link}")
}

fn operations(group: &Link) -> String {
    format!("/compute/v1/{}/operations", group.zone().unwrap_or_default())
}
