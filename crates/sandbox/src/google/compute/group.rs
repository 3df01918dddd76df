//! A zonal managed instance group and its machines.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{GROUPS, Pace, link, new_id, scope_of};
use crate::faults::Fault;
use crate::http::text;
use crate::names::random_id;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Kept,
    Deleting {
        until: Instant,
    },
    /// It has left the group and runs on.
    Abandoned,
}

#[derive(Clone)]
struct Machine {
    id: u64,
    name: String,
    life: Life,
}

#[derive(Clone)]
pub struct Group {
    pub(super) document: Value,
    pub(super) troubles: BTreeSet<Fault>,
    machines: Vec<Machine>,
    pub size: u8,
    pub resizes: u32,
    /// Compute no longer has the group. Its machines may still be there.
    pub is_deleted: bool,
    /// When the machine that was last told to go was due to be gone.
    pub(super) deleted_at: Option<Timestamp>,
}

impl Group {
    pub(super) fn new(document: Value) -> Self {
        let size = document["targetSize"].as_u64().map_or(0, |size| size.try_into().unwrap_or(u8::MAX));
        Self {
            document,
            troubles: BTreeSet::new(),
            machines: Vec::new(),
            size,
            resizes: 0,
            is_deleted: false,
            deleted_at: None,
        }
    }

    /// `projects/P/zones/Z`.
    fn zone(&self) -> &str {
        scope_of(text(&self.document["selfLink"]))
    }

    pub(super) fn instance_group(&self) -> String {
        text(&self.document["selfLink"]).replace(GROUPS, "instanceGroups")
    }

    pub(super) fn resize(&mut self, size: u8, pace: Pace) {
        self.resizes += u32::from(size != self.size);
        self.size = size;
        self.converge(pace);
    }

    /// Deletes the group and makes one with the same name and settings.
    pub(super) fn recreate(&mut self) {
        self.is_deleted = false;
        self.document["id"] = new_id().to_string().into();
        self.document["creationTimestamp"] = super::timestamp().into();
        self.machines.retain(|machine| machine.life == Life::Abandoned);
    }

    fn count(&self, wanted: impl Fn(Life) -> bool) -> usize {
        self.machines.iter().filter(|machine| wanted(machine.life)).count()
    }

    fn kept(&self) -> usize {
        self.count(|life| life == Life::Kept)
    }

    /// Every machine that exists, in the group or not.
    pub fn machines(&self) -> usize {
        self.machines.len()
    }

    /// The status of a machine that was stopped or suspended. Such a machine survives a resize.
    fn standby(&self) -> Option<&'static str> {
        let statuses = [(Fault::InstanceStopped, "TERMINATED"), (Fault::InstanceSuspended, "SUSPENDED")];
        statuses.into_iter().find(|(fault, _)| self.troubles.contains(fault)).map(|(_, status)| status)
    }

    pub(super) fn running(&self) -> Option<u64> {
        let machine = self.machines.iter().find(|machine| machine.life == Life::Kept);
        machine.filter(|_| self.standby().is_none()).map(|machine| machine.id)
    }

    /// What Google says of a machine in its ID tokens.
    pub fn claims_of(&self, id: u64) -> Option<Value> {
        let machine = self.machines.iter().find(|machine| machine.id == id)?;
        let ["projects", project, "zones", zone] = self.zone().split('/').collect::<Vec<_>>()[..] else { return None };
        Some(json!({"project_id": project, "zone": zone, "instance_id": id.to_string(), "instance_name": machine.name}))
    }

    /// Moves the machines towards the target size.
    pub(super) fn converge(&mut self, pace: Pace) {
        let now = Instant::now();
        let has = |fault| self.troubles.contains(&fault);
        let (abandons, lingers, barren) =
            (has(Fault::InstanceAbandoned), has(Fault::InstanceLingers), has(Fault::NoInstance));
        let wanted = if barren { 0 } else { usize::from(self.size) };
        let keep = if self.standby().is_some() && !barren { usize::MAX } else { wanted };
        for machine in self.machines.iter_mut().filter(|machine| machine.life == Life::Kept).skip(keep) {
            machine.life = Life::Deleting { until: if barren { now } else { now + pace.deletion } };
            self.deleted_at = Timestamp::now().checked_add(pace.deletion).ok();
        }
        self.machines.retain_mut(|machine| match machine.life {
            Life::Kept => true,
            Life::Deleting { .. } if abandons => {
                machine.life = Life::Abandoned;
                true
            }
            Life::Deleting { until } => lingers || now < until,
            Life::Abandoned => abandons,
        });
        for _ in self.kept()..wanted {
            let name = format!("{}-{}", text(&self.document["baseInstanceName"]), &random_id()[..4]);
            self.machines.push(Machine { id: new_id(), name, life: Life::Kept });
        }
    }

    /// Machines that the group wants and cannot get.
    fn creating(&self) -> usize {
        usize::from(self.size).saturating_sub(self.kept())
    }

    pub(super) fn describe(&self) -> Value {
        let deleting = self.count(|life| matches!(life, Life::Deleting { .. }));
        let surplus = self.kept().saturating_sub(self.size.into());
        let on_standby = |status| if self.standby() == Some(status) { surplus } else { 0 };
        let mut group = self.document.clone();
        group["zone"] = link(self.zone()).into();
        group["instanceGroup"] = self.instance_group().into();
        group["instanceTemplate"] = self.document["versions"][0]["instanceTemplate"].clone();
        group["targetSize"] = self.size.into();
        for version in group["versions"].as_array_mut().into_iter().flatten() {
            version["targetSize"]["calculated"] =
                version["targetSize"]["fixed"].as_u64().unwrap_or(self.size.into()).into();
        }
        group["targetStoppedSize"] = on_standby("TERMINATED").into();
        group["targetSuspendedSize"] = on_standby("SUSPENDED").into();
        group["currentActions"] = json!({
            "none": self.kept(), "creating": self.creating(), "creatingWithoutRetries": 0, "recreating": 0,
            "deleting": deleting, "abandoning": 0, "restarting": 0, "refreshing": 0, "verifying": 0, "starting": 0,
            "stopping": 0, "suspending": 0, "resuming": 0,
        });
        group["status"] = json!({
            "isStable": deleting + self.creating() == 0,
            "allInstancesConfig": {"effective": true},
            "versionTarget": {"isReached": true},
            "stateful": {"hasStatefulConfig": false, "perInstanceConfigs": {"allEffective": true}},
        });
        if self.troubles.contains(&Fault::Autoscaler) {
            group["status"]["autoscaler"] = text(&self.document["selfLink"]).replace(GROUPS, "autoscalers").into();
        }
        group
    }

    fn instance_link(&self, name: &str) -> String {
        link(&format!("{}/instances/{name}", self.zone()))
    }

    fn status(&self, machine: &Machine) -> &'static str {
        match machine.life {
            Life::Kept => self.standby().unwrap_or("RUNNING"),
            Life::Deleting { .. } => "STOPPING",
            Life::Abandoned => "RUNNING",
        }
    }

    pub(super) fn managed_instances(&self) -> Value {
        let members = self.machines.iter().filter(|machine| machine.life != Life::Abandoned).map(|machine| {
            json!({
                "name": machine.name, "instance": self.instance_link(&machine.name), "id": machine.id.to_string(),
                "instanceStatus": self.status(machine),
                "currentAction": if machine.life == Life::Kept { "NONE" } else { "DELETING" },
                "version": {"instanceTemplate": self.document["versions"][0]["instanceTemplate"]},
            })
        });
        let unborn = (0..self.creating()).map(|index| {
            let name = format!("{}-new{index}", text(&self.document["baseInstanceName"]));
            json!({"name": name, "instance": self.instance_link(&name), "currentAction": "CREATING"})
        });
        let all: Vec<_> = members.chain(unborn).collect();
        if all.is_empty() { json!({}) } else { json!({"managedInstances": all}) }
    }

    /// A machine by name or numeric id.
    pub(super) fn instance(&self, zone: &str, name: &str) -> Option<Value> {
        let machine = self.machines.iter().find(|machine| machine.name == name || machine.id.to_string() == name)?;
        (zone == self.zone()).then(|| {
            json!({
                "kind": "compute#instance", "id": machine.id.to_string(), "name": machine.name,
                "status": self.status(machine), "zone": link(zone),
                "selfLink": self.instance_link(&machine.name),
            })
        })
    }
}
