//! A workspace's state and its lock.
//!
//! The service takes Terraform's lock itself and keeps it from plan to apply. So the lock carries our mark, which
//! lets a later run free it, and nobody can make the plan stale in between.

use anyhow::{Context, Result};
use cellfence_core::{fences::facts::Lock, workspaces::StateLocation};
use cellfence_engine::lease::Held;
use cellfence_engine::state_lock::{self, OWNER_STAMP};
use cellfence_formats::state::{self, Inventory};
use cellfence_google::storage::{ABSENT, Bucket, ObjectStore, Upload};
use serde_json::json;
use uuid::Uuid;

use crate::service::Service;

pub(crate) struct WorkspaceState<'a> {
    bucket: Bucket,
    location: StateLocation,
    owner: &'a str,
}

impl<'a> WorkspaceState<'a> {
    pub(crate) fn new(service: &'a Service, location: &StateLocation) -> Self {
        Self {
            bucket: service.storage.bucket(&location.bucket),
            location: location.clone(),
            owner: service.bucket.name(),
        }
    }

    pub(crate) async fn inventory(&self) -> Result<Inventory> {
        let found =
            self.bucket.read(&self.location.state_object(), state::MAX_BYTES).await.context("cannot read the state")?;
        Ok(found.map(|(_, bytes)| state::inventory(&bytes)).transpose()?.unwrap_or_default())
    }

    /// Terraform would take a lock of its own to create a missing state.
    pub(crate) async fn create_if_missing(&self) -> Result<()> {
        let name = self.location.state_object();
        if self.bucket.stat(&name).await.context("cannot read the state")?.is_none() {
            let empty =
                json!({"version": 4, "terraform_version": "1.0.0", "serial": 1, "lineage": Uuid::new_v4().to_string()});
            let empty = empty.to_string();
            let upload = Upload { bytes: empty.as_bytes(), if_generation: Some(ABSENT), ..Upload::default() };
            self.bucket.write(&name, upload).await.context("cannot create the state")?;
        }
        Ok(())
    }

    /// Returns whose lock is in the way, if any.
    pub(crate) async fn lock(&self) -> Result<Option<String>> {
        let info = json!({
            "ID": Uuid::new_v4().to_string(),
            "Operation": "OperationTypeApply",
            "Who": "cellfence-workspaces",
            "Created": jiff::Timestamp::now(),
        });
        let (info, metadata) = (info.to_string(), [(OWNER_STAMP.to_owned(), self.owner.to_owned())].into());
        let upload = Upload { bytes: info.as_bytes(), metadata, if_generation: Some(ABSENT), ..Upload::default() };
        if self.bucket.write(&self.location.lock_object(), upload).await.context("cannot lock the state")?.is_some() {
            return Ok(None);
        }
        Ok(Some(match self.read_lock().await? {
            Lock::Foreign { who, since, .. } => format!("{who} has held the state lock since {since}"),
            Lock::Free | Lock::Ours { .. } => "the state was locked a moment ago".to_owned(),
        }))
    }

    /// Frees a lock that carries our mark, unless the lease has passed to a later run, whose lock it may be.
    pub(crate) async fn unlock(&self, held: &Held) -> Result<()> {
        if let Lock::Ours { generation } = self.read_lock().await?
            && held.confirm().await?
        {
            self.bucket
                .delete(&self.location.lock_object(), generation)
                .await
                .context("cannot release the state lock")?;
        }
        Ok(())
    }

    async fn read_lock(&self) -> Result<Lock> {
        state_lock::read(&self.bucket, &self.location, self.owner).await.context("cannot read the state lock")
    }
}
