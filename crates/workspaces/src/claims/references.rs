//! References inside a claim's `values`, to other workspaces' outputs and to secrets.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Reference {
    /// `${{ tfworkspace:CLAIM:outputs.KEY }}`
    #[display("the output {key} of {claim}")]
    Output { claim: String, key: String },
    /// `${{ secret:CLAIM.KEY }}`, or `ref:secretsclaim:CLAIM:KEY` as the whole of a top-level value.
    #[display("the secret {name}")]
    Secret { name: String },
}

pub fn all(values: &Value) -> BTreeSet<Reference> {
    let mut found = BTreeSet::new();
    let _ = replace(values, 0, &mut |reference| {
        found.insert(reference.clone());
        Ok(Value::from(""))
    });
    found
}

/// The claims whose outputs these values read.
pub fn sources(values: &Value) -> BTreeSet<String> {
    let source = |reference| if let Reference::Output { claim, .. } = reference { Some(claim) } else { None };
    all(values).into_iter().filter_map(source).collect()
}

pub(super) fn secrets(values: &Value) -> impl Iterator<Item = String> {
    let name = |reference| if let Reference::Secret { name } = reference { Some(name) } else { None };
    all(values).into_iter().filter_map(name)
}

/// Whether some text in it is meant as a reference and is none. Other uses of `${{ }}`, such as GitHub's, have no colon.
pub(super) fn has_mistyped(value: &Value) -> bool {
    let is_meant = |inner: &str| {
        let keyword = inner.trim().split_once(':').map(|(keyword, _)| keyword.trim_end());
        keyword.is_some_and(|it| {
            !it.is_empty() && it.chars().all(|each| each.is_ascii_alphabetic() || "-_".contains(each))
        })
    };
    match value {
        Value::Array(items) => items.iter().any(has_mistyped),
        Value::Object(fields) => fields.values().any(has_mistyped),
        Value::String(text) => text.split("${{").skip(1).any(|opened| match opened.split_once("}}") {
            Some((inner, _)) => is_meant(inner) && parse(inner).is_none(),
            None => is_meant(opened),
        }),
        _ => false,
    }
}

/// A value that is just one reference takes its type. Inside longer text only text fits.
pub fn resolve(values: &Value, known: &BTreeMap<Reference, Value>) -> Result<Value, String> {
    replace(values, 0, &mut |reference| known.get(reference).cloned().ok_or_else(|| format!("{reference} is missing")))
}

/// Makes each reference to a key of `names` lead to its value, and leaves all other text as it is.
pub(super) fn redirect(value: &mut Value, names: &BTreeMap<String, String>) {
    let redirected = |opened: &str| match opened.split_once("}}").and_then(|(inner, _)| parse(inner)) {
        Some(Reference::Output { claim, .. }) if names.contains_key(&claim) => {
            opened.replacen(&format!(":{claim}:"), &format!(":{}:", names[&claim]), 1)
        }
        _ => opened.to_owned(),
    };
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| redirect(item, names)),
        Value::Object(fields) => fields.values_mut().for_each(|field| redirect(field, names)),
        Value::String(text) => {
            if let Some((before, rest)) = text.split_once("${{") {
                *text = rest.split("${{").fold(before.to_owned(), |done, opened| done + "${{" + &redirected(opened));
            }
        }
        _ => {}
    }
}

type Lookup<'a> = &'a mut dyn FnMut(&Reference) -> Result<Value, String>;

fn replace(value: &Value, depth: usize, lookup: Lookup) -> Result<Value, String> {
    match value {
        Value::Array(items) => items.iter().map(|item| replace(item, depth + 1, lookup)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| Ok((key.clone(), replace(field, depth + 1, lookup)?))).collect()
        }
        Value::String(text) => match text.strip_prefix("ref:secretsclaim:").and_then(|rest| rest.split_once(':')) {
            Some((claim, key)) if depth == 1 => lookup(&Reference::Secret { name: format!("{claim}.{key}") }),
            _ => replace_in_text(text, lookup),
        },
        other => Ok(other.clone()),
    }
}

fn replace_in_text(text: &str, lookup: Lookup) -> Result<Value, String> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, opened)) = rest.split_once("${{") {
        let Some((reference, after)) = opened.split_once("}}").and_then(|(inner, after)| Some((parse(inner)?, after)))
        else {
            (done, rest) = (done + before + "${{", opened);
            continue;
        };
        match lookup(&reference)? {
            whole if rest.len() == text.len() && before.is_empty() && after.is_empty() => return Ok(whole),
            Value::String(part) => (done, rest) = (done + before + &part, after),
            Value::Null => (done, rest) = (done + before, after),
            _ => return Err(format!("{reference} is not text, so it must be the whole of its value")),
        }
    }
    Ok(Value::String(done + rest))
}

fn parse(inner: &str) -> Option<Reference> {
    let name = |text: &str| {
        let plain = !text.is_empty() && text.chars().all(|each| each.is_ascii_alphanumeric() || "_-.".contains(each));
        plain.then(|| text.to_owned())
    };
    let (keyword, rest) = inner.trim().split_once(':')?;
    if keyword.eq_ignore_ascii_case("secret") {
        return Some(Reference::Secret { name: name(rest).filter(|name| name.contains('.'))? });
    }
    let (claim, output) = rest.split_once(':').filter(|_| keyword.eq_ignore_ascii_case("tfworkspace"))?;
    let (_, key) = output.split_once('.').filter(|(word, _)| word.eq_ignore_ascii_case("outputs"))?;
    Some(Reference::Output { claim: name(claim)?, key: name(key)? })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_whole_reference_keeps_its_type_and_an_embedded_one_must_be_text() {
        let output = |key: &str| Reference::Output { claim: "net".into(), key: key.into() };
        let known = BTreeMap::from([
            (output("ids"), json!([1, 2])),
            (output("zone"), json!("${{ secret:a.b }}")),
            (Reference::Secret { name: "a.b".into() }, json!("hush")),
        ]);
        let values = json!({
            "whole": "${{TFWorkspace:net:Outputs.ids }}",
            "deep": [{"text": "${{ other }} ${{ tfworkspace:net:outputs.zone }}/${{ secret:a.b}}"}, "ref:secretsclaim:a:b"],
            "old": "ref:secretsclaim:a:b",
        });
        let expected = json!({
            "whole": [1, 2],
            "deep": [{"text": "${{ other }} ${{ secret:a.b }}/hush"}, "ref:secretsclaim:a:b"],
            "old": "hush",
        });
        assert_eq!(all(&values), known.keys().cloned().collect());
        assert_eq!(resolve(&values, &known), Ok(expected));
        assert!(
            resolve(&json!({"a": "ids: ${{ tfworkspace:net:outputs.ids }}"}), &known).unwrap_err().contains("not text")
        );
    }
}
