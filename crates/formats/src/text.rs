//! Text as editors and shells save it: UTF-8 or UTF-16, with or without a byte-order mark.

use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {line} is not valid UTF-8; save the file as UTF-8")]
    NotUtf8 { line: usize },
    #[error("the file starts as UTF-16 but is cut short or damaged; save it as UTF-8")]
    BrokenUtf16,
    #[error("the file is binary, or text in an encoding other than UTF-8 and UTF-16; save it as UTF-8")]
    Binary,
}

/// Decodes a whole file and drops its byte-order mark. Line endings stay as they are.
pub fn decode(bytes: &[u8]) -> Result<String, Error> {
    let (encoding, mark_len) = sniff(bytes);
    let body = &bytes[mark_len..];
    match encoding.decode_without_bom_handling_and_without_replacement(body) {
        Some(text) if text.contains('\0') => Err(Error::Binary),
        Some(text) => Ok(text.into_owned()),
        None if encoding != UTF_8 => Err(Error::BrokenUtf16),
        None if body.contains(&0) => Err(Error::Binary),
        None => {
            let valid = &body[..Encoding::utf8_valid_up_to(body)];
            Err(Error::NotUtf8 { line: 1 + valid.iter().filter(|byte| **byte == b'\n').count() })
        }
    }
}

/// Like [`decode`] for a stream. UTF-8 passes through unchecked.
pub(crate) fn decoding_reader(mut reader: impl Read) -> io::Result<impl Read> {
    let mut head = Vec::new();
    reader.by_ref().take(3).read_to_end(&mut head)?;
    let (encoding, mark_len) = sniff(&head);
    let body = Cursor::new(head.split_off(mark_len)).chain(reader);
    Ok(DecodeReaderBytesBuilder::new()
        .encoding((encoding != UTF_8).then_some(encoding))
        .bom_sniffing(false)
        .build(body))
}

/// Every format read here starts with an ASCII character, so unmarked UTF-16 shows in its zero byte.
fn sniff(head: &[u8]) -> (&'static Encoding, usize) {
    Encoding::for_bom(head).unwrap_or(match head {
        [1..=127, 0, ..] => (UTF_16LE, 0),
        [0, 1..=127, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    })
}

/// Where a JSON error is. Its own text may quote a value, so it is never passed on.
pub(crate) fn position(error: &serde_json::Error) -> String {
    format!("line {}, column {}", error.line(), error.column())
}
