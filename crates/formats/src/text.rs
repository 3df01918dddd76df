//! Text as editors and shells save it: UTF-8, or whatever a byte-order mark says.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the file is not valid UTF-8; save it as UTF-8")]
pub struct Error;

/// Decodes a whole file and drops its byte-order mark. Line endings stay as they are.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { Err(Error) } else { Ok(text.into_owned()) }
}

/// Like [`decode`] for HCL, whose comments may hold any bytes. Those become U+FFFD.
pub(crate) fn decode_hcl(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Like [`decode`] for a stream. UTF-8 passes through unchecked.
pub(crate) fn decoding_reader(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)
}

/// Where a JSON error is. Its own text may quote a value, so it is never passed on.
pub(crate) fn position(error: &serde_json::Error) -> String {
    format!("line {}, column {}", error.line(), error.column())
}

/// In any case. `words` are in lower case.
pub fn has_word(text: &str, words: &[&str]) -> bool {
    text.to_lowercase().split(|it: char| !it.is_alphanumeric()).any(|word| words.contains(&word))
}
