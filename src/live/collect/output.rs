//! Makes a row's `output` from what a worker printed.

use std::borrow::Cow;
use std::num::NonZeroU32;

use serde::Serialize;
use serde_json::value::RawValue;

use super::attempt::RunningAttempt;
use super::codes;
use crate::base::Finding;
use crate::format::{Row, RowFile};

#[derive(Serialize)]
struct Measurement<T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    replayed_answers: Option<NonZeroU32>,
    output: T,
}

fn encode(evidence: &RowFile, attempt: &RunningAttempt, output: impl Serialize) -> Vec<u8> {
    let replayed_answers = NonZeroU32::new(attempt.replayed_answers);
    evidence.encode(&Measurement { replayed_answers, output })
}

/// The output is the worker's JSON, digit for digit, or else its text. The finding says if that
/// is probably not what the worker meant.
pub fn row(
    evidence: &RowFile,
    attempt: &RunningAttempt,
    printed: &[u8],
) -> (Vec<u8>, Option<Finding>) {
    let text = String::from_utf8_lossy(printed);
    let replaced = matches!(text, Cow::Owned(_))
        .then(|| codes::OUTPUT_NOT_UTF8.says("a worker printed bytes that are not UTF-8"));
    let why_not_json = match serde_json::from_str::<&RawValue>(&text) {
        Ok(output) => {
            let row = encode(evidence, attempt, output);
            match Row::decode(&row) {
                Ok(_) => return (row, replaced),
                Err(_) => Some("it repeats a key, or is nested too deeply"),
            }
        }
        Err(_) => near_miss(text.trim()),
    };
    let as_text = why_not_json.map(|why| {
        codes::OUTPUT_NOT_JSON.says(format!("a worker's output was kept as text, because {why}"))
    });
    (encode(evidence, attempt, text.trim_end_matches(['\n', '\r'])), replaced.or(as_text))
}

/// Why text that is not JSON looks as if it was meant to be.
fn near_miss(text: &str) -> Option<&'static str> {
    let opens = |text: &str| text.starts_with(['{', '[']);
    let is_json = |text: &str| opens(text) && serde_json::from_str::<&RawValue>(text).is_ok();
    if opens(text) && is_json(&text.replace("NaN", "0").replace("Infinity", "0")) {
        Some("JSON has no NaN or Infinity")
    } else if text.lines().any(is_json) || (text.ends_with('}') && text.lines().any(opens)) {
        Some(if text.contains('\n') {
            "it is not one JSON value; other lines stand before or after it"
        } else {
            "it is not valid JSON"
        })
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_that_was_meant_as_json_is_a_near_miss() {
        for meant in [
            "{\"a\": NaN}",
            "[-Infinity]",
            "loading\n{\"a\": 1}",
            "[1]\ndone",
            "[info] x\n{\n\"a\": 1\n}",
            "{'a': 1}",
        ] {
            assert!(near_miss(meant).is_some(), "{meant}");
        }
        for prose in ["", "The answer is 4.", "[citation needed] it is", "Infinity", "one\ntwo"] {
            assert_eq!(near_miss(prose), None, "{prose}");
        }
    }
}
