//! The key by which a request finds a kept reply.
//!
//! Keys are stored and prompts are not, so what is hashed here can never change within one version.
//! Version 2 covers the upstream, the path and query, the headers that change an answer, and the JSON
//! body. Spacing and the order of members play no part, except among a schema's properties, which a model
//! fills in in order. Text that changes from run to run is masked first. Version 1, under which release
//! 0.2.0 kept its replies, covers only the upstream, the path and the whole body.

use std::borrow::Cow;
use std::collections::BTreeMap;

use http::HeaderMap;
use regex::{NoExpand, Regex};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::credentials::{is_credential, parameters};
use super::form;
use super::request::ProviderRequest;
use crate::base::Digest;
use crate::format::{ReplayTerms, ReplyKeyVersion, RequestOutline};

/// Inspect AI's model grader puts a fresh code into each prompt, as in `[BEGIN SUBMISSION (3039f01d)]`.
const GRADER_MARKER: &str = r"\[BEGIN [A-Z ]+ (\([0-9a-f]{8}\))\]";
/// Members of a body that say who is asking, and change no answer.
const IGNORED_MEMBERS: [&str; 6] =
    ["api_key", "metadata", "prompt_cache_key", "safety_identifier", "session_id", "user"];
/// Parts of the names of the headers that change an answer.
const HEADER_WORDS: [&str; 9] = [
    "anthropic-beta",
    "anthropic-version",
    "deployment",
    "model",
    "openai-beta",
    "provider",
    "x-amzn-bedrock-",
    "x-portkey-",
    "x-vertex-ai-",
];
const OUTLINE_MEMBERS_MAX: usize = 40;

/// An origin and a path, as a digest that can be taken further. So a base URL can be stored
/// without its text, and a request has one key however its client reached the gateway.
#[derive(Clone, Copy, Default)]
pub struct AddressDigest(pub Digest);

impl AddressDigest {
    /// `origin` is a scheme, a host, and a port unless that is the scheme's own.
    pub fn of(origin: &str) -> Self {
        Self(blake3::hash(origin.as_bytes()).into())
    }

    pub fn join(self, path: &str) -> Self {
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        // A Google Cloud project comes with the credentials, and changes no answer.
        let before = [""].into_iter().chain(segments.clone());
        let counted = before
            .zip(segments)
            .filter(|(before, _)| !(*before == "projects" && path.contains("/locations/")));
        counted.fold(self, |digest, (_, segment)| digest.then(b'/', segment))
    }

    /// Credentials, and the order of parameters, play no part.
    pub fn with_query(self, query: &str) -> Self {
        let mut pairs: Vec<_> =
            parameters(query).filter(|(name, _)| !is_credential(name)).collect();
        pairs.sort_by_key(|(name, _)| *name);
        pairs
            .into_iter()
            .fold(self, |digest, (name, value)| digest.then(b'&', name).then(b'=', value))
    }

    fn then(self, kind: u8, text: &str) -> Self {
        let mut hasher = blake3::Hasher::new();
        add(hasher.update(self.0.as_bytes()), kind, text.as_bytes());
        Self(hasher.finalize().into())
    }
}

/// All that a request's key covers beside its body.
pub struct RequestAddress<'a> {
    /// With the query.
    pub digest: AddressDigest,
    pub headers: &'a HeaderMap,
    /// For version 1: the name of the upstream, and the path under it.
    pub upstream_and_path: Option<(&'a str, &'a str)>,
}

/// One way in which some run made its keys.
struct Recipe {
    version: ReplyKeyVersion,
    patterns: Vec<Regex>,
    headers: Vec<String>,
}

pub struct KeyMaker {
    grader_marker: Regex,
    /// Today's first.
    recipes: Vec<Recipe>,
}

impl KeyMaker {
    /// Adding a pattern loses no reply, because a request is sought under earlier terms too. Terms with a
    /// pattern that has since been removed, or without a header that has since been added, are left out:
    /// they may have made different requests look alike.
    pub fn new<'a>(
        current: &'a ReplayTerms,
        earlier: impl Iterator<Item = &'a ReplayTerms>,
    ) -> Result<Self, String> {
        let mut all = vec![(ReplyKeyVersion::V2, &current.ignore, &current.headers)];
        for terms in earlier {
            let is_as_strict = terms.ignore.iter().all(|it| current.ignore.contains(it))
                && current.headers.iter().all(|it| terms.headers.contains(it));
            let recipe = (terms.keys, &terms.ignore, &terms.headers);
            if is_as_strict && !all.contains(&recipe) {
                all.push(recipe);
            }
        }
        let compile = |pattern: &str| {
            Regex::new(pattern).map_err(|error| {
                let cause =
                    error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
                format!("replay.ignore has `{pattern}`, which is not a regular expression: {cause}")
            })
        };
        let recipes = all.into_iter().map(|(version, patterns, headers)| {
            let patterns = patterns.iter().map(|it| compile(it)).collect::<Result<_, _>>()?;
            Ok(Recipe { version, patterns, headers: headers.clone() })
        });
        Ok(Self {
            grader_marker: compile(GRADER_MARKER)?,
            recipes: recipes.collect::<Result<_, String>>()?,
        })
    }

    /// The first key is the one to keep a new reply under.
    pub fn keys(&self, address: &RequestAddress, request: &ProviderRequest) -> Vec<Digest> {
        let key = |recipe: &Recipe| {
            let mut hasher = blake3::Hasher::new();
            // The model is hashed as it is, so that no pattern can make two models one.
            let model = request.value["model"].as_str().unwrap_or_default();
            match recipe.version {
                ReplyKeyVersion::V1 => {
                    let (upstream, path) = address.upstream_and_path?;
                    for text in [upstream, path, model] {
                        add(&mut hasher, b's', text.as_bytes());
                    }
                    self.add_value(&mut hasher, &request.value_as_first_read(), &recipe.patterns);
                }
                ReplyKeyVersion::V2 => {
                    add(&mut hasher, b'2', address.digest.0.as_bytes());
                    add(&mut hasher, b's', model.as_bytes());
                    add_headers(&mut hasher, address.headers, &recipe.headers);
                    for (name, member) in members(&request.value) {
                        add(&mut hasher, b'm', name.as_bytes());
                        self.add_value(&mut hasher, member, &recipe.patterns);
                    }
                    add_property_order(&mut hasher, &request.strict.0);
                }
            }
            Some(hasher.finalize().into())
        };
        self.recipes.iter().filter_map(key).collect()
    }

    /// It goes into the members of a list's objects, and no deeper: below that, names may be content.
    pub fn outline(&self, request: &ProviderRequest) -> RequestOutline {
        let mut hashers = BTreeMap::<String, blake3::Hasher>::new();
        let is_word = |name: &str| {
            name.len() <= 32 && name.bytes().all(|it| it.is_ascii_alphabetic() || it == b'_')
        };
        let mut note = |path: String, value| {
            self.add_value(hashers.entry(path).or_default(), value, &self.recipes[0].patterns)
        };
        for (name, member) in members(&request.value).filter(|(name, _)| is_word(name)) {
            match member.as_array().filter(|items| items.iter().all(Value::is_object)) {
                Some(items) => {
                    let inner = items.iter().filter_map(Value::as_object).flatten();
                    inner
                        .filter(|(key, _)| is_word(key))
                        .for_each(|(key, it)| note(format!("{name}[].{key}"), it));
                }
                None => note(name.clone(), member),
            }
        }
        let short = |hasher: blake3::Hasher| {
            hasher.finalize().as_bytes().first_chunk().map_or(0, |it| u32::from_le_bytes(*it))
        };
        hashers.into_iter().take(OUTLINE_MEMBERS_MAX).map(|(path, it)| (path, short(it))).collect()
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

/// The key of a free request, such as an upload. A client makes up a form's boundary each time, and may name a
/// temporary file, so those play no part.
pub fn free_request_key(address: AddressDigest, content_type: &str, body: &[u8]) -> Digest {
    let mut hasher = blake3::Hasher::new();
    add(&mut hasher, b'u', address.0.as_bytes());
    let Some(boundary) = form::delimiter(content_type) else {
        return hasher.update(body).finalize().into();
    };
    let mut start = 0;
    for end in memchr::memmem::find_iter(body, &boundary) {
        let part = &body[start..end];
        let content = memchr::memmem::find(part, b"\r\n\r\n").map_or(part, |at| &part[at..]);
        add(&mut hasher, b'p', content);
        start = end + boundary.len();
    }
    hasher.update(&body[start..]).finalize().into()
}

/// A kind and a length before each part keep different bodies from giving the same bytes.
fn add(hasher: &mut blake3::Hasher, kind: u8, bytes: &[u8]) {
    hasher.update(&[kind]).update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
}

fn members(body: &Value) -> impl Iterator<Item = (&String, &Value)> {
    body.as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !IGNORED_MEMBERS.contains(&name.as_str()))
}

fn add_headers(hasher: &mut blake3::Hasher, headers: &HeaderMap, further: &[String]) {
    let counts = |name: &str| {
        let is_usual =
            HEADER_WORDS.iter().any(|word| name.contains(word)) && !name.ends_with("trace-id");
        (is_usual && !is_credential(name)) || further.iter().any(|it| it == name)
    };
    let mut counted: Vec<_> = headers.iter().filter(|(name, _)| counts(name.as_str())).collect();
    counted.sort_by_key(|(name, _)| name.as_str());
    for (name, value) in counted {
        add(hasher, b'h', name.as_ref());
        add(hasher, b'=', value.as_bytes());
    }
}

/// `Value` sorts an object's members, so their order takes a second reading of the text.
fn add_property_order(hasher: &mut blake3::Hasher, text: &[u8]) {
    if memchr::memmem::find(text, b"\"properties\"").is_some()
        && let Ok(Shape(mut members)) = serde_json::from_slice(text)
    {
        members.retain(|(name, _)| !IGNORED_MEMBERS.contains(&name.as_str()));
        Shape(members).add_to(hasher, false);
    }
}

/// A value's members in the order of the text. A list's have no names, and other values have none.
struct Shape(Vec<(String, Shape)>);

impl Shape {
    fn add_to(mut self, hasher: &mut blake3::Hasher, is_ordered: bool) {
        if is_ordered {
            self.0.iter().for_each(|(name, _)| add(hasher, b'p', name.as_bytes()));
        }
        self.0.sort_by(|(a, _), (b, _)| a.cmp(b));
        for (name, inner) in self.0 {
            inner.add_to(hasher, name == "properties");
        }
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self(Vec::new()))
    }
}

macro_rules! no_members {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Shape {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    no_members!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Self>()? {
            self.0.extend((!item.0.is_empty()).then_some((String::new(), item)));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some(member) = members.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::wire::chat::OpenAiText;

    fn terms(patterns: &[&str]) -> ReplayTerms {
        let ignore = patterns.iter().map(|it| it.to_string()).collect();
        ReplayTerms { ignore, headers: vec!["x-team".into()], ..ReplayTerms::default() }
    }

    fn parsed(members: &str) -> ProviderRequest {
        let body = format!("{{{members}}}").into();
        ProviderRequest::parse(&OpenAiText::Chat, &HeaderMap::new(), body, Some("m")).unwrap()
    }

    /// `target` is a path and query, and `header` is one `name: value`.
    fn keys(
        current: &[&str],
        earlier: &[&str],
        [target, header, members]: [&str; 3],
    ) -> Vec<Digest> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let header =
            header.split_once(": ").map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap()));
        let digest = AddressDigest::of("https://a").join(path).with_query(query);
        let address = RequestAddress {
            digest,
            headers: &header.into_iter().collect(),
            upstream_and_path: None,
        };
        KeyMaker::new(&terms(current), [&terms(earlier)].into_iter())
            .unwrap()
            .keys(&address, &parsed(members))
    }

    fn key(patterns: &[&str], text: &str) -> Digest {
        keys(patterns, &[], ["", "", &format!(r#""input": [{text:?}]"#)])[0]
    }

    #[test]
    fn what_can_change_an_answer_changes_the_key() {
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
            "NaN",
            "\"NaN\"",
            r#"["a","b"]"#,
            r#"["ab"]"#,
            r#"{"a":"b"}"#,
            "1180591620717411303424",
            "1180591620717411303425",
            r#"[{"properties":{"a":{},"b":{}}}]"#,
            r#"[{"properties":{"b":{},"a":{}}}]"#,
            r#"{"user":1}"#,
        ];
        let bodies = bodies.map(|body| format!(r#""x": {body}"#));
        let mut requests: Vec<_> = bodies.iter().map(|body| ["", "", body]).collect();
        requests
            .extend(["/a", "/b", "/a/b", "/ab", "/a?v=1", "/a?v=2"].map(|target| [target, "", ""]));
        let headers = [
            "anthropic-beta: a",
            "anthropic-beta: b",
            "x-model-id: a",
            "x-portkey-config: a",
            "x-team: a",
        ];
        requests.extend(headers.map(|header| ["", header, ""]));
        let distinct: BTreeSet<_> =
            requests.iter().map(|request| keys(&[], &[], *request)[0]).collect();
        assert_eq!(distinct.len(), requests.len());
    }

    #[test]
    fn nothing_else_does() {
        let body = r#""a":{"x":{"properties":{"p":1}},"y":{"properties":{"q":"\u00e9"}}},"b":1"#;
        let reordered =
            r#" "b": 1, "a": {"y": {"properties": {"q": "é"}}, "x": {"properties": {"p": 1}}}"#;
        let with_ids = format!(
            r#"{body},"user":"u","prompt_cache_key":"k","metadata":{{"properties":{{"z":1}}}}"#
        );
        for request in [
            ["/v1?a=1&b=2", "", reordered],
            ["/v1?a=1&b=2", "", &with_ids],
            ["//v1/?b=2&key=SECRET&a=1&X-Amz-Date=7", "", body],
            ["/v1?a=1&b=2", "x-portkey-api-key: SECRET", body],
            ["/v1?a=1&b=2", "traceparent: 7", body],
        ] {
            assert_eq!(
                keys(&[], &[], request),
                keys(&[], &[], ["/v1?a=1&b=2", "", body]),
                "{request:?}"
            );
        }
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
        let of_model = |model| keys(&[r"\d"], &[], ["", "", model]);
        assert_ne!(of_model(r#""model": "gpt-4""#), of_model(r#""model": "gpt-5""#));
    }

    #[test]
    fn an_added_pattern_keeps_the_old_key_and_a_removed_one_loses_it() {
        let request = ["", "", r#""input": ["at 12"]"#];
        assert!(keys(&[r"\d+"], &[], request).contains(&key(&[], "at 12")));
        assert!(!keys(&[], &[r"\d+"], request).contains(&key(&[r"\d+"], "at 12")));
    }
}
