//! One pass over a JSON document that checks its syntax, its depth and that no key repeats.
//!
//! A row is 64 KiB, of which the audit needs a dozen members. A general parser either builds the
//! rest, which is several times slower than hashing it, or skips it and misses duplicate keys.
//!
//! It is a recursive-descent scanner that builds nothing. Two things make it fast:
//! - Strings and digits are searched eight bytes at a time, with arithmetic on a `u64`.
//! - Objects come in few shapes. The keys of recent objects are remembered, and an object that
//!   repeats such a list byte for byte needs no key parsed, and cannot have a duplicate.

use std::borrow::Cow;

pub const DEPTH_MAX: usize = 100;
/// One in each of eight bytes.
const ONES: u64 = u64::MAX / 255;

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
    let mut scanner = Scanner { text, shapes: Default::default(), allows_repeats: false };
    let start = scanner.space(0);
    let end = match text.get(start) {
        Some(b'{') => scanner.object(start, 1, |key, value| member(&unescaped(key), value))?,
        _ => scanner.value(start, 0)?,
    };
    let end = scanner.space(end);
    if end == text.len() { Ok(()) } else { Err((Flaw::Syntax, end)) }
}

/// Whether the text nests past [`DEPTH_MAX`], for callers that leave the rest to another parser.
pub fn is_too_deep(text: &[u8]) -> bool {
    let has_enough_brackets = memchr::memchr2_iter(b'{', b'[', text).nth(DEPTH_MAX).is_some();
    let mut scanner = Scanner { text, shapes: Default::default(), allows_repeats: true };
    has_enough_brackets && matches!(scanner.value(0, 0), Err((Flaw::TooDeep, _)))
}

struct Scanner<'a> {
    text: &'a [u8],
    allows_repeats: bool,
    /// The keys of recent objects, each list known to have no repeats. A large document has few
    /// shapes of object, and one that follows a known list needs no key read or compared.
    shapes: [Vec<Key<'a>>; 16],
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
        if self.byte(at) == b' ' {
            at += 1;
        }
        while self.byte(at) <= b' ' && matches!(self.byte(at), b' ' | b'\n' | b'\r' | b'\t') {
            at += 1;
        }
        at
    }

    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Result<usize, Stop> {
        // The two commonest values come before the jump table, which predicts badly.
        let first = self.byte(at);
        if first == b'"' {
            return self.string(at).map(|(end, _)| end);
        }
        if first.is_ascii_digit() {
            return self.number(at);
        }
        match first {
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
            b' ' | b'\n' | b'\r' | b'\t' => self.spaced_value(at, depth),
            _ => Err((Flaw::Syntax, at)),
        }
    }

    /// A known key may be followed by more space than it was before.
    #[cold]
    fn spaced_value(&mut self, at: usize, depth: usize) -> Result<usize, Stop> {
        self.value(self.space(at), depth)
    }

    #[inline(always)]
    fn word(&self, at: usize, word: &[u8]) -> Result<usize, Stop> {
        let end = at + word.len();
        if self.text.get(at..end) == Some(word) { Ok(end) } else { Err((Flaw::Syntax, at)) }
    }

    #[inline(always)]
    fn digits(&self, start: usize) -> Result<usize, Stop> {
        let mut at = start;
        // Eight at a time, since a loop over digits mispredicts its end.
        while let Some(word) = self.eight(at) {
            let values = word ^ (ONES * 0x30);
            let others = (values.wrapping_add(ONES * 0x76) | values) & (ONES << 7);
            if others != 0 {
                at += others.trailing_zeros() as usize / 8;
                return if at > start { Ok(at) } else { Err((Flaw::Syntax, at)) };
            }
            at += 8;
        }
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
        let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
        while let Some(word) = self.eight(at) {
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
        if let Some([b',', b' ', b'!'..=u8::MAX]) = self.text.get(end..end + 3) {
            return Ok(Next::Item(end + 2));
        }
        let at = if self.byte(end) > b' ' { end } else { self.space(end) };
        match self.byte(at) {
            b',' => Ok(Next::Item(self.space(at + 1))),
            byte if byte == closing => Ok(Next::End(at + 1)),
            _ => Err((Flaw::Syntax, at)),
        }
    }

    /// Reads a key that was not the expected one.
    #[inline(never)]
    fn key(&self, start: usize) -> Result<Key<'a>, Stop> {
        if self.byte(start) != b'"' {
            return Err((Flaw::Syntax, start));
        }
        let (end, escaped) = self.string(start)?;
        let (quoted, value) =
            (&self.text[start..end], self.space(self.word(self.space(end), b":")?));
        let print = if escaped {
            fingerprint(&unescaped(quoted))
        } else {
            fingerprint(&quoted[1..quoted.len() - 1])
        };
        let lead = &self.text[start..value];
        let mask = u128::MAX >> (8 * 16_usize.saturating_sub(lead.len()));
        Ok(Key { quoted, lead, mask, first_bytes: self.sixteen(start) & mask, print })
    }

    #[inline(always)]
    fn eight(&self, at: usize) -> Option<u64> {
        self.text.get(at..at + 8)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
    }

    #[inline(always)]
    fn sixteen(&self, at: usize) -> u128 {
        self.text
            .get(at..at + 16)
            .and_then(<[u8]>::first_chunk)
            .map_or(0, |bytes| u128::from_le_bytes(*bytes))
    }

    #[inline(always)]
    fn has(&self, at: usize, key: &Key) -> bool {
        // Zeros mean that the text ends too soon to be compared in this way.
        (self.sixteen(at) & key.mask == key.first_bytes)
            && key.first_bytes != 0
            && (key.lead.len() <= 16 || self.text[at..].starts_with(key.lead))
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
        // The first four bytes, hashed, pick one of the sixteen remembered shapes.
        let slot = (self.sixteen(at) as u32).wrapping_mul(0x9e37_79b9) as usize >> 28;
        let (mut shape, mut count, mut known) = (std::mem::take(&mut self.shapes[slot]), 0, true);
        loop {
            if !shape.get(count).is_some_and(|key| self.has(at, key)) {
                shape.truncate(count);
                shape.reserve(8);
                shape.push(self.key(at)?);
                known = false;
            }
            let key = &shape[count];
            let value = at + key.lead.len();
            let end = self.value(value, depth)?;
            member(key.quoted, &self.text[value..end]);
            count += 1;
            match self.after(end, b'}')? {
                Next::Item(next) => at = next,
                Next::End(_) if !known && !self.allows_repeats && repeats(&shape) => {
                    return Err((Flaw::DuplicateKey, start));
                }
                Next::End(end) => {
                    self.shapes[slot] = shape;
                    return Ok(end);
                }
            }
        }
    }
}

/// A key, and all from its opening quote up to its value.
struct Key<'a> {
    quoted: &'a [u8],
    lead: &'a [u8],
    /// Picks the first bytes of `lead` out of sixteen.
    mask: u128,
    first_bytes: u128,
    print: u64,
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

#[inline(never)]
fn repeats(keys: &[Key]) -> bool {
    // A small Bloom filter spares most objects the comparison of their keys.
    let (mut seen, mut suspect) = ([0_u128; 2], false);
    for key in keys {
        let bits = [1 << (key.print >> 57), 1 << (key.print >> 50 & 127)];
        suspect |= (seen[0] & bits[0] != 0) & (seen[1] & bits[1] != 0);
        seen = [seen[0] | bits[0], seen[1] | bits[1]];
    }
    if !suspect {
        return false;
    }
    let order = |a: &&Key, b: &&Key| {
        a.print.cmp(&b.print).then_with(|| unescaped(a.quoted).cmp(&unescaped(b.quoted)))
    };
    let mut keys: Vec<_> = keys.iter().collect();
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
            r#"[{"a":1,"b":2,"c":3},{"a":1,"b":2},{"a":1,"b":2,"a":3},"and enough after it"]"#,
            r#"[{"one_long_shared_prefix_1":1,"one_long_shared_prefix_2":2},{"one_long_shared_prefix_1":1,"one_long_shared_prefix_1":2}]"#,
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
        assert!(is_too_deep(format!(r#"[{{"a": 1, "a": 2}}, {}]"#, nested(DEPTH_MAX)).as_bytes()));
        assert!(!is_too_deep(format!(r#"{{"text": "\"{}"}}"#, "[".repeat(500)).as_bytes()));
    }

    /// Few keys, in several spellings and with shared starts, so that shapes and keys recur.
    const KEYS: [&str; 9] = [
        "a",
        r"\u0061",
        "b",
        "",
        "é",
        r"\u00e9",
        r#"\""#,
        "one_long_shared_prefix_1",
        "one_long_shared_prefix_2",
    ];

    fn document() -> impl Strategy<Value = String> {
        let scalar = r#"true|false|null|-?(0|[1-9][0-9]{0,11})(\.[0-9]{1,9})?([eE][+-]?[0-9])?|"([a-z é{\[,:]|\\[nt"\\/]|\\u00[0-9a-f]{2}){0,20}""#;
        let gap = || prop::sample::select(&["", "", " ", " ", "\n\t "][..]);
        scalar.prop_recursive(5, 60, 5, move |value| {
            let member = (prop::sample::select(&KEYS[..]), gap(), value.clone())
                .prop_map(|(key, gap, value)| format!(r#""{key}":{gap}{value}"#));
            let members = (prop::collection::vec(member, 0..4), gap())
                .prop_map(|(members, gap)| format!("{{{}}}", members.join(&format!(",{gap}"))));
            let items = (prop::collection::vec(value, 0..5), gap())
                .prop_map(|(items, gap)| format!("[{gap}{}]", items.join(&format!("{gap},"))));
            prop_oneof![members, items]
        })
    }

    /// The members of all objects in a value. A map keeps one member for each distinct key.
    fn distinct_members(value: &serde_json::Value) -> usize {
        match value {
            serde_json::Value::Array(items) => items.iter().map(distinct_members).sum(),
            serde_json::Value::Object(map) => map.values().map(|it| 1 + distinct_members(it)).sum(),
            _ => 0,
        }
    }

    /// The members as they were written: one for each colon outside a string.
    fn written_members(text: &str) -> usize {
        let unescaped = text.replace(r"\\", "").replace(r#"\""#, "");
        unescaped.split('"').step_by(2).map(|outside| outside.matches(':').count()).sum()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..crate::testing::seeded() })]

        #[test]
        fn repeated_keys_are_those_that_serde_json_merges(text in document()) {
            let merged = distinct_members(&serde_json::from_str(&text).unwrap()) < written_members(&text);
            prop_assert_eq!(flaw(&text), merged.then_some(Flaw::DuplicateKey), "{}", text);
        }

        #[test]
        fn syntax_agrees_with_serde_json(text in document(), at: prop::sample::Index, put in "[ -~\t\n\u{1}]?", cut in 0..3_usize) {
            let mut bytes = text.into_bytes();
            let start = at.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + cut), put.bytes());
            let valid = serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok();
            // A repeated key ends the scan, so what follows it is not judged.
            let found = flaw(&bytes);
            prop_assert!(found == Some(Flaw::DuplicateKey) || found.is_none() == valid, "{}", bytes.escape_ascii());
        }
    }
}
