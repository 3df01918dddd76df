//! What a fence saves of a stateful machine, in the broker's bucket. A group forgets it at size 0.

use cellfence_core::{
    CellId,
    fences::{facts::Fact, preserved::SavedMachine},
};
use cellfence_google::storage::{Bucket, ObjectStore, Upload};
use serde::{Deserialize, Serialize};

use crate::outage::storage_unknown;

const VERSION: u32 = 1;
/// Compute allows a machine 512 KB of metadata.
const MAX_BYTES: usize = 4 << 20;

pub(crate) struct SavedMachines(pub Bucket);

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    machine: Option<SavedMachine>,
}

impl SavedMachines {
    pub(crate) async fn save(&self, cell: &CellId, machine: Option<SavedMachine>) -> Fact<()> {
        let bytes = serde_json::json!(Record { version: VERSION, machine }).to_string();
        let upload = Upload { bytes: bytes.as_bytes(), ..Upload::default() };
        self.0.write(&name(cell), upload).await.map(drop).map_err(storage_unknown)
    }

    pub(crate) async fn read(&self, cell: &CellId) -> Fact<Option<SavedMachine>> {
        let Some(bytes) = self.0.download(&name(cell), MAX_BYTES).await.map_err(storage_unknown)? else {
            return Ok(None);
        };
        let record = serde_json::from_slice(&bytes).ok().filter(|record: &Record| record.version <= VERSION);
        Ok(record.ok_or_else(|| storage_unknown(format!("a damaged {}", name(cell))))?.machine)
    }
}

fn name(cell: &CellId) -> String {
    format!("machines/{cell}.json")
}
