//! Reads who served which key when. It knows nothing of cellfence.

use std::collections::BTreeMap;

/// One process served one key without a break, in Unix microseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub key: String,
    pub server: String,
    pub from: u128,
    pub to: u128,
}

/// Each time that a key had two servers.
pub fn double_owners(spans: &[Span]) -> Vec<String> {
    let mut by_key: BTreeMap<&str, Vec<&Span>> = BTreeMap::new();
    spans.iter().for_each(|span| by_key.entry(&span.key).or_default().push(span));
    let mut found = Vec::new();
    for (key, spans) in &mut by_key {
        spans.sort_by_key(|span| span.from);
        for (index, first) in spans.iter().enumerate() {
            for second in spans[index + 1..].iter().take_while(|second| second.from <= first.to) {
                let millis = (first.to.min(second.to) - second.from) / 1000;
                found.push(format!("{} and {} both served {key} for {millis} ms", first.server, second.server));
            }
        }
    }
    found
}

#[test]
fn only_spans_of_one_key_that_share_a_moment_count() {
    let span = |key: &str, server: &str, from, to| Span { key: key.into(), server: server.into(), from, to };
    let mut spans = vec![span("k", "a", 0, 9000), span("other", "b", 0, 9000), span("k", "b", 9001, 9500)];
    assert_eq!(double_owners(&spans), [""; 0]);
    spans.push(span("k", "c", 1000, 3000));
    assert_eq!(double_owners(&spans), ["a and c both served k for 2 ms"]);
}
