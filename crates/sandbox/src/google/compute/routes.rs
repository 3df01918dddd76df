//! What leads to a group, as the truth that `inspect` reports, and taking it away.

use cellfence_core::fences::target::RouteKind;
use serde_json::{Value, json};

use super::{Compute, link, new_document, path_of, scope_of};
use crate::http::{items, text};
use crate::topology::Place;

fn has_host(rule: &Value, cell: &Place) -> bool {
    let fits = |pattern: &str| pattern.strip_prefix('*').map_or(pattern == cell.host, |end| cell.host.ends_with(end));
    items(&rule["hosts"]).iter().any(|pattern| fits(text(pattern)))
}

impl Compute {
    /// Whether a route of the cell's kind leads through a backend service to its group.
    pub fn is_routed(&self, place: &Place) -> bool {
        let backends = self.backends_of(place);
        let by_host = |map: &Value| {
            let rule = items(&map["hostRules"]).iter().find(|rule| has_host(rule, place))?;
            let matcher = items(&map["pathMatchers"]).iter().find(|matcher| matcher["name"] == rule["pathMatcher"])?;
            let weighted = &matcher["defaultRouteAction"]["weightedBackendServices"][0]["backendService"];
            matcher["defaultService"].as_str().or(weighted.as_str()).map(str::to_owned)
        };
        match place.route {
            RouteKind::HostRule => self.documents.values().filter_map(by_host).any(|it| backends.contains(&it)),
            RouteKind::UrlMap | RouteKind::ForwardingRule => !self.leading_to(place).is_empty(),
            RouteKind::None => false,
        }
    }

    fn backends_of(&self, place: &Place) -> Vec<String> {
        let group = self.group(place).map(|group| group.instance_group());
        let has_group = |it: &&Value| items(&it["backends"]).iter().any(|it| it["group"].as_str() == group.as_deref());
        self.documents.values().filter(has_group).map(|service| text(&service["selfLink"]).to_owned()).collect()
    }

    /// The URL maps or forwarding rules, by the cell's kind of route, that name one of its backends.
    fn leading_to(&self, place: &Place) -> Vec<(String, Value)> {
        let backends = self.backends_of(place);
        let names_one = |it: &Value| backends.iter().any(|backend| it.to_string().contains(&format!("\"{backend}\"")));
        let leads = |it: &Value| match (place.route, text(&it["kind"])) {
            (RouteKind::UrlMap, "compute#urlMap") => names_one(it),
            (RouteKind::ForwardingRule, "compute#forwardingRule") => {
                names_one(self.documents.get(path_of(text(&it["target"]))).unwrap_or(it))
            }
            _ => false,
        };
        self.documents.iter().filter(|(_, it)| leads(it)).map(|(path, it)| (path.clone(), it.clone())).collect()
    }

    /// Takes the cell's route away, or puts it back.
    pub fn route(&mut self, cell: &Place, routed: bool) {
        if cell.route == RouteKind::HostRule {
            return self.host_rule(cell, routed);
        }
        if routed {
            return self.documents.extend(self.removed_routes.remove(&cell.group).unwrap_or_default());
        }
        for (path, document) in self.leading_to(cell) {
            self.documents.remove(&path);
            // A URL map cannot do without a default, so it is pointed elsewhere.
            if cell.route == RouteKind::UrlMap {
                let other = format!("\"{}\"", link(&format!("{}/backendServices/elsewhere", scope_of(&path))));
                let repoint = |map: String, backend: &String| map.replace(&format!("\"{backend}\""), &other);
                let changed = self.backends_of(cell).iter().fold(document.to_string(), repoint);
                self.documents.insert(path.clone(), serde_json::from_str(&changed).unwrap_or_default());
            }
            self.removed_routes.entry(cell.group.clone()).or_default().push((path, document));
        }
    }

    fn host_rule(&mut self, cell: &Place, routed: bool) {
        if !routed {
            for (path, map) in &mut self.documents {
                let Some(rules) = map.get_mut("hostRules").and_then(Value::as_array_mut) else { continue };
                let removed = rules.extract_if(.., |rule| has_host(rule, cell));
                self.removed_rules.extend(removed.map(|rule| (cell.host.clone(), (path.clone(), rule))));
            }
        } else if let Some((path, rule)) = self.removed_rules.remove(&cell.host)
            && let Some(map) = self.documents.get_mut(&path)
        {
            let others = items(&map["hostRules"]).iter().filter(|rule| !has_host(rule, cell));
            map["hostRules"] = others.cloned().chain([rule]).collect();
        }
    }

    /// For a URL map that the adopted state lacks.
    pub fn add_host_rule(&mut self, path: &str, cell: &Place, name: &str, backend: &str) {
        let empty = || new_document(path, "urlMaps", json!({"name": path.rsplit('/').next()}));
        let map = self.documents.entry(path.to_owned()).or_insert_with(empty);
        for (list, item) in [
            ("hostRules", json!({"hosts": [cell.host], "pathMatcher": name})),
            ("pathMatchers", json!({"name": name, "defaultService": link(backend)})),
        ] {
            map[list] = items(&map[list]).iter().cloned().chain([item]).collect();
        }
    }
}
