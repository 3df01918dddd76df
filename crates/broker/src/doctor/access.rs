//! The permissions that a fence needs and that looking and planning do not use.

use std::collections::BTreeSet;

use axum::http::Method;
use cellfence_client::http::DEFAULT_LIMIT;
use cellfence_core::{
    Check, Reason,
    fences::{
        doctor,
        facts::{LiveGroup, Unknown},
    },
};
use cellfence_google::Error;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    broker::Broker,
    outage::{compute_unknown, storage_unknown},
};

pub(crate) const RESOURCE_MANAGER_URL: &str = "https://cloudresourcemanager.googleapis.com";

#[derive(Default)]
pub(super) struct Access {
    projects_seen: BTreeSet<String>,
}

pub(super) async fn own_bucket(broker: &Broker) -> Check {
    let listed = broker.plans.list().await.map(drop).map_err(storage_unknown);
    doctor::about("broker's bucket", doctor::read("storage.objects.list", &listed))
}

impl Access {
    /// Compute checks the permission before it looks for the resource, so a name that does not exist will do.
    pub(super) async fn once_per_project(&mut self, broker: &Broker, group: &LiveGroup) -> Vec<Check> {
        let zone = group.identity.link.zone().unwrap_or_default();
        let project = zone.split_once("/zones/").map_or(zone, |(project, _)| project);
        if !self.projects_seen.insert(project.to_owned()) {
            return Vec::new();
        }
        let mut checks = Vec::new();
        for (permission, path) in [
            ("compute.instances.get", "instances/cellfence-doctor".to_owned()),
            ("compute.zoneOperations.get", "operations/operation-cellfence-doctor".to_owned()),
            ("compute.zoneOperations.list", "operations?maxResults=1".to_owned()),
        ] {
            let tried = try_read(broker, &format!("/compute/v1/{zone}/{path}")).await;
            checks.push(doctor::read(permission, &tried.map_err(compute_unknown)));
        }
        let unproven = |error| Unknown::new(Reason::ResizeUnproven, format!("testIamPermissions gave {error}"));
        checks.push(doctor::resize_permission(&granted(broker, project).await.map_err(unproven)));
        checks.into_iter().map(|check| doctor::about(project, check)).collect()
    }
}

async fn try_read(broker: &Broker, path: &str) -> Result<(), Error> {
    let api = &broker.compute.0;
    let answer = api.send(api.request(Method::GET, path), DEFAULT_LIMIT).await?;
    if answer.is(axum::http::StatusCode::NOT_FOUND) { Ok(()) } else { answer.json::<IgnoredAny>().map(drop) }
}

/// Resource Manager answers this for any caller. Compute has the method for groups only in its beta API.
async fn granted(broker: &Broker, project: &str) -> Result<BTreeSet<String>, Error> {
    #[derive(Deserialize)]
    struct Granted {
        #[serde(default)]
        permissions: BTreeSet<String>,
    }
    let api = &broker.resource_manager;
    let body = serde_json::json!({ "permissions": [doctor::RESIZE_PERMISSION] });
    let answer = api.send(api.post_json(&format!("/v1/{project}:testIamPermissions"), &body), DEFAULT_LIMIT).await?;
    Ok(answer.json::<Granted>()?.permissions)
}
