//! The outline of a source or variables file in JSON. It has no line numbers.

use std::path::Path;

use serde_json::{Map, Value};

use super::{
    Error, Place,
    outline::{Attribute, Block},
};
use crate::bulk;

pub(super) fn parse(file: &Path, text: &str) -> Result<Map<String, Value>, Error> {
    bulk::at_most(bulk::MAX_MARKS, text)
        .map_err(|cause| Error { place: Place::file(file), cause: cause.to_string() })?;
    serde_json::from_str(text).map_err(|error| Error {
        place: Place { file: file.to_owned(), line: Some(error.line()) },
        cause: "not a JSON object".to_owned(),
    })
}

pub(super) fn source(file: &Path, text: &str) -> Result<Block, Error> {
    Ok(block("", Vec::new(), &parse(file, text)?, &Place::file(file)))
}

pub(super) fn variables(file: &Path, text: &str) -> Result<Block, Error> {
    let attribute = |(name, value): (&String, &Value)| Attribute::new(name, Place::file(file), value.to_string());
    let attributes = parse(file, text)?.iter().map(attribute).collect();
    Ok(Block { attributes, ..Block::new("", Vec::new(), Place::file(file)) })
}

/// JSON does not tell a block from an attribute, so the blocks that matter are listed.
fn label_count(outer: &str, kind: &str) -> Option<usize> {
    match (outer, kind) {
        ("", "resource" | "data") => Some(2),
        ("", "variable" | "module" | "provider") | ("terraform", "backend") => Some(1),
        ("", "terraform" | "locals") | ("terraform", "required_providers" | "cloud") | ("resource", "lifecycle") => {
            Some(0)
        }
        _ => None,
    }
}

fn block(kind: &str, labels: Vec<String>, fields: &Map<String, Value>, place: &Place) -> Block {
    let mut block = Block::new(kind, labels, place.clone());
    for (name, value) in fields.iter().filter(|(name, _)| *name != "//") {
        match label_count(kind, name) {
            Some(count) => block.blocks.extend(blocks(name, &[], count, value, place)),
            None => block.attributes.push(Attribute::new(name, place.clone(), as_hcl(value))),
        }
    }
    block
}

fn blocks(kind: &str, labels: &[String], count: usize, value: &Value, place: &Place) -> Vec<Block> {
    match value {
        Value::Array(items) => items.iter().flat_map(|item| blocks(kind, labels, count, item, place)).collect(),
        Value::Object(fields) if labels.len() == count => vec![block(kind, labels.to_vec(), fields, place)],
        Value::Object(fields) => {
            let longer = |label: &String| [labels, std::slice::from_ref(label)].concat();
            fields.iter().flat_map(|(label, inner)| blocks(kind, &longer(label), count, inner, place)).collect()
        }
        _ => Vec::new(),
    }
}

fn as_hcl(value: &Value) -> String {
    let inner = value.as_str().and_then(|text| text.strip_prefix("${")?.strip_suffix('}'));
    inner
        .filter(|it| crate::scanner::expression_len(it) == Some(it.len()))
        .map_or_else(|| value.to_string(), Into::into)
}
