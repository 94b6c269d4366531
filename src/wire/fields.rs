//! Reading the fields that several protocols share.

use serde_json::Value;

use crate::base::{Label, label};
use crate::format::TEXT_CHARS_MAX;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Null, false and an empty list all ask for nothing.
pub fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != false && value.as_array().is_none_or(|list| !list.is_empty())
}

/// A provider's word for something. Anything longer or freer could be content, and is not kept.
pub fn word(text: &str) -> Label {
    let plain = (1..=48).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || b"_.0123456789".contains(&byte));
    label(if plain { text } else { "other" })
}

/// Whether text from a provider or a client can go on record as an id or a name.
pub fn is_identifier(text: &str) -> bool {
    (1..=TEXT_CHARS_MAX).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic())
}

/// Whether an event is the chunk that a Chat stream adds for its usage.
pub fn is_usage_chunk(chunk: &Value) -> bool {
    chunk["usage"].is_object() && items(&chunk["choices"]).next().is_none()
}

pub fn header<'a>(headers: &'a http::HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// `throttlingException` is `throttling_exception`.
pub fn snake_case(name: &str) -> String {
    let letters = name
        .chars()
        .flat_map(|it| [it.is_ascii_uppercase().then_some('_'), Some(it.to_ascii_lowercase())]);
    letters.flatten().collect()
}

/// The member at a path such as `/text/format`, through objects only. `Value::pointer` would copy each step, to
/// undo escapes.
pub fn at<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let (mut value, mut rest) = (value, path);
    while let Some(steps) = rest.get(1..) {
        let end = steps.bytes().position(|byte| byte == b'/').unwrap_or(steps.len());
        (value, rest) = (value.as_object()?.get(&steps[..end])?, &steps[end..]);
    }
    Some(value)
}

/// Whether an id of the provider's can go into a path, and on record.
pub fn is_plain_id(id: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_=:+".contains(&byte);
    (1..=1024).contains(&id.len()) && id.bytes().all(is_plain)
}
