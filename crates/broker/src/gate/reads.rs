//! Passing a read on under the broker's identity, and saying what is missing when one is refused.

use axum::{
    body::{Body, to_bytes},
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use cellfence_client::http::Response as GoogleResponse;
use cellfence_core::{
    Reason,
    fences::{facts::Unknown, gate, next::Obstacle},
};
use cellfence_formats::state;
use cellfence_google::{Api, Error};
use serde_json::Value;

use super::{Purpose, Shared, refusal, rules::Read};
use crate::outage::{compute_unknown, storage_unknown};

const MAX_BODY_BYTES: usize = 1 << 20;
/// The provider asks this host who it is, and carries on without an answer.
const USER_INFO_HOST: &str = "openidconnect.googleapis.com";

impl Shared {
    pub(super) async fn read(&self, read: Read, request: Request) -> Result<Response, Obstacle> {
        let upstream = &self.upstream;
        let sent = request.uri().path_and_query().map_or("/", |path| path.as_str()).to_owned();
        let (service, answer) = match &read {
            Read::Compute | Read::Group => {
                ("Compute", forward(&upstream.compute.0, &sent, request).await.map_err(compute_unknown)?)
            }
            Read::Storage | Read::State => {
                ("Cloud Storage", forward(&upstream.storage.0, &sent, request).await.map_err(storage_unknown)?)
            }
            Read::Service { name, path } => {
                let Some(service) = upstream.services.get(name) else { return Ok(refusal(StatusCode::FORBIDDEN)) };
                let silent = |error| Unknown::new(Reason::TerraformFailed, format!("the service {name} gave {error}"));
                (name.as_str(), forward(&service.api, path, request).await.map_err(silent)?)
            }
        };
        if answer.status == StatusCode::FORBIDDEN {
            let grant = gate::service_named(service).map_or("that read", |known| known.role);
            let message = answer.error().to_string();
            let lacking = permission_in(&message).map(|name| format!(" for want of {name}")).unwrap_or_default();
            self.complain(format!("{service} answered a read with HTTP 403{lacking}. Grant the broker {grant}"));
        }
        let rewritten = if answer.status == StatusCode::OK { self.rewrite(&read, &answer.body) } else { None };
        Ok(respond(answer, rewritten))
    }

    /// The two answers that Terraform does not get as Google gave them. No proof rests on either.
    fn rewrite(&self, read: &Read, body: &[u8]) -> Option<Vec<u8>> {
        match (read, &self.purpose) {
            // This stands in for a refresh of one attribute.
            (Read::State, Purpose::Plan { session, true_size: Some(size) }) => {
                state::with_size(body, &session.address, *size)
            }
            // The provider would hold lock and lease until the machine is gone. The broker waits for that with neither.
            (Read::Group, Purpose::Apply { session, .. }) if session.group.as_ref()?.waits_for_instances => {
                as_settled(body)
            }
            _ => None,
        }
    }

    pub(super) fn refuse_host(&self, host: &str) -> Response {
        if host == USER_INFO_HOST {
            return refusal(StatusCode::FORBIDDEN);
        }
        let listed: Vec<&str> = self.upstream.services.keys().map(String::as_str).collect();
        self.refuse(gate::advice_for_host(&cellfence_client::http::shorten(host), &listed))
    }
}

async fn forward(api: &Api, path: &str, request: Request) -> Result<GoogleResponse, Error> {
    let (head, body) = request.into_parts();
    let unreadable = || Error::NotUnderstood("a read whose body is not JSON of at most 1 MiB".into());
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(|_| unreadable())?;
    let request = match body.is_empty() || head.method.is_safe() {
        true => api.request(head.method, path),
        false => api.post_json(path, &serde_json::from_slice::<Value>(&body).map_err(|_| unreadable())?),
    };
    api.send(request, state::MAX_BYTES).await
}

/// The rest of Google's message names the resource, and that name may come from a secret variable.
fn permission_in(message: &str) -> Option<&str> {
    message.split([' ', '\'', '"']).find(|word| {
        let is_plain = word.chars().all(|each| each.is_ascii_alphabetic() || each == '.');
        is_plain && matches!(Vec::from_iter(word.split('.'))[..], [_, _, "get" | "list" | "access" | "getIamPolicy"])
    })
}

fn as_settled(group: &[u8]) -> Option<Vec<u8>> {
    let mut group: Value = serde_json::from_slice(group).ok()?;
    for (object, flag) in [
        ("/status", "isStable"),
        ("/status/versionTarget", "isReached"),
        ("/status/allInstancesConfig", "effective"),
        ("/status/stateful/perInstanceConfigs", "allEffective"),
    ] {
        if let Some(Value::Object(fields)) = group.pointer_mut(object) {
            fields.insert(flag.to_owned(), true.into());
        }
    }
    Some(group.to_string().into_bytes())
}

fn respond(GoogleResponse { status, mut headers, body }: GoogleResponse, rewritten: Option<Vec<u8>>) -> Response {
    let about_the_old_body = ["content-length", "x-goog-hash", "x-goog-stored-content-length"];
    let hop_by_hop = ["connection", "transfer-encoding"];
    for name in about_the_old_body.into_iter().filter(|_| rewritten.is_some()).chain(hop_by_hop) {
        headers.remove(name);
    }
    (status, headers, Body::from(rewritten.unwrap_or(body))).into_response()
}

#[cfg(test)]
mod tests {
    use super::permission_in;

    #[test]
    fn only_the_permission_is_taken_from_a_refusal() {
        let denied = "Permission 'secretmanager.versions.access' denied for resource 'projects/p/secrets/hunter2'";
        assert_eq!(permission_in(denied), Some("secretmanager.versions.access"));
        assert_eq!(
            permission_in("a@b.iam.example.com does not have storage.objects.get access"),
            Some("storage.objects.get")
        );
        assert_eq!(permission_in("no access to hunter2.example.com"), None);
    }
}
