//! What a workspace reads of other workspaces.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use cellfence_core::{
    Digest,
    workspaces::{Desired, Inputs, Record},
};
use cellfence_workspaces::claims::references::{self, Reference};
use serde_json::{Value, json};

use crate::{service::Service, state::WorkspaceState};

/// A workspace whose outputs may be read.
pub(crate) struct Source<'a> {
    pub record: &'a Record,
    /// Its claim has been applied, so an output that it declares and that its state lacks is null.
    pub is_applied: bool,
    pub is_sensitive: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Outputs {
    /// It lacks the outputs that no state has.
    pub values: BTreeMap<Reference, Value>,
    /// One of them is, or the claim reads a secret.
    pub is_sensitive: bool,
}

impl Outputs {
    pub(crate) async fn read<'a>(
        service: &Service,
        desired: &Desired,
        source: impl Fn(&str) -> Option<Source<'a>>,
    ) -> Result<Self> {
        let wanted = references::all(&desired.spec.values);
        let mut found =
            Self { is_sensitive: wanted.iter().any(|it| matches!(it, Reference::Secret { .. })), ..Self::default() };
        for name in references::sources(&desired.spec.values) {
            let Some(Source { record, is_applied, is_sensitive }) = source(&name) else { continue };
            let mut state = WorkspaceState::new(service, &record.state).inventory().await?;
            if !record.unclaimed {
                record.recognise(&state.found).map_err(|why| anyhow!("it reads {name}: {why}"))?;
            }
            for reference in &wanted {
                let Reference::Output { claim, key } = reference else { continue };
                if *claim == name {
                    let is_null =
                        || is_applied && service.repository.declares_output(&service.image.dir, &record.desired, key);
                    let value = state.outputs.remove(key).or_else(|| is_null().then_some(Value::Null));
                    found.values.extend(value.map(|value| (reference.clone(), value)));
                    found.is_sensitive |= is_sensitive || state.sensitive_outputs.contains(key);
                }
            }
        }
        Ok(found)
    }

    pub(crate) fn inputs(&self, desired: &Desired, settings: Option<&Digest>) -> Option<Inputs> {
        let sources = references::sources(&desired.spec.values);
        let digest = || Digest::of(json!([Vec::from_iter(self.values.values()), settings]).to_string());
        (!sources.is_empty() || settings.is_some()).then(|| Inputs { sources, digest: digest() })
    }

    /// A source may be gone already. What a destroy removes comes from state, so null can stand for its outputs.
    pub(crate) fn fill_with_null(&mut self, desired: &Desired) {
        for output in
            references::all(&desired.spec.values).into_iter().filter(|it| matches!(it, Reference::Output { .. }))
        {
            self.values.entry(output).or_default();
        }
    }
}
