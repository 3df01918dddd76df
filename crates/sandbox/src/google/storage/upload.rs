//! The three ways to send an object: media, multipart and resumable.

use std::collections::HashMap;
use std::convert::Infallible;

use axum::body::Bytes;
use futures_util::{FutureExt, stream};
use serde_json::Value;

use super::precondition;
use crate::google::{ApiError, ApiResult};
use crate::http::{Call, Reply};
use crate::names::random_id;

pub struct Upload {
    pub bucket: String,
    pub name: String,
    pub if_generation_match: Option<u64>,
    /// The object resource that came with the content.
    pub resource: Value,
    pub content: Bytes,
}

impl Upload {
    pub fn parse(bucket: &str, call: &Call) -> ApiResult<Self> {
        let (resource, content) = match call.query("uploadType").as_deref() {
            Some("media") => (Value::Null, call.body.clone()),
            Some("multipart") => split(call).ok_or_else(|| ApiError::invalid("Malformed multipart body."))?,
            Some("resumable") => (call.json(), Bytes::new()),
            _ => return Err(ApiError::invalid("Upload requests must include an uploadType URL parameter.")),
        };
        let name = call.query("name").or_else(|| resource["name"].as_str().map(str::to_owned));
        let name =
            name.filter(|name| !name.is_empty()).ok_or_else(|| ApiError::new(400, "required", "Required: name"))?;
        Ok(Self { bucket: bucket.into(), name, if_generation_match: precondition(call)?, resource, content })
    }
}

fn split(call: &Call) -> Option<(Value, Bytes)> {
    let (_, boundary) = call.header("content-type")?.strip_prefix("multipart/related")?.split_once("boundary=")?;
    let boundary = boundary.split(';').next()?.trim_matches('"');
    let mut parts = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(call.body.clone())]), boundary);
    let read = async {
        let resource = parts.next_field().await.ok()??.bytes().await.ok()?;
        let (mut resource, media) = (serde_json::from_slice::<Value>(&resource).ok()?, parts.next_field().await.ok()??);
        if let Some(kind) = media.content_type() {
            resource.as_object_mut()?.entry("contentType").or_insert(kind.to_string().into());
        }
        Some((resource, media.bytes().await.ok()?))
    };
    // The whole body is in memory, so the parser never waits.
    read.now_or_never()?
}

pub enum Progress {
    Incomplete(Reply),
    Complete(Upload),
}

#[derive(Default)]
pub struct Sessions(HashMap<String, Upload>);

impl Sessions {
    pub fn open(&mut self, call: &Call, upload: Upload) -> Reply {
        let (id, host) = (random_id(), call.header("host").unwrap_or_default());
        let location = format!("http://{host}{}?uploadType=resumable&upload_id={id}", call.path());
        self.0.insert(id, upload);
        Reply::empty(200).header("location", &location)
    }

    pub fn append(&mut self, id: &str, call: &Call) -> ApiResult<Progress> {
        let (start, total) = match call.header("content-range") {
            Some(range) => parse_range(range).ok_or_else(|| ApiError::invalid("Failed to parse Content-Range."))?,
            None => (Some(0), Some(call.body.len())),
        };
        let upload = self.0.get_mut(id).ok_or_else(|| ApiError::not_found("upload session"))?;
        if let Some(start) = start {
            let kept = upload.content.get(..start).ok_or_else(|| ApiError::invalid("The chunk leaves a gap."))?;
            upload.content = [kept, &call.body].concat().into();
        }
        let received = upload.content.len();
        if total == Some(received)
            && let Some(upload) = self.0.remove(id)
        {
            return Ok(Progress::Complete(upload));
        }
        let reply = match call.header("x-guploader-no-308") {
            Some(_) => Reply::empty(200).header("x-http-status-code-override", "308"),
            None => Reply::empty(308),
        };
        Ok(Progress::Incomplete(match received.checked_sub(1) {
            Some(last) => reply.header("range", &format!("bytes=0-{last}")),
            None => reply,
        }))
    }
}

/// The start and the total of `bytes 0-99/200`. Either may be `*`.
fn parse_range(range: &str) -> Option<(Option<usize>, Option<usize>)> {
    let number = |text: &str| if text == "*" { Some(None) } else { text.parse().ok().map(Some) };
    let (span, total) = range.strip_prefix("bytes ")?.split_once('/')?;
    Some((number(span.split('-').next()?)?, number(total)?))
}
