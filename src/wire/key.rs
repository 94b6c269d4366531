//! The key by which a request finds a kept reply.
//!
//! It covers the upstream, the path and the JSON body. Headers, spacing and the order of an
//! object's members play no part. Text that changes from run to run is masked first. Keys are
//! stored and prompts are not, so what is hashed here can never change within one key version.

use std::borrow::Cow;

use regex::{NoExpand, Regex};
use serde_json::Value;

use crate::base::Digest;

/// Inspect AI's model grader puts a fresh code into each prompt, as in `[BEGIN SUBMISSION (3039f01d)]`.
const GRADER_MARKER: &str = r"\[BEGIN [A-Z ]+ (\([0-9a-f]{8}\))\]";

pub struct KeyMaker {
    grader_marker: Regex,
    /// Today's patterns, and then each narrower list that an earlier run kept its replies under.
    pattern_lists: Vec<Vec<Regex>>,
}

impl KeyMaker {
    /// Adding a pattern loses no reply, because a request is sought under the earlier lists too. A
    /// list with a pattern that has since been removed is left out: it may have masked too much.
    pub fn new<'a>(
        current: &'a [String],
        earlier: impl Iterator<Item = &'a [String]>,
    ) -> Result<Self, String> {
        let mut lists = vec![current];
        for list in earlier {
            if !lists.contains(&list) && list.iter().all(|pattern| current.contains(pattern)) {
                lists.push(list);
            }
        }
        let compile = |pattern: &str| {
            Regex::new(pattern).map_err(|error| {
                let cause =
                    error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                format!("replay.ignore has `{pattern}`, which is not a regular expression: {cause}")
            })
        };
        let compile_all = |list: &[String]| list.iter().map(|pattern| compile(pattern)).collect();
        Ok(Self {
            grader_marker: compile(GRADER_MARKER)?,
            pattern_lists: lists.into_iter().map(compile_all).collect::<Result<_, _>>()?,
        })
    }

    /// The first key is the one to keep a new reply under.
    pub fn keys(&self, upstream: &str, path: &str, body: &Value) -> Vec<Digest> {
        let key = |patterns: &Vec<Regex>| {
            let mut hasher = blake3::Hasher::new();
            // The model is hashed as it is, so that no pattern can make two models one.
            for text in [upstream, path, body["model"].as_str().unwrap_or_default()] {
                add(&mut hasher, b's', text.as_bytes());
            }
            self.add_value(&mut hasher, body, patterns);
            hasher.finalize().into()
        };
        self.pattern_lists.iter().map(key).collect()
    }

    fn add_value(&self, hasher: &mut blake3::Hasher, value: &Value, patterns: &[Regex]) {
        match value {
            Value::Null => add(hasher, b'0', &[]),
            Value::Bool(truth) => add(hasher, b'b', &[u8::from(*truth)]),
            Value::Number(number) => match number.as_i128() {
                Some(whole) => add(hasher, b'i', &whole.to_le_bytes()),
                None => add(hasher, b'f', &number.as_f64().unwrap_or_default().to_le_bytes()),
            },
            Value::String(text) => add(hasher, b's', self.masked(text, patterns).as_bytes()),
            Value::Array(items) => {
                add(hasher, b'[', &(items.len() as u64).to_le_bytes());
                items.iter().for_each(|item| self.add_value(hasher, item, patterns));
            }
            // The members come sorted by name.
            Value::Object(members) => {
                add(hasher, b'{', &(members.len() as u64).to_le_bytes());
                for (name, member) in members {
                    add(hasher, b's', name.as_bytes());
                    self.add_value(hasher, member, patterns);
                }
            }
        }
    }

    fn masked<'a>(&self, text: &'a str, patterns: &[Regex]) -> Cow<'a, str> {
        let mut masked = match self.grader_marker.captures(text) {
            Some(marker) => Cow::Owned(text.replace(&marker[1], "\0grader code\0")),
            None => Cow::Borrowed(text),
        };
        for pattern in patterns.iter().filter(|pattern| pattern.is_match(text)) {
            // The mask names its pattern, so that text which two patterns hid never looks alike.
            let mask = format!("\0{pattern}\0");
            masked = Cow::Owned(pattern.replace_all(&masked, NoExpand(&mask)).into_owned());
        }
        masked
    }
}

/// A kind and a length before each part keep different bodies from giving the same bytes.
fn add(hasher: &mut blake3::Hasher, kind: u8, bytes: &[u8]) {
    hasher.update(&[kind]).update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn keys(current: &[&str], earlier: &[&str], body: &Value) -> Vec<Digest> {
        let [current, earlier] =
            [current, earlier].map(|list| list.iter().map(|it| it.to_string()).collect::<Vec<_>>());
        KeyMaker::new(&current, [&earlier[..]].into_iter()).unwrap().keys("u", "/p", body)
    }

    fn key(patterns: &[&str], text: &str) -> Digest {
        keys(patterns, &[], &json!({ "model": "m", "input": [text] }))[0]
    }

    #[test]
    fn only_order_and_spacing_are_ignored() {
        let maker = KeyMaker::new(&[], [].into_iter()).unwrap();
        let key = |upstream, path, body| {
            maker.keys(upstream, path, &serde_json::from_str(body).unwrap())[0]
        };
        assert_eq!(
            key("u", "/p", r#"{"a":1,"b":"\u00e9"}"#),
            key("u", "/p", r#"{ "b": "é", "a": 1 }"#)
        );
        let bodies = [
            "1",
            "1.5",
            "\"1\"",
            "[1]",
            "[[],1]",
            "[[1]]",
            "null",
            "false",
            "{}",
            "[]",
            r#"["a","b"]"#,
            r#"["ab"]"#,
            r#"{"a":"b"}"#,
        ];
        let mut all: Vec<_> = bodies.map(|body| key("u", "/p", body)).into();
        all.extend([key("v", "/p", "1"), key("u", "/q", "1")]);
        assert_eq!(std::collections::BTreeSet::from_iter(&all).len(), all.len());
    }

    #[test]
    fn the_graders_code_is_masked_only_in_a_graders_prompt() {
        let graded = |code, answer| {
            key(&[], &format!("({code}) [BEGIN TASK ({code})] {answer} [END TASK ({code})]"))
        };
        assert_eq!(graded("3039f01d", "(aaaaaaaa)"), graded("00ff00ff", "(aaaaaaaa)"));
        assert_ne!(graded("3039f01d", "(aaaaaaaa)"), graded("3039f01d", "(bbbbbbbb)"));
        assert_ne!(key(&[], "commit (3039f01d)"), key(&[], "commit (00ff00ff)"));
    }

    #[test]
    fn a_pattern_masks_its_matches_and_never_the_model() {
        assert_eq!(key(&[r"\d+"], "at 12"), key(&[r"\d+"], "at 345"));
        assert_ne!(key(&[r"\d+"], "at 12"), key(&[r"\d+"], "on 12"));
        assert_ne!(key(&["a"], "a"), key(&["b"], "b"));
        let of_model = |model| keys(&[r"\d"], &[], &json!({ "model": model }));
        assert_ne!(of_model("gpt-4"), of_model("gpt-5"));
    }

    #[test]
    fn an_added_pattern_keeps_the_old_key_and_a_removed_one_loses_it() {
        let body = json!({ "model": "m", "input": ["at 12"] });
        assert!(keys(&[r"\d+"], &[], &body).contains(&key(&[], "at 12")));
        assert!(!keys(&[], &[r"\d+"], &body).contains(&key(&[r"\d+"], "at 12")));
    }
}
