//! Following a cell's route through the live URL maps, forwarding rules and backends to its group.

use std::time::Duration;

use crate::{
    Link, Origin, Route,
    fences::target::{BoundRoute, RouteKind},
};

/// The live backend services that state links to the group, and the URL maps and forwarding rules before them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Routing {
    /// What the broker's commit declares. Only what that kind needs has been read.
    pub kind: RouteKind,
    pub backends: Vec<Backend>,
    pub url_maps: Vec<UrlMap>,
    pub forwarding_rules: Vec<ForwardingRule>,
}

impl Routing {
    pub fn draining(&self) -> Duration {
        self.backends.iter().map(|backend| backend.draining).max().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ForwardingRule {
    pub link: Link,
    pub proxy: Option<Link>,
    pub backend: Link,
}

/// A default service or a path rule that some request can reach.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PathRule {
    pub name: String,
    /// Everywhere that it can send or copy a request.
    pub targets: Vec<Destination>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Backend {
    pub link: Link,
    pub groups: Vec<Link>,
    /// How long Compute lets connections end before it deletes a machine.
    pub draining: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UrlMap {
    pub link: Link,
    pub rules: Vec<HostRule>,
    pub paths: Vec<PathRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostRule {
    pub hosts: Vec<String>,
    /// Everywhere that the rule's path matcher can send or copy a request.
    pub targets: Vec<Destination>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Destination {
    Service(Link),
    Redirect,
}

/// Every route of the declared kind to `instance_group`. If there is none, the error says what was found instead.
///
/// With no `origin`, as for a cell with no agent, any host of a rule will do.
pub(crate) fn all(
    routing: &Routing,
    origin: Option<&Origin>,
    instance_group: &Link,
) -> Result<Vec<BoundRoute>, String> {
    let is_own =
        |link: &Link| routing.backends.iter().any(|it| it.link == *link && it.groups.iter().eq([instance_group]));
    let (routes, lacking): (Vec<BoundRoute>, _) = match (routing.kind, origin) {
        (RouteKind::None, _) => return Ok(vec![BoundRoute::None]),
        (RouteKind::HostRule, Some(origin)) => {
            return resolve(routing, origin, instance_group).map(|route| vec![BoundRoute::HostRule(route)]);
        }
        (RouteKind::HostRule, None) => {
            let leads_here =
                |rule: &&HostRule| matches!(rule.targets.first(), Some(Destination::Service(it)) if is_own(it));
            let rules = routing.url_maps.iter().flat_map(|map| &map.rules).filter(leads_here);
            let origins =
                rules.flat_map(|rule| &rule.hosts).map(|host| format!("https://{}", host.replace('*', "any")));
            let routes = origins.filter_map(|origin| resolve(routing, &origin.parse().ok()?, instance_group).ok());
            (routes.map(BoundRoute::HostRule).collect(), "host rule")
        }
        (RouteKind::UrlMap, _) => {
            let paths = routing.url_maps.iter().flat_map(|map| map.paths.iter().map(move |path| (map, path)));
            let route = |(map, path): (&UrlMap, &PathRule)| match path.targets.first()? {
                only @ Destination::Service(backend) if is_own(backend) && path.targets.iter().all(|it| it == only) => {
                    let (url_map, path, backend) = (map.link.clone(), path.name.clone(), backend.clone());
                    Some(BoundRoute::UrlMap { url_map, path, backend, instance_group: instance_group.clone() })
                }
                _ => None,
            };
            (paths.filter_map(route).collect(), "default service or path of a URL map")
        }
        (RouteKind::ForwardingRule, _) => {
            let route = |ForwardingRule { link, proxy, backend }| BoundRoute::ForwardingRule {
                rule: link,
                proxy,
                backend,
                instance_group: instance_group.clone(),
            };
            let rules = routing.forwarding_rules.iter().filter(|rule| is_own(&rule.backend));
            (rules.cloned().map(route).collect(), "forwarding rule")
        }
    };
    if routes.is_empty() { Err(format!("no {lacking} leads to a backend of this group alone")) } else { Ok(routes) }
}

/// The host rule's route from `origin` to `instance_group`. If there is none, the error says what was found instead.
fn resolve(routing: &Routing, origin: &Origin, instance_group: &Link) -> Result<Route, String> {
    let host = origin.host();
    let mut routes = routing.url_maps.iter().flat_map(|map| {
        rules_for(map, &host).into_iter().flat_map(|rule| &rule.targets).map(move |target| (&map.link, target))
    });
    let (url_map, first) = routes.next().ok_or_else(|| format!("no host rule for {host}"))?;
    let Destination::Service(backend) = first else { return Err(format!("{host} is redirected")) };
    if let Some((map, _)) = routes.find(|(_, target)| *target != first) {
        return Err(format!("{} sends some requests for {host} elsewhere", map.name()));
    }
    match routing.backends.iter().find(|live| live.link == *backend).map(|live| live.groups.as_slice()) {
        Some([only]) if only == instance_group => Ok(Route {
            origin: origin.clone(),
            url_map: url_map.clone(),
            backend: backend.clone(),
            instance_group: instance_group.clone(),
        }),
        _ => Err(format!("{host} leads to {}, which is not a backend of this group alone", backend.name())),
    }
}

/// The best rule for the bare host, as Google picks it, and every rule for this host on some port.
fn rules_for<'a>(map: &'a UrlMap, host: &str) -> Vec<&'a HostRule> {
    let patterns = || map.rules.iter().flat_map(|rule| rule.hosts.iter().map(move |pattern| (pattern, rule)));
    let best = patterns().filter_map(|(pattern, rule)| Some((fit(pattern, host)?, rule))).max_by_key(|(fit, _)| *fit);
    let with_port =
        patterns().filter(|(pattern, _)| pattern.split_once(':').is_some_and(|(name, _)| fit(name, host).is_some()));
    best.map(|(_, rule)| rule).into_iter().chain(with_port.map(|(_, rule)| rule)).collect()
}

/// How well `pattern` matches `host`: an exact name beats every wildcard, and a longer wildcard a shorter one.
fn fit(pattern: &str, host: &str) -> Option<usize> {
    let pattern = pattern.to_ascii_lowercase();
    match pattern.strip_prefix('*') {
        Some(suffix) => host.ends_with(suffix).then_some(suffix.len()),
        None => (pattern == host).then_some(usize::MAX),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(name: &str) -> Link {
        format!("projects/p/global/things/{name}").parse().unwrap()
    }

    fn leads_home(rules: &[(&str, &[&str])], groups: &[&str]) -> bool {
        let target =
            |name: &&str| if *name == "redirect" { Destination::Redirect } else { Destination::Service(link(name)) };
        let rule = |(host, targets): &(&str, &[&str])| HostRule {
            hosts: vec![host.to_string()],
            targets: targets.iter().map(target).collect(),
        };
        let routing = Routing {
            backends: vec![Backend {
                link: link("ours"),
                groups: groups.iter().map(|name| link(name)).collect(),
                draining: Duration::ZERO,
            }],
            url_maps: vec![UrlMap { link: link("map"), rules: rules.iter().map(rule).collect(), paths: Vec::new() }],
            ..Routing::default()
        };
        resolve(&routing, &"https://A.example.com".parse().unwrap(), &link("group")).is_ok()
    }

    #[test]
    fn each_kind_counts_only_what_leads_to_this_group_alone() {
        let service = |name: &str| Destination::Service(link(name));
        let path = |name: &str, targets| PathRule { name: name.into(), targets };
        let rule = |name: &str| ForwardingRule { link: link(name), proxy: Some(link("proxy")), backend: link(name) };
        let host = |host: &str, name: &str| HostRule { hosts: vec![host.into()], targets: vec![service(name)] };
        let paths = vec![
            path("default", vec![service("shared")]),
            path("a/split", vec![service("ours"), service("other")]),
            path("a/own", vec![service("ours")]),
        ];
        let rules = vec![host("b.example.com", "shared"), host("*.a.example.com", "ours")];
        let routing = Routing {
            backends: vec![
                Backend { link: link("ours"), groups: vec![link("group")], draining: Duration::ZERO },
                Backend { link: link("shared"), groups: vec![link("group"), link("second")], draining: Duration::ZERO },
            ],
            url_maps: vec![UrlMap { link: link("map"), rules, paths }],
            forwarding_rules: vec![rule("shared"), rule("ours")],
            ..Routing::default()
        };
        for (kind, only) in [
            (RouteKind::HostRule, "any.a.example.com → map → ours → group"),
            (RouteKind::UrlMap, "map (a/own) → ours → group"),
            (RouteKind::ForwardingRule, "ours → proxy → ours → group"),
        ] {
            let routing = Routing { kind, ..routing.clone() };
            let found = all(&routing, None, &link("group")).unwrap();
            assert_eq!(Vec::from_iter(found.iter().map(ToString::to_string)), [only]);
            assert!(all(&routing, None, &link("second")).is_err(), "{kind}");
        }
    }

    #[test]
    fn the_most_specific_rule_decides() {
        assert!(leads_home(&[("*", &["other"]), ("a.example.com", &["ours", "ours"])], &["group"]));
        assert!(leads_home(&[("*.com", &["other"]), ("*.example.com", &["ours"])], &["group"]));
        assert!(!leads_home(&[("*.example.com", &["ours"]), ("a.example.com", &["other"])], &["group"]));
    }

    #[test]
    fn any_way_to_somewhere_else_breaks_the_route() {
        assert!(!leads_home(&[("b.example.com", &["ours"])], &["group"]));
        assert!(!leads_home(&[("a.example.com", &["ours", "other"])], &["group"]));
        assert!(!leads_home(&[("a.example.com", &["ours", "redirect"])], &["group"]));
        assert!(!leads_home(&[("a.example.com", &["ours"]), ("a.example.com:8443", &["other"])], &["group"]));
        assert!(!leads_home(&[("a.example.com", &["ours"])], &["group", "second"]));
        assert!(!leads_home(&[("a.example.com", &["ours"])], &[]));
    }
}
