//! What the broker's own commit says about the requested cell.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    Binding, CellId, Change, Check, Commit, Environment, Proposal, Reason, Review, Role,
    api::broker::Mode,
    fences::{facts::Fact, target::ProofKind},
    workspaces::policy::Policy,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub environment: Environment,
    pub commit: Commit,
    /// The commits that it descends from.
    pub ancestors: Arc<BTreeSet<Commit>>,
    pub review: Review,
    pub role: Option<Role>,
    /// The cells that share its work.
    pub replacements: Vec<CellId>,
    pub proposal: Option<Proposal>,
    pub in_fence_set: Fact<bool>,
    /// Where a person finds the fence set, such as `relay_gce_fenced_cells in infra/production.tfvars`.
    pub fence_set_place: String,
    pub policy: Policy,
    pub proof: ProofKind,
    pub allow_data_loss: bool,
}

impl Scope {
    pub fn lists_cell(&self) -> bool {
        self.in_fence_set == Ok(true)
    }

    pub(crate) fn has_role(&self) -> Check {
        let role = self.role.as_ref().map_or("neither", Role::key);
        Check::new(
            "role in [incident]",
            Reason::CellNotInIncident,
            "source or failed_target",
            role,
            self.role.is_some(),
        )
    }

    /// Whether this commit permits `mode` to work towards a fence, or a restore.
    pub(crate) fn checks(&self, mode: Mode) -> Vec<Check> {
        let words = |is_listed| if is_listed { "has the cell" } else { "lacks the cell" };
        let is_fence = mode.change() == Change::Off;
        let reason = if is_fence { Reason::NotInFenceSet } else { Reason::StillInFenceSet };
        let listed = match &self.in_fence_set {
            Ok(is_listed) => Check::equal(&self.fence_set_place, reason, words(is_fence), words(*is_listed)),
            Err(unknown) => unknown.check(&self.fence_set_place, words(is_fence)),
        };
        let observing = self.policy == Policy::Observe;
        let checks = [
            listed,
            Check::new(
                "policy",
                if observing { Reason::PolicyObserve } else { Reason::PolicyForbids },
                if observing && mode == Mode::Prepare { "observe, to plan only" } else { "apply or full-control" },
                self.policy,
                self.policy.allows_updates() || (observing && mode == Mode::Prepare),
            ),
        ];
        is_fence.then(|| self.has_role()).into_iter().chain(checks).collect()
    }

    /// Whether this commit, by coming after `listed_at`, is the one that took the cell out of the fence set.
    pub(crate) fn comes_after(&self, listed_at: &Commit) -> Check {
        let expected = format!("a descendant of {listed_at}");
        Check::new(
            "broker's commit",
            Reason::BrokerElsewhere,
            expected,
            &self.commit,
            self.ancestors.contains(listed_at),
        )
    }

    /// The checks by which this commit wants the attempt's change too.
    pub(crate) fn checks_for(&self, bound: &Binding) -> Vec<Check> {
        let mode = if bound.change == Change::Off { Mode::Apply } else { Mode::Restore };
        self.checks(mode).into_iter().chain(bound.undoes.iter().map(|it| self.comes_after(it))).collect()
    }

    pub(crate) fn permits_fence(&self) -> bool {
        self.role.is_some() && self.lists_cell() && self.policy.allows_updates()
    }
}
