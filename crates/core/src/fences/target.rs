//! The kinds of group, route and proof that an attempt binds. Match on them without a catch-all, so that the compiler
//! shows each place where a new kind needs a check.

use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};
use strum::Display;
use utoipa::ToSchema;

use crate::{Link, Route, Zone};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Target {
    #[serde(rename = "group")]
    pub placement: Placement,
    pub route: BoundRoute,
    pub proof: Proof,
}

/// The kind of cell, and where its machines can be.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Placement {
    Zonal {
        zone: Zone,
    },
    /// Never empty.
    Regional {
        zones: BTreeSet<Zone>,
    },
    /// A plain machine, in no group. It is stopped, and never deleted.
    Machine {
        zone: Zone,
    },
}

impl Placement {
    pub fn zones(&self) -> Vec<&Zone> {
        match self {
            Self::Zonal { zone } | Self::Machine { zone } => vec![zone],
            Self::Regional { zones } => zones.iter().collect(),
        }
    }

    pub fn is_machine(&self) -> bool {
        matches!(self, Self::Machine { .. })
    }
}

/// The way by which clients reach the group, which a fence keeps.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum BoundRoute {
    HostRule(Route),
    /// `path` is `default`, or a host with what is matched under it.
    UrlMap {
        url_map: Link,
        path: String,
        backend: Link,
        instance_group: Link,
    },
    /// A passthrough balancer has no proxy.
    ForwardingRule {
        rule: Link,
        proxy: Option<Link>,
        backend: Link,
        instance_group: Link,
    },
    None,
}

impl fmt::Display for BoundRoute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HostRule(route) => route.fmt(f),
            Self::UrlMap { url_map, path, backend, instance_group } => {
                write!(f, "{} ({path}) → {} → {}", url_map.name(), backend.name(), instance_group.name())
            }
            Self::ForwardingRule { rule, proxy, backend, instance_group } => {
                let hops = [rule].into_iter().chain(proxy).chain([backend, instance_group]);
                f.write_str(&Vec::from_iter(hops.map(Link::name)).join(" → "))
            }
            Self::None => f.write_str("none declared"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Proof {
    /// The cell's agent has fallen silent, and every machine that it called from is deleted.
    Heartbeat,
    /// There is no agent, so every machine that is named like the group's must be deleted.
    Compute { base_instance_name: String },
}

impl Proof {
    pub fn kind(&self) -> ProofKind {
        match self {
            Self::Heartbeat => ProofKind::Heartbeat,
            Self::Compute { .. } => ProofKind::Compute,
        }
    }
}

/// The key `route` of cellfence.toml.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RouteKind {
    #[default]
    HostRule,
    UrlMap,
    ForwardingRule,
    None,
}

/// The key `proof` of cellfence.toml.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ProofKind {
    #[default]
    Heartbeat,
    Compute,
}

impl Target {
    /// What showed the cell off, as a sentence.
    pub(crate) fn proved_by(&self) -> String {
        let route = if self.route == BoundRoute::None { "" } else { ", the route" };
        match self.proof {
            Proof::Heartbeat => format!("Terraform state, Compute{route} and the heartbeat all show the cell off."),
            Proof::Compute { .. } => format!(
                "Terraform state and Compute show the cell off, and {}. This is the `compute` proof, which cannot see \
                 a copy of the service that runs elsewhere.",
                if self.placement.is_machine() { "our own stop is done" } else { "its machines are deleted" }
            ),
        }
    }
}
