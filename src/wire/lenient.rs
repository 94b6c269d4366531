//! Reads the JSON that only Python would write: `NaN`, `Infinity`, half an emoji, or an integer of any
//! length. Providers take and send all of these. Each becomes a string that starts with a NUL and keeps
//! its spelling, so that two requests which differ in one still differ.

use std::borrow::Cow;

use serde_json::Value;

/// `Null` if it is not JSON at all.
pub fn parse(bytes: &[u8]) -> Value {
    let mend = |_| serde_json::from_slice(&mended(String::from_utf8_lossy(bytes).as_bytes()));
    serde_json::from_slice(bytes).or_else(mend).unwrap_or_default()
}

/// The text with every list of nothing but numbers emptied. Nothing is read from those, and in a reply of embeddings
/// they would take twenty times its size.
pub fn without_number_lists(text: &[u8]) -> Vec<u8> {
    let (mut kept, mut rest, mut is_in_string) = (Vec::new(), text, false);
    while let Some((&byte, after)) = rest.split_first() {
        kept.push(byte);
        let skipped = match byte {
            b'"' => {
                is_in_string = !is_in_string;
                0
            }
            b'\\' => {
                kept.extend(after.first());
                after.len().min(1)
            }
            b'[' if !is_in_string => {
                let is_numeric = |it: &&u8| it.is_ascii_digit() || b"+-.eE, \t\r\n".contains(it);
                let length = after.iter().take_while(is_numeric).count();
                if after.get(length) == Some(&b']') { length } else { 0 }
            }
            _ => 0,
        };
        rest = &after[skipped..];
    }
    kept
}

/// The same text as strict JSON. It is borrowed if it needed no change.
pub fn mended(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut mended, mut copied, mut at, mut is_in_string) = (Vec::new(), 0, 0, false);
    while let Some(rest) = text.get(at..).filter(|rest| !rest.is_empty()) {
        // The length of the next piece, and what to put around it if it needs mending.
        let (length, around): (_, Option<[&str; 2]>) = match rest[0] {
            b'"' => {
                is_in_string = !is_in_string;
                (1, None)
            }
            b'\\' if is_in_string => match (surrogate(rest), rest.get(6..).and_then(surrogate)) {
                (Some(Half::High), Some(Half::Low)) => (12, None),
                (Some(_), _) => (6, Some([r"\u0000\", ""])),
                (None, _) => (2, None),
            },
            _ if is_in_string => (memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len()), None),
            b'-' | b'0'..=b'9' | b'N' | b'I' => {
                let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
                let word = &rest[..rest.iter().take_while(is_part).count()];
                (word.len(), is_beyond_json(word).then_some([r#""\u0000"#, "\""]))
            }
            _ => (1, None),
        };
        if let Some([before, after]) = around {
            for part in [&text[copied..at], before.as_bytes(), &rest[..length], after.as_bytes()] {
                mended.extend_from_slice(part);
            }
            copied = at + length;
        }
        at += length;
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned([&mended, &text[copied..]].concat()) }
}

enum Half {
    High,
    Low,
}

fn surrogate(text: &[u8]) -> Option<Half> {
    let digits = str::from_utf8(text.strip_prefix(br"\u")?.get(..4)?).ok()?;
    match u16::from_str_radix(digits, 16).ok()? {
        0xd800..=0xdbff => Some(Half::High),
        0xdc00..=0xdfff => Some(Half::Low),
        _ => None,
    }
}

fn is_beyond_json(word: &[u8]) -> bool {
    let unsigned = word.strip_prefix(b"-").unwrap_or(word);
    // Up to 18 digits always fit an integer, and more would be rounded to a float.
    matches!(unsigned, b"NaN" | b"Infinity")
        || (unsigned.len() > 18 && unsigned.iter().all(u8::is_ascii_digit))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_lists_of_numbers_are_emptied() {
        let text = br#"{"a": [[1, -2.5e3], [1, "b"]], "\"[1]": [true], "n": 7}"#;
        let expected = json!({ "a": [[], [1, "b"]], "\"[1]": [true], "n": 7 });
        assert_eq!(parse(&without_number_lists(text)), expected);
    }

    #[test]
    fn only_what_strict_json_lacks_is_changed() {
        let strict =
            br#"{"NaN \"Infinity\" \\ud83d": ["\ud83d\ude00", -1.5e3, 123456789012345678, null]}"#;
        assert!(matches!(mended(strict), Cow::Borrowed(_)));
        let python = br#"[NaN, -Infinity, "a\ud83d", "\ude00\ud83d\n", 1180591620717411303425]"#;
        let expected = json!([
            "\0NaN",
            "\0-Infinity",
            "a\0\\ud83d",
            "\0\\ude00\0\\ud83d\n",
            "\x001180591620717411303425"
        ]);
        assert_eq!(parse(python), expected);
        for end in 0..python.len() {
            assert_eq!(parse(&python[..end]), Value::Null);
        }
    }
}
