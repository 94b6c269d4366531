//! The store's JSON encodings, and strict decoding whose errors never quote a value.

use std::{fmt, io};

use serde::de::{DeserializeOwned, Error as _, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::ser::Formatter;

use super::digest::{Digest, Digests, Hasher};
pub use super::scan::{DEPTH_MAX, is_too_deep};
use super::scan::{Flaw, scan};
use super::words::expected_value;

/// Why bytes are not the record that they should be.
#[derive(Debug, PartialEq, Eq)]
pub enum Malformed {
    /// Not JSON at all, which is also what a write that was cut short leaves.
    Syntax(String),
    Content(String),
    TooDeep,
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(reason) | Self::Content(reason) => f.write_str(reason),
            Self::TooDeep => write!(f, "JSON is nested more than {DEPTH_MAX} levels deep"),
        }
    }
}

impl std::error::Error for Malformed {}

/// `Err(reason)` unless a rule of the format holds.
pub fn require(holds: bool, reason: &str) -> Result<(), Malformed> {
    if holds { Ok(()) } else { Err(Malformed::Content(reason.to_owned())) }
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Malformed> {
    typed(checked(bytes, |_, _| ())?)
}

/// Checks the whole document, but decodes only the top-level members that are `wanted`.
pub fn decode_members<T: DeserializeOwned>(bytes: &[u8], wanted: &[&str]) -> Result<T, Malformed> {
    let mut kept = Vec::with_capacity(bytes.len().min(4096));
    kept.push(b'{');
    checked(bytes, |key, value| {
        if wanted.iter().any(|name| name.as_bytes() == key) {
            let opening: &[u8] = if kept.len() > 1 { b",\"" } else { b"\"" };
            for part in [opening, key, b"\":", value] {
                kept.extend_from_slice(part);
            }
        }
    })?;
    kept.push(b'}');
    typed(str::from_utf8(&kept).unwrap_or_default())
}

/// Whether a line that is not JSON can be a write that was cut short. A whole record with more
/// after it cannot, unless that is the zeros which a power loss leaves.
pub fn is_torn(line: &[u8]) -> bool {
    let mut records = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>();
    let whole = matches!(records.next(), Some(Ok(_)));
    !line.ends_with(b"\n")
        && (!whole || line[records.byte_offset()..].iter().all(|byte| *byte == 0))
}

/// Whether these bytes of a file, which start at `offset`, begin with a write that a power loss caught.
/// A disk loses whole sectors, so the zeros run to the end of one, or of the bytes.
pub fn has_lost_sector(bytes: &[u8], offset: u64) -> bool {
    const SECTOR_BYTES: u64 = 512;
    let line = bytes.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
    let Some(start) = memchr::memchr(0, line) else { return false };
    let end = start + bytes[start..].iter().take_while(|byte| **byte == 0).count();
    let is_edge = |at: usize| (offset + at as u64).is_multiple_of(SECTOR_BYTES);
    (start == 0 || is_edge(start)) && (end == bytes.len() || is_edge(end))
}

/// For `deserialize_with`: serde would also take a list of a record's values for the record.
pub fn object_only<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let members = Option::<serde_json::Map<String, serde_json::Value>>::deserialize(deserializer)?;
    let record = members.map(|members| serde_json::from_value(members.into()));
    record.transpose().map_err(|error| D::Error::custom(content_free(&error)))
}

/// The text of a file that a person saved. A byte-order mark picks UTF-8 or UTF-16.
pub fn saved_text(bytes: &[u8]) -> Result<std::borrow::Cow<'_, str>, Malformed> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        _ => Err(Malformed::Syntax("it is not UTF-8 text; save it as UTF-8".into())),
    }
}

pub fn decode_saved<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    let text = saved_text(bytes)?;
    let mut reader = serde_json::Deserializer::from_str(checked(text.as_bytes(), |_, _| ())?);
    serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let (key, cause) = (error.path(), content_free(error.inner()));
        let is_number = ["integer", "floating point"]
            .iter()
            .any(|it| error.inner().to_string().starts_with(&format!("invalid type: {it}")));
        Malformed::Content(match key.iter().len() {
            0 => cause,
            _ if is_number && (cause.contains("string") || cause.contains("text")) => {
                format!("`{key}` is a number, and must be text; put it in quotes, as in \"0\"")
            }
            _ => format!("`{key}`: {cause}"),
        })
    })
}

fn checked<'a>(bytes: &'a [u8], member: impl FnMut(&[u8], &'a [u8])) -> Result<&'a str, Malformed> {
    let position = |at: usize| {
        let before = &bytes[..at.min(bytes.len())];
        match memchr::memrchr(b'\n', before) {
            None => format!("column {}", at + 1),
            Some(end) => {
                let line = memchr::memchr_iter(b'\n', before).count() + 1;
                format!("line {line}, column {}", at - end)
            }
        }
    };
    let syntax = |reason: &str| Malformed::Syntax(reason.to_owned());
    let text = str::from_utf8(bytes).map_err(|_| syntax("it is not UTF-8 text"))?;
    match scan(bytes, member) {
        Ok(()) => {
            require(text.trim_start().starts_with('{'), "it is not a JSON object").map(|()| text)
        }
        Err((Flaw::TooDeep, _)) => Err(Malformed::TooDeep),
        Err((Flaw::DuplicateKey, at)) => {
            Err(Malformed::Content(format!("the object at {} repeats a key", position(at))))
        }
        Err(_) if text.trim().is_empty() => Err(syntax("it is empty")),
        Err(_) if text.starts_with('\u{feff}') => {
            Err(syntax("it starts with a byte-order mark, which an editor probably added"))
        }
        Err((_, at)) if at >= bytes.len() => Err(syntax("the JSON is cut short")),
        Err((_, at)) => Err(syntax(&format!("it is not valid JSON at {}", position(at)))),
    }
}

fn typed<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Malformed> {
    serde_json::from_str(text).map_err(|error| Malformed::Content(content_free(&error)))
}

/// serde quotes the value that it did not expect, and a value may be a prompt or an answer.
pub fn content_free(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(head, _)| head);
    let quotes_value =
        ["invalid ", "unknown variant"].iter().any(|start| message.starts_with(start));
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if quotes_value => {
            format!("a value is not {}", expected_value(expected))
        }
        _ => message.to_owned(),
    }
}

/// Encoding C: sorted keys, no spaces, ASCII.
pub fn canonical(record: &impl Serialize) -> Vec<u8> {
    presorted(&sorted(record))
}

/// Encoding C, without a copy, of a record whose fields are declared in sorted order.
pub fn presorted(record: &impl Serialize) -> Vec<u8> {
    encode(record, Style { spaced: false, ascii: true })
}

/// The digest of what [`presorted`] gives, which is never in memory whole.
pub fn presorted_sha256(record: &impl Serialize) -> Digest {
    let mut hasher = Hasher::new(Digests::Sha256);
    encode_into(&mut hasher, record, Style { spaced: false, ascii: true });
    hasher.finish().0
}

/// Encoding J: sorted keys, spaces, ASCII.
pub fn journal(record: &impl Serialize) -> Vec<u8> {
    encode(&sorted(record), Style { spaced: true, ascii: true })
}

/// Encoding R, of rows and native ledger lines: the record's own order, spaces, ASCII.
pub fn row(record: &impl Serialize) -> Vec<u8> {
    encode(record, Style { spaced: true, ascii: true })
}

/// Encoding P: the record's own order, no spaces, UTF-8.
pub fn ordered(record: &impl Serialize) -> Vec<u8> {
    encode(record, Style { spaced: false, ascii: false })
}

/// For files that people edit.
pub fn pretty(record: &impl Serialize) -> Vec<u8> {
    let mut bytes = infallible(serde_json::to_vec_pretty(record));
    bytes.push(b'\n');
    bytes
}

#[expect(clippy::expect_used, reason = "our records have string keys and are written to memory")]
fn infallible<T>(result: serde_json::Result<T>) -> T {
    result.expect("a record can always be encoded")
}

fn sorted(record: &impl Serialize) -> serde_json::Value {
    infallible(serde_json::to_value(record))
}

fn encode(record: &impl Serialize, style: Style) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1024);
    encode_into(&mut bytes, record, style);
    bytes
}

fn encode_into(out: &mut impl io::Write, record: &impl Serialize, style: Style) {
    infallible(record.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, style)));
    infallible(out.write_all(b"\n").map_err(serde_json::Error::io));
}

struct Style {
    spaced: bool,
    ascii: bool,
}

impl Formatter for Style {
    fn begin_array_value<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        match (first, self.spaced) {
            (true, _) => Ok(()),
            (false, true) => out.write_all(b", "),
            (false, false) => out.write_all(b","),
        }
    }

    fn begin_object_key<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: io::Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(if self.spaced { b": " } else { b":" })
    }

    /// In JSON that is passed through, a line break can only be spacing.
    fn write_raw_fragment<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        json: &str,
    ) -> io::Result<()> {
        self.write_string_fragment(out, &json.replace(['\n', '\r'], " "))
    }

    fn write_string_fragment<W: io::Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if !self.ascii || text.bytes().fold(0, u8::max) < 0x7f {
            return out.write_all(text.as_bytes());
        }
        text.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte) if byte < 0x7f => out.write_all(&[byte]),
            _ => write!(out, "\\u{unit:04x}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn encodings_differ_in_order_spacing_and_escapes() {
        let record = json!({ "b": ["é\u{7f}🌱/", 1], "a": "\u{1}\n" });
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let escaped = r#""\u00e9\u007f\ud83c\udf31/""#;
        assert_eq!(
            text(canonical(&record)),
            format!("{{\"a\":\"\\u0001\\n\",\"b\":[{escaped},1]}}\n")
        );
        assert_eq!(
            text(journal(&record)),
            format!("{{\"a\": \"\\u0001\\n\", \"b\": [{escaped}, 1]}}\n")
        );
        assert_eq!(text(ordered(&["é\u{7f}"])), "[\"é\u{7f}\"]\n");
    }

    #[test]
    fn errors_never_quote_a_value() {
        for text in [r#"{"a": "a secret, expected or not"}"#, r#""a secret""#, r#"{"a": "a secret"#]
        {
            let error = decode::<std::collections::BTreeMap<String, u32>>(text.as_bytes())
                .unwrap_err()
                .to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
