//! What the broker's commit says about a cell.

use cellfence_core::{CellId, next::Scope};
use cellfence_engine::image::Image;
use cellfence_formats::root;

/// Fails unless every cell that the configuration names could be fenced with it.
pub(crate) fn validate(image: &Image) -> anyhow::Result<()> {
    for cell in image.config.named_cells() {
        let target = image.config.target(&cell)?;
        root::fence_set(&image.checkout, &target.root)?;
        root::state_location(&image.checkout, &target.root)?;
    }
    Ok(())
}

/// A cell whose root cannot be read is not named in the configuration, so it has no role and is refused.
pub(crate) fn scope(image: &Image, cell: &CellId) -> Scope {
    let target = image.config.target(cell).ok();
    let fence_set = target.as_ref().and_then(|target| root::fence_set(&image.checkout, &target.root).ok());
    let variable = target.as_ref().map_or("the fence set", |target| &target.root.fence_set_variable);
    Scope {
        environment: image.config.environment.clone(),
        commit: image.bake.commit.clone(),
        role: image.config.incident.role(cell),
        in_fence_set: fence_set.as_ref().is_some_and(|set| set.cells.contains(cell.as_str())),
        fence_set_place: match fence_set.and_then(|set| set.file) {
            Some(file) => format!("{variable} in {file}"),
            None => variable.to_owned(),
        },
        policy: target.as_ref().map(|target| target.policy).unwrap_or_default(),
    }
}
