//! What the broker's own commit says about the requested cell.

use crate::{Check, Commit, Environment, Reason, Role, api::broker::Mode, policy::Policy};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub environment: Environment,
    pub commit: Commit,
    pub role: Option<Role>,
    pub in_fence_set: bool,
    /// Where a person finds the fence set, such as `relay_gce_fenced_cells in infra/production.tfvars`.
    pub fence_set_place: String,
    pub policy: Policy,
}

impl Scope {
    /// Whether this commit permits `mode` to work towards a fence.
    pub(super) fn checks(&self, mode: Mode) -> [Check; 3] {
        let role = match &self.role {
            Some(Role::Source) => "source",
            Some(Role::FailedTarget { .. }) => "failed_target",
            None => "neither",
        };
        let fenced = if self.in_fence_set { "has the cell" } else { "lacks the cell" };
        let observing = self.policy == Policy::Observe;
        [
            Check::new(
                "role in [incident]",
                Reason::CellNotInIncident,
                "source or failed_target",
                role,
                self.role.is_some(),
            ),
            Check::equal(&self.fence_set_place, Reason::NotInFenceSet, "has the cell", fenced),
            Check::new(
                "policy",
                if observing { Reason::PolicyObserve } else { Reason::PolicyForbids },
                if observing && mode == Mode::Prepare { "observe, to plan only" } else { "apply or full-control" },
                self.policy,
                self.policy.allows_fence() || (observing && mode == Mode::Prepare),
            ),
        ]
    }

    pub(super) fn permits_fence(&self) -> bool {
        self.role.is_some() && self.in_fence_set && self.policy.allows_fence()
    }
}
