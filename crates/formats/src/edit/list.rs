//! Splices a bracketed, comma-separated list in HCL, JSON or TOML, in the layout that it has.

use std::ops::Range;

use super::newline;

const BLANKS: [char; 2] = [' ', '\t'];

/// Where a list is. Any change to the text outdates it.
pub(crate) struct List {
    /// With its brackets.
    pub span: Range<usize>,
    pub items: Vec<Range<usize>>,
}

impl List {
    /// `first_comma` says whether a first item on a line of its own gets a comma, which JSON forbids.
    pub fn push(&self, text: &mut String, item: &str, first_comma: bool) {
        let Some(last) = self.items.last() else { return self.push_first(text, item, first_comma) };
        let Some(indent) = indent_before(text, last.start) else {
            let is_tight = self.items.len() > 1 && text[..last.start].ends_with(',');
            return text.insert_str(last.end, &format!("{}{item}", if is_tight { "," } else { ", " }));
        };
        let line = format!("{}{indent}{item}", newline(text));
        let comma = comma_after(text, last.end);
        match (end_of_line(text, comma.map_or(last.end, |at| at + 1)), comma) {
            (None, _) => text.insert_str(last.end, &format!(",{line}")),
            (Some(end), Some(_)) => text.insert_str(end, &format!("{line},")),
            (Some(end), None) => {
                text.insert_str(end, &line);
                text.insert(last.end, ',');
            }
        }
    }

    fn push_first(&self, text: &mut String, item: &str, comma: bool) {
        let inside = self.span.start + 1..self.span.end - 1;
        match indent_before(text, inside.end) {
            Some(indent) => {
                let line = format!("{indent}  {item}{}{}", if comma { "," } else { "" }, newline(text));
                text.insert_str(inside.end - indent.len(), &line);
            }
            None if text[inside.clone()].trim().is_empty() => text.replace_range(inside, item),
            None => text.insert_str(inside.start, item),
        }
    }

    /// Comments stay, even one beside the item.
    pub fn remove(&self, text: &mut String, index: usize) {
        let item = self.items[index].clone();
        let previous = || comma_after(text, self.items[index.checked_sub(1)?].end);
        let comma = comma_after(text, item.end).or_else(previous);
        let shift = usize::from(comma.is_some_and(|at| at < item.start));
        if let Some(at) = comma {
            text.remove(at);
        }
        cut(text, item.start - shift..item.end - shift);
    }
}

/// Removes `span` with the blanks that it needed, or with its line if nothing else is on that.
pub(super) fn cut(text: &mut String, span: Range<usize>) {
    let start = text[..span.start].trim_end_matches(BLANKS).len();
    let rest = text[span.end..].trim_start_matches(BLANKS);
    let end = text.len() - rest.len();
    let line_break = ["\r\n", "\n"].into_iter().find(|it| rest.starts_with(it)).or(rest.is_empty().then_some(""));
    let gone = match (indent_before(text, span.start), line_break) {
        (Some(_), Some(line_break)) => start..end + line_break.len(),
        (None, Some(_)) => start..end,
        (None, None) if rest.starts_with([']', '}']) => start..span.end,
        _ => span.start..end,
    };
    text.replace_range(gone, "");
}

/// The blanks before `at`, if nothing else is before it on its line.
pub(super) fn indent_before(text: &str, at: usize) -> Option<&str> {
    let before = text[..at].trim_end_matches(BLANKS);
    (before.is_empty() || before.ends_with('\n')).then(|| &text[before.len()..at])
}

/// Where the line ends, if only blanks and comments follow `from` on it.
pub(super) fn end_of_line(text: &str, from: usize) -> Option<usize> {
    let rest = skip(&text[from..], &BLANKS);
    (rest.is_empty() || rest.starts_with(['\r', '\n'])).then(|| text.len() - rest.len())
}

fn comma_after(text: &str, from: usize) -> Option<usize> {
    let rest = skip(&text[from..], &[' ', '\t', '\r', '\n']);
    rest.starts_with(',').then(|| text.len() - rest.len())
}

/// What follows any comments and `spaces`.
fn skip<'a>(mut rest: &'a str, spaces: &[char]) -> &'a str {
    loop {
        rest = rest.trim_start_matches(spaces);
        rest = match rest.strip_prefix("/*") {
            Some(comment) => comment.split_once("*/").map_or("", |(_, after)| after),
            None if rest.starts_with('#') || rest.starts_with("//") => &rest[rest.lines().next().map_or(0, str::len)..],
            None => return rest,
        };
    }
}
