//! What the broker's commit says about a cell.

use cellfence_core::{CellId, Review, fences::next::Scope};

use crate::broker::Broker;

impl Broker {
    pub(crate) async fn scope(&self, cell: &CellId) -> Scope {
        let (image, located) = (&self.image, self.locate(cell).await);
        let fence_set = match &located {
            Ok((_, root)) => root.fence_set().await,
            Err(unknown) => Err(unknown.clone()),
        };
        let target = image.config.target(cell).ok();
        let variable = target.as_ref().map_or("the fence set", |target| &target.root.fence_set_variable);
        Scope {
            environment: image.config.environment.clone(),
            commit: image.bake.commit.clone(),
            ancestors: self.ancestors.clone(),
            review: Review { pull_request: image.bake.pull_request, approvers: image.bake.approvers.clone() },
            role: image.config.role(cell),
            replacements: image.config.incident.replacements.iter().cloned().collect(),
            proposal: image.bake.proposals.get(cell).cloned(),
            in_fence_set: fence_set.clone().map(|set| set.cells.contains(cell.as_str())),
            fence_set_place: match fence_set.ok().and_then(|set| set.file.as_ref()) {
                Some(file) => format!("{variable} in {file}"),
                None => variable.to_owned(),
            },
            policy: target.as_ref().map(|target| target.policy).unwrap_or_default(),
            proof: target.as_ref().map(|target| target.proof).unwrap_or_default(),
            allow_data_loss: target.as_ref().is_some_and(|target| target.allow_data_loss),
        }
    }
}
