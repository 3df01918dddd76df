//! A copy of each fence in the broker's bucket. It outlives the database, and shows when that was restored.

use cellfence_client::director::Director;
use cellfence_core::api::audit::History;
use cellfence_core::api::director::{FenceRecord, SeenFence};
use cellfence_core::{Attempt, Time, fences::facts::Fact};
use cellfence_google::storage::{Bucket, ObjectStore, Upload};
use tokio::time::timeout;

use crate::{outage::storage_unknown, settings::SHORT_DEADLINE};

const PREFIX: &str = "fences/";
const MAX_BYTES: usize = 4 << 20;

pub(crate) struct FenceRecords(pub Bucket);

impl FenceRecords {
    pub(crate) async fn keep(&self, History { attempt, evidence, .. }: &History) -> Fact<()> {
        let Some(at) = attempt.ended_at else { return Ok(()) };
        let record = FenceRecord { version: Attempt::VERSION, attempt: attempt.clone(), evidence: evidence.clone() };
        let (name, bytes) =
            (name(&SeenFence { cell: attempt.binding.cell.clone(), at }), serde_json::json!(record).to_string());
        let write = self.0.write(&name, Upload { bytes: bytes.as_bytes(), ..Upload::default() });
        let written = timeout(SHORT_DEADLINE, write).await.map_err(|_| storage_unknown("no answer in time"))?;
        match written {
            // Another broker may have made the same copy within the second for which the bucket refuses another.
            Err(_) if self.0.download(&name, MAX_BYTES).await.is_ok_and(|it| it == Some(bytes.into())) => Ok(()),
            written => written.map(drop).map_err(storage_unknown),
        }
    }

    /// The oldest first.
    pub(crate) async fn list(&self) -> Fact<Vec<SeenFence>> {
        let parse = |name: &str| {
            let (cell, at) = name.strip_prefix(PREFIX)?.strip_suffix(".json")?.split_once('/')?;
            Some(SeenFence { cell: cell.parse().ok()?, at: Time::from_millis(at.parse().ok()?) })
        };
        let objects = self.0.list(PREFIX).await.map_err(storage_unknown)?;
        let mut fences: Vec<SeenFence> = objects.iter().filter_map(|object| parse(&object.name)).collect();
        fences.sort_by_key(|fence| fence.at);
        Ok(fences)
    }

    pub(crate) async fn read(&self, fence: &SeenFence) -> Fact<FenceRecord> {
        let name = name(fence);
        let bytes = self.0.download(&name, MAX_BYTES).await.map_err(storage_unknown)?.unwrap_or_default();
        let record =
            serde_json::from_slice(&bytes).ok().filter(|record: &FenceRecord| record.version <= Attempt::VERSION);
        let damaged = || format!("a damaged {name}. Delete that object, and fence {} again afterwards", fence.cell);
        record.ok_or_else(|| storage_unknown(damaged()))
    }

    /// Lets the director notice a restore that no cell has shown it. The next look tries again after a failure.
    pub(crate) async fn show_to(&self, director: &Director) -> bool {
        let show = async {
            let fences = self.list().await.ok().filter(|fences| !fences.is_empty())?;
            director.compare(&fences).await.ok()
        };
        timeout(SHORT_DEADLINE, show).await.ok().flatten().is_some_and(|comparison| comparison.restored)
    }
}

fn name(SeenFence { cell, at }: &SeenFence) -> String {
    format!("{PREFIX}{cell}/{}.json", at.millis())
}
