//! A managed instance group, zonal or regional, with its machines and what it preserves.

use std::collections::{BTreeMap, BTreeSet};

use cellfence_client::http::{DEFAULT_LIMIT, shorten};
use cellfence_core::{
    GroupIdentity, Link, NumericId,
    fences::{
        facts::{LiveGroup, ManagedInstance, Starter},
        preserved::{self, KEEP_RULE, Preserved, PreservedKind, SavedMachine},
        target::Placement,
    },
};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Compute, Url, path};
use crate::Error;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manager {
    id: NumericId,
    #[serde(default)]
    base_instance_name: String,
    instance_group: Url,
    instance_template: Option<Url>,
    #[serde(default)]
    versions: Vec<Version>,
    #[serde(default)]
    distribution_policy: Distribution,
    #[serde(default)]
    stateful_policy: Preserver,
    #[serde(default)]
    update_policy: UpdatePolicy,
    target_size: u32,
    #[serde(default)]
    target_stopped_size: u32,
    #[serde(default)]
    target_suspended_size: u32,
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    instance_template: Url,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UpdatePolicy {
    r#type: String,
    instance_redistribution_type: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Distribution {
    zones: Vec<InZone>,
}

#[derive(Deserialize)]
struct InZone {
    zone: Url,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    is_stable: bool,
    autoscaler: Option<String>,
    stateful: Stateful,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Stateful {
    has_stateful_config: bool,
}

/// A stateful policy, or a per-instance configuration.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preserver {
    preserved_state: PreservedState,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
struct PreservedState {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    disks: BTreeMap<String, Item>,
    #[serde(rename = "internalIPs", skip_serializing_if = "BTreeMap::is_empty")]
    internal: BTreeMap<String, Item>,
    #[serde(rename = "externalIPs", skip_serializing_if = "BTreeMap::is_empty")]
    external: BTreeMap<String, Item>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
}

/// A disk or an address, with every field as Compute gave it.
#[derive(Clone, Deserialize, Serialize)]
struct Item(Map<String, Value>);

impl Item {
    fn is_deleted(&self) -> bool {
        self.0.get("autoDelete").is_some_and(|rule| rule != KEEP_RULE)
    }

    fn link(&self) -> Option<String> {
        let address = || self.0.get("ipAddress").and_then(|it| it.get("address").or(it.get("literal")));
        let text = self.0.get("source").or_else(address)?.as_str()?;
        Some(Link::from_url(text).map_or_else(|_| shorten(text), |link| link.to_string()))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Members {
    #[serde(default)]
    managed_instances: Vec<Member>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Member {
    /// A regional group may not have picked a zone for it yet.
    instance: Option<Url>,
    id: Option<String>,
    name: String,
    current_action: String,
    instance_status: String,
    preserved_state_from_policy: PreservedState,
    preserved_state_from_config: PreservedState,
}

impl PreservedState {
    fn items(&self) -> impl Iterator<Item = Preserved> {
        use PreservedKind::{Disk, ExternalAddress, InternalAddress};
        let kinds = [(Disk, &self.disks), (InternalAddress, &self.internal), (ExternalAddress, &self.external)];
        kinds.into_iter().flat_map(|(kind, rules)| {
            rules.iter().map(move |(name, item)| Preserved {
                kind,
                name: shorten(name),
                deleted: item.is_deleted(),
                link: item.link(),
            })
        })
    }
}

impl Member {
    /// What outlasts the machine. Its own configuration overrides the group's policy.
    fn to_save(&self, group: &NumericId) -> Option<SavedMachine> {
        let (mut state, own) = (self.preserved_state_from_policy.clone(), self.preserved_state_from_config.clone());
        for (all, own) in
            [(&mut state.disks, own.disks), (&mut state.internal, own.internal), (&mut state.external, own.external)]
        {
            all.extend(own);
            all.retain(|_, item| !item.is_deleted() && item.link().is_some());
        }
        state.metadata.extend(own.metadata);
        let (kept, name) =
            (Vec::from_iter(state.items()), self.instance.as_ref().map_or(&*self.name, |url| url.0.name()));
        (!kept.is_empty() || !state.metadata.is_empty()).then(|| SavedMachine {
            group: group.clone(),
            name: name.to_owned(),
            kept,
            preserved_state: json!(state),
        })
    }
}

impl UpdatePolicy {
    /// Updates are opportunistic unless they are set, and a regional group redistributes unless that is set.
    fn rules_out_saves(&self, placement: &Placement) -> Option<&'static str> {
        let redistributes =
            matches!(placement, Placement::Regional { .. }) && self.instance_redistribution_type != "NONE";
        (self.r#type == "PROACTIVE")
            .then_some("proactive updates")
            .or(redistributes.then_some("proactive redistribution"))
    }
}

impl Compute {
    pub async fn group(&self, link: &Link) -> Result<Option<LiveGroup>, Error> {
        if link.is_machine() {
            return self.plain_machine(link).await;
        }
        let (path, list) = (path(link), format!("{}/listManagedInstances", path(link)));
        let members = self.0.send(self.0.request(Method::POST, &list), DEFAULT_LIMIT);
        let (manager, members) = tokio::join!(self.0.find::<Manager>(&path), members);
        let Some(manager) = manager? else { return Ok(None) };
        let members = members?.json::<Members>()?.managed_instances;
        let configs: Vec<Preserver> = match manager.status.stateful.has_stateful_config && manager.target_size > 0 {
            true => self.0.list(Method::POST, &format!("{path}/listPerInstanceConfigs"), &[]).await?,
            false => Vec::new(),
        };
        let from_policy = members.iter().flat_map(|it| it.preserved_state_from_policy.items());
        let preserved = preserved::merge(
            manager.stateful_policy.preserved_state.items().chain(from_policy).collect(),
            members.iter().flat_map(|it| it.preserved_state_from_config.items()).collect(),
            configs.iter().flat_map(|it| it.preserved_state.items()).collect(),
        );
        let placement = placement(link, &manager.distribution_policy)?;
        let template = manager.versions.into_iter().next().map(|it| it.instance_template).or(manager.instance_template);
        let template = template.ok_or_else(|| Error::NotUnderstood("a group with no template".into()))?;
        let to_save =
            members.iter().filter(|it| it.current_action != "DELETING").find_map(|it| it.to_save(&manager.id));
        let instances =
            members.into_iter().map(|member| instances(member, &placement)).collect::<Result<Vec<_>, _>>()?;
        Ok(Some(LiveGroup {
            to_save,
            rules_out_saves: manager.update_policy.rules_out_saves(&placement),
            last_start: None,
            identity: GroupIdentity { link: link.clone(), id: manager.id, template: template.0 },
            placement,
            base_instance_name: manager.base_instance_name,
            instance_group: manager.instance_group.0,
            size: manager.target_size,
            stopped: manager.target_stopped_size,
            suspended: manager.target_suspended_size,
            stable: manager.status.is_stable,
            starter: manager.status.autoscaler.filter(|name| !name.is_empty()).map(|_| Starter::Autoscaler),
            instances: instances.concat(),
            preserved,
        }))
    }
}

fn placement(group: &Link, distribution: &Distribution) -> Result<Placement, Error> {
    if let Ok(zone) = group.location().parse() {
        return Ok(Placement::Zonal { zone });
    }
    let zones = distribution.zones.iter().map(|it| it.zone.0.as_str().parse().ok()).collect::<Option<BTreeSet<_>>>();
    let zones = zones.filter(|zones| !zones.is_empty());
    zones
        .map(|zones| Placement::Regional { zones })
        .ok_or_else(|| Error::NotUnderstood("a regional group with no zones".into()))
}

/// One that has no zone yet stands for its name in each.
fn instances(member: Member, placement: &Placement) -> Result<Vec<ManagedInstance>, Error> {
    let by_name = |zone| format!("{zone}/instances/{}", member.name).parse::<Link>();
    let links = match member.instance {
        Some(url) => Ok(vec![url.0]),
        None => placement.zones().into_iter().map(by_name).collect(),
    };
    let links = links.map_err(|_| Error::NotUnderstood("a managed instance with no link and no name".into()))?;
    let (id, action) = (member.id.and_then(|id| id.parse().ok()), shorten(&member.current_action));
    let is_running = member.instance_status == "RUNNING";
    Ok(links
        .into_iter()
        .map(|link| ManagedInstance { link, id: id.clone(), action: action.clone(), is_running })
        .collect())
}
