//! A plain machine, read as the cell that it is.

use cellfence_client::http::shorten;
use cellfence_core::{
    GroupIdentity, Link, NumericId,
    fences::{
        facts::{LiveGroup, ManagedInstance, Starter},
        preserved::Preserved,
        target::Placement,
    },
};
use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::Value;

use super::{Compute, Url, machines::Metadata, path};
use crate::Error;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Instance {
    pub id: NumericId,
    pub name: String,
    status: String,
    last_start_timestamp: Option<String>,
    #[serde(default)]
    pub metadata: Metadata,
    #[serde(default)]
    disks: Vec<Disk>,
    #[serde(default)]
    resource_policies: Vec<Url>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Disk {
    r#type: String,
    device_name: String,
}

impl Compute {
    pub(super) async fn plain_machine(&self, link: &Link) -> Result<Option<LiveGroup>, Error> {
        let Some(machine) = self.0.find::<Instance>(&path(link)).await? else { return Ok(None) };
        let zone = link.location().parse().map_err(|_| Error::NotUnderstood("a machine with no zone".into()))?;
        let paths = Vec::from_iter(machine.resource_policies.iter().map(|policy| path(&policy.0)));
        let policies = try_join_all(paths.iter().map(|path| self.0.find::<Value>(path))).await?;
        let has_schedule =
            policies.iter().flatten().any(|it| it["instanceSchedulePolicy"]["vmStartSchedule"].is_object());
        // A machine that its group has abandoned keeps the entry.
        let group = match machine.metadata.creator(link.location()) {
            Some(creator) => Box::pin(self.group(&creator)).await?,
            None => None,
        };
        let is_member = group.is_some_and(|group| group.instances.iter().any(|it| it.id.as_ref() == Some(&machine.id)));
        let local_ssd = |disk: &Disk| Preserved::local_ssd(shorten(&disk.device_name));
        let status = machine.status.as_str();
        let itself = ManagedInstance {
            link: link.clone(),
            id: Some(machine.id.clone()),
            action: shorten(status),
            is_running: status == "RUNNING",
        };
        Ok(Some(LiveGroup {
            identity: GroupIdentity { link: link.clone(), id: machine.id, template: link.clone() },
            placement: Placement::Machine { zone },
            base_instance_name: link.name().to_owned(),
            instance_group: link.clone(),
            size: u32::from(!["PENDING_STOP", "STOPPING", "STOPPED", "TERMINATED"].contains(&status)),
            stopped: 0,
            suspended: 0,
            stable: ["RUNNING", "TERMINATED"].contains(&status),
            starter: is_member.then_some(Starter::Group).or(has_schedule.then_some(Starter::Schedule)),
            instances: Vec::from_iter((status != "TERMINATED").then_some(itself)),
            preserved: machine.disks.iter().filter(|disk| disk.r#type == "SCRATCH").map(local_ssd).collect(),
            to_save: None,
            rules_out_saves: None,
            last_start: machine.last_start_timestamp.as_deref().map(shorten),
        }))
    }
}
