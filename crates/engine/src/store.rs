//! The four things that the lease and the clean-up need from a bucket.

use cellfence_google::{
    Error,
    storage::{Bucket, Object, Upload},
};

/// Each method means what [`Bucket`]'s of the same name does.
pub trait ObjectStore: Clone + Send + Sync + 'static {
    fn read(&self, name: &str, limit: usize) -> impl Future<Output = Result<Option<(Object, Vec<u8>)>, Error>> + Send;
    fn write(&self, name: &str, upload: Upload<'_>) -> impl Future<Output = Result<Option<Object>, Error>> + Send;
    fn delete(&self, name: &str, generation: i64) -> impl Future<Output = Result<(), Error>> + Send;
    fn list(&self, prefix: &str) -> impl Future<Output = Result<Vec<Object>, Error>> + Send;
}

impl ObjectStore for Bucket {
    async fn read(&self, name: &str, limit: usize) -> Result<Option<(Object, Vec<u8>)>, Error> {
        Bucket::read(self, name, limit).await
    }

    async fn write(&self, name: &str, upload: Upload<'_>) -> Result<Option<Object>, Error> {
        Bucket::write(self, name, upload).await
    }

    async fn delete(&self, name: &str, generation: i64) -> Result<(), Error> {
        Bucket::delete(self, name, generation).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Object>, Error> {
        Bucket::list(self, prefix).await
    }
}
