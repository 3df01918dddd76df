//! Compute Engine: reading a group and its route, and the one write.

mod groups;
mod machines;
mod plain;
mod routing;

use cellfence_core::{Link, Operation, RequestId, Stage, fences::resize::Write};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::json;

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

#[derive(Default, Deserialize)]
#[serde(default)]
struct OperationErrorItem {
    code: String,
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
    /// The only writes that cellfence makes to Compute. A repeat with the same id changes nothing more.
    pub async fn send_resize(&self, group: &Link, write: &Write, id: &RequestId) -> Result<Resized, Error> {
        let url = |call: &str| format!("{}/{call}requestId={id}", path(group));
        let request = match write {
            Write::Resize(size) => self.0.request(Method::POST, &url(&format!("resize?size={size}&"))),
            Write::Create(machine) => {
                let instances = json!([{"name": machine.name, "preservedState": machine.preserved_state}]);
                self.0.post_json(&url("createInstances?"), &json!({"instances": instances}))
            }
            Write::Stop { discards_local_ssds: true } => {
                self.0.request(Method::POST, &url("stop?discardLocalSsd=true&"))
            }
            Write::Stop { .. } => self.0.request(Method::POST, &url("stop?")),
            Write::Start => self.0.request(Method::POST, &url("start?")),
        };
        let answer = self.0.send(request, DEFAULT_LIMIT).await;
        // A start that stayed on its way for ever would keep the cell from being fenced again.
        let is_start = !matches!(write, Write::Resize(0) | Write::Stop { .. });
        let refusals = [StatusCode::FORBIDDEN, StatusCode::NOT_FOUND].into_iter();
        let mut refusals =
            refusals.chain([StatusCode::BAD_REQUEST, StatusCode::CONFLICT].into_iter().filter(|_| is_start));
        let is_refusal = answer.as_ref().is_ok_and(|it| refusals.any(|status| it.is(status)) && !it.is_transient());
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

    /// The operation that this request started, if Compute still lists one.
    pub async fn operation_of(&self, group: &Link, id: &RequestId) -> Result<Option<Stage>, Error> {
        let filter = format!("clientOperationId = \"{id}\"");
        let found: Vec<OperationResource> =
            self.0.list(Method::GET, &operations(group), &[("filter", &filter)]).await?;
        Ok(found.into_iter().next().map(Stage::from))
    }
}

fn path(link: &Link) -> String {
    format!("/compute/v1/{link}")
}

fn operations(group: &Link) -> String {
    format!("/compute/v1/{}/operations", group.location())
}
