//! Terraform reads the state's content and then its metadata, before it takes the lock and again after. The gate
//! sends both reads at once, without waiting to be asked.

use std::sync::{Arc, Mutex, PoisonError};

use axum::http::{Method, Uri};
use cellfence_formats::{root::StateLocation, state};
use cellfence_google::{Error, http::Answer, storage::encode};
use percent_encoding::percent_decode_str;
use tokio_util::task::AbortOnDropHandle;

use super::rules::query;
use crate::broker::Broker;

type Reading = AbortOnDropHandle<Result<Answer, Error>>;

/// Each read answers one request, by its decoded path.
#[derive(Default)]
pub(super) struct Ahead(Mutex<Vec<(String, Reading)>>);

impl Ahead {
    /// Replaces any earlier reads. So after the lock is taken, Terraform sees only what was read under it.
    pub(super) fn read(&self, broker: &Arc<Broker>, location: &StateLocation) {
        let (bucket, object) = (encode(&location.bucket).to_string(), encode(&location.state_object()).to_string());
        let paths = [format!("/{bucket}/{object}"), format!("/storage/v1/b/{bucket}/o/{object}")];
        let start = |path: String| {
            let (api, key) = (broker.storage.0.clone(), decoded(&path));
            let reading = async move { api.send(api.request(Method::GET, &path), state::MAX_BYTES).await };
            (key, AbortOnDropHandle::new(tokio::spawn(reading)))
        };
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = paths.map(start).into();
    }

    /// `None` unless this very request has been sent ahead.
    pub(super) async fn take(&self, uri: &Uri) -> Option<Result<Answer, Error>> {
        let is_cosmetic = |(name, value): (&String, &String)| {
            matches!((name.as_str(), value.as_str()), ("alt", "json") | ("prettyPrint" | "projection", _))
        };
        let path = Some(decoded(uri.path())).filter(|_| query(uri).iter().all(is_cosmetic))?;
        let reading = {
            let mut waiting = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let at = waiting.iter().position(|(key, _)| *key == path)?;
            waiting.swap_remove(at).1
        };
        reading.await.ok()
    }

    pub(super) fn forget(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}

fn decoded(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().into_owned()
}
