//! What people and outages do to Compute behind Terraform's back.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::operations::Change;
use super::{Compute, Group, Groups, Pace, group_path, new_document, path_of};
use crate::faults::Fault;
use crate::http::{items, text};
use crate::names::{Cell, Identity, URL_MAP, random_id};

pub(super) fn has_host(rule: &Value, cell: Cell) -> bool {
    items(&rule["hosts"]).contains(&cell.host().into())
}

impl Compute {
    fn group_mut(&mut self, cell: Cell) -> Result<&mut Group> {
        self.groups.get_mut(&group_path(cell)).with_context(|| format!("{cell} has no group"))
    }

    /// Switches on or off one of the faults that a group acts out by itself.
    pub fn trouble(&mut self, cell: Cell, fault: Fault, on: bool) -> Result<()> {
        self.advance();
        let troubles = &mut self.group_mut(cell)?.troubles;
        troubles.retain(|trouble| *trouble != fault);
        troubles.extend(on.then_some(fault));
        self.advance();
        Ok(())
    }

    pub fn groups(&self) -> Groups {
        self.groups.clone()
    }

    pub fn put_back(&mut self, groups: Groups) {
        self.advance();
        self.groups = groups;
    }

    pub fn last_deletion(&self) -> Option<Timestamp> {
        self.groups.values().filter_map(|group| group.deleted_at).max()
    }

    pub fn take_zone_down(&mut self, cell: Cell, down: bool) {
        self.down_zones.retain(|zone| zone != cell.zone());
        self.down_zones.extend(down.then(|| cell.zone().into()));
    }

    pub fn resize_by_hand(&mut self, cell: Cell, size: u8) -> Result<()> {
        self.advance();
        let pace = self.pace;
        let group = self.group_mut(cell)?;
        group.resize(size, pace);
        let record = Change::new("compute.instanceGroupManagers.resize", &group.document);
        self.operations.start(record, Identity::Admin, None, Pace::default());
        Ok(())
    }

    pub fn recreate(&mut self, cell: Cell) -> Result<()> {
        self.group_mut(cell)?.recreate();
        self.advance();
        Ok(())
    }

    pub fn rename_version(&mut self, cell: Cell) -> Result<()> {
        *self.version(cell, "name")? = "0-edited-in-the-console".into();
        Ok(())
    }

    fn version(&mut self, cell: Cell, field: &str) -> Result<&mut Value> {
        let found = self.group_mut(cell)?.document.pointer_mut(&format!("/versions/0/{field}"));
        found.with_context(|| format!("the group of {cell} has no version[0].{field}"))
    }

    /// Replaces the group's template by a copy. Returns the old and new name, and the old and new id.
    pub fn replace_template(&mut self, cell: Cell) -> Result<[(String, String); 2]> {
        let old_path = path_of(text(self.version(cell, "instanceTemplate")?)).to_owned();
        let old = self.documents.remove(&old_path).with_context(|| format!("{old_path} does not exist"))?;
        let name = format!("{}-{}", cell.group(), &random_id()[..26]);
        let path = format!("global/instanceTemplates/{name}");
        let mut new = new_document(&path, "instanceTemplates", old.clone());
        new["name"] = name.into();
        *self.version(cell, "instanceTemplate")? = new["selfLink"].clone();
        let renames = ["name", "id"].map(|field| (text(&old[field]).to_owned(), text(&new[field]).to_owned()));
        self.documents.insert(path, new);
        Ok(renames)
    }

    pub fn route(&mut self, cell: Cell, routed: bool) -> Result<()> {
        let map = self.documents.get_mut(&format!("global/urlMaps/{URL_MAP}")).context("the URL map does not exist")?;
        let mut rules: Vec<_> = items(&map["hostRules"]).iter().filter(|rule| !has_host(rule, cell)).cloned().collect();
        rules.extend(routed.then(|| json!({"hosts": [cell.host()], "pathMatcher": cell.to_string()})));
        map["hostRules"] = rules.into();
        Ok(())
    }
}
