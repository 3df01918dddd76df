//! A file's blocks and attributes, with each expression left as text.
//!
//! An expression is parsed only when its value is needed, so one that our parser dislikes stops nothing else.

use std::{cell::OnceCell, collections::BTreeSet, ops::Range, path::Path};

use hcl::Expression;

use super::{Error, Place};
use crate::bulk;

const MAX_DEPTH: usize = 64;
const MAX_EXPRESSION_MARKS: usize = 50_000;
/// Blocks and attributes, in a root and its modules together.
pub(super) const MAX_ITEMS: usize = 200_000;

#[derive(Clone)]
pub(super) struct Block {
    pub kind: String,
    pub labels: Vec<String>,
    pub place: Place,
    /// From its kind to its closing brace. Empty in JSON.
    pub span: Range<usize>,
    pub attributes: Vec<Attribute>,
    pub blocks: Vec<Block>,
}

#[derive(Clone)]
pub(super) struct Attribute {
    pub name: String,
    pub place: Place,
    pub source: String,
    references: OnceCell<BTreeSet<(String, String)>>,
}

impl Block {
    pub fn new(kind: &str, labels: Vec<String>, place: Place) -> Self {
        Self { kind: kind.to_owned(), labels, place, span: 0..0, attributes: Vec::new(), blocks: Vec::new() }
    }

    /// The last one, since overrides are added at the end.
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().rfind(|attribute| attribute.name == name)
    }

    pub fn all(&self, kind: &str) -> impl DoubleEndedIterator<Item = &Block> {
        self.blocks.iter().filter(move |block| block.kind == kind)
    }

    pub fn first_label(&self) -> &str {
        self.labels.first().map_or("", String::as_str)
    }

    pub fn name(&self) -> &str {
        self.labels.last().map_or("", String::as_str)
    }

    pub fn is_repeated(&self) -> bool {
        self.get("count").or(self.get("for_each")).is_some()
    }
}

impl Attribute {
    pub fn new(name: &str, place: Place, source: String) -> Self {
        Self { name: name.to_owned(), place, source, references: OnceCell::new() }
    }

    pub fn expression(&self) -> Option<Expression> {
        bulk::at_most(MAX_EXPRESSION_MARKS, &self.source).ok()?;
        hcl::edit::parser::parse_expr(&self.source).ok().map(Expression::from)
    }

    pub fn string(&self) -> Option<String> {
        match self.expression()? {
            Expression::String(text) => Some(text),
            _ => None,
        }
    }

    /// The first two parts of whatever looks like a reference, such as `var` and `cells`.
    pub fn references(&self) -> &BTreeSet<(String, String)> {
        self.references.get_or_init(|| {
            let paths = self.source.split(|it: char| !is_name_char(it) && it != '.');
            let start = |path: &str| {
                let mut parts = path.trim_start_matches('-').split('.');
                Some((parts.next()?.to_owned(), parts.next()?.to_owned()))
            };
            paths.filter_map(start).collect()
        })
    }
}

fn is_name_char(it: char) -> bool {
    it.is_alphanumeric() || it == '_' || it == '-'
}

/// The file as a block with no kind. `items` counts what has been read.
pub(super) fn read(file: &Path, text: &str, items: &mut usize) -> Result<Block, Error> {
    let breaks = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut scanner = Scanner { file, text, breaks, at: 0, items };
    let mut top = Block::new("", Vec::new(), Place::file(file));
    scanner.body(&mut top, 0)?;
    if scanner.rest().is_empty() { Ok(top) } else { Err(scanner.invalid(scanner.at)) }
}

struct Scanner<'a> {
    file: &'a Path,
    text: &'a str,
    breaks: Vec<usize>,
    at: usize,
    items: &'a mut usize,
}

impl<'a> Scanner<'a> {
    fn body(&mut self, outer: &mut Block, depth: usize) -> Result<(), Error> {
        loop {
            self.at += blank_len(self.rest(), true);
            let start = self.at;
            if self.rest().is_empty() || self.rest().starts_with('}') {
                return Ok(());
            }
            *self.items += 1;
            if *self.items > MAX_ITEMS || depth > MAX_DEPTH {
                let cause = format!("the root has over {MAX_ITEMS} blocks and attributes, or blocks over 64 deep");
                return Err(Error { place: self.place(start), cause });
            }
            let name = self.word().ok_or_else(|| self.invalid(start))?;
            if self.eat('=') {
                self.at += blank_len(self.rest(), false);
                let len = expression_len(self.rest()).filter(|len| *len > 0).ok_or_else(|| self.invalid(start))?;
                outer.attributes.push(Attribute::new(name, self.place(start), self.rest()[..len].to_owned()));
                self.at += len;
                continue;
            }
            let labels = std::iter::from_fn(|| self.word()).take(MAX_DEPTH).map(str::to_owned).collect();
            let mut block = Block::new(name, labels, self.place(start));
            self.eat('{').then_some(()).ok_or_else(|| self.invalid(start))?;
            self.body(&mut block, depth + 1)?;
            self.eat('}').then_some(()).ok_or_else(|| self.invalid(start))?;
            block.attributes.shrink_to_fit();
            outer.blocks.push(Block { span: start..self.at, ..block });
        }
    }

    /// A name or a quoted label.
    fn word(&mut self) -> Option<&'a str> {
        self.at += blank_len(self.rest(), false);
        let rest = self.rest();
        let (word, len) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').map(|(word, _)| (word, word.len() + 2))?,
            None => rest.split(|it| !is_name_char(it)).next().filter(|it| !it.is_empty()).map(|it| (it, it.len()))?,
        };
        self.at += len;
        Some(word)
    }

    fn eat(&mut self, mark: char) -> bool {
        self.at += blank_len(self.rest(), false);
        let is_there = self.rest().starts_with(mark);
        self.at += usize::from(is_there);
        is_there
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn place(&self, offset: usize) -> Place {
        Place { file: self.file.to_owned(), line: Some(1 + self.breaks.partition_point(|it| *it < offset)) }
    }

    fn invalid(&self, offset: usize) -> Error {
        Error { place: self.place(offset), cause: "not valid HCL; `terraform validate` says why".to_owned() }
    }
}

/// Spaces and comments at the start of `text`.
fn blank_len(text: &str, with_breaks: bool) -> usize {
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches(|it: char| it.is_whitespace() && (with_breaks || it != '\n'));
        if rest.starts_with('#') || rest.starts_with("//") {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").map_or("", |(_, after)| after);
        } else {
            return text.len() - rest.len();
        }
    }
}

/// The length of the expression that `text` starts with. It ends at a line break, comma or closing bracket that is
/// not its own. `None` if it leaves something open.
pub(super) fn expression_len(text: &str) -> Option<usize> {
    // For each open bracket or string, whether it is a string.
    let (mut open, mut at, mut end) = (Vec::new(), 0, 0);
    loop {
        let is_in_string = open.last() == Some(&true);
        if !is_in_string {
            at += blank_len(&text[at..], !open.is_empty());
        }
        let rest = &text[at..];
        let Some(next) = rest.chars().next() else { return open.is_empty().then_some(end) };
        let mut len = next.len_utf8();
        match (is_in_string, next) {
            (true, '\n') => return None,
            (true, '\\') => len += rest[1..].chars().next()?.len_utf8(),
            (true, _) if rest.starts_with("$${") || rest.starts_with("%%{") => len = 3,
            (true, _) if rest.starts_with("${") || rest.starts_with("%{") => {
                open.push(false);
                len = 2;
            }
            (false, '\n' | ',' | ')' | ']' | '}') if open.is_empty() => return Some(end),
            (true, '"') | (false, ')' | ']' | '}') => drop(open.pop()),
            (false, '"' | '(' | '[' | '{') => open.push(next == '"'),
            (false, '<') if rest.starts_with("<<") => len = heredoc_len(rest)?,
            _ => {}
        }
        at += len;
        end = at;
    }
}

fn heredoc_len(text: &str) -> Option<usize> {
    let mut lines = text.split('\n');
    let first = lines.next()?;
    let (marker, mut len) = (first.trim_start_matches(['<', '-']).trim(), first.len());
    for line in lines {
        len += 1 + line.len();
        if line.trim() == marker {
            return Some(len);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_expression_hides_what_follows_it() {
        for source in [
            "{\n for id in x : id =>\n id == \"a\"\n ? 1\n : 2 }",
            "\"} # ${ { a = \"}\" }[\"a\"] } $${ \\\" é\"",
            "<<-EOT\n  } \" {\n  EOT",
            "[ # ]\n /* \" */ 1, // )\n]",
            "provider::google::name_from_id(a)",
        ] {
            let text = format!("b \"x\" y {{\n  a = {source} \n  c {{ d = 1 }} # }}\n}}\n");
            let top = read(Path::new("f"), &text, &mut 0).unwrap();
            assert_eq!(top.blocks[0].get("a").unwrap().source, source);
            assert_eq!(top.blocks[0].blocks[0].get("d").unwrap().place.line, Some(2 + source.lines().count()));
        }
    }

    proptest::proptest! {
        #[test]
        fn no_text_makes_it_panic(text in r#"([a=é{}"\\$%#/*<\[\], \n-]|<<a\n){0,40}"#) {
            let _ = read(Path::new("f"), &text, &mut 0);
        }
    }
}
