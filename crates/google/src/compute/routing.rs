//! Backend services, URL maps and forwarding rules.

use std::time::Duration;

use cellfence_client::http::shorten;
use cellfence_core::{
    Link,
    fences::route::{Backend, Destination, ForwardingRule, HostRule, PathRule, UrlMap},
};
use serde::Deserialize;
use serde_json::Value;

use super::{Compute, Url, path};
use crate::Error;

const SERVICE_KEYS: [&str; 4] = ["defaultService", "service", "backendService", "errorService"];
const REDIRECT_KEYS: [&str; 2] = ["defaultUrlRedirect", "urlRedirect"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Service {
    backends: Vec<ServiceBackend>,
    connection_draining: Draining,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Draining {
    draining_timeout_sec: u16,
}

#[derive(Deserialize)]
struct ServiceBackend {
    group: Url,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Map {
    #[serde(default)]
    host_rules: Vec<Rule>,
    #[serde(default)]
    path_matchers: Vec<Value>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Forwarding {
    backend_service: Option<Url>,
    /// Not always a link, as for Google's own APIs.
    target: Option<String>,
}

#[derive(Deserialize)]
struct TcpProxy {
    service: Option<Url>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    hosts: Vec<String>,
    path_matcher: String,
}

impl Compute {
    pub async fn backend(&self, link: &Link) -> Result<Option<Backend>, Error> {
        Ok(self.0.find(&path(link)).await?.map(|service: Service| Backend {
            link: link.clone(),
            groups: service.backends.into_iter().map(|backend| backend.group.0).collect(),
            draining: Duration::from_secs(service.connection_draining.draining_timeout_sec.into()),
        }))
    }

    pub async fn url_map(&self, link: &Link) -> Result<Option<UrlMap>, Error> {
        let Some(map) = self.0.find::<Map>(&path(link)).await? else { return Ok(None) };
        let (mut rules, mut paths) = (Vec::new(), Vec::new());
        if !map.host_rules.iter().flat_map(|rule| &rule.hosts).any(|host| host == "*") {
            paths.push(default_of("default", &map.rest)?);
        }
        for rule in map.host_rules {
            let (mut targets, host) = (Vec::new(), rule.hosts.iter().min().map_or("", String::as_str));
            for matcher in map.path_matchers.iter().filter(|matcher| matcher["name"] == *rule.path_matcher) {
                collect_targets(matcher, &mut targets)?;
                paths.extend(paths_of(host, matcher)?);
            }
            rules.push(HostRule { hosts: rule.hosts, targets });
        }
        Ok(Some(UrlMap { link: link.clone(), rules, paths }))
    }

    /// `None` also if it leads to no backend service, by itself or through a TCP proxy.
    pub async fn forwarding_rule(&self, link: &Link) -> Result<Option<ForwardingRule>, Error> {
        let Some(rule) = self.0.find::<Forwarding>(&path(link)).await? else { return Ok(None) };
        let proxy = rule.target.filter(|it| it.contains("/targetTcpProxies/")).and_then(|it| Link::from_url(&it).ok());
        let backend = match &proxy {
            Some(proxy) => self.0.find::<TcpProxy>(&path(proxy)).await?.and_then(|proxy| proxy.service),
            None => rule.backend_service,
        };
        Ok(backend.map(|backend| ForwardingRule { link: link.clone(), proxy, backend: backend.0 }))
    }
}

fn default_of(name: &str, holder: &Value) -> Result<PathRule, Error> {
    let fields = ["defaultService", "defaultRouteAction", "defaultUrlRedirect"];
    path_rule(name, &fields.into_iter().map(|key| (key, holder[key].clone())).collect())
}

fn paths_of(host: &str, matcher: &Value) -> Result<Vec<PathRule>, Error> {
    let items = |key: &str| matcher[key].as_array().into_iter().flatten();
    let paths = |rule: &Value| {
        rule["paths"].as_array().into_iter().flatten().filter_map(Value::as_str).min().map(str::to_owned)
    };
    let by_path = items("pathRules").map(|rule| path_rule(&format!("{host}{}", paths(rule).unwrap_or_default()), rule));
    let by_priority = items("routeRules").map(|rule| path_rule(&format!("{host} rule {}", rule["priority"]), rule));
    [default_of(host, matcher)].into_iter().chain(by_path).chain(by_priority).collect()
}

fn path_rule(name: &str, rule: &Value) -> Result<PathRule, Error> {
    let mut targets = Vec::new();
    collect_targets(rule, &mut targets)?;
    Ok(PathRule { name: shorten(name), targets })
}

/// Backends hide at many depths (weights, mirrors, error pages), so this goes by key and not by place.
fn collect_targets(value: &Value, targets: &mut Vec<Destination>) -> Result<(), Error> {
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| collect_targets(item, targets)),
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| {
            match value {
                Value::String(url) if SERVICE_KEYS.contains(&key.as_str()) && !url.is_empty() => {
                    let link = Link::from_url(url).map_err(|error| Error::NotUnderstood(error.to_string()))?;
                    targets.push(Destination::Service(link));
                }
                Value::Object(_) if REDIRECT_KEYS.contains(&key.as_str()) => targets.push(Destination::Redirect),
                _ => collect_targets(value, targets)?,
            }
            Ok(())
        }),
        _ => Ok(()),
    }
}
