//! Text that stays text in GitHub's Markdown.

use cellfence_process::log;

/// One line that renders as it reads, in a paragraph or in a table's cell.
pub fn text(raw: &str) -> String {
    let characters: Vec<char> = log::one_line(raw).chars().collect();
    let is_word = |at: Option<usize>| at.and_then(|at| characters.get(at)).is_some_and(char::is_ascii_alphanumeric);
    let mut escaped = String::with_capacity(raw.len());
    for (at, character) in characters.iter().enumerate() {
        match character {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            // Inside a word an underscore is no emphasis, and the file stays readable unrendered.
            '_' if is_word(at.checked_sub(1)) && is_word(Some(at + 1)) => escaped.push('_'),
            '#' | '-' | '+' | '=' if at == 0 => escaped.extend(['\\', *character]),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => escaped.extend(['\\', *character]),
            _ => escaped.push(*character),
        }
    }
    escaped
}

/// A paragraph that keeps its line breaks and its `code spans`, and no other markup.
pub fn prose(raw: &str) -> String {
    let lines = raw.lines().map(str::trim).filter(|line| !line.is_empty());
    let mut paragraph = lines.map(with_code_spans).collect::<Vec<_>>().join("<br>");
    // `1. ` and `1) ` would start a list.
    let digits = paragraph.bytes().take_while(u8::is_ascii_digit).count();
    if digits > 0 && matches!(paragraph.as_bytes()[digits..], [b'.' | b')'] | [b'.' | b')', b' ', ..]) {
        paragraph.insert(digits, '\\');
    }
    paragraph
}

fn with_code_spans(line: &str) -> String {
    let parts: Vec<&str> = line.split('`').collect();
    if parts.len().is_multiple_of(2) || line.contains("``") || line.contains(['<', '\\']) {
        return text(line);
    }
    let render =
        |(at, part): (usize, &&str)| if at % 2 == 1 { format!("`{}`", log::one_line(part)) } else { text(part) };
    parts.iter().enumerate().map(render).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use pulldown_cmark::{Event, Options, Parser, Tag};

    use super::*;

    const HOSTILE: &str = r"[-+=#*_`~$|\\<>&\[\]()!:; \n\r\tab1é]{0,24}";

    fn events(markdown: &str) -> Vec<Event<'_>> {
        Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_MATH)
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_cell_renders_as_exactly_its_text(raw in HOSTILE) {
            let table = format!("| h |\n|---|\n| {} |\n", text(&raw));
            let mut shown = String::new();
            for event in events(&table) {
                match event {
                    Event::Text(part) => shown.push_str(&part),
                    Event::Start(Tag::Table(_) | Tag::TableHead | Tag::TableRow | Tag::TableCell) | Event::End(_) => {}
                    other => prop_assert!(false, "{other:?}"),
                }
            }
            prop_assert_eq!(shown, format!("h{}", log::one_line(&raw).trim()));
        }

        #[test]
        fn prose_holds_only_text_code_and_breaks(raw in HOSTILE) {
            for event in events(&prose(&raw)) {
                let is_plain = matches!(event, Event::Text(_) | Event::Code(_) | Event::End(_))
                    || matches!(event, Event::Start(Tag::Paragraph))
                    || event == Event::InlineHtml("<br>".into());
                prop_assert!(is_plain, "{event:?}");
            }
        }

        #[test]
        fn a_log_line_is_one_line_and_no_command(raw in r"[:#\[ \n\r\t\u{85}\u{a0}a]{0,12}") {
            let line = log::inert(&raw);
            prop_assert!(!line.contains(['\n', '\r']) && !line.contains("##[") && !line.trim_start().starts_with("::"));
        }

        #[test]
        fn a_clip_counts_its_mark(raw in "[aé😀]{0,8}", max_bytes in 0..20usize) {
            prop_assert!(log::clip(&raw, max_bytes).len() <= max_bytes);
        }
    }
}
