//! Catches the slips in what a person typed for a recovery, before that is on record for good. It is pure.
//!
//! An owner's file and an assessment may have keys of their own, which nothing checks. So a misspelt key would
//! switch its check off, while its author believes that the check was made.

use serde_json::{Map, Value};

use super::assessment::members;
use super::request::RecoveryRequest;
use crate::base::{Finding, codes, json};
use crate::format::{Assessment, is_placeholder};

const OWNER_KEYS: [&str; 4] =
    ["exact_owner_instruction", "new_allocation_usd", "resend", "resend_all"];
/// A key this few edits from a known one was meant to be that one.
const EDITS_MAX: usize = 2;
/// Further keys are only counted.
const KEYS_LISTED_MAX: usize = 20;

/// The errors refuse the recovery. The notes list what was not checked.
pub fn slips(request: &RecoveryRequest) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(owner) = &request.owner {
        let words = &owner.record.exact_owner_instruction;
        if is_placeholder(words) {
            let message = format!("the owner's words are {words:?}, which is only a placeholder");
            findings.push(codes::DECISION_INVALID.says(message).hint(
                "say in your own words what you have decided; they go on record for an auditor",
            ));
        }
        findings.extend(of_keys("the owner's file", &keys_of(&owner.bytes), &OWNER_KEYS));
    }
    if let Some(assessment) = &request.assessment {
        let keys = keys_of(&assessment.bytes);
        let mut known: Vec<_> = members(&Assessment::default()).map(|(key, _)| key).into();
        known.push("other_incomplete_reader");
        findings.extend(of_keys("the assessment", &keys, &known));

        findings.extend(dotted_keys(&assessment.bytes, &known));

        let is_owners_file = keys.iter().any(|key| key == OWNER_KEYS[0]);
        let has_known_key = keys.iter().any(|key| known.contains(&key.as_str()));
        if is_owners_file || !(has_known_key || keys.is_empty()) {
            let message = "--assessment names a file that is no assessment, so no claim of yours would be checked";
            findings.push(codes::ASSESSMENT_REFUSED.says(message).hint(
                "`attestor assess` prints a draft with the right keys; an owner's file goes with --owner",
            ));
        }
    }
    findings
}

/// The keys of a file that has been decoded once already. Those of the one nested claim follow it after a dot.
fn keys_of(bytes: &[u8]) -> Vec<String> {
    let members: Map<String, Value> = json::decode_saved(bytes).unwrap_or_default();
    let mut keys: Vec<_> = members.keys().cloned().collect();
    if let Some(Value::Object(reader)) = members.get("other_incomplete_reader") {
        keys.extend(reader.keys().map(|key| format!("other_incomplete_reader.{key}")));
    }
    keys
}

/// Messages name a nested key with a dot, and a file that does the same would not be read as meant.
fn dotted_keys(bytes: &[u8], known: &[&str]) -> Vec<Finding> {
    let members: Map<String, Value> = json::decode_saved(bytes).unwrap_or_default();
    let dotted = members.keys().filter(|key| known.contains(&key.as_str()));
    let misspelt = |(outer, inner)| {
        codes::KEY_MISSPELT.says(format!(
            "the assessment has the key `{outer}.{inner}`, which would not be checked; write it as \"{outer}\": {{\"{inner}\": ...}}"
        ))
    };
    dotted.filter_map(|key| key.split_once('.')).map(misspelt).collect()
}

fn of_keys(file: &str, keys: &[String], known: &[&str]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut unchecked = Vec::new();
    for key in keys.iter().filter(|key| !known.contains(&key.as_str())) {
        match meant_key(key, known) {
            Some(meant) => findings.push(codes::KEY_MISSPELT.says(format!(
                "{file} has the key `{key}`, which would not be checked; the known key is `{meant}`"
            ))),
            None => unchecked.push(format!("`{key}`")),
        }
    }
    if !unchecked.is_empty() {
        let more = unchecked.len().saturating_sub(KEYS_LISTED_MAX);
        unchecked.truncate(KEYS_LISTED_MAX);
        if more > 0 {
            unchecked.push(format!("and {more} more"));
        }
        let message = format!("in {file}, nothing checks {}", unchecked.join(", "));
        findings.push(codes::KEYS_UNCHECKED.says(message));
    }
    findings
}

/// The known key that this one is nearest to, if it is near. A key at the wrong depth counts as near too.
fn meant_key<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let plain = |key: &str| {
        let last_part = key.rsplit('.').next().unwrap_or(key);
        last_part.to_lowercase().replace(['-', '_', ' '], "")
    };
    let key = plain(key);
    let near = known.iter().filter_map(|known_key| {
        let candidate = plain(known_key);
        // The distance is slow to work out for a very long key, which cannot be near anyway.
        let may_be_near = key.len() <= candidate.len() + 4 * EDITS_MAX;
        let edits = may_be_near.then(|| strsim::osa_distance(&key, &candidate))?;
        (edits <= EDITS_MAX).then_some((edits, *known_key))
    });
    near.min().map(|(_, known_key)| known_key)
}

/// Whether a supplied file has its amount as a number, which the reference collector does not take for `"0"`.
pub fn has_unquoted_amount(bytes: &[u8]) -> bool {
    json::decode_saved::<Value>(bytes).is_ok_and(|file| file["new_allocation_usd"].is_number())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_meant_as_a_known_one_within_two_edits_whatever_its_case_and_dashes() {
        for (key, meant) in [
            ("resend-all", Some("resend_all")),
            ("ResendAll", Some("resend_all")),
            ("resends", Some("resend")),
            ("rseend", Some("resend")),
            ("new_alocation_us", Some("new_allocation_usd")),
            ("reason", None),
            ("ticket", None),
            ("", None),
        ] {
            assert_eq!(meant_key(key, &OWNER_KEYS), meant, "{key}");
        }
        let nested = ["other_incomplete_reader.model_call_count"];
        assert_eq!(meant_key("model_call_count", &nested), Some(nested[0]));
    }
}
