//! The fence set in a `.tfvars` or `.tfvars.json` file.

use std::{collections::BTreeSet, ops::Range};

use cellfence_core::CellId;
use encoding_rs::mem::{decode_latin1, encode_latin1_lossy};
use serde_json::value::RawValue;

use super::{Error, append_line, list::List, split_mark};
use crate::tfvars;

/// The file with `cell` in the fence set, or out of it. A variable that is needed and not set is added at the end.
pub fn fence_set(file_name: &str, bytes: &[u8], variable: &str, cell: &CellId, listed: bool) -> Result<Vec<u8>, Error> {
    let before = tfvars::fence_set(file_name, bytes, variable)?;
    // A comment may hold any bytes, and Latin-1 gives each of them back as it was.
    let is_utf8 = str::from_utf8(bytes).is_ok();
    let (mark, mut text) = if is_utf8 { split_mark(bytes) } else { split_mark(decode_latin1(bytes).as_bytes()) }?;
    let mut meant: BTreeSet<String> = before.clone().unwrap_or_default();
    let is_change = if listed { meant.insert(cell.to_string()) } else { meant.remove(cell.as_str()) };
    if is_change {
        let is_json = tfvars::is_json(file_name, &text);
        let find = |text: &str| {
            if is_json { list_in_json(text, variable) } else { tfvars::list_in_hcl(text, variable).ok()? }
        };
        let item = format!("\"{cell}\"");
        match before {
            None if is_json => {
                object(&text).ok_or(Error::Unfaithful)?.push(&mut text, &format!("\"{variable}\": [{item}]"), false);
            }
            None => append_line(&mut text, &format!("{variable} = [{item}]")),
            Some(_) if listed => find(&text).ok_or(Error::Unfaithful)?.0.push(&mut text, &item, !is_json),
            Some(_) => {
                // An id may be listed more than once.
                while let Some((list, ids)) = find(&text)
                    && let Some(index) = ids.iter().position(|id| id == cell.as_str())
                {
                    list.remove(&mut text, index);
                }
            }
        }
    }
    let text = format!("{mark}{text}");
    let edited = if is_utf8 { text.into_bytes() } else { encode_latin1_lossy(&text).into_owned() };
    let after = tfvars::fence_set(file_name, &edited, variable).map(Option::unwrap_or_default);
    if after == Ok(meant) { Ok(edited) } else { Err(Error::Unfaithful) }
}

fn list_in_json(text: &str, variable: &str) -> Option<(List, Vec<String>)> {
    let id = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned());
    let (_, value) = tfvars::members(text).ok()?.into_iter().find(|(name, _)| id(name) == variable)?;
    let items: Vec<&RawValue> = serde_json::from_str(value.get()).ok()?;
    let (items, ids) = items.into_iter().map(|item| (span_in(text, item.get()), id(item))).unzip();
    Some((List { span: span_in(text, value.get()), items }, ids))
}

/// The whole of a JSON file, as a list of its members.
fn object(text: &str) -> Option<List> {
    let span = |(name, value): (&RawValue, &RawValue)| span_in(text, name.get()).start..span_in(text, value.get()).end;
    Some(List { span: span_in(text, text.trim()), items: tfvars::members(text).ok()?.into_iter().map(span).collect() })
}

/// `part` must be borrowed from `text`.
fn span_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}
