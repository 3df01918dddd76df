//! One module's blocks and attributes, each with its line.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Component, Path, PathBuf},
};

use hcl::{
    Expression, Value,
    edit::{
        Span,
        expr::{Traversal, TraversalOperator},
        structure::{self, Body, Structure},
        visit::{self, Visit},
        visit_mut::VisitMut,
    },
};

use super::{
    Error, Place, REGIONAL_GROUP, ZONAL_GROUP,
    expand::{AUTOSCALERS, Values},
    tame::Tame,
};
use crate::{bulk, file, text, tfvars};

const MAX_BYTES: usize = tfvars::MAX_BYTES;
const MAX_KEPT_BLOCKS: usize = 20_000;
const MAX_KEPT_BYTES: usize = 16 << 20;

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

impl Module {
    pub fn read(reader: &mut Reader, dir: &Path) -> Result<Self, Error> {
        let mut names = file_names(reader.checkout, dir)?;
        names.sort_by_key(|name| crate::root::is_override(name));
        let has_json = names.iter().any(|name| name.ends_with(".tf.json"));
        let mut module = Self { dir: dir.to_owned(), blocks: Vec::new(), has_json };
        for name in names.iter().filter(|name| name.ends_with(".tf") && !name.starts_with('.')) {
            for block in reader.parse(&dir.join(name))?.blocks {
                let is_same = |other: &&mut Block| other.kind == block.kind && other.labels == block.labels;
                match module.blocks.iter_mut().filter(|_| crate::root::is_override(name)).find(is_same) {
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

/// Reads the files of one root, and counts what it keeps of them.
pub(super) struct Reader<'a> {
    checkout: &'a Path,
    kept_marks: usize,
    kept_bytes: usize,
    kept_blocks: usize,
}

impl<'a> Reader<'a> {
    pub fn new(checkout: &'a Path) -> Self {
        Self { checkout, kept_marks: 0, kept_bytes: 0, kept_blocks: 0 }
    }

    pub fn variable_values(&mut self, file: &Path) -> Result<Values, Error> {
        let file = tidy(file);
        if file.extension().is_some_and(|extension| extension == "json") {
            let text = self.text(&file)?;
            self.keep(&text);
            return serde_json::from_str(&text).map_err(|error| Error {
                place: Place { file: file.clone(), line: Some(error.line()) },
                cause: "not a JSON object".to_owned(),
            });
        }
        let attributes = self.parse(&file)?.attributes.into_iter();
        Ok(attributes.map(|(name, attribute)| (name, Value::from(attribute.value))).collect())
    }

    /// What bears on groups in a file, as a block with no kind.
    fn parse(&mut self, file: &Path) -> Result<Block, Error> {
        let text = self.text(file)?;
        let body = hcl::edit::parser::parse_body(&text).map_err(|error| Error {
            place: Place { file: file.to_owned(), line: Some(error.location().line()) },
            cause: "not valid HCL, or nested more than 64 deep; `terraform validate` says why".to_owned(),
        })?;
        let kept: Vec<Structure> = body.into_iter().filter(|it| it.as_block().is_none_or(bears_on_groups)).collect();
        kept.iter().filter_map(|it| text.get(it.span()?)).for_each(|source| self.keep(source));
        self.kept_blocks += count_kept(kept.iter().filter_map(Structure::as_block));
        if self.kept_blocks > MAX_KEPT_BLOCKS {
            let cause = format!("the root has over {MAX_KEPT_BLOCKS} blocks of variables, locals, modules and groups");
            return Err(Error { place: Place::file(file), cause });
        }
        let breaks: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let place = |span: Option<std::ops::Range<usize>>| Place {
            file: file.to_owned(),
            line: span.map(|span| 1 + breaks.partition_point(|offset| *offset < span.start)),
        };
        Ok(block(kept.into(), Place::file(file), &place))
    }

    fn text(&self, file: &Path) -> Result<String, Error> {
        let text = read_text(self.checkout, file)?;
        let excess = if self.kept_marks + bulk::marks(&text) > bulk::MAX_MARKS {
            bulk::TooBulky(bulk::MAX_MARKS).to_string()
        } else if self.kept_bytes + text.len() > MAX_KEPT_BYTES {
            format!("is larger than {} MiB", MAX_KEPT_BYTES >> 20)
        } else {
            return Ok(text);
        };
        let cause = format!("with the variables, locals, modules and groups before it, {excess}; split the root");
        Err(Error { place: Place::file(file), cause })
    }

    fn keep(&mut self, source: &str) {
        self.kept_marks += bulk::marks(source);
        self.kept_bytes += source.len();
    }
}

fn count_kept<'a>(blocks: impl Iterator<Item = &'a structure::Block>) -> usize {
    blocks.filter(|it| bears_on_groups(it)).map(|it| 1 + count_kept(it.body.blocks())).sum()
}

fn bears_on_groups(block: &structure::Block) -> bool {
    let is_sized = |kind: &str| [ZONAL_GROUP, REGIONAL_GROUP].contains(&kind) || AUTOSCALERS.contains(&kind);
    match block.ident.as_str() {
        _ if block.labels.len() > 2 => false,
        "resource" => block.labels.first().is_some_and(|kind| is_sized(kind.as_str())),
        kind => ["variable", "locals", "module", "lifecycle"].contains(&kind),
    }
}

fn block(body: Body, own: Place, place: &impl Fn(Option<std::ops::Range<usize>>) -> Place) -> Block {
    let mut outer =
        Block { kind: String::new(), labels: Vec::new(), place: own, attributes: BTreeMap::new(), blocks: Vec::new() };
    for structure in body {
        match structure {
            Structure::Attribute(it) => {
                let place = place(it.key.span());
                outer.attributes.insert(it.key.as_str().to_owned(), attribute(it, place));
            }
            Structure::Block(inner) if bears_on_groups(&inner) => outer.blocks.push(Block {
                kind: inner.ident.as_str().to_owned(),
                labels: inner.labels.iter().map(|label| label.as_str().to_owned()).collect(),
                ..block(inner.body, place(inner.ident.span()), place)
            }),
            Structure::Block(_) => {}
        }
    }
    outer
}

fn attribute(mut attribute: structure::Attribute, place: Place) -> Attribute {
    let mut references = References::default();
    references.visit_expr(&attribute.value);
    let source = attribute.value.to_string().trim().to_owned();
    // Its names are looked at, and never worked out.
    if attribute.key.as_str() != "ignore_changes" {
        Tame.visit_expr_mut(&mut attribute.value);
    }
    Attribute { place, value: attribute.value.into(), source, references }
}

/// With LF line endings.
pub fn read_text(checkout: &Path, file: &Path) -> Result<String, Error> {
    let failed = |cause: String| Error { place: Place::file(file), cause };
    let bytes =
        file::read(&checkout.join(file), MAX_BYTES).map_err(|cause| failed(format!("cannot be read: {cause}")))?;
    if bytes.len() > MAX_BYTES {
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
