//! YAML as a tree that remembers its lines, so that one pass can report every mistake.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::Spanned;

use crate::bulk;

/// The first node of a B-tree, which the smallest map has.
const MAP_BYTES: usize = 640;

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub line: u64,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub(super) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

/// Every document of a file. Merge keys are merged, and a repeated key is an error.
pub(super) fn documents(text: &str) -> Result<Vec<Node>, (u64, String)> {
    let mut options = bulk::yaml_options();
    // `on`, `no` and `y` are names and values in claims, as in YAML 1.2.
    options.strict_booleans = true;
    let documents: Vec<Spanned<Content>> =
        serde_saphyr::from_str_multiple_with_options(text, options).map_err(|error| {
            let excess = bulk::yaml_excess(&error).map(|excess| format!("the file {excess}"));
            (error.location().map_or(1, |at| at.line()), excess.unwrap_or_else(|| error.without_snippet().to_string()))
        })?;
    Ok(documents.into_iter().map(Node::from).filter(|node| !node.is_null()).collect())
}

impl From<Spanned<Content>> for Node {
    fn from(spanned: Spanned<Content>) -> Self {
        Self { line: spanned.referenced.line(), content: spanned.value }
    }
}

impl Node {
    pub(super) fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        match &self.content {
            Content::Map(entries) => entries.get(key),
            _ => None,
        }
    }

    /// The line of each key.
    pub(super) fn lines(&self) -> BTreeMap<String, u64> {
        let Content::Map(entries) = &self.content else { return BTreeMap::new() };
        entries.iter().map(|(key, node)| (key.clone(), node.line)).collect()
    }

    pub(super) fn to_json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Node::to_json).collect(),
            Content::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.to_json())).collect(),
        }
    }

    /// About how many bytes it takes as JSON values.
    pub(super) fn weight(&self) -> usize {
        let inner = match &self.content {
            Content::Scalar(value) => value.as_str().map_or(0, str::len),
            Content::List(items) => items.iter().map(Node::weight).sum(),
            Content::Map(entries) => MAP_BYTES + entries.iter().map(|(key, it)| key.len() + it.weight()).sum::<usize>(),
        };
        2 * size_of::<Value>() + inner
    }

    /// Maps are merged key by key; anything else is replaced.
    pub(super) fn merged(&self, overrides: &Node) -> Node {
        let (Content::Map(base), Content::Map(changes)) = (&self.content, &overrides.content) else {
            return overrides.clone();
        };
        let mut entries = base.clone();
        for (key, change) in changes {
            entries.insert(key.clone(), base.get(key).map_or_else(|| change.clone(), |node| node.merged(change)));
        }
        Node { line: self.line, content: Content::Map(entries) }
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(AnyContent)
    }
}

struct AnyContent;

macro_rules! scalars {
    ($($method:ident: $kind:ty),*) => {
        $(fn $method<E>(self, value: $kind) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for AnyContent {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("plain YAML")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        let nodes = std::iter::from_fn(|| items.next_element::<Spanned<Content>>().transpose());
        nodes.map(|node| node.map(Node::from)).collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Content, A::Error> {
        let mut nodes = BTreeMap::new();
        while let Some((key, value)) = entries.next_entry::<Spanned<String>, Spanned<Content>>()? {
            nodes.insert(key.value, Node { line: key.referenced.line(), content: value.value });
        }
        Ok(Content::Map(nodes))
    }
}
