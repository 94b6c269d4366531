//! What all of Inspect's JSON records have in common.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::format::SlotKey;

pub type Decoded<T> = serde_json::Result<T>;

/// Inspect writes `NaN` and `Infinity`, which are not JSON. They are rare, so they are looked for
/// only when decoding fails.
pub fn lenient<T>(bytes: &mut [u8], mut decode: impl FnMut(&[u8]) -> Decoded<T>) -> Decoded<T> {
    decode(bytes).or_else(|error| if blank_non_finite(bytes) { decode(bytes) } else { Err(error) })
}

/// Overwrites each `NaN` and `Infinity` with `[]`, which fits in its place and is never taken for a number.
fn blank_non_finite(bytes: &mut [u8]) -> bool {
    let (mut at, mut quoted, mut found) = (0, false, false);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'\\' if quoted => at += 1,
            b'"' => quoted = !quoted,
            b'N' | b'I' | b'-' if !quoted => {
                let words = ["NaN", "Infinity", "-Infinity"].map(str::as_bytes);
                if let Some(word) = words.iter().find(|word| bytes[at..].starts_with(word)) {
                    bytes[at..at + word.len()].fill(b' ');
                    bytes[at..at + 2].copy_from_slice(b"[]");
                    found = true;
                }
            }
            _ => (),
        }
        at += 1;
    }
    found
}

/// A member that other kinds of record, or other versions of Inspect, give another type.
/// Like any `Option`, it may also be absent.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub struct Loose<'a>(#[serde(borrow)] pub Option<&'a RawValue>);

impl Loose<'_> {
    pub fn get<T: DeserializeOwned>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }

    pub fn is(self, json: &str) -> bool {
        self.0.is_some_and(|raw| raw.get() == json)
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a sample id is not a whole number or text")]
pub enum SampleId {
    Number(i64),
    Large(u64),
    Text(String),
}

impl SampleId {
    pub fn text(self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Large(number) => number.to_string(),
            Self::Text(text) => text,
        }
    }

    pub fn key(self, epoch: u32) -> SlotKey {
        SlotKey::new([self.text(), epoch.to_string()])
    }
}

/// Usage by model.
#[derive(Default, Deserialize)]
pub struct UsageTotals(BTreeMap<String, Total>);

#[derive(Deserialize)]
struct Total {
    #[serde(default)]
    total_tokens: u64,
}

impl UsageTotals {
    pub fn tokens(&self) -> u64 {
        self.0.values().fold(0, |sum, total| sum.saturating_add(total.total_tokens))
    }
}
