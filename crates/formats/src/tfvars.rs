//! Finds the fence set in a `.tfvars` or `.tfvars.json` file.

use std::collections::BTreeSet;
use std::fmt;

use hcl::{Body, Expression};
use serde::Deserializer as _;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{bulk, text};

pub const DEFAULT_VARIABLE: &str = "relay_gce_fenced_cells";
pub const MAX_BYTES: usize = 2 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the file is larger than {} MiB; keep the fence set in a variables file of its own", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the file {0}; keep the fence set in a variables file of its own")]
    TooBulky(bulk::TooBulky),
    #[error(transparent)]
    Text(#[from] text::Error),
    #[error(
        "not valid HCL at line {line}, column {column}; look for a missing comma, quote or bracket, a variable that \
         is set twice, a space after `<<EOT`, or nesting more than 64 deep"
    )]
    Hcl { line: usize, column: usize },
    #[error("not valid HCL; `terraform fmt` shows where")]
    HclSomewhere,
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
    let text = text::decode(bytes)?;
    let mut settings =
        if is_json(file_name, &text) { settings_in_json(&text, variable)? } else { settings_in_hcl(&text, variable)? };
    match settings.pop() {
        None => Ok(None),
        Some(_) if !settings.is_empty() => Err(Error::Repeated(variable.to_owned())),
        Some(ids) => ids.map(Some).ok_or_else(|| Error::NotAList(variable.to_owned())),
    }
}

pub(crate) fn is_json(file_name: &str, text: &str) -> bool {
    file_name.ends_with(".json") || text.trim_start().starts_with('{')
}

/// One assignment to the variable: `None` if its value is not a list of ids.
type Setting = Option<BTreeSet<String>>;

fn settings_in_hcl(text: &str, variable: &str) -> Result<Vec<Setting>, Error> {
    bulk::at_most(bulk::MAX_MARKS, text).map_err(Error::TooBulky)?;
    // An id holds no line break, so one kind of line ending changes no answer.
    let text = text.replace("\r\n", "\n");
    let body: Body = hcl::parse(&text).map_err(|error| match error {
        _ if text.contains('\r') && !text.contains('\n') => Error::CarriageReturns,
        hcl::Error::Parse(error) => Error::Hcl { line: error.location().line(), column: error.location().column() },
        _ => Error::HclSomewhere,
    })?;
    if body.blocks().next().is_some() {
        return Err(Error::Block);
    }
    Ok(body.attributes().filter(|it| it.key() == variable).map(|it| ids_from_hcl(it.expr())).collect())
}

fn ids_from_hcl(expression: &Expression) -> Setting {
    let Expression::Array(items) = without_parentheses(expression) else {
        return None;
    };
    let text = |item| match without_parentheses(item) {
        Expression::String(id) => Some(id.clone()),
        Expression::Number(number) => number.as_u64().map(|number| number.to_string()),
        _ => None,
    };
    items.iter().map(|item| text(item).filter(|id| is_one_line(id))).collect()
}

fn without_parentheses(mut expression: &Expression) -> &Expression {
    while let Expression::Parenthesis(inner) = expression {
        expression = inner;
    }
    expression
}

pub(crate) fn ids_from_json(raw: &RawValue) -> Setting {
    let text = |item: &RawValue| {
        let number = || serde_json::from_str::<u64>(item.get()).map(|number| number.to_string());
        serde_json::from_str::<String>(item.get()).or_else(|_| number()).ok()
    };
    let items: Vec<&RawValue> = serde_json::from_str(raw.get()).ok()?;
    items.into_iter().map(|item| text(item).filter(|id| is_one_line(id))).collect()
}

fn is_one_line(id: &str) -> bool {
    !id.is_empty() && !id.contains(char::is_control)
}

fn settings_in_json(text: &str, variable: &str) -> Result<Vec<Setting>, Error> {
    if text.trim().is_empty() {
        return Err(Error::EmptyJson);
    }
    let mut json = serde_json::Deserializer::from_str(text);
    json.deserialize_map(SettingsOf(variable))
        .and_then(|settings| json.end().map(|()| settings))
        .map_err(|error| Error::Json(text::position(&error)))
}

/// Sees a repeated key, which a map would silently resolve to its last value.
struct SettingsOf<'a>(&'a str);

impl<'de> Visitor<'de> for SettingsOf<'_> {
    type Value = Vec<Setting>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut settings = Vec::new();
        while let Some(name) = fields.next_key::<String>()? {
            if name == self.0 {
                settings.push(ids_from_json(fields.next_value()?));
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(settings)
    }
}
