//! The allow-list: what kind of request this is, from its method and URL alone.

use std::collections::HashMap;

use axum::http::{Method, Uri};
use cellfence_core::Link;
use cellfence_formats::root::StateLocation;
use percent_encoding::percent_decode_str;

pub(super) const SERVICES_PATH: &str = "_services";
/// Reads that Compute takes as a POST.
const POSTED_READS: [&str; 3] = ["listManagedInstances", "listInstances", "listPerInstanceConfigs"];

pub(super) struct Rules<'a> {
    pub location: &'a StateLocation,
    pub remote_state: &'a [String],
    /// The group that may be resized, if any.
    pub group: Option<&'a Link>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Passage {
    ComputeRead,
    StorageRead,
    ServiceRead {
        name: String,
        path: String,
    },
    Resize,
    /// To the state bucket. The object's name is judged when the body has been read.
    Upload,
    Unlock {
        generation: i64,
    },
    /// `what` is a kind of resource, never a name, which could come from a variable.
    ForbiddenRead {
        what: String,
    },
    ForbiddenWrite {
        what: String,
    },
}

pub(super) fn query(uri: &Uri) -> HashMap<String, String> {
    url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect()
}

impl Rules<'_> {
    pub(super) fn judge(&self, method: &Method, uri: &Uri) -> Passage {
        let decoded = percent_decode_str(uri.path()).decode_utf8_lossy();
        let parts: Vec<&str> = decoded.split('/').skip(1).collect();
        // What is judged must be what is forwarded, and a client resolves dot segments on the way.
        let plain = !parts.iter().any(|part| [".", ".."].contains(part) || part.contains('\\'));
        let allowed = if plain { self.allow(method, &parts, uri) } else { None };
        allowed.unwrap_or_else(|| {
            let what = match parts[..] {
                ["compute", _, "projects", _, "global", kind, ..] | ["compute", _, "projects", _, _, _, kind, ..] => {
                    kind
                }
                ["compute", ..] => "Compute",
                _ => "an object outside this root's state",
            };
            let what = cellfence_google::http::shorten(what);
            if method == Method::GET { Passage::ForbiddenRead { what } } else { Passage::ForbiddenWrite { what } }
        })
    }

    fn allow(&self, method: &Method, parts: &[&str], uri: &Uri) -> Option<Passage> {
        let (query, own) = (query(uri), self.location);
        let storage_read = |readable: bool| readable.then_some(Passage::StorageRead);
        match (method.as_str(), parts) {
            ("GET", ["compute", "v1", ..]) => Some(Passage::ComputeRead),
            ("POST", ["compute", "v1", "projects", _, _, _, _, _, verb]) if POSTED_READS.contains(verb) => {
                Some(Passage::ComputeRead)
            }
            ("POST", ["compute", "v1", group @ .., "resize"]) => {
                (self.group?.as_str() == group.join("/") && query.get("size")? == "0").then_some(Passage::Resize)
            }
            ("GET", [SERVICES_PATH, name, ..]) => {
                let path = uri.path_and_query()?.as_str().strip_prefix(&format!("/{SERVICES_PATH}/{name}"))?;
                Some(Passage::ServiceRead { name: (*name).to_owned(), path: path.to_owned() })
            }
            ("GET", ["storage", "v1", "b", bucket, "o"]) => {
                let prefix = query.get("prefix").map_or("", String::as_str);
                storage_read((*bucket == own.bucket && prefix == own.prefix) || self.is_remote_state(bucket, prefix))
            }
            ("GET", ["storage", "v1", "b", bucket, "o", object @ ..] | [bucket, object @ ..]) => {
                let object = object.join("/");
                let ours = *bucket == own.bucket && [own.state_object(), own.lock_object()].contains(&object);
                storage_read(ours || self.is_remote_state(bucket, &object))
            }
            ("POST" | "PUT", ["upload", "storage", "v1", "b", bucket, "o"]) => {
                (*bucket == own.bucket).then_some(Passage::Upload)
            }
            ("DELETE", ["storage", "v1", "b", bucket, "o", object @ ..]) => {
                let generation = query.get("ifGenerationMatch")?.parse().ok()?;
                (*bucket == own.bucket && object.join("/") == own.lock_object())
                    .then_some(Passage::Unlock { generation })
            }
            _ => None,
        }
    }

    fn is_remote_state(&self, bucket: &str, name: &str) -> bool {
        let url = format!("gs://{bucket}/{name}");
        self.remote_state.iter().any(|allowed| url.starts_with(&format!("{}/", allowed.trim_end_matches('/'))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROUP: &str = "projects/p/zones/z/instanceGroupManagers/a";

    fn judge(line: &str, applying: bool) -> Passage {
        let (method, path) = line.split_once(' ').unwrap();
        let (location, group) = (StateLocation::new("state", "cells", "default"), GROUP.parse().unwrap());
        let remote_state = ["gs://shared/network".to_owned()];
        let rules = Rules { location: &location, remote_state: &remote_state, group: applying.then_some(&group) };
        rules.judge(&method.parse().unwrap(), &path.replace("GROUP", GROUP).parse().unwrap())
    }

    #[test]
    fn the_only_compute_write_is_this_group_to_zero_during_an_apply() {
        assert_eq!(judge("POST /compute/v1/GROUP/resize?alt=json&size=0", true), Passage::Resize);
        assert!(matches!(judge("POST /compute/v1/GROUP/resize?size=0", false), Passage::ForbiddenWrite { .. }));
        for line in [
            "POST /compute/v1/GROUP/resize?size=1",
            "POST /compute/v1/GROUP/resize",
            "POST /compute/v1/GROUPb/resize?size=0",
            "POST /compute/v1/GROUP/abandonInstances",
            "POST /compute/v1/GROUP/../listManagedInstances",
            "PATCH /compute/v1/GROUP",
            "DELETE /compute/v1/GROUP",
            "PUT /compute/v1/projects/p/global/urlMaps/m",
            "POST /compute/beta/GROUP/resize?size=0",
            "POST /_services/dns/projects/p/managedZones",
        ] {
            assert!(matches!(judge(line, true), Passage::ForbiddenWrite { .. }), "{line}");
        }
    }

    #[test]
    fn storage_is_this_roots_objects_and_the_listed_remote_state() {
        for line in [
            "GET /state/cells%2Fdefault.tfstate",
            "GET /storage/v1/b/state/o/cells%2Fdefault.tflock?alt=json",
            "GET /storage/v1/b/state/o?prefix=cells%2F",
            "GET /shared/network%2Fdefault.tfstate",
        ] {
            assert_eq!(judge(line, true), Passage::StorageRead, "{line}");
        }
        for line in [
            "GET /state/other%2Fdefault.tfstate",
            "GET /storage/v1/b/state/o",
            "GET /shared/network-secrets%2Fdefault.tfstate",
            "GET /shared/network/../secrets",
            "GET /computeMetadata/v1/instance/service-accounts/default/token",
        ] {
            assert!(matches!(judge(line, true), Passage::ForbiddenRead { .. }), "{line}");
        }
        for line in [
            "DELETE /storage/v1/b/state/o/cells%2Fdefault.tfstate?ifGenerationMatch=1",
            "DELETE /storage/v1/b/state/o/cells%2Fdefault.tflock",
            "POST /upload/storage/v1/b/shared/o?name=network%2Fdefault.tfstate",
        ] {
            assert!(matches!(judge(line, true), Passage::ForbiddenWrite { .. }), "{line}");
        }
    }
}
