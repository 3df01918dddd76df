//! The way from a cell's host to its machines, as a summary draws it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Link, Status,
    fences::{facts::Facts, known::KnownFacts},
};

const MAX_MACHINES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Picture {
    pub host: String,
    /// `None` if the host does not lead to the group alone.
    pub backend: Option<String>,
    pub group: String,
    /// The live size when the attempt was prepared, if there is an attempt that counts.
    pub size_before: Option<u32>,
    pub size: u32,
    pub machines: Vec<Machine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Machine {
    /// Its id, or its name while it has none.
    pub name: String,
    pub gone: bool,
}

impl Picture {
    /// `None` unless all that it shows has been seen.
    pub fn of(facts: &Facts) -> Option<Self> {
        let ledger = facts.ledger.as_ref().ok()?;
        let known = KnownFacts::of(facts, ledger).ok().filter(|_| facts.routing.is_ok())?;
        let counts = |status| matches!(status, Status::Pending | Status::Started | Status::Completed);
        let attempt = ledger.attempt.as_ref().filter(|attempt| counts(attempt.status));
        let mut machines: Vec<Link> = known.group.machines().collect();
        let started = attempt.filter(|attempt| attempt.started_at.is_some());
        let earlier = started.into_iter().flat_map(|attempt| &attempt.binding.machines);
        machines.extend(earlier.filter(|machine| !machines.contains(machine)).cloned().collect::<Vec<_>>());
        let machine = |link: &Link| Machine {
            name: link.name().to_owned(),
            gone: facts.machines_gone.as_ref().is_ok_and(|gone| gone.contains(link)),
        };
        let mut machines: Vec<Machine> = machines.iter().map(machine).collect();
        machines.sort_by_key(|machine| machine.gone);
        machines.truncate(MAX_MACHINES);
        let origin = &known.cell.heartbeat.origin;
        Some(Self {
            host: origin.host(),
            backend: known.route(origin).ok().map(|route| route.backend.name().to_owned()),
            group: known.group.identity.link.name().to_owned(),
            size_before: attempt.map(|attempt| attempt.binding.confirmed.live),
            size: known.group.size,
            machines,
        })
    }
}
