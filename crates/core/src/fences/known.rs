//! Facts that are complete enough to decide on, and the comparisons that several modes share.

use crate::{
    Binding, Check, Origin, Reason, Role, Route, Sizes,
    fences::{
        facts::{Facts, LiveGroup, Lock, StateGroup},
        guards,
        ledger::Ledger,
        route,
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
}

const ROUTE: &str = "route";

impl<'a> KnownFacts<'a> {
    /// Or the check that says what is missing.
    pub fn of(facts: &'a Facts, ledger: &'a Ledger) -> Result<Self, Check> {
        const IN_STATE: &str = "group in Terraform state";
        const LIVE: &str = "group in Compute";
        let absent = |name: &str| Check::equal(name, Reason::GroupMissing, "present", "absent");
        let cell = ledger.cell.as_ref().ok_or_else(|| guards::cell_known(ledger))?;
        let state = facts.state.as_ref().map_err(|unknown| unknown.check(IN_STATE, "present"))?;
        let state = state.as_ref().ok_or_else(|| absent(IN_STATE))?;
        if state.link.zone().is_none() {
            return Err(Check::equal("kind of group", Reason::RegionalGroup, "zonal", "regional"));
        }
        let group = facts.group.as_ref().map_err(|unknown| unknown.check(LIVE, "present"))?;
        let group = group.as_ref().ok_or_else(|| absent(LIVE))?;
        let known = Self { facts, ledger, cell, state, group };
        if state.size > 1 || group.size > 1 {
            return Err(Check::new("size", Reason::SizeUnsupported, "0 or 1", known.sizes(), false));
        }
        Ok(known)
    }

    pub fn sizes(&self) -> Sizes {
        Sizes { state: self.state.size, live: self.group.size }
    }

    /// The route from `origin` to the group, or the check that it fails.
    pub fn route(&self, origin: &Origin) -> Result<Route, Check> {
        let expected = format!("{} leads to this group alone", origin.host());
        let routing = self.facts.routing.as_ref().map_err(|unknown| unknown.check(ROUTE, &expected))?;
        route::resolve(routing, origin, &self.group.instance_group)
            .map_err(|found| Check::new(ROUTE, Reason::RouteMissing, expected, found, false))
    }

    /// Every guard but the route, which callers compare with or without a binding.
    pub fn guards(&self, role: &Role) -> Vec<Check> {
        let mut checks = guards::work(role, self.ledger);
        checks.extend(guards::heartbeat_speaks_for_group(role, self.ledger, self.group));
        checks.push(guards::no_autoscaler(self.group));
        checks
    }

    pub fn route_present(&self) -> Check {
        match self.route(&self.cell.heartbeat.origin) {
            Ok(route) => Check::new(ROUTE, Reason::RouteMissing, "leads to this group alone", route, true),
            Err(check) => check,
        }
    }

    pub fn same_route(&self, bound: &Binding) -> Check {
        match self.route(&self.cell.heartbeat.origin) {
            Ok(route) => Check::equal(ROUTE, Reason::RouteChanged, &bound.route, &route),
            Err(check) => check,
        }
    }

    pub fn same_group(&self, bound: &Binding) -> [Check; 2] {
        let (bound, live) = (&bound.group, &self.group.identity);
        let named = |group: &crate::GroupIdentity| format!("{} (id {})", group.link.name(), group.id);
        let same_life = bound.link == live.link && bound.id == live.id;
        let same_template = bound.template == live.template;
        [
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
