//! Lists, with their filters and pages.

use serde_json::{Value, json};

use super::link;
use crate::google::{ApiError, ApiResult};
use crate::http::{Call, text};

const MAX_RESULTS: usize = 500;

/// Understands one comparison: `field = "value"`, or `field eq PREFIX.*`.
pub(super) fn page(kind: &str, path: &str, all: impl Iterator<Item = Value>, call: &Call) -> ApiResult<Value> {
    let filter = call.query("filter").unwrap_or_default();
    if !filter.is_empty() && call.query("orderBy").is_some() {
        return Err(ApiError::invalid("Specifying both a list filter and sort order is not currently supported."));
    }
    let filter = filter.trim_matches(['(', ')', ' ']);
    let by_prefix = filter.split_once(" eq ").and_then(|(field, pattern)| Some((field, pattern.strip_suffix(".*")?)));
    let matching: Vec<Value> = match (by_prefix, filter.split_once('=')) {
        _ if filter.is_empty() => all.collect(),
        (Some((field, prefix)), _) => all.filter(|it| text(&it[field]).starts_with(prefix)).collect(),
        (_, Some((field, value))) => all.filter(|it| it[field.trim()] == value.trim().trim_matches('"')).collect(),
        (None, None) => return Err(ApiError::invalid("Invalid list filter expression.")),
    };
    let number = |name: &str, default: usize| {
        let invalid = |_| ApiError::invalid(format!("Invalid value for field '{name}'."));
        call.query(name).map_or(Ok(default), |value| value.parse().map_err(invalid))
    };
    let (start, size) = (number("pageToken", 0)?, number("maxResults", MAX_RESULTS)?.clamp(1, MAX_RESULTS));
    let mut page = json!({"kind": kind, "id": path, "selfLink": link(path)});
    let items = Vec::from_iter(matching.iter().skip(start).take(size).cloned());
    if !items.is_empty() {
        page["items"] = items.into();
    }
    if start.saturating_add(size) < matching.len() {
        page["nextPageToken"] = (start + size).to_string().into();
    }
    Ok(page)
}
