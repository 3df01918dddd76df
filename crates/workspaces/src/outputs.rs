//! What a workspace reads of other workspaces.

use std::collections::BTreeMap;

use anyhow::Result;
use cellfence_core::{
    Digest,
    workspaces::{Desired, Inputs, StateLocation},
};
use cellfence_engine::plans::digest_of;
use cellfence_formats::claims::references::{self, Reference};
use serde_json::{Value, json};

use crate::{service::Service, state::WorkspaceState};

/// Where each claim's state is.
pub(crate) type Locations = BTreeMap<String, StateLocation>;

/// It lacks the outputs that no state has.
pub(crate) type Outputs = BTreeMap<Reference, Value>;

pub(crate) async fn read(service: &Service, desired: &Desired, locations: &Locations) -> Result<Outputs> {
    let (wanted, mut found) = (references::all(&desired.spec.values), Outputs::new());
    for claim in references::sources(desired) {
        let Some(location) = locations.get(&claim) else { continue };
        let outputs = WorkspaceState::new(service, location).inventory().await?.outputs;
        let all = outputs.into_iter().map(|(key, value)| (Reference::Output { claim: claim.clone(), key }, value));
        found.extend(all.filter(|(reference, _)| wanted.contains(reference)));
    }
    Ok(found)
}

pub(crate) fn inputs(desired: &Desired, outputs: &Outputs, modules: Option<&Digest>) -> Option<Inputs> {
    let sources = references::sources(desired);
    let digest = || digest_of(json!([Vec::from_iter(outputs.values()), modules]).to_string().as_bytes());
    (!sources.is_empty() || modules.is_some()).then(|| Inputs { sources, digest: digest() })
}

/// A source may be gone already. What a destroy removes comes from state, so null can stand for its outputs.
pub(crate) async fn for_deletion(service: &Service, desired: &Desired, locations: &Locations) -> Result<Outputs> {
    let wanted = references::all(&desired.spec.values).into_iter().filter(|it| matches!(it, Reference::Output { .. }));
    let mut all: Outputs = wanted.map(|reference| (reference, Value::Null)).collect();
    all.extend(read(service, desired, locations).await?);
    Ok(all)
}
