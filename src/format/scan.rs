//! One pass over a JSON document that checks its syntax, its depth and that no key repeats.
//!
//! A row is 64 KiB, of which the audit needs a dozen members. A general parser either builds the
//! rest, which is several times slower than hashing it, or skips it and misses duplicate keys.

use std::borrow::Cow;

pub const DEPTH_MAX: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Syntax,
    DuplicateKey,
    TooDeep,
}

/// A flaw and the offset where it shows.
type Stop = (Flaw, usize);

/// Checks `text`, and hands the key and the raw value of each top-level member to `member`.
pub fn scan<'a>(text: &'a [u8], mut member: impl FnMut(&[u8], &'a [u8])) -> Result<(), Stop> {
    let mut scanner = Scanner { text, keys: Vec::with_capacity(32) };
    let start = scanner.space(0);
    let end = match text.get(start) {
        Some(b'{') => scanner.object(start, 1, |key, value| member(&unescaped(key), value))?,
        _ => scanner.value(start, 0)?,
    };
    let end = scanner.space(end);
    if end == text.len() { Ok(()) } else { Err((Flaw::Syntax, end)) }
}

struct Scanner<'a> {
    text: &'a [u8],
    /// The keys of the objects that are open, innermost last, each with its fingerprint.
    keys: Vec<(u64, &'a [u8])>,
}

/// Each method takes the offset where its token starts, and returns the offset after it.
impl<'a> Scanner<'a> {
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    fn space(&self, mut at: usize) -> usize {
        // Most gaps are one space or nothing.
        at += usize::from(self.byte(at) == b' ');
        while self.byte(at) <= b' ' && matches!(self.byte(at), b' ' | b'\n' | b'\r' | b'\t') {
            at += 1;
        }
        at
    }

    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Result<usize, Stop> {
        match self.byte(at) {
            b'"' => self.string(at).map(|(end, _)| end),
            b'0'..=b'9' => self.number(at),
            b'{' | b'[' if depth == DEPTH_MAX => Err((Flaw::TooDeep, at)),
            b'{' => self.object(at, depth + 1, |_, _| ()),
            b'[' => self.array(at, depth + 1),
            b't' => self.word(at, b"true"),
            b'f' => self.word(at, b"false"),
            b'n' => self.word(at, b"null"),
            // Python writes these for floats. They pass only in members that nobody decodes.
            b'N' => self.word(at, b"NaN"),
            b'I' => self.word(at, b"Infinity"),
            b'-' if self.byte(at + 1) == b'I' => self.word(at, b"-Infinity"),
            b'-' => self.number(at + 1),
            _ => Err((Flaw::Syntax, at)),
        }
    }

    #[inline(always)]
    fn word(&self, at: usize, word: &[u8]) -> Result<usize, Stop> {
        let end = at + word.len();
        if self.text.get(at..end) == Some(word) { Ok(end) } else { Err((Flaw::Syntax, at)) }
    }

    #[inline(always)]
    fn digits(&self, start: usize) -> Result<usize, Stop> {
        let mut at = start;
        while self.byte(at).is_ascii_digit() {
            at += 1;
        }
        if at > start { Ok(at) } else { Err((Flaw::Syntax, at)) }
    }

    #[inline(always)]
    fn number(&self, start: usize) -> Result<usize, Stop> {
        let mut at = if self.byte(start) == b'0' { start + 1 } else { self.digits(start)? };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if self.byte(at) | 0x20 == b'e' {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        Ok(at)
    }

    /// The next quote, backslash or control character, looking at eight bytes at a time.
    #[inline(always)]
    fn special(&self, mut at: usize) -> usize {
        const ONES: u64 = u64::MAX / 255;
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        while let Some(chunk) = self.text.get(at..).and_then(<[u8]>::first_chunk) {
            let word = u64::from_le_bytes(*chunk);
            // Flipping bit 1 puts the quote (0x22) next to the control characters.
            let found = below(word ^ (ONES * 2), 0x21) | below(word ^ (ONES * 0x5c), 1);
            if found & (ONES << 7) != 0 {
                return at + (found & (ONES << 7)).trailing_zeros() as usize / 8;
            }
            at += 8;
        }
        while !matches!(self.byte(at), b'"' | b'\\' | 0..0x20) {
            at += 1;
        }
        at
    }

    /// Also says whether the string has an escape.
    #[inline(always)]
    fn string(&self, start: usize) -> Result<(usize, bool), Stop> {
        let (mut at, mut escaped) = (self.special(start + 1), false);
        while self.byte(at) != b'"' {
            let hex = || (2..6).all(|offset| self.byte(at + offset).is_ascii_hexdigit());
            at = self.special(match (self.byte(at), self.byte(at + 1)) {
                (b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => at + 2,
                (b'\\', b'u') if hex() => at + 6,
                _ => return Err((Flaw::Syntax, at)),
            });
            escaped = true;
        }
        Ok((at + 1, escaped))
    }

    fn array(&mut self, start: usize, depth: usize) -> Result<usize, Stop> {
        let mut at = self.space(start + 1);
        if self.byte(at) == b']' {
            return Ok(at + 1);
        }
        loop {
            let end = self.value(at, depth)?;
            match self.after(end, b']')? {
                Next::Item(next) => at = next,
                Next::End(end) => return Ok(end),
            }
        }
    }

    #[inline(always)]
    fn after(&self, end: usize, closing: u8) -> Result<Next, Stop> {
        let at = if self.byte(end) > b' ' { end } else { self.space(end) };
        match self.byte(at) {
            b',' => Ok(Next::Item(self.space(at + 1))),
            byte if byte == closing => Ok(Next::End(at + 1)),
            _ => Err((Flaw::Syntax, at)),
        }
    }

    fn object(
        &mut self,
        start: usize,
        depth: usize,
        mut member: impl FnMut(&'a [u8], &'a [u8]),
    ) -> Result<usize, Stop> {
        let mut at = self.space(start + 1);
        if self.byte(at) == b'}' {
            return Ok(at + 1);
        }
        let first_key = self.keys.len();
        // A small Bloom filter spares most objects the comparison of their keys.
        let (mut seen, mut suspect) = ([0_u64; 2], false);
        loop {
            if self.byte(at) != b'"' {
                return Err((Flaw::Syntax, at));
            }
            let (key_end, escaped) = self.string(at)?;
            let key = &self.text[at..key_end];
            let bare = &key[1..key.len() - 1];
            let print = if escaped { fingerprint(&unescaped(key)) } else { fingerprint(bare) };
            let bits = [1 << (print >> 58), 1 << (print >> 52 & 63)];
            suspect |= (seen[0] & bits[0] != 0) & (seen[1] & bits[1] != 0);
            seen = [seen[0] | bits[0], seen[1] | bits[1]];
            self.keys.push((print, key));

            let colon = if self.byte(key_end) == b':' { key_end } else { self.space(key_end) };
            let value = self.space(self.word(colon, b":")?);
            let end = self.value(value, depth)?;
            member(key, &self.text[value..end]);
            match self.after(end, b'}')? {
                Next::Item(next) => at = next,
                Next::End(_) if suspect && repeats(&mut self.keys[first_key..]) => {
                    return Err((Flaw::DuplicateKey, start));
                }
                Next::End(end) => {
                    self.keys.truncate(first_key);
                    return Ok(end);
                }
            }
        }
    }
}

enum Next {
    Item(usize),
    End(usize),
}

#[inline(always)]
fn fingerprint(key: &[u8]) -> u64 {
    let word = match (key.first_chunk(), key.last_chunk(), key) {
        (Some(head), Some(tail), _) => {
            u64::from(u32::from_le_bytes(*head)) << 32 | u64::from(u32::from_le_bytes(*tail))
        }
        (_, _, [first, .., last]) => u64::from(*first) << 8 | u64::from(*last),
        (_, _, rest) => rest.first().copied().map_or(0, u64::from),
    };
    let middle = key.get(key.len() / 2).copied().map_or(0, u64::from);
    (word ^ (middle << 8 | key.len() as u64) << 20).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The text of a quoted key, so that `"a"` and `"\u0061"` compare equal.
fn unescaped(key: &[u8]) -> Cow<'_, [u8]> {
    let bare = Cow::Borrowed(&key[1..key.len() - 1]);
    if !bare.contains(&b'\\') {
        return bare;
    }
    serde_json::from_slice::<String>(key).map_or(bare, |text| Cow::Owned(text.into_bytes()))
}

fn repeats(keys: &mut [(u64, &[u8])]) -> bool {
    let order = |a: &(u64, &[u8]), b: &(u64, &[u8])| {
        a.0.cmp(&b.0).then_with(|| unescaped(a.1).cmp(&unescaped(b.1)))
    };
    keys.sort_unstable_by(order);
    keys.windows(2).any(|pair| order(&pair[0], &pair[1]).is_eq())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn flaw(text: impl AsRef<[u8]>) -> Option<Flaw> {
        scan(text.as_ref(), |_, _| ()).err().map(|(flaw, _)| flaw)
    }

    #[test]
    fn a_repeated_key_is_found_at_any_depth_and_in_any_spelling() {
        let many: String = (0..500).map(|n| format!(r#""key{n}":0,"#)).collect();
        for text in [
            r#"{"a":1,"a":1}"#,
            r#"{"x":[{"y":{"a":1,"b":{"a":0},"a":2}}]}"#,
            r#"{"a":1,"\u0061":2}"#,
            r#"{"":1,"":2}"#,
            &format!(r#"{{{many}"key7":1}}"#),
        ] {
            assert_eq!(flaw(text), Some(Flaw::DuplicateKey), "{text}");
        }
        assert_eq!(flaw(format!(r#"{{{many}"a":{{"a":1}},"b":{{"a":NaN}}}}"#)), None);
    }

    #[test]
    fn depth_is_bounded() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert_eq!(flaw(nested(DEPTH_MAX)), None);
        assert_eq!(flaw(nested(DEPTH_MAX + 1)), Some(Flaw::TooDeep));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..crate::testing::seeded() })]

        #[test]
        fn syntax_agrees_with_serde_json(at in 0..96_usize, byte in "[ -~\t\n\u{1}]?", cut in 0..3_usize) {
            let mut text = String::from(
                r#"{"first": [1, -0.5e+3, true, null, {}], "second\n": {"t": "a long \u00e9 text\\"}, "z" :[ false ] }"#,
            );
            text.replace_range(at..at + cut, &byte);
            let valid = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            prop_assert_eq!(flaw(&text).is_none(), valid, "{}", text);
        }
    }
}
