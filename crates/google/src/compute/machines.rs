//! Machines, in a group or not.

use std::collections::BTreeSet;

use cellfence_core::{
    Link,
    fences::namesakes::{Listed, Search},
};
use reqwest::Method;
use serde::{Deserialize, de::IgnoredAny};

use super::{Compute, path, plain::Instance};
use crate::Error;

#[derive(Default, Deserialize)]
pub(super) struct Metadata {
    #[serde(default)]
    items: Vec<Item>,
}

impl Metadata {
    /// The group that made a machine of this zone. The entry gives the project's number, and our links have its id.
    pub(super) fn creator(self, zone: &str) -> Option<Link> {
        let (project, group) =
            (zone.split('/').nth(1)?, self.items.into_iter().find(|item| item.key == "created-by")?.value?);
        let group = group.splitn(3, '/').nth(2).filter(|group| group.contains("/instanceGroupManagers/"))?;
        format!("projects/{project}/{group}").parse().ok()
    }
}

#[derive(Deserialize)]
struct Item {
    key: String,
    value: Option<String>,
}

impl Compute {
    pub async fn is_gone(&self, machine: &Link) -> Result<bool, Error> {
        Ok(self.0.find::<IgnoredAny>(&path(machine)).await?.is_none())
    }

    /// The machines that `search` matches and that no other group has.
    pub async fn namesakes(&self, search: &Search) -> Result<BTreeSet<Link>, Error> {
        let (list, filter) =
            (format!("/compute/v1/{}/instances", search.zone), format!("name eq {}.*", search.prefix()));
        let instances: Vec<Instance> =
            self.0.list(Method::GET, &list, &[("filter", &filter), ("maxResults", "100")]).await?;
        let mut found = BTreeSet::new();
        for machine in instances.into_iter().map(|it| listed(search, it)).filter(|it| search.matches(it)) {
            let owner = match search.other_owner(&machine) {
                Some(other) => self.group(other).await?,
                None => None,
            };
            if !owner.is_some_and(|owner| owner.machines().any(|member| member == machine.link)) {
                found.insert(machine.link);
            }
        }
        Ok(found)
    }
}

fn listed(search: &Search, Instance { id, name, metadata, .. }: Instance) -> Listed {
    Listed { link: search.zone.machine(&id), name, creator: metadata.creator(search.zone.as_str()) }
}
