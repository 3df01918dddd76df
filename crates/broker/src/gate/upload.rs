//! Receiving an upload from Terraform: in one multipart request, or in chunks when the state is over 16 MiB.

use axum::{
    body::{Bytes, to_bytes},
    extract::Request,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use cellfence_formats::state::MAX_BYTES;
use cellfence_google::storage::checksum;
use serde::Deserialize;

use super::rules::query;

/// An object that Terraform wants written.
#[derive(Default)]
pub(super) struct Incoming {
    pub name: String,
    pub bytes: Vec<u8>,
    pub kms_key: Option<String>,
    pub content_type: Option<String>,
    crc32c: Option<String>,
}

impl Incoming {
    /// `None` if the bytes are not those that Terraform meant to send.
    fn whole(self) -> Option<Received> {
        self.crc32c.as_ref().is_none_or(|stated| *stated == checksum(&self.bytes)).then_some(Received::Whole(self))
    }
}

pub(super) enum Received {
    Whole(Incoming),
    /// More is to come, once Terraform has this answer.
    Part(Response),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    name: Option<String>,
    content_type: Option<String>,
    crc32c: Option<String>,
}

/// `session` holds the chunks so far. `None` means that the request makes no sense.
pub(super) async fn receive(request: Request, origin: &str, session: &mut Option<Incoming>) -> Option<Received> {
    let (head, body) = request.into_parts();
    let (mut query, body) = (query(&head.uri), to_bytes(body, MAX_BYTES).await.ok()?);
    if query.contains_key("upload_id") {
        return chunk(&head.headers, &body, session);
    }
    let (resource, bytes, of_media) = match query.get("uploadType")?.as_str() {
        "multipart" => {
            multipart(&head.headers, body).await.map(|(resource, media, kind)| (resource, Some(media), kind))?
        }
        "resumable" => (body, None, text(&head.headers, "x-upload-content-type")),
        _ => return None,
    };
    let Resource { name, content_type, crc32c } = serde_json::from_slice(&resource).unwrap_or_default();
    let content_type = content_type.or(of_media);
    let (name, kms_key) = (query.remove("name").or(name)?, query.remove("kmsKeyName"));
    let incoming = Incoming { name, bytes: Vec::new(), kms_key, content_type, crc32c };
    Some(match bytes {
        Some(bytes) => Incoming { bytes: bytes.into(), ..incoming }.whole()?,
        None => {
            *session = Some(incoming);
            let location = format!("{origin}{}?uploadType=resumable&upload_id=1", head.uri.path());
            Received::Part([(header::LOCATION, location)].into_response())
        }
    })
}

fn text(headers: &HeaderMap, name: &str) -> Option<String> {
    Some(headers.get(name)?.to_str().ok()?.to_owned())
}

/// The resource, the media and the media's content type.
async fn multipart(headers: &HeaderMap, body: Bytes) -> Option<(Bytes, Bytes, Option<String>)> {
    let (_, boundary) = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.split_once("boundary=")?;
    let stream = futures_util::stream::once(async { Ok::<_, std::convert::Infallible>(body) });
    let mut parts = multer::Multipart::new(stream, boundary.trim_matches('"'));
    let resource = parts.next_field().await.ok()??.bytes().await.ok()?;
    let media = parts.next_field().await.ok()??;
    let content_type = text(media.headers(), "content-type");
    Some((resource, media.bytes().await.ok()?, content_type))
}

/// `Content-Range` is `bytes FIRST-LAST/TOTAL`, with `*` for a total not yet known or for an empty last chunk.
fn chunk(headers: &HeaderMap, body: &[u8], session: &mut Option<Incoming>) -> Option<Received> {
    let (span, total) = headers.get(header::CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?.split_once('/')?;
    let bytes = &mut session.as_mut()?.bytes;
    let first = span.split_once('-').map_or(Some(bytes.len()), |(first, _)| first.parse().ok())?;
    if first > bytes.len() || first + body.len() > MAX_BYTES {
        return None;
    }
    bytes.truncate(first);
    bytes.extend_from_slice(body);
    if total == "*" {
        // Google's Go client asks for its 308 in this form.
        return Some(Received::Part((StatusCode::OK, [("x-http-status-code-override", "308")]).into_response()));
    }
    session.take().filter(|whole| total.parse() == Ok(whole.bytes.len()))?.whole()
}
