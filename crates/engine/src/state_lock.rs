//! Telling our own state locks from everybody else's. Age is no proof; only the mark is.

use cellfence_client::http::shorten;
use cellfence_core::{fences::facts::Lock, workspaces::StateLocation};
use cellfence_google::{Error, storage::ObjectStore};
use serde::Deserialize;

/// Object metadata on a lock of ours: the name of its service's private bucket.
pub const OWNER_STAMP: &str = "cellfence-broker";
const MAX_BYTES: usize = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct LockInfo {
    who: Option<String>,
    created: Option<String>,
}

pub async fn read(bucket: &impl ObjectStore, location: &StateLocation, owner: &str) -> Result<Lock, Error> {
    let Some((object, bytes)) = bucket.read(&location.lock_object(), MAX_BYTES).await? else { return Ok(Lock::Free) };
    if object.metadata.get(OWNER_STAMP).is_some_and(|stamp| stamp == owner) {
        return Ok(Lock::Ours { generation: object.generation });
    }
    let info: LockInfo = serde_json::from_slice(&bytes).unwrap_or_default();
    Ok(Lock::Foreign {
        who: shorten(info.who.as_deref().unwrap_or("somebody")),
        since: shorten(info.created.as_deref().unwrap_or("an unknown time")),
        generation: object.generation,
    })
}
