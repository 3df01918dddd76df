//! Cloud Storage: objects read and written by generation.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use cellfence_client::http::{DEFAULT_LIMIT, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::{Api, Error, kms::CRC32C};

pub const DEFAULT_URL: &str = "https://storage.googleapis.com";
/// As a precondition, this means that no such object exists.
pub const ABSENT: i64 = 0;

const NONCE_KEY: &str = "cellfence-write";
const MAX_REREADS: usize = 3;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

#[derive(Clone, Debug)]
pub struct Storage(pub Api);

#[derive(Clone, Debug)]
pub struct Bucket {
    api: Api,
    name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Object {
    pub name: String,
    /// Google writes 64-bit numbers as strings.
    #[serde(with = "serde_with::As::<serde_with::DisplayFromStr>")]
    pub generation: i64,
    #[serde(default)]
    pub metadata: BTreeMap<String, String>,
    /// The rest of the resource, for passing on.
    #[serde(flatten)]
    pub other: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Debug, Default)]
pub struct Upload<'a> {
    pub bytes: &'a [u8],
    pub metadata: BTreeMap<String, String>,
    pub if_generation: Option<i64>,
    pub kms_key: Option<&'a str>,
    pub content_type: Option<&'a str>,
}

/// What the lease and the clean-up need from a bucket.
pub trait ObjectStore: Clone + Send + Sync + 'static {
    fn read(&self, name: &str, limit: usize) -> impl Future<Output = Result<Option<(Object, Vec<u8>)>, Error>> + Send;
    /// `None` if the precondition failed because of somebody else's write.
    fn write(&self, name: &str, upload: Upload<'_>) -> impl Future<Output = Result<Option<Object>, Error>> + Send;
    /// Makes sure that this generation is gone, and leaves any other alone.
    fn delete(&self, name: &str, generation: i64) -> impl Future<Output = Result<(), Error>> + Send;
    fn list(&self, prefix: &str) -> impl Future<Output = Result<Vec<Object>, Error>> + Send;
}

impl Storage {
    pub fn bucket(&self, name: &str) -> Bucket {
        Bucket { api: self.0.clone(), name: name.to_owned() }
    }
}

impl Bucket {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub async fn stat(&self, name: &str) -> Result<Option<Object>, Error> {
        self.api.find(&self.path(name)).await
    }

    /// The content of one generation, or `None` if it has been replaced or deleted since.
    pub async fn content(&self, object: &Object, limit: usize) -> Result<Option<Vec<u8>>, Error> {
        let path = format!("{}?alt=media&ifGenerationMatch={}", self.path(&object.name), object.generation);
        let answer = self.api.send(self.api.request(Method::GET, &path), limit).await?;
        match answer.status {
            StatusCode::OK => intact(answer).map(Some),
            // A download's errors are not JSON, so the caller confirms them by another look at the metadata.
            StatusCode::NOT_FOUND | StatusCode::PRECONDITION_FAILED => Ok(None),
            _ => Err(answer.error()),
        }
    }

    /// The content alone, in one call if the object is there.
    pub async fn download(&self, name: &str, limit: usize) -> Result<Option<Vec<u8>>, Error> {
        let answer =
            self.api.send(self.api.request(Method::GET, &format!("{}?alt=media", self.path(name))), limit).await?;
        match answer.status {
            StatusCode::OK => intact(answer).map(Some),
            _ => Ok(self.read(name, limit).await?.map(|(_, bytes)| bytes)),
        }
    }

    fn path(&self, name: &str) -> String {
        format!("/storage/v1/b/{}/o/{}", encode(&self.name), encode(name))
    }
}

impl ObjectStore for Bucket {
    async fn read(&self, name: &str, limit: usize) -> Result<Option<(Object, Vec<u8>)>, Error> {
        for _ in 0..MAX_REREADS {
            let Some(object) = self.stat(name).await? else { return Ok(None) };
            if let Some(bytes) = self.content(&object, limit).await? {
                return Ok(Some((object, bytes)));
            }
        }
        Err(Error::NoAnswer("the object changed at every read".into()))
    }

    async fn write(&self, name: &str, mut upload: Upload<'_>) -> Result<Option<Object>, Error> {
        let content_type =
            upload.content_type.filter(|it| !it.contains(char::is_control)).unwrap_or("application/octet-stream");
        let nonce = Uuid::new_v4().simple().to_string();
        upload.metadata.insert(NONCE_KEY.to_owned(), nonce.clone());
        let head = json!({ "name": name, "metadata": upload.metadata, "contentType": content_type, "crc32c": checksum(upload.bytes) });
        let head = format!(
            "--{nonce}\r\nContent-Type: application/json\r\n\r\n{head}\r\n\
             --{nonce}\r\nContent-Type: {content_type}\r\n\r\n"
        );
        let body = [head.as_bytes(), upload.bytes, format!("\r\n--{nonce}--\r\n").as_bytes()].concat();
        let path = format!("/upload/storage/v1/b/{}/o", encode(&self.name));
        let request = self.api.upload(&path, &format!("multipart/related; boundary={nonce}"), body);
        let request = request
            .query(&[("uploadType", Some("multipart")), ("name", Some(name)), ("kmsKeyName", upload.kms_key)])
            .query(&[("ifGenerationMatch", upload.if_generation)]);
        let unclear = match self.api.send(request, DEFAULT_LIMIT).await {
            Ok(answer) if answer.is(StatusCode::PRECONDITION_FAILED) => Ok(None),
            sent => sent.and_then(|answer| answer.json().map(Some)),
        };
        if let Ok(Some(object)) = unclear {
            return Ok(Some(object));
        }
        // A repeat of a write that had succeeded fails its own precondition, so the object has the last word.
        match self.stat(name).await? {
            Some(object) if object.metadata.get(NONCE_KEY) == Some(&nonce) => Ok(Some(object)),
            _ => unclear,
        }
    }

    async fn delete(&self, name: &str, generation: i64) -> Result<(), Error> {
        let path = format!("{}?ifGenerationMatch={generation}", self.path(name));
        let answer = self.api.send(self.api.request(Method::DELETE, &path), DEFAULT_LIMIT).await?;
        let gone = answer.is(StatusCode::NOT_FOUND) || answer.is(StatusCode::PRECONDITION_FAILED);
        if answer.status.is_success() || gone { Ok(()) } else { Err(answer.error()) }
    }

    async fn list(&self, prefix: &str) -> Result<Vec<Object>, Error> {
        self.api.list(Method::GET, &format!("/storage/v1/b/{}/o", encode(&self.name)), &[("prefix", prefix)]).await
    }
}

/// As Cloud Storage writes a CRC32C.
pub fn checksum(bytes: &[u8]) -> String {
    STANDARD.encode(CRC32C.checksum(bytes).to_be_bytes())
}

/// The hash of an object that is stored compressed is not that of its download.
fn intact(answer: Response) -> Result<Vec<u8>, Error> {
    let values = |name| answer.headers.get_all(name).into_iter().filter_map(|it| it.to_str().ok());
    let stated = values("x-goog-hash").flat_map(|it| it.split(',')).find_map(|it| it.trim().strip_prefix("crc32c="));
    let is_compressed = values("x-goog-stored-content-encoding").any(|it| it == "gzip");
    match stated.filter(|stated| !is_compressed && *stated != checksum(&answer.body)) {
        Some(_) => Err(Error::NotUnderstood("the object was damaged on its way".into())),
        None => Ok(answer.body),
    }
}

/// A bucket's or an object's name as one segment of a path.
pub fn encode(segment: &str) -> impl std::fmt::Display {
    utf8_percent_encode(segment, RESERVED)
}
