//! What cellfence assumes about Google and GitHub and no document confirms, tried on the real services.
//!
//! None changes anything. One that an outage keeps from being tried is left out, since other checks name the outage.

use std::collections::BTreeSet;

use cellfence_client::director;
use cellfence_core::{Check, Link, Reason, RequestId, fences::doctor};
use cellfence_google::Error;
use cellfence_google::storage::{ObjectStore, Upload};
use serde_json::Value;

use crate::broker::Broker;

const ACCESS: &str = include_str!("../../../../terraform/access.json");
/// No object has this name, nor this generation.
const PROBE: (&str, i64) = ("errors/doctor-probe", 1);
const UNUSED_REQUEST_ID: &str = "00000000-0000-4000-8000-000000000001";

pub(super) fn of_token(missing: &[&str]) -> Check {
    let otherwise = (!missing.is_empty()).then(|| format!("it lacks {}", missing.join(", ")));
    doctor::about("GitHub", doctor::assumption("the token names its run, its attempt and its runner", otherwise))
}

/// The director verifies the token itself, so any answer but its refusal shows that the signature arrived.
pub(super) fn of_cloud_run<T>(answer: &Result<T, director::Error>) -> Option<Check> {
    let otherwise = match answer {
        Ok(_) => None,
        Err(director::Error::Refused(it)) if it.reason == Reason::TokenRejected => Some(it.message.clone()),
        Err(_) => return None,
    };
    Some(doctor::about("Cloud Run", doctor::assumption("a token in both headers keeps its signature", otherwise)))
}

pub(super) async fn of_storage(broker: &Broker) -> Vec<Check> {
    let (bucket, (name, generation)) = (&broker.plans.0, PROBE);
    let write = bucket.write(name, Upload { if_generation: Some(generation), ..Upload::default() }).await;
    let write = write.map(|written| written.map(|_| "it was carried out".to_owned()));
    let delete = bucket.delete(name, generation).await.map(|()| None);
    let tried =
        [("a write with a wrong generation gets 412", write), ("a delete of a missing object gets 404", delete)];
    tried.into_iter().filter_map(|(that, answer)| judged(that, answer)).map(|it| doctor::about("Storage", it)).collect()
}

pub(super) async fn of_compute(broker: &Broker, group: &Link) -> Option<Check> {
    let found = broker.compute.operation_of(group, &UNUSED_REQUEST_ID.parse::<RequestId>().ok()?).await;
    judged("operations can be filtered by request id", found.map(|it| it.map(|_| "the filter was ignored".to_owned())))
}

/// What `access.json` gives the broker on one of its scopes.
pub(super) fn permissions(scope: &str) -> BTreeSet<String> {
    let mut table: Value = serde_json::from_str(ACCESS).unwrap_or_default();
    serde_json::from_value(table["identities"]["broker"]["permissions"][scope].take()).unwrap_or_default()
}

/// Google leaves a permission out of a custom role if it does not support it there.
pub(super) fn of_roles(needed: &BTreeSet<String>, granted: &BTreeSet<String>) -> Check {
    let missing = Vec::from_iter(needed.difference(granted).cloned());
    let check = doctor::assumption(
        "a custom role holds every permission",
        (!missing.is_empty()).then(|| format!("it lacks {}", missing.join(", "))),
    );
    Check { reason: Reason::PermissionMissing, ..check }
}

/// A request that the service calls malformed breaks the assumption. Any other error says nothing about it.
fn judged(that: &str, answer: Result<Option<String>, Error>) -> Option<Check> {
    match answer {
        Ok(otherwise) => Some(doctor::assumption(that, otherwise)),
        Err(error @ Error::Status { status: 400, .. }) => Some(doctor::assumption(that, Some(error.to_string()))),
        Err(_) => None,
    }
}
