//! `up --adopt CHECKOUT --state FILE`: a team's own root, with a cloud that is built from its state.
//!
//! The root is never applied. The state lives in the supervisor's memory, and on no disk.

mod data_sources;
mod documents;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cellfence_formats::config::{self, Config, Target};
use cellfence_formats::file;
use serde_json::Value;

use self::state::{Instance, StateFile};
use crate::faults::Fault;
use crate::google::compute::path_of;
use crate::http::{items, text};
use crate::names::Cell;
use crate::topology::{Incident, Place, Topology};
use crate::world::World;

pub struct Adopted {
    config: Config,
    state: StateFile,
}

impl Adopted {
    pub fn read(checkout: &Path, state: &[u8]) -> Result<Self> {
        let bytes = file::read(&checkout.join(config::FILE_NAME), config::MAX_BYTES).with_context(|| {
            format!("{} has no {}; run `cellfence init` there", checkout.display(), config::FILE_NAME)
        })?;
        Ok(Self { config: config::read(&bytes)?, state: StateFile::read(state)? })
    }

    /// The cells whose groups the state has. They must be of one root, since a state is.
    pub fn topology(&self) -> Result<Topology> {
        let (config, incident) = (&self.config, &self.config.incident);
        let groups: BTreeMap<&str, &Instance> =
            self.state.groups().map(|group| (group.address.as_str(), group)).collect();
        let others = groups.keys().filter_map(|address| config.cell_at(address));
        let ids: Vec<_> = incident.to_fence().cloned().chain(config.mentioned_cells()).chain(others).collect();

        let (mut root, mut places) = (None, BTreeMap::new());
        for id in ids {
            let (target, cell) = (config.target(&id)?, id.as_str().parse::<Cell>().map_err(|why| anyhow!(why))?);
            let is_in_incident = config.role(&id).is_some() || incident.replacements.contains(&id);
            let group = groups.get(target.address.as_str());
            match group.filter(|_| *root.get_or_insert_with(|| target.root.clone()) == target.root) {
                Some(group) => drop(places.insert(cell, self.place(cell, group, &target)?)),
                None if is_in_incident => bail!(
                    "[incident] names {cell}, and the state has no group at {}, and no machine. Correct \
                     `group_address` or `instance_address`, or give the state of that cell's root; one rehearsal has one root",
                    target.address
                ),
                None => {}
            }
        }
        let root = root.filter(|_| !places.is_empty()).with_context(|| {
            format!(
                "none of the state's {} groups and machines is at the address in cellfence.toml; correct that",
                groups.len()
            )
        })?;
        let cells = |ids: &BTreeSet<_>| ids.iter().filter_map(|id| format!("{id}").parse().ok()).collect();
        let replacements = cells(&incident.replacements);
        let incident =
            Incident { sources: cells(&incident.source), failed_targets: cells(&incident.failed_target), replacements };
        Ok(Topology { root, places, incident })
    }

    /// A cell's agent is told its host. Here it is the one whose rule leads to the group.
    fn place(&self, cell: Cell, group: &Instance, target: &Target) -> Result<Place> {
        let path = group.path();
        ensure!(path.split('/').count() == 6, "{} has no self_link in the state; apply the root first", group.address);
        let backends = self.backends_of(group);
        let host = self.state.of_kind("url_map").find_map(|map| {
            let leads_here = |matcher: &&Value| backends.iter().any(|backend| names(matcher, backend));
            let matcher = items(&map.attributes["path_matcher"]).iter().find(leads_here)?;
            let rule = items(&map.attributes["host_rule"]).iter().find(|it| it["path_matcher"] == matcher["name"])?;
            let pattern = rule["hosts"][0].as_str()?.split(':').next()?;
            Some(pattern.replace('*', cell.as_str()))
        });
        let host = host.unwrap_or_else(|| format!("{cell}.example.com"));
        Ok(Place { group: path.to_owned(), host, route: target.route, proof: target.proof })
    }

    fn backends_of(&self, group: &Instance) -> Vec<&str> {
        let machines = path_of(text(&group.attributes["instance_group"]));
        let services = self.state.of_kind("backend_service");
        services.filter(|service| names(&service.attributes["backend"], machines)).map(Instance::path).collect()
    }

    /// Fills Compute and the state bucket. Returns what the team should know about this rehearsal.
    pub fn build(&self, world: &World) -> Result<Vec<String>> {
        let location = world.state_location()?;
        world.storage.lock().remove(&location.bucket, &format!("{}default.tfstate", location.prefix));
        world.storage.lock().put(&location.bucket, &location.state_object(), self.state.bytes.clone());
        let mut notes = data_sources::record(world, &self.state, &self.config);

        let mut compute = world.compute.lock();
        for (path, document) in self.state.instances.iter().flat_map(documents::of) {
            compute.restore(&path, document);
        }
        for (&cell, place) in &world.topology.places {
            let is_scaler = |it: &Instance| path_of(text(&it.attributes["target"])) == place.group;
            if self.state.of_kind("autoscaler").any(is_scaler) {
                compute.trouble(place, Fault::Autoscaler, true)?;
            }
            let configs = self.state.of_kind("per_instance_config").filter(|it| documents::configures(it, place));
            configs.for_each(|config| compute.configure_instance(&place.group, documents::per_instance_config(config)));
            let foreign_map = self.config.target(&cell.as_str().parse()?)?.url_map;
            let group = self.state.groups().find(|group| group.path() == place.group);
            let backend = group.and_then(|group| self.backends_of(group).pop());
            if let (Some(map), Some(backend), false) = (foreign_map, backend, compute.is_routed(place)) {
                compute.add_host_rule(map.as_str(), place, cell.as_str(), backend);
                notes.push(format!(
                    "Another root owns {map}. The rehearsal assumes that it has a host rule for {cell}."
                ));
            }
        }
        compute.advance();
        Ok(notes)
    }
}

/// Whether any string in `value` is a link to `path`.
fn names(value: &Value, path: &str) -> bool {
    match value {
        Value::String(link) => !path.is_empty() && path_of(link) == path,
        Value::Array(all) => all.iter().any(|item| names(item, path)),
        Value::Object(fields) => fields.values().any(|field| names(field, path)),
        _ => false,
    }
}
