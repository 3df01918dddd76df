//! Changes the fence set and `[incident]` in place.
//!
//! Parsers only say where things are. The text is then spliced, so every other byte stays as it was, and the result
//! is read back by the reader that the broker uses. `toml_edit` would change CRLF line endings and the order of dotted
//! keys.

mod incident;
pub(crate) mod list;
mod variables;

pub use self::{incident::incident, variables::fence_set};
use crate::{config, tfvars};

const BYTE_ORDER_MARK: &str = "\u{feff}";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Variables(#[from] tfvars::Error),
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("only UTF-8 can be edited; save the file as UTF-8")]
    NotUtf8,
    #[error("the edit would not read back as it was meant; write the value as a plain list of quoted ids")]
    Unfaithful,
}

/// The byte-order mark, if there is one, and the rest.
fn split_mark(bytes: &[u8]) -> Result<(&'static str, String), Error> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or(Error::NotUtf8)?;
    Ok(text.strip_prefix(BYTE_ORDER_MARK).map_or(("", text.to_owned()), |rest| (BYTE_ORDER_MARK, rest.to_owned())))
}

fn newline(text: &str) -> &'static str {
    if text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r')) { "\r\n" } else { "\n" }
}

fn append_line(text: &mut String, line: &str) {
    let newline = newline(text);
    if !text.is_empty() && !text.ends_with('\n') {
        text.push_str(newline);
    }
    text.extend([line, newline]);
}
