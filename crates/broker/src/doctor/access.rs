//! The permissions that a fence needs and that looking and planning do not use.

use std::collections::BTreeSet;

use cellfence_client::http::DEFAULT_LIMIT;
use cellfence_core::{
    Check, Reason,
    fences::{
        doctor,
        facts::{Fact, LiveGroup, Unknown},
        target::Placement,
    },
};
use cellfence_google::Api;
use serde::{Deserialize, de::IgnoredAny};

use super::assumptions;
use crate::{
    broker::Broker,
    outage::{compute_unknown, storage_unknown},
};

#[derive(Default)]
pub(super) struct Access {
    /// Each project, with the kind of operation that its cells have, and whether they are plain machines.
    seen: BTreeSet<(String, &'static str, bool)>,
}

pub(super) async fn own_bucket(broker: &Broker) -> Check {
    let listed = broker.plans.list().await.map(drop).map_err(storage_unknown);
    doctor::about("broker's bucket", doctor::read("storage.objects.list", &listed))
}

impl Access {
    /// Compute checks the permission before it looks for the resource, so a name that does not exist will do.
    pub(super) async fn once_per_kind(&mut self, broker: &Broker, group: &LiveGroup) -> Vec<Check> {
        let location = group.identity.link.location();
        let project = Vec::from_iter(location.split('/').take(2)).join("/");
        let is_machine = group.placement.is_machine();
        let operations = match group.placement {
            Placement::Zonal { .. } | Placement::Machine { .. } => "zoneOperations",
            Placement::Regional { .. } => "regionOperations",
        };
        let mut own = Vec::new();
        if is_machine {
            let (link, needed) = (&group.identity.link, assumptions::permissions("machine"));
            let granted = granted(&broker.compute.0, &format!("/compute/v1/{link}/testIamPermissions"), &needed).await;
            own.extend(needed.iter().map(|name| doctor::about(link.name(), doctor::write_permission(name, &granted))));
        }
        if !self.seen.insert((project.clone(), operations, is_machine)) {
            return own;
        }
        let machines = group.placement.zones().into_iter().take(1);
        let machines = machines.map(|zone| ("instances.get".to_owned(), format!("{zone}/instances/cellfence-doctor")));
        let mut checks = Vec::new();
        for (permission, path) in machines
            .chain([
                (format!("{operations}.get"), format!("{location}/operations/operation-cellfence-doctor")),
                (format!("{operations}.list"), format!("{location}/operations?maxResults=1")),
            ])
            .collect::<Vec<_>>()
        {
            let tried = broker.compute.0.find::<IgnoredAny>(&format!("/compute/v1/{path}")).await;
            checks.push(doctor::read(&format!("compute.{permission}"), &tried.map(drop).map_err(compute_unknown)));
        }
        let mut needed = assumptions::permissions("project");
        needed.extend(assumptions::permissions("machine_project").into_iter().filter(|_| is_machine));
        let granted = granted(&broker.resource_manager, &format!("/v1/{project}:testIamPermissions"), &needed).await;
        checks.extend((!is_machine).then(|| doctor::write_permission(doctor::RESIZE_PERMISSION, &granted)));
        checks.extend(granted.iter().map(|granted| assumptions::of_roles(&needed, granted)));
        checks.extend(assumptions::of_compute(broker, &group.identity.link).await);
        checks.into_iter().map(|check| doctor::about(&project, check)).chain(own).collect()
    }
}

/// Google answers this for any caller. Compute has the method for groups only in its beta API.
async fn granted(api: &Api, path: &str, asked: &BTreeSet<String>) -> Fact<BTreeSet<String>> {
    #[derive(Deserialize)]
    struct Granted {
        #[serde(default)]
        permissions: BTreeSet<String>,
    }
    let answer = api.send(api.post_json(path, &serde_json::json!({ "permissions": asked })), DEFAULT_LIMIT).await;
    let unproven = |error| Unknown::new(Reason::ResizeUnproven, format!("testIamPermissions gave {error}"));
    Ok(answer.and_then(|answer| answer.json::<Granted>()).map_err(unproven)?.permissions)
}
