//! A JSON log: one object, whose `samples` can be gigabytes long.
//!
//! A JSON library would hold all of it, reject Inspect's bare `NaN`, and give nothing for a file that
//! is cut short. So the text is split here, by following its brackets and quotes, into each sample
//! and everything else. The pieces are then decoded like the members of an `.eval` log.

use std::io::BufRead;

use anyhow::Result;

use super::zip::{End, MEMBER_BYTES_MAX};
use crate::base::unable;

const BOM: &[u8] = b"\xef\xbb\xbf";

/// Whether a file that starts with these bytes is a JSON log, rather than any other JSON.
pub fn starts_like_one(start: &[u8]) -> bool {
    let start = start.strip_prefix(BOM).unwrap_or(start);
    let dense: String = String::from_utf8_lossy(start).split_ascii_whitespace().collect();
    let first_key = dense.strip_prefix("{\"").and_then(|rest| rest.split('"').next());
    matches!(first_key, Some("version" | "status" | "eval" | "error"))
        && dense.contains("\"eval\":{")
}

#[derive(Default)]
struct Splitter {
    /// The log so far, with no samples in its list.
    header: Vec<u8>,
    /// The sample that is being read.
    sample: Vec<u8>,
    in_samples: bool,
    /// How many brackets are open.
    depth: usize,
    quoted: bool,
    escaped: bool,
}

impl Splitter {
    /// The depth between two samples: inside the log, and inside its list.
    const LIST_DEPTH: usize = 2;

    /// Takes in the start of `bytes`, and returns how much that was.
    fn take(&mut self, bytes: &[u8], on_sample: &mut impl FnMut(&mut [u8])) -> usize {
        let in_sample = self.in_samples && self.depth > Self::LIST_DEPTH;
        let piece = if in_sample { &mut self.sample } else { &mut self.header };
        if self.quoted && !self.escaped {
            let plain = memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len());
            if plain > 0 {
                piece.extend_from_slice(&bytes[..plain]);
                return plain;
            }
        }
        let Some(&byte) = bytes.first() else { return 0 };
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' => self.escaped = self.quoted,
            b'"' => self.quoted = !self.quoted,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => (),
        }
        if !self.in_samples {
            self.in_samples =
                byte == b'[' && self.depth == Self::LIST_DEPTH && self.key_is_samples();
            self.header.push(byte);
        } else if in_sample || self.depth > Self::LIST_DEPTH {
            self.sample.push(byte);
            if self.depth == Self::LIST_DEPTH {
                on_sample(&mut self.sample);
                self.sample.clear();
            }
        } else if self.depth < Self::LIST_DEPTH {
            self.in_samples = false;
            self.header.push(byte);
        }
        1
    }

    fn key_is_samples(&self) -> bool {
        let before_colon = self.header.trim_ascii_end().strip_suffix(b":");
        before_colon.is_some_and(|text| text.trim_ascii_end().ends_with(b"\"samples\""))
    }
}

/// Calls `on_sample` with the text of each whole sample, and returns the rest of the log.
pub fn read(
    mut input: impl BufRead,
    mut on_sample: impl FnMut(&mut [u8]),
) -> Result<(Vec<u8>, End)> {
    if input.fill_buf()?.starts_with(BOM) {
        input.consume(BOM.len());
    }
    let mut splitter = Splitter::default();
    loop {
        let mut bytes = input.fill_buf()?;
        let length = bytes.len();
        if length == 0 {
            break;
        }
        while !bytes.is_empty() {
            bytes = &bytes[splitter.take(bytes, &mut on_sample)..];
        }
        input.consume(length);
        if splitter.header.len().max(splitter.sample.len()) as u64 >= MEMBER_BYTES_MAX {
            let hint = format!("each must be under {} MiB", MEMBER_BYTES_MAX >> 20);
            return Err(unable("one sample, or the rest of the log, is too large", hint));
        }
    }
    if !splitter.in_samples {
        return Ok((splitter.header, End::Whole));
    }
    splitter.header.extend(b"]}");
    Ok((splitter.header, End::Cut))
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use serde_json::{Value, json};

    use super::*;

    fn split(text: &[u8], capacity: usize) -> (Value, Vec<Value>, End) {
        let mut samples = Vec::new();
        let on_sample = |bytes: &mut [u8]| samples.push(serde_json::from_slice(bytes).unwrap());
        let (header, end) = read(BufReader::with_capacity(capacity, text), on_sample).unwrap();
        (serde_json::from_slice(&header).unwrap(), samples, end)
    }

    #[test]
    fn the_pieces_are_those_of_a_whole_parse_wherever_the_file_is_cut() {
        let samples = [json!({"a": "]}\"\\", "samples": [{}]}), json!({"b": [[], {"c": "["}]})];
        let log = |samples: &[Value]| json!({"eval": {"samples": [1]}, "note": "\"samples\":[", "samples": samples});
        for text in [log(&samples).to_string(), format!("{:#}", log(&samples))] {
            for capacity in [3, 7, 4096] {
                assert_eq!(
                    split(text.as_bytes(), capacity),
                    (log(&[]), samples.to_vec(), End::Whole)
                );
            }
            for length in text.find("\"a\"").unwrap()..text.rfind(']').unwrap() {
                let (header, intact, end) = split(&text.as_bytes()[..length], 16);
                assert!(header == log(&[]) && samples.starts_with(&intact) && end == End::Cut);
            }
        }
    }

    #[test]
    fn other_json_files_of_a_log_folder_are_not_logs() {
        assert!(starts_like_one("\u{feff}{\r\n \"version\": 2,\r\n \"eval\": {".as_bytes()));
        assert!(!starts_like_one(br#"{"a.eval": {"version": 2, "eval": {"#));
        assert!(!starts_like_one(br#"{"version": 1, "scenarios": ["eval"]}"#));
    }
}
