//! Lines for a terminal or a job log. GitHub's runner obeys any line that looks like a workflow command.

use std::io::{self, Write};

/// Prints `text` as one line that the runner takes for no command.
pub fn line(text: &str) {
    print(&inert(text));
}

/// A line on standard error, for a command whose standard output is its answer.
pub fn note(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", inert(text));
}

/// Prints an annotation, which GitHub shows at the top of the run's page. `level` is `error` or `warning`.
pub fn annotate(level: &'static str, title: &str, text: &str) {
    print(&format!("::{level} title={}::{}", property(title), escape(text)));
}

/// Like [`annotate`], but GitHub shows it beside that line of the file.
pub fn annotate_file(level: &'static str, file: &str, line: u64, text: &str) {
    print(&format!("::{level} file={},line={line}::{}", property(file), escape(text)));
}

fn escape(text: &str) -> String {
    inert(text).replace('%', "%25")
}

fn property(text: &str) -> String {
    escape(text).replace(':', "%3A").replace(',', "%2C")
}

/// Makes line breaks and terminal escapes visible, and breaks up both of the runner's command markers: `::` counts at
/// the start of a line, `##[` anywhere in it.
pub fn inert(text: &str) -> String {
    let text = one_line(text).replace("##[", "##\\[");
    if text.trim_start().starts_with("::") { text.replacen("::", "\\::", 1) } else { text }
}

/// Spells out the characters that would end a line, drive a terminal or reorder what is shown.
pub fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

/// At most `max_bytes` of `text`, the mark of the cut included.
pub fn clip(text: &str, max_bytes: usize) -> String {
    const MARK: &str = "…";
    match max_bytes.checked_sub(MARK.len()) {
        _ if text.len() <= max_bytes => text.to_owned(),
        Some(room) => format!("{}{MARK}", &text[..text.floor_char_boundary(room)]),
        None => String::new(),
    }
}

/// A closed log must not stop the outputs from being written, so a failure here is dropped.
fn print(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}
