//! Facts that are complete enough to decide on, and the comparisons that several modes share.

use crate::{
    Attempt, Binding, Change, Check, Reason, Role, Sizes, Stage,
    fences::{
        facts::{Facts, LiveGroup, Lock, StateGroup},
        guards,
        ledger::Ledger,
        preserved, route,
        target::{BoundRoute, RouteKind},
    },
    ownership::CellRecord,
};

/// The ledger knows the cell, and both state and Compute know its group.
#[derive(Clone, Copy, Debug)]
pub struct KnownFacts<'a> {
    pub facts: &'a Facts,
    pub ledger: &'a Ledger,
    pub cell: &'a CellRecord,
    pub state: &'a StateGroup,
    pub group: &'a LiveGroup,
    /// The change for which the facts are read.
    pub change: Change,
}

const ROUTE: &str = "route";
const LEADS_HERE: &str = "leads to this group alone";

impl<'a> KnownFacts<'a> {
    /// Fails with the check that names the missing or unreadable fact, or a size above 1.
    pub fn of(facts: &'a Facts, ledger: &'a Ledger) -> Result<Self, Check> {
        const IN_STATE: &str = "group in Terraform state";
        const LIVE: &str = "group in Compute";
        let absent = |name: &str| Check::equal(name, Reason::GroupMissing, "present", "absent");
        let cell = ledger.cell.as_ref().ok_or_else(|| guards::cell_known(ledger))?;
        let state = facts.state.as_ref().map_err(|unknown| unknown.check(IN_STATE, "present"))?;
        let state = state.as_ref().ok_or_else(|| absent(IN_STATE))?;
        let group = facts.group.as_ref().map_err(|unknown| unknown.check(LIVE, "present"))?;
        let group = group.as_ref().ok_or_else(|| absent(LIVE))?;
        let known = Self { facts, ledger, cell, state, group, change: Change::Off };
        if state.size > 1 || group.size > 1 {
            return Err(Check::new("size", Reason::SizeUnsupported, "0 or 1", known.sizes(), false));
        }
        Ok(known)
    }

    /// To a fence, a plain machine is on until our own stop is done: one that a host failure stopped may restart.
    pub fn sizes(&self) -> Sizes {
        let needs_our_stop = self.group.placement.is_machine() && self.change == Change::Off;
        let may_restart =
            needs_our_stop && !self.ledger.attempt_of(Change::Off).is_some_and(|it| self.is_stopped_by(it));
        Sizes { state: self.state.size, live: if may_restart { 1 } else { self.group.size } }
    }

    fn is_stopped_by(&self, Attempt { binding, resize, .. }: &Attempt) -> bool {
        // An attempt that was planned for a machine at 0 rests on the stop of the attempt before it.
        let is_done = matches!(resize.stage, Stage::Done { .. }) || binding.confirmed.live == 0;
        is_done && binding.group.id == self.group.identity.id && binding.last_start == self.group.last_start
    }

    pub fn is_done(&self) -> bool {
        self.sizes() == self.change.done()
    }

    /// Every route of the declared kind that leads to the group alone: at least one, or else the check that fails.
    pub(crate) fn routes(&self) -> Result<Vec<BoundRoute>, Check> {
        let origin = self.cell.last_heartbeat().map(|beat| &beat.origin);
        let routing = self.facts.routing.as_ref().map_err(|unknown| unknown.check(ROUTE, LEADS_HERE))?;
        let start = match (routing.kind, origin) {
            (RouteKind::HostRule, Some(origin)) => origin.host(),
            (kind, _) => format!("a {kind}"),
        };
        route::all(routing, origin, &self.group.instance_group)
            .map_err(|found| Check::new(ROUTE, Reason::RouteMissing, format!("{start} {LEADS_HERE}"), found, false))
    }

    /// The route that the attempt binds if it still exists, or else the first that leads to the group.
    pub(crate) fn current_route(&self) -> Result<BoundRoute, Check> {
        let (mut routes, bound) = (self.routes()?, self.ledger.attempt.as_ref().map(|it| &it.binding.target.route));
        Ok(routes.swap_remove(routes.iter().position(|route| Some(route) == bound).unwrap_or(0)))
    }

    /// Every guard except the route's. Callers add that one, as `same_route` or `route_present`.
    pub fn guards(&self, role: &Role, force: bool, allow_data_loss: bool) -> Vec<Check> {
        let mut checks = guards::work(role, force, self.ledger);
        checks.extend(guards::heartbeat_speaks_for_group(role, self.ledger, self.group));
        checks.push(guards::no_starter(self.group));
        checks.extend(preserved::guard(self.group, allow_data_loss));
        checks
    }

    /// The guards on the group itself, which neither a drain nor another role would mend.
    pub fn group_guards(&self, allow_data_loss: bool) -> Vec<Check> {
        let loss = preserved::guard(self.group, allow_data_loss);
        [guards::no_starter(self.group), self.route_present()].into_iter().chain(loss).collect()
    }

    pub fn route_present(&self) -> Check {
        match self.current_route() {
            Ok(route @ BoundRoute::None) => Check::equal(ROUTE, Reason::RouteMissing, &route, &route),
            Ok(route) => Check::new(ROUTE, Reason::RouteMissing, LEADS_HERE, route, true),
            Err(check) => check,
        }
    }

    pub fn same_route(&self, bound: &Binding) -> Check {
        let bound = &bound.target.route;
        match self.routes() {
            Ok(routes) => {
                let seen = routes.iter().find(|route| *route == bound).unwrap_or(&routes[0]);
                Check::new(ROUTE, Reason::RouteChanged, bound, seen, seen == bound)
            }
            Err(check) => check,
        }
    }

    pub fn same_group(&self, bound: &Binding) -> Vec<Check> {
        let same_zones = bound.target.placement == self.group.placement;
        let (bound, live) = (&bound.group, &self.group.identity);
        let named = |group: &crate::GroupIdentity| format!("{} (id {})", group.link.name(), group.id);
        let same_life = bound.link == live.link && bound.id == live.id && same_zones;
        let same_template = bound.template == live.template;
        if self.group.placement.is_machine() {
            return vec![Check::new("machine", Reason::GroupRecreated, named(bound), named(live), same_life)];
        }
        vec![
            Check::new("group", Reason::GroupRecreated, named(bound), named(live), same_life),
            Check::new(
                "instance template",
                Reason::TemplateChanged,
                bound.template.name(),
                live.template.name(),
                same_template,
            ),
        ]
    }

    pub fn same_place(&self, bound: &Binding) -> Vec<Check> {
        self.same_group(bound).into_iter().chain([self.same_route(bound)]).collect()
    }

    /// Fails only for somebody else's lock: our own is released or waited for under the lease.
    pub fn no_foreign_lock(&self) -> Check {
        const NAME: &str = "state lock";
        match &self.facts.lock {
            Err(unknown) => unknown.check(NAME, "free"),
            Ok(Lock::Free | Lock::Ours { .. }) => Check::equal(NAME, Reason::StateLocked, "free", "free"),
            Ok(Lock::Foreign { who, since, generation }) => {
                let observed = format!("held by {who} since {since} (lock id {generation})");
                Check::new(NAME, Reason::StateLocked, "free", observed, false)
            }
        }
    }
}
