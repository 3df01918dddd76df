//! One module's blocks and attributes, each with its line.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use hcl::{
    Expression, Value,
    edit::{
        Ident, Span,
        expr::{self, BinaryOperator, FuncArgs, FuncCall, Traversal, TraversalOperator},
        structure::Body,
        visit::{self, Visit},
        visit_mut::{self, VisitMut},
    },
};

use super::{Error, Place, expand::Values};
use crate::{text, tfvars};

const MAX_BYTES: usize = tfvars::MAX_BYTES;

pub(super) struct Module {
    dir: PathBuf,
    pub blocks: Vec<Block>,
    has_json: bool,
}

pub(super) struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    pub place: Place,
    pub attributes: BTreeMap<String, Attribute>,
    pub blocks: Vec<Block>,
}

impl Block {
    pub fn is_a(&self, kinds: [&str; 2]) -> bool {
        self.labels.first().is_some_and(|kind| kinds.contains(&kind.as_str()))
    }
}

pub(super) struct Attribute {
    pub place: Place,
    pub value: Expression,
    pub source: String,
    pub references: References,
}

/// The first two parts of each reference, such as `var` and `cells`.
#[derive(Default)]
pub(super) struct References(pub BTreeSet<(String, String)>);

impl Visit for References {
    fn visit_traversal(&mut self, node: &Traversal) {
        if let Some(kind) = node.expr.as_variable()
            && let Some(TraversalOperator::GetAttr(name)) = node.operators.first().map(|it| it.value())
        {
            self.0.insert((kind.as_str().to_owned(), name.as_str().to_owned()));
        }
        visit::visit_traversal(self, node);
    }
}

/// The evaluator panics on a zero divisor, so `/` and `%` become calls of our own functions.
struct CheckedDivision;

impl VisitMut for CheckedDivision {
    fn visit_expr_mut(&mut self, node: &mut expr::Expression) {
        visit_mut::visit_expr_mut(self, node);
        let expr::Expression::BinaryOp(operation) = node else { return };
        let name = match operation.operator.value() {
            BinaryOperator::Div => "divide",
            BinaryOperator::Mod => "remainder",
            _ => return,
        };
        let arguments = FuncArgs::from(vec![operation.lhs_expr.clone(), operation.rhs_expr.clone()]);
        *node = FuncCall::new(Ident::new(name), arguments).into();
    }
}

impl Module {
    pub fn read(checkout: &Path, dir: &Path) -> Result<Self, Error> {
        let mut names = file_names(checkout, dir)?;
        names.sort_by_key(|name| is_override(name));
        let has_json = names.iter().any(|name| name.ends_with(".tf.json"));
        let mut module = Self { dir: dir.to_owned(), blocks: Vec::new(), has_json };
        for name in names.iter().filter(|name| name.ends_with(".tf") && !name.starts_with('.')) {
            for block in parse(checkout, &dir.join(name))?.blocks {
                let is_same = |other: &&mut Block| other.kind == block.kind && other.labels == block.labels;
                match module.blocks.iter_mut().filter(|_| is_override(name)).find(is_same) {
                    Some(original) => {
                        original.attributes.extend(block.attributes);
                        original.blocks.extend(block.blocks);
                    }
                    None => module.blocks.push(block),
                }
            }
        }
        Ok(module)
    }

    /// The blocks of one kind, each with its last label.
    pub fn named(&self, kind: &str) -> impl Iterator<Item = (&str, &Block)> {
        let blocks = self.blocks.iter().filter(move |block| block.kind == kind);
        blocks.filter_map(|block| Some((block.labels.last()?.as_str(), block)))
    }

    pub fn local(&self, name: &str) -> Option<&Attribute> {
        self.blocks.iter().filter(|block| block.kind == "locals").find_map(|block| block.attributes.get(name))
    }

    /// The directory that a `module` block calls, if it is in this repository.
    pub fn source(&self, call: &Block) -> Option<PathBuf> {
        let Expression::String(source) = &call.attributes.get("source")?.value else { return None };
        let dir = tidy(&self.dir.join(source));
        ((source.starts_with("./") || source.starts_with("../")) && !dir.starts_with("..")).then_some(dir)
    }

    pub fn local_calls(&self) -> impl Iterator<Item = PathBuf> {
        self.named("module").filter_map(|(_, call)| self.source(call))
    }

    pub fn is_complete(&self) -> bool {
        !self.has_json && self.named("module").all(|(_, call)| self.source(call).is_some())
    }
}

fn is_override(name: &str) -> bool {
    name == "override.tf" || name.ends_with("_override.tf")
}

pub(super) fn variable_values(checkout: &Path, file: &Path) -> Result<Values, Error> {
    let file = tidy(file);
    if file.extension().is_some_and(|extension| extension == "json") {
        return serde_json::from_str(&read_text(checkout, &file)?).map_err(|error| Error {
            place: Place { file: file.clone(), line: Some(error.line()) },
            cause: "not a JSON object".to_owned(),
        });
    }
    let attributes = parse(checkout, &file)?.attributes.into_iter();
    Ok(attributes.map(|(name, attribute)| (name, Value::from(attribute.value))).collect())
}

/// A whole file, as a block with no kind.
fn parse(checkout: &Path, file: &Path) -> Result<Block, Error> {
    let text = read_text(checkout, file)?;
    let body = hcl::edit::parser::parse_body(&text).map_err(|error| Error {
        place: Place { file: file.to_owned(), line: Some(error.location().line()) },
        cause: "not valid HCL; `terraform validate` says why".to_owned(),
    })?;
    let breaks: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let place = |span: Option<std::ops::Range<usize>>| Place {
        file: file.to_owned(),
        line: span.map(|span| 1 + breaks.partition_point(|offset| *offset < span.start)),
    };
    Ok(block(&body, Place::file(file), &place))
}

fn block(body: &Body, own: Place, place: &impl Fn(Option<std::ops::Range<usize>>) -> Place) -> Block {
    let attributes = body.attributes().map(|attribute| {
        let mut references = References::default();
        references.visit_expr(&attribute.value);
        let mut value = attribute.value.clone();
        CheckedDivision.visit_expr_mut(&mut value);
        let (value, source) = (value.into(), attribute.value.to_string().trim().to_owned());
        (attribute.key.as_str().to_owned(), Attribute { place: place(attribute.key.span()), value, source, references })
    });
    let blocks = body.blocks().map(|inner| Block {
        kind: inner.ident.as_str().to_owned(),
        labels: inner.labels.iter().map(|label| label.as_str().to_owned()).collect(),
        ..block(&inner.body, place(inner.ident.span()), place)
    });
    Block {
        kind: String::new(),
        labels: Vec::new(),
        place: own,
        attributes: attributes.collect(),
        blocks: blocks.collect(),
    }
}

/// With LF line endings.
pub fn read_text(checkout: &Path, file: &Path) -> Result<String, Error> {
    let failed = |cause: String| Error { place: Place::file(file), cause };
    let mut bytes = Vec::new();
    let read = fs::File::open(checkout.join(file)).and_then(|it| it.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| failed(format!("cannot be read: {cause}")))? > MAX_BYTES {
        return Err(failed(format!("is larger than {} MiB; split it", MAX_BYTES >> 20)));
    }
    Ok(text::decode(&bytes).map_err(|cause| failed(cause.to_string()))?.replace("\r\n", "\n"))
}

/// Sorted.
pub fn file_names(checkout: &Path, dir: &Path) -> Result<Vec<String>, Error> {
    let entries = fs::read_dir(checkout.join(dir)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries =
        entries.map_err(|cause| Error { place: Place::file(dir), cause: format!("cannot be read: {cause}") })?;
    let names: BTreeSet<String> = entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    Ok(names.into_iter().collect())
}

/// Without `.`, and with `..` only at the start.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => drop(tidy.pop()),
            other => tidy.push(other),
        }
    }
    tidy
}
