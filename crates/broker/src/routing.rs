//! Reading the live route in front of a group.

use std::collections::BTreeSet;

use cellfence_core::{
    Link,
    fences::{
        facts::Fact,
        route::{Routing, UrlMap},
        target::RouteKind,
    },
};
use cellfence_formats::{config::Target, state};
use cellfence_google::compute::Compute;
use futures_util::future::try_join_all;

use crate::outage::compute_unknown;

/// What state and configuration put in front of a group, as far as its kind of route needs it.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct RouteLinks {
    kind: RouteKind,
    backends: Vec<Link>,
    pub url_maps: BTreeSet<Link>,
    forwarding_rules: Vec<Link>,
}

impl RouteLinks {
    pub(crate) fn of(group: &state::Group, target: &Target) -> Self {
        let own = Self { kind: target.route, backends: group.backends.clone(), ..Self::default() };
        match target.route {
            RouteKind::HostRule | RouteKind::UrlMap => {
                Self { url_maps: group.url_maps.iter().chain(&target.url_map).cloned().collect(), ..own }
            }
            RouteKind::ForwardingRule => Self { forwarding_rules: group.forwarding_rules.clone(), ..own },
            RouteKind::None => Self { backends: Vec::new(), ..own },
        }
    }

    pub(crate) async fn read(&self, compute: &Compute) -> Fact<Routing> {
        let url_maps = try_join_all(self.url_maps.iter().map(|link| compute.url_map(link)));
        let (url_maps, rest) = tokio::join!(url_maps, self.read_beside(compute, Vec::new()));
        Ok(Routing { url_maps: url_maps.map_err(compute_unknown)?.into_iter().flatten().collect(), ..rest? })
    }

    /// For a caller that has read the URL maps, which many cells share.
    pub(crate) async fn read_beside(&self, compute: &Compute, url_maps: Vec<UrlMap>) -> Fact<Routing> {
        let backends = try_join_all(self.backends.iter().map(|link| compute.backend(link)));
        let rules = try_join_all(self.forwarding_rules.iter().map(|link| compute.forwarding_rule(link)));
        let (backends, rules) = tokio::try_join!(backends, rules).map_err(compute_unknown)?;
        Ok(Routing {
            kind: self.kind,
            backends: backends.into_iter().flatten().collect(),
            url_maps,
            forwarding_rules: rules.into_iter().flatten().collect(),
        })
    }
}
