//! The durable records, one object each in the private bucket.

use anyhow::{Context, Result, ensure};
use cellfence_core::workspaces::{RECORD_VERSION, Record};
use cellfence_google::storage::{ABSENT, Bucket, ObjectStore, Upload};
use futures_util::{StreamExt, TryStreamExt, stream};

const PREFIX: &str = "records/";
const MAX_BYTES: usize = 64 << 20;
/// How many workspaces are looked at together.
pub(crate) const MAX_READS: usize = 32;

pub(crate) struct Records(pub Bucket);

/// A record, with what the bucket held when it was read.
#[derive(Clone)]
pub(crate) struct Stored {
    pub record: Record,
    saved: Option<(i64, Record)>,
}

impl Stored {
    pub(crate) fn new(record: Record) -> Self {
        Self { record, saved: None }
    }

    pub(crate) fn with(&self, record: Record) -> Self {
        Self { record, saved: self.saved.clone() }
    }

    fn generation(&self) -> i64 {
        self.saved.as_ref().map_or(ABSENT, |(generation, _)| *generation)
    }
}

impl Records {
    /// All or nothing: a claim whose record could not be read would pass for new.
    pub(crate) async fn all(&self) -> Result<Vec<Stored>> {
        let objects = self.0.list(PREFIX).await.context("cannot list the records")?;
        let names = Vec::from_iter(objects.into_iter().map(|object| object.name));
        let all: Vec<_> = stream::iter(names).map(|name| self.read(name)).buffered(MAX_READS).try_collect().await?;
        Ok(all.into_iter().flatten().collect())
    }

    async fn read(&self, name: String) -> Result<Option<Stored>> {
        let unreadable = || format!("cannot read gs://{}/{name}", self.0.name());
        let Some((found, bytes)) = self.0.read(&name, MAX_BYTES).await.with_context(unreadable)? else {
            return Ok(None);
        };
        // The parser's own message could quote a claim's values.
        let record: Record = serde_json::from_slice(&bytes).ok().with_context(unreadable)?;
        ensure!(record.version <= RECORD_VERSION, "{}: a newer release wrote it", unreadable());
        Ok(Some(Stored { saved: Some((found.generation, record.clone())), record }))
    }

    /// Whether nobody has written the record since it was read.
    pub(crate) async fn is_current(&self, stored: &Stored) -> Result<bool> {
        let object = self.0.stat(&name(stored)).await.context("cannot read the record")?;
        Ok(object.map_or(ABSENT, |object| object.generation) == stored.generation())
    }

    /// Writes the record if it has changed, and only over the generation that was read.
    pub(crate) async fn save(&self, stored: &mut Stored) -> Result<()> {
        if stored.saved.as_ref().is_some_and(|(_, saved)| *saved == stored.record) {
            return Ok(());
        }
        let bytes = serde_json::to_vec(&stored.record)?;
        let upload = Upload { bytes: &bytes, if_generation: Some(stored.generation()), ..Upload::default() };
        let written = self.0.write(&name(stored), upload).await.context("cannot write the record")?;
        let object = written.context("another run wrote the record meanwhile")?;
        stored.saved = Some((object.generation, stored.record.clone()));
        Ok(())
    }

    pub(crate) async fn delete(&self, stored: &Stored) -> Result<()> {
        self.0.delete(&name(stored), stored.generation()).await.context("cannot delete the record")
    }
}

fn name(stored: &Stored) -> String {
    format!("{PREFIX}{}.json", stored.record.id)
}
