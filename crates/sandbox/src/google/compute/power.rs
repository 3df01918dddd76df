//! The writes that switch a cell off or on.

use std::collections::BTreeSet;

use serde_json::Value;

use super::operations::{Change, Effect};
use super::{Compute, Group, Plain, preserved};
use crate::faults::Fault;
use crate::google::{ApiError, ApiResult};
use crate::http::Call;

fn unless_it_fails(troubles: &mut BTreeSet<Fault>, effect: Effect) -> Effect {
    if troubles.remove(&Fault::ResizeOperationFails) { Effect::Fail } else { effect }
}

impl Compute {
    fn resizable(&mut self, path: &str) -> ApiResult<&mut Group> {
        let group = self.groups.get_mut(path).filter(|it| !it.is_deleted).ok_or_else(|| ApiError::not_found(path))?;
        if group.troubles.contains(&Fault::Autoscaler) {
            return Err(ApiError::new(
                412,
                "conditionNotMet",
                "Resizing of autoscaled instance groups is not allowed.",
            ));
        }
        Ok(group)
    }

    pub(super) fn resize(&mut self, path: &str, size: u8) -> ApiResult<Change> {
        let group = self.resizable(path)?;
        let effect = unless_it_fails(&mut group.troubles, Effect::Resize(size));
        Ok(Change::new("compute.instanceGroupManagers.resize", &group.document, effect))
    }

    pub(super) fn create(&mut self, path: &str, body: &Value) -> ApiResult<Change> {
        let group = self.resizable(path)?;
        let config = preserved::requested(&group.document, body, |name| group.has_name(name))?;
        let effect = unless_it_fails(&mut group.troubles, Effect::Create(config));
        Ok(Change::new("compute.instanceGroupManagers.createInstances", &group.document, effect))
    }

    fn plain(&mut self, path: &str) -> ApiResult<&mut Plain> {
        self.machines.get_mut(path).ok_or_else(|| ApiError::not_found(path))
    }

    pub(super) fn stop(&mut self, path: &str, call: &Call) -> ApiResult<Change> {
        let pace = self.pace;
        let machine = self.plain(path)?;
        if machine.has_local_ssd() && call.query("discardLocalSsd").is_none() {
            return Err(ApiError::invalid("The VM has a Local SSD attached, and `discardLocalSsd` is not set."));
        }
        let effect = unless_it_fails(&mut machine.troubles, Effect::Stop);
        if matches!(effect, Effect::Stop) {
            machine.stop(pace);
        }
        Ok(Change::new("stop", &machine.document, effect))
    }

    pub(super) fn start(&mut self, path: &str) -> ApiResult<Change> {
        let machine = self.plain(path)?;
        if machine.is_stopping() {
            return Err(ApiError::new(400, "resourceNotReady", format!("The resource '{path}' is not ready")));
        }
        let effect = unless_it_fails(&mut machine.troubles, Effect::Start);
        Ok(Change::new("start", &machine.document, effect))
    }
}
