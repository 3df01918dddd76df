//! Saved plans in the private bucket, named by cell and digest.

use cellfence_core::{CellId, Digest, fences::facts::SavedPlan};
use cellfence_google::{
    Error,
    storage::{Bucket, Object, ObjectStore, Upload},
};

const PREFIX: &str = "plans/";
const MAX_BYTES: usize = 256 << 20;

#[derive(Clone, Debug)]
pub struct Plans<S = Bucket>(pub S);

impl Plans {
    /// The plan's bytes, if they have this digest.
    pub async fn load(&self, cell: &CellId, digest: &Digest) -> Result<Result<Vec<u8>, SavedPlan>, Error> {
        Ok(match self.0.download(&name(cell, digest), MAX_BYTES).await? {
            Some(bytes) if Digest::of(&bytes) == *digest => Ok(bytes),
            Some(_) => Err(SavedPlan::Tampered),
            None => Err(SavedPlan::Missing),
        })
    }
}

impl<S: ObjectStore> Plans<S> {
    pub async fn save(&self, cell: &CellId, bytes: &[u8]) -> Result<Digest, Error> {
        let digest = Digest::of(bytes);
        self.0.write(&name(cell, &digest), Upload { bytes, ..Upload::default() }).await?;
        Ok(digest)
    }

    /// Every plan in the bucket, whoever put it there.
    pub async fn list(&self) -> Result<Vec<Object>, Error> {
        self.0.list(PREFIX).await
    }
}

pub(crate) fn name(cell: &CellId, digest: &Digest) -> String {
    format!("{PREFIX}{cell}/{digest}.tfplan")
}
