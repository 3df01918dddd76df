//! Backend services and URL maps.

use cellfence_core::{
    Link,
    fences::route::{Backend, HostRule, Target, UrlMap},
};
use serde::Deserialize;
use serde_json::Value;

use super::{Compute, Url, path};
use crate::Error;

const SERVICE_KEYS: [&str; 4] = ["defaultService", "service", "backendService", "errorService"];
const REDIRECT_KEYS: [&str; 2] = ["defaultUrlRedirect", "urlRedirect"];

#[derive(Deserialize)]
struct Service {
    #[serde(default)]
    backends: Vec<ServiceBackend>,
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
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    hosts: Vec<String>,
    path_matcher: String,
}

impl Compute {
    pub async fn backend(&self, link: &Link) -> Result<Option<Backend>, Error> {
        let groups = |service: Service| service.backends.into_iter().map(|backend| backend.group.0).collect();
        Ok(self.0.find(&path(link)).await?.map(|service| Backend { link: link.clone(), groups: groups(service) }))
    }

    pub async fn url_map(&self, link: &Link) -> Result<Option<UrlMap>, Error> {
        let Some(map) = self.0.find::<Map>(&path(link)).await? else { return Ok(None) };
        let mut rules = Vec::new();
        for rule in map.host_rules {
            let mut targets = Vec::new();
            for matcher in map.path_matchers.iter().filter(|matcher| matcher["name"] == *rule.path_matcher) {
                collect_targets(matcher, &mut targets)?;
            }
            rules.push(HostRule { hosts: rule.hosts, targets });
        }
        Ok(Some(UrlMap { link: link.clone(), rules }))
    }
}

/// Backends hide at many depths (weights, mirrors, error pages), so this goes by key and not by place.
fn collect_targets(value: &Value, targets: &mut Vec<Target>) -> Result<(), Error> {
    match value {
        Value::Array(items) => items.iter().try_for_each(|item| collect_targets(item, targets)),
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| {
            match value {
                Value::String(url) if SERVICE_KEYS.contains(&key.as_str()) && !url.is_empty() => {
                    let link = Link::from_url(url).map_err(|error| Error::NotUnderstood(error.to_string()))?;
                    targets.push(Target::Service(link));
                }
                Value::Object(_) if REDIRECT_KEYS.contains(&key.as_str()) => targets.push(Target::Redirect),
                _ => collect_targets(value, targets)?,
            }
            Ok(())
        }),
        _ => Ok(()),
    }
}
