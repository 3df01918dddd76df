//! What the broker's commit says about a cell.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use cellfence_core::{CellId, Review, next::Scope};
use cellfence_engine::image::Image;
use cellfence_formats::{
    config::Root,
    root::{self, FenceSet},
};

/// Fails unless every cell that the configuration names could be fenced with it.
pub(crate) fn validate(image: &Image) -> anyhow::Result<()> {
    for cell in image.config.named_cells() {
        let target = image.config.target(&cell)?;
        root::fence_set(&image.checkout, &target.root)?;
        root::state_location(&image.checkout, &target.root)?;
    }
    Ok(())
}

/// Remembers each root's fence set, which cannot change within an image.
#[derive(Default)]
pub(crate) struct Scopes(Mutex<BTreeMap<Root, FenceSet>>);

impl Scopes {
    /// A cell whose root cannot be read is not named in the configuration, so it has no role and is refused.
    pub(crate) fn of(&self, image: &Image, cell: &CellId) -> Scope {
        let target = image.config.target(cell).ok();
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(root) = target.as_ref().map(|target| &target.root).filter(|root| !known.contains_key(root)) {
            known.extend(root::fence_set(&image.checkout, root).map(|set| (root.clone(), set)));
        }
        let fence_set = target.as_ref().and_then(|target| known.get(&target.root));
        let variable = target.as_ref().map_or("the fence set", |target| &target.root.fence_set_variable);
        Scope {
            environment: image.config.environment.clone(),
            commit: image.bake.commit.clone(),
            review: Review { pull_request: image.bake.pull_request, approvers: image.bake.approvers.clone() },
            role: image.config.incident.role(cell),
            replacement: image.config.incident.replacement_target.clone(),
            in_fence_set: fence_set.is_some_and(|set| set.cells.contains(cell.as_str())),
            fence_set_place: match fence_set.and_then(|set| set.file.as_ref()) {
                Some(file) => format!("{variable} in {file}"),
                None => variable.to_owned(),
            },
            policy: target.as_ref().map(|target| target.policy).unwrap_or_default(),
        }
    }
}
