//! Finds the fence set in a `.tfvars` or `.tfvars.json` file. No other variable's value is parsed.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;

use hcl::edit::{Span, expr::Expression};
use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::scanner::{self, Invalid, Item};
use crate::{bulk, edit::list::List, text};

pub const DEFAULT_VARIABLE: &str = "relay_gce_fenced_cells";
pub const MAX_BYTES: usize = 2 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the file is larger than {} MiB; keep the fence set in a variables file of its own", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the fence set {0}; write it as a plain list of cell ids")]
    TooBulky(bulk::TooBulky),
    #[error(
        "not valid HCL at line {line}, column {column}; look for a missing comma, quote or bracket, a variable that \
         is set twice, a space after `<<EOT`, or nesting more than 64 deep"
    )]
    Hcl { line: usize, column: usize },
    #[error("lines end in a bare carriage return, which Terraform cannot read; save the file with LF or CRLF")]
    CarriageReturns,
    #[error("the file is empty, which is not JSON; write {{}} to set nothing")]
    EmptyJson,
    #[error("not a JSON object at {0}; JSON allows no comments and no trailing commas")]
    Json(String),
    #[error("the file has a block, so it is no variables file; give the .tfvars file that has `name = value` lines")]
    Block,
    #[error("`{0}` is set more than once; keep one")]
    Repeated(String),
    #[error("`{0}` is not a plain list of cell ids; write it as [\"cell-1\", \"cell-2\"], or [] for none")]
    NotAList(String),
}

/// The cell ids that the file gives to `variable`, or `None` if it does not set it.
///
/// As in Terraform, a name that ends in `.json` means JSON. So does a leading brace, which HCL never has.
pub fn fence_set(file_name: &str, bytes: &[u8], variable: &str) -> Result<Option<BTreeSet<String>>, Error> {
    if bytes.len() > MAX_BYTES {
        return Err(Error::TooLarge);
    }
    let text = text::decode_hcl(bytes);
    if is_json(file_name, &text) {
        return set_in_json(&text, variable);
    }
    Ok(list_in_hcl(&text, variable)?.map(|(_, ids)| ids.into_iter().collect()))
}

pub(crate) fn is_json(file_name: &str, text: &str) -> bool {
    file_name.ends_with(".json") || text.trim_start().starts_with('{')
}

/// Where the list is in the file, and its ids.
pub(crate) fn list_in_hcl(text: &str, variable: &str) -> Result<Option<(List, Vec<String>)>, Error> {
    let Some(Range { start, end }) = value_in_hcl(text, variable)? else { return Ok(None) };
    bulk::at_most(bulk::MAX_MARKS, &text[start..end]).map_err(Error::TooBulky)?;
    let value = hcl::edit::parser::parse_expr(&text[start..end]);
    let value = value.map_err(|error| invalid_at(text, start + error.location().offset()))?;
    let list = without_parentheses(&value);
    let span = |of: &Expression| of.span().map(|span| start + span.start..start + span.end);
    let id = |item| match without_parentheses(item) {
        Expression::String(id) => Some(id.to_string()).filter(|id| is_one_line(id)),
        Expression::Number(number) => Some(number.as_u64()?.to_string()),
        _ => None,
    };
    let items = list.as_array().and_then(|items| items.iter().map(|item| span(item).zip(id(item))).collect());
    let (span, (items, ids)) = span(list).zip(items).ok_or_else(|| Error::NotAList(variable.to_owned()))?;
    Ok(Some((List { span, items }, ids)))
}

/// Reads to the end, since a file whose outline is broken sets nothing for Terraform.
fn value_in_hcl(text: &str, variable: &str) -> Result<Option<Range<usize>>, Error> {
    if text.contains('\r') && !text.contains('\n') {
        return Err(Error::CarriageReturns);
    }
    let (mut names, mut found) = (BTreeSet::new(), None);
    for item in scanner::items(text) {
        match item.map_err(|Invalid(offset)| invalid_at(text, offset))? {
            Item::BlockStart { .. } | Item::BlockEnd(_) => return Err(Error::Block),
            Item::Attribute { name, start, .. } if !names.insert(name) => return Err(invalid_at(text, start)),
            Item::Attribute { name, value, .. } if name == variable => found = Some(value),
            Item::Attribute { .. } => {}
        }
    }
    Ok(found)
}

fn invalid_at(text: &str, offset: usize) -> Error {
    let mut lines = text[..text.floor_char_boundary(offset)].rsplit('\n');
    Error::Hcl { line: lines.clone().count(), column: 1 + lines.next().map_or(0, |line| line.chars().count()) }
}

fn without_parentheses(mut expression: &Expression) -> &Expression {
    while let Expression::Parenthesis(outer) = expression {
        expression = outer.inner();
    }
    expression
}

pub(crate) fn ids_from_json(raw: &RawValue) -> Option<BTreeSet<String>> {
    let text = |item: &RawValue| {
        let number = || serde_json::from_str::<u64>(item.get()).map(|number| number.to_string());
        serde_json::from_str::<String>(item.get()).or_else(|_| number()).ok()
    };
    let items: Vec<&RawValue> = serde_json::from_str(raw.get()).ok()?;
    items.into_iter().map(|item| text(item).filter(|id| is_one_line(id))).collect()
}

fn is_one_line(id: &str) -> bool {
    !id.is_empty() && !id.contains(|it: char| it.is_control() || it == char::REPLACEMENT_CHARACTER)
}

fn set_in_json(text: &str, variable: &str) -> Result<Option<BTreeSet<String>>, Error> {
    if text.trim().is_empty() {
        return Err(Error::EmptyJson);
    }
    let members = members(text).map_err(|error| Error::Json(text::position(&error)))?;
    let is_wanted = |name: &RawValue| serde_json::from_str::<String>(name.get()).is_ok_and(|name| name == variable);
    match Vec::from_iter(members.into_iter().filter(|(name, _)| is_wanted(name)))[..] {
        [] => Ok(None),
        [(_, value)] => ids_from_json(value).map(Some).ok_or_else(|| Error::NotAList(variable.to_owned())),
        _ => Err(Error::Repeated(variable.to_owned())),
    }
}

/// The names and values of a JSON object. It keeps a repeated name, which a map would resolve to its last value.
pub(crate) fn members(text: &str) -> serde_json::Result<Vec<(&RawValue, &RawValue)>> {
    let mut json = serde_json::Deserializer::from_str(text);
    let members = json.deserialize_map(Members)?;
    json.end().map(|()| members)
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect()
    }
}
