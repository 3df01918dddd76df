//! Following a cell's host through the live URL maps and backends to its group.

use crate::{Link, Origin, Route};

/// The live form of the backends that state puts in front of the group, and of the URL maps that name them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Routing {
    pub backends: Vec<Backend>,
    pub url_maps: Vec<UrlMap>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Backend {
    pub link: Link,
    pub groups: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UrlMap {
    pub link: Link,
    pub rules: Vec<HostRule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostRule {
    pub hosts: Vec<String>,
    /// Everywhere that the rule's path matcher can send or copy a request.
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Service(Link),
    Redirect,
}

/// The route from `origin` to `instance_group`, or what stands in its place.
pub fn resolve(routing: &Routing, origin: &Origin, instance_group: &Link) -> Result<Route, String> {
    let host = origin.host();
    let mut routes = routing.url_maps.iter().flat_map(|map| {
        rules_for(map, &host).into_iter().flat_map(|rule| &rule.targets).map(move |target| (&map.link, target))
    });
    let (url_map, first) = routes.next().ok_or_else(|| format!("no host rule for {host}"))?;
    let Target::Service(backend) = first else { return Err(format!("{host} is redirected")) };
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

/// An exact name beats every wildcard, and a longer wildcard a shorter one.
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
        let target = |name: &&str| if *name == "redirect" { Target::Redirect } else { Target::Service(link(name)) };
        let rule = |(host, targets): &(&str, &[&str])| HostRule {
            hosts: vec![host.to_string()],
            targets: targets.iter().map(target).collect(),
        };
        let routing = Routing {
            backends: vec![Backend { link: link("ours"), groups: groups.iter().map(|name| link(name)).collect() }],
            url_maps: vec![UrlMap { link: link("map"), rules: rules.iter().map(rule).collect() }],
        };
        resolve(&routing, &"https://A.example.com".parse().unwrap(), &link("group")).is_ok()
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
