//! A worker's request, and the bound on what it can cost.
//!
//! Text has no more tokens than bytes, so a request's size and its output limit bound its cost,
//! unless it uses a feature that adds input, output or fees which the request does not show.

use std::collections::BTreeMap;

use axum::body::Bytes;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::fields::items;
use super::kind::Protocol;
use crate::base::{Digest, Money, json};
use crate::format::TEXT_CHARS_MAX;
use crate::gateway::price::Price;
use crate::gateway::refusal::HttpRefusal;

/// For the chat template, and for the instructions that a provider adds when there are tools.
const TEMPLATE_TOKENS: u64 = 256;
const TOOL_TOKENS: u64 = 1024;

/// Members that break the bound whenever they are set.
const UNBOUNDED: [&str; 14] = [
    "audio",
    "background",
    "container",
    "context_management",
    "conversation",
    "fallbacks",
    "mcp_servers",
    "multi_agent",
    "n_predict",
    "prediction",
    "previous_response_id",
    "prompt",
    "thread",
    "web_search_options",
];
/// Kinds of input that are text and nothing else.
const TEXT_KINDS: [&str; 12] = [
    "custom_tool_call",
    "custom_tool_call_output",
    "function_call",
    "function_call_output",
    "input_text",
    "message",
    "output_text",
    "refusal",
    "text",
    "thinking",
    "tool_result",
    "tool_use",
];

pub struct ProviderRequest {
    pub protocol: Protocol,
    pub model: String,
    pub stream: bool,
    /// The worker itself asked for Chat's usage chunk.
    pub wants_usage: bool,
    /// What is sent upstream.
    pub body: Bytes,
    value: Value,
}

impl ProviderRequest {
    pub fn parse(protocol: Protocol, mut body: Bytes) -> Result<Self, HttpRefusal> {
        let invalid = |reason: &dyn std::fmt::Display| {
            HttpRefusal::bad_request(
                "invalid_request",
                format!("the request cannot be read: {reason}"),
            )
        };
        let value: Value = json::decode(&body).map_err(|reason| invalid(&reason))?;
        let model = value["model"]
            .as_str()
            .filter(|model| (1..=TEXT_CHARS_MAX).contains(&model.chars().count()));
        let model = model.ok_or_else(|| invalid(&"it names no model"))?.to_owned();
        let (stream, wants_usage) =
            (value["stream"] == true, value["stream_options"]["include_usage"] == true);
        if protocol == Protocol::Chat && stream && !wants_usage {
            body = with_usage_chunk(&body, &value["stream_options"])
                .map_err(|error| invalid(&json::content_free(&error)))?
                .into();
        }
        Ok(Self { protocol, model, stream, wants_usage, body, value })
    }

    /// What a bank knows the request by. Spacing and the order of keys do not matter.
    pub fn bank_key(&self) -> Digest {
        blake3::hash(&json::presorted(&(self.protocol.endpoint(), &self.value))).into()
    }

    pub fn output_limits(&self) -> impl Iterator<Item = &Value> {
        let names: &[_] = match self.protocol {
            Protocol::Chat => &["max_completion_tokens", "max_tokens"],
            Protocol::Responses => &["max_output_tokens"],
            Protocol::Messages => &["max_tokens"],
        };
        names.iter().map(|name| &self.value[name]).filter(|limit| !limit.is_null())
    }

    pub fn worst_case(&self, price: &Price) -> Result<Money, HttpRefusal> {
        let unbounded = |reason: String| {
            HttpRefusal::bad_request(
                "unbounded_cost",
                format!("the request's cost cannot be bounded: {reason}"),
            )
        };
        if let Some(feature) = self.unbounded_feature() {
            return Err(unbounded(format!("it uses {feature}")));
        }
        let limits: Option<Vec<_>> = self.output_limits().map(Value::as_u64).collect();
        let limits = limits
            .ok_or_else(|| unbounded("its output limit is not a whole number of tokens".into()))?;
        let output = limits.into_iter().max().or(price.max_output_tokens).ok_or_else(|| {
            unbounded(format!(
                "it sets no output limit, and [prices.{}] has no max_output_tokens",
                self.model
            ))
        })?;
        let has_tools = ["tools", "functions"].iter().any(|name| is_set(&self.value[name]));
        let input =
            self.body.len() as u64 + TEMPLATE_TOKENS + if has_tools { TOOL_TOKENS } else { 0 };
        // Some servers give one token for a limit of none.
        Ok(price.worst_case(input, output.max(1)))
    }

    /// Names only what is listed here, so that nothing a worker wrote reaches a diagnostic.
    fn unbounded_feature(&self) -> Option<String> {
        let request = &self.value;
        let other_than =
            |value: &Value, usual: &[&str]| is_set(value) && !usual.iter().any(|it| value == it);
        let features = [
            (
                ["n", "best_of"].iter().any(|name| !request[name].is_null() && request[name] != 1),
                "several choices (`n`)",
            ),
            (items(&request["modalities"]).any(|kind| kind != "text"), "output other than text"),
            (
                other_than(&request["service_tier"], &["auto", "default", "flex", "standard_only"]),
                "a dearer `service_tier`",
            ),
            (other_than(&request["speed"], &["standard"]), "`speed`"),
            (other_than(&request["inference_geo"], &["global"]), "`inference_geo`"),
            (other_than(&request["reasoning"]["mode"], &["standard"]), "`reasoning.mode`"),
            (
                items(&request["tools"])
                    .any(|tool| other_than(&tool["type"], &["function", "custom"])),
                "a tool that the provider runs or defines",
            ),
            (
                !["messages", "input", "system", "instructions"]
                    .iter()
                    .all(|name| is_text(&request[name])),
                "input other than text: an image, a file, audio, encrypted reasoning or a stored item",
            ),
        ];
        let member =
            UNBOUNDED.iter().find(|name| is_set(&request[name])).map(|name| format!("`{name}`"));
        member.or_else(|| {
            features.iter().find(|(used, _)| *used).map(|(_, feature)| feature.to_string())
        })
    }
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != false && value.as_array().is_none_or(|list| !list.is_empty())
}

fn is_text(input: &Value) -> bool {
    match input {
        Value::Array(list) => list.iter().all(is_text),
        Value::Object(_) => {
            let known = input["type"]
                .as_str()
                .map_or(input["role"].is_string(), |kind| TEXT_KINDS.contains(&kind));
            known
                && !is_set(&input["audio"])
                && is_text(&input["content"])
                && is_text(&input["output"])
        }
        _ => true,
    }
}

/// A Chat stream has no usage unless it is asked for. The other members keep their bytes, since
/// the order of a schema's properties matters to a model.
fn with_usage_chunk(body: &[u8], options: &Value) -> serde_json::Result<Vec<u8>> {
    let mut options = options.as_object().cloned().unwrap_or_default();
    options.insert("include_usage".into(), json!(true));
    let options = to_raw_value(&options)?;
    let mut members: BTreeMap<String, &RawValue> = serde_json::from_slice(body)?;
    members.insert("stream_options".into(), &options);
    serde_json::to_vec(&members)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn worst_case(protocol: Protocol, extra: Value) -> Result<Money, HttpRefusal> {
        let mut body = json!({ "model": "m", "max_tokens": 100, "max_output_tokens": 100 });
        body.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        let price = toml::from_str("input_per_mtok = 0\noutput_per_mtok = 10").unwrap();
        ProviderRequest::parse(protocol, body.to_string().into())?.worst_case(&price)
    }

    #[test]
    fn text_and_client_tools_are_bounded() {
        let result =
            json!({ "type": "tool_result", "content": [{ "type": "text", "text": "image_url" }] });
        let call = json!({ "type": "tool_use", "input": { "type": "image" } });
        let extra = json!({ "n": 1, "tools": [{ "name": "add" }], "messages": [{ "role": "user", "content": [call, result] }] });
        assert_eq!(worst_case(Protocol::Messages, extra).unwrap(), Money::new(1, 3));
        assert_eq!(
            worst_case(Protocol::Chat, json!({ "max_completion_tokens": 300 })).unwrap(),
            Money::new(3, 3)
        );
    }

    #[test]
    fn whatever_breaks_the_bound_is_refused() {
        let user = |part: Value| json!([{ "role": "user", "content": [part] }]);
        for (protocol, extra) in [
            (Protocol::Chat, json!({ "max_tokens": null })),
            (Protocol::Chat, json!({ "max_tokens": -1 })),
            (Protocol::Chat, json!({ "n": 2 })),
            (Protocol::Chat, json!({ "service_tier": "priority" })),
            (Protocol::Chat, json!({ "web_search_options": {} })),
            (Protocol::Chat, json!({ "messages": user(json!({ "type": "image_url" })) })),
            (Protocol::Responses, json!({ "previous_response_id": "r" })),
            (Protocol::Responses, json!({ "background": true })),
            (Protocol::Responses, json!({ "input": [{ "id": "stored" }] })),
            (Protocol::Responses, json!({ "tools": [{ "type": "web_search" }] })),
            (
                Protocol::Messages,
                json!({ "messages": user(json!({ "type": "tool_result", "content": [{ "type": "image" }] })) }),
            ),
        ] {
            assert_eq!(
                worst_case(protocol, extra.clone()).unwrap_err().code,
                "unbounded_cost",
                "{extra}"
            );
        }
    }
}
