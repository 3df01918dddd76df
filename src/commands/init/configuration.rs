//! The text of `cellfence.toml`.

use std::collections::BTreeMap;

use anyhow::Context;
use cellfence_core::fences::plan::is_machine_address;
use cellfence_core::fences::target::{ProofKind, RouteKind};
use cellfence_core::{CellId, Environment, PLACEHOLDER};
use cellfence_formats::config;
use serde_json::json;

use super::Proposal;

pub(super) fn render(proposal: &Proposal, environment: &Environment) -> anyhow::Result<String> {
    let Proposal { root, cells, route, proof, .. } = proposal;
    let var_files = root.var_files.iter().map(|file| quoted(file)).collect::<Vec<_>>().join(", ");
    let backend =
        Vec::from_iter(root.backend.iter().map(|(key, value)| format!("{key} = {}", quoted(value)))).join(", ");
    let backend = (!backend.is_empty()).then(|| format!("backend = {{ {backend} }}\n"));
    let workspace = (root.workspace != "default").then(|| format!("workspace = {}\n", quoted(&root.workspace)));
    let (root, variable) = (quoted(&root.dir), quoted(&root.fence_set_variable));
    let mut text = format!(
        "environment = \"{environment}\"\n\n[terraform]\nroot = {root}\nvar_files = [{var_files}]\n\
         fence_set_variable = {variable}\n"
    );
    text.extend(workspace.into_iter().chain(backend));
    let shared = commonest_pattern(cells);
    text.extend(shared.iter().map(|pattern| format!("{} = {}\n", key_of(pattern), quoted(pattern))));
    text.push_str("policy = \"apply\"\n");
    if *route != RouteKind::default() {
        text.push_str(&format!("route = \"{route}\" # host-rule, url-map, forwarding-rule or none\n"));
    }
    if *proof != ProofKind::default() {
        text.push_str(&format!("proof = \"{proof}\" # heartbeat, once every machine runs cellfence-agent\n"));
    }
    for (cell, address) in cells.iter().filter(|(cell, address)| shared != Some(pattern(cell, address))) {
        let key = if cell.as_str().contains('.') { quoted(cell.as_str()) } else { cell.to_string() };
        text.push_str(&format!("\n[cells.{key}]\n{} = {}\n", key_of(address), quoted(address)));
    }
    let roles = match proof {
        ProofKind::Heartbeat => "the source, or the failed_target and its replacement_target",
        ProofKind::Compute => "the failed_target",
    };
    text.push_str(&format!("\n# In an incident, name {roles}.\n[incident]\n"));
    config::read(text.as_bytes()).context("these choices do not make a valid configuration")?;
    Ok(text)
}

pub(super) fn key_of(address: &str) -> &'static str {
    if is_machine_address(address) { "instance_address" } else { "group_address" }
}

fn commonest_pattern(cells: &BTreeMap<CellId, String>) -> Option<String> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for pattern in cells.iter().map(|(cell, address)| pattern(cell, address)).filter(|it| it.contains(PLACEHOLDER)) {
        *counts.entry(pattern).or_default() += 1;
    }
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(pattern, _)| pattern)
}

/// Only a key counts. A pattern over resource names would also claim the root's other groups.
fn pattern(cell: &CellId, address: &str) -> String {
    address.replace(&format!("[\"{cell}\"]"), &format!("[\"{PLACEHOLDER}\"]"))
}

fn quoted(text: &str) -> String {
    let is_literal = text.contains('"') && !text.contains(|it: char| it == '\'' || it.is_control());
    if is_literal { format!("'{text}'") } else { json!(text).to_string() }
}
