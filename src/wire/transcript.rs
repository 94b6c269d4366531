//! What a kept reply says, for `outputs`.
//!
//! A ledger does not record a reply's protocol. None is needed here, since each protocol has its text in members that
//! no other has. Reasoning is left out.

use std::collections::BTreeMap;

use anyhow::Result;
use http::{HeaderMap, header};
use serde::Serialize;
use serde_json::Value;

use super::encoding::decoded;
use super::fields::items;
use super::framing::{Framing, Whole};
use super::lenient;
use crate::format::KeptReply;

#[derive(Default, Serialize)]
pub struct Transcript {
    /// Of the first choice.
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_choices: Vec<Transcript>,
}

#[derive(Default, Serialize)]
pub struct ToolCall {
    pub name: String,
    /// JSON, as text, since a model may write it badly.
    pub arguments: String,
}

#[derive(Default)]
struct Choice {
    text: String,
    /// A stream gives each in pieces, which share a number.
    calls: BTreeMap<u64, ToolCall>,
}

#[derive(Default)]
struct Choices(BTreeMap<u64, Choice>);

impl Transcript {
    /// `framing_for` knows the streams by their content types.
    pub(super) fn of(
        reply: &KeptReply,
        body: &[u8],
        framing_for: impl Fn(&[u8]) -> Option<Box<dyn Framing>>,
    ) -> Result<Self> {
        let mut headers = HeaderMap::new();
        if let Some(encoding) = reply.details.content_encoding {
            headers.insert(header::CONTENT_ENCODING, encoding.parse()?);
        }
        let kind = reply
            .details
            .content_type
            .map_or("text/event-stream".into(), |it| it.to_ascii_lowercase());
        let stream = reply.streamed.then(|| framing_for(kind.as_bytes())).flatten();
        let mut framing = stream.unwrap_or_else(|| Box::<Whole>::default());
        let decoded = decoded(&headers, body)?;
        let body = decoded.as_deref().unwrap_or(body);
        if reply.is_rejection() {
            return Ok(Self { text: String::from_utf8_lossy(body).into(), ..Self::default() });
        }
        let mut choices = Choices::default();
        let mut read = |frame: &[u8]| match lenient::parse(frame) {
            Value::Array(events) => events.iter().for_each(|event| choices.read(event)),
            value => choices.read(&value),
        };
        framing.push(body, &mut read);
        framing.finish(&mut read);
        let mut all = choices.0.into_values().map(|choice| Self {
            text: choice.text,
            tool_calls: choice.calls.into_values().collect(),
            other_choices: Vec::new(),
        });
        let first = all.next().unwrap_or_default();
        Ok(Self { other_choices: all.collect(), ..first })
    }
}

/// Each item, with the number that it states or else its position.
fn numbered(list: &Value) -> impl Iterator<Item = (u64, &Value)> {
    (0..)
        .zip(items(list))
        .map(|(position, item)| (item["index"].as_u64().unwrap_or(position), item))
}

impl Choices {
    fn read(&mut self, value: &Value) {
        for (number, choice) in numbered(&value["choices"]) {
            self.0.entry(number).or_default().read_chat(choice);
        }
        for (number, candidate) in numbered(&value["candidates"]) {
            self.0.entry(number).or_default().read_gemini(candidate);
        }
        if value["choices"].is_null() && value["candidates"].is_null() {
            let only = self.0.entry(0).or_default();
            only.read_responses(value);
            only.read_messages(value);
            only.read_bedrock(value);
            only.read_mistral(value);
            only.read_ollama(value);
        }
    }
}

impl Choice {
    /// Takes a string, or a list of parts.
    fn say(&mut self, content: &Value) {
        self.text += content.as_str().unwrap_or_default();
        for part in items(content).filter(|part| part["thought"] != true) {
            self.text += part["text"].as_str().or(part["refusal"].as_str()).unwrap_or_default();
        }
    }

    /// Adds to the call with this number, or with none begins a new one.
    fn call(&mut self, number: Option<u64>, name: &Value, arguments: &Value) {
        if name.is_null() && arguments.is_null() {
            return;
        }
        let call = self.calls.entry(number.unwrap_or(self.calls.len() as u64)).or_default();
        if call.name.is_empty() {
            call.name += name.as_str().unwrap_or_default();
        }
        match arguments {
            Value::Null => (),
            Value::String(piece) => call.arguments += piece,
            whole => call.arguments += &whole.to_string(),
        }
    }

    fn read_chat(&mut self, choice: &Value) {
        let said = choice
            .get("delta")
            .filter(|it| choice["message"].is_null() && !it.is_null())
            .unwrap_or(&choice["message"]);
        self.say(said.get("content").unwrap_or(&choice["text"]));
        self.say(&said["refusal"]);
        for (number, call) in numbered(&said["tool_calls"]) {
            self.call(Some(number), &call["function"]["name"], &call["function"]["arguments"]);
        }
    }

    /// A stream's last event repeats the whole reply.
    fn read_responses(&mut self, value: &Value) {
        let is_last =
            value["type"] == "response.completed" || value["type"] == "response.incomplete";
        for item in items(if is_last { &value["response"]["output"] } else { &value["output"] }) {
            match item["type"].as_str() {
                Some("message") => self.say(&item["content"]),
                _ => {
                    self.call(None, &item["name"], item.get("arguments").unwrap_or(&item["input"]))
                }
            }
        }
    }

    fn read_messages(&mut self, value: &Value) {
        let number = value["index"].as_u64();
        match value["type"].as_str() {
            Some("message") => {
                self.say(&value["content"]);
                items(&value["content"])
                    .for_each(|block| self.call(None, &block["name"], &block["input"]));
            }
            Some("content_block_start") => {
                self.say(&value["content_block"]["text"]);
                self.call(number, &value["content_block"]["name"], &Value::Null);
            }
            Some("content_block_delta") => {
                self.say(&value["delta"]["text"]);
                self.call(number, &Value::Null, &value["delta"]["partial_json"]);
            }
            _ => (),
        }
    }

    fn read_gemini(&mut self, candidate: &Value) {
        let parts = &candidate["content"]["parts"];
        self.say(parts);
        items(parts).for_each(|part| {
            self.call(None, &part["functionCall"]["name"], &part["functionCall"]["args"])
        });
    }

    fn read_bedrock(&mut self, value: &Value) {
        let blocks = &value["output"]["message"]["content"];
        self.say(blocks);
        items(blocks).for_each(|block| {
            self.call(None, &block["toolUse"]["name"], &block["toolUse"]["input"])
        });
        let (start, delta) = (&value["contentBlockStart"], &value["contentBlockDelta"]);
        self.call(
            start["contentBlockIndex"].as_u64(),
            &start["start"]["toolUse"]["name"],
            &Value::Null,
        );
        self.call(
            delta["contentBlockIndex"].as_u64(),
            &Value::Null,
            &delta["delta"]["toolUse"]["input"],
        );
        self.say(&delta["delta"]["text"]);
        // These are Llama's and Titan's own formats.
        self.say(&value["generation"]);
        items(&value["results"]).chain([value]).for_each(|result| self.say(&result["outputText"]));
    }

    fn read_mistral(&mut self, value: &Value) {
        for entry in items(&value["outputs"]).chain([value]) {
            match entry["type"].as_str() {
                Some("message.output" | "message.output.delta") => self.say(&entry["content"]),
                Some("function.call" | "function.call.delta") => {
                    self.call(entry["output_index"].as_u64(), &entry["name"], &entry["arguments"])
                }
                _ => (),
            }
        }
    }

    fn read_ollama(&mut self, value: &Value) {
        if value["done"].is_boolean() {
            self.say(value["message"].get("content").unwrap_or(&value["response"]));
            let calls = items(&value["message"]["tool_calls"]);
            calls.for_each(|call| {
                self.call(None, &call["function"]["name"], &call["function"]["arguments"])
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn said(events: Value) -> Value {
        let body: String = items(&events).map(|event| format!("data: {event}\n\n")).collect();
        let reply = KeptReply { streamed: true, ..KeptReply::default() };
        json!(crate::wire::transcript(&reply, body.as_bytes()).unwrap())
    }

    #[test]
    fn each_protocol_gives_its_text_and_its_tool_calls_once() {
        let (input, function) = (json!({"a": 1}), json!({"name": "f", "arguments": "{\"a\":1}"}));
        let response = json!({"output": [
            {"type": "reasoning", "content": [{"text": "hm"}]},
            {"type": "message", "content": [{"type": "output_text", "text": "one two"}]},
            {"type": "function_call", "name": "f", "arguments": "{\"a\":1}"},
        ]});
        let replies = [
            json!([{"choices": [{"message": {"content": "one two", "reasoning": "hm", "tool_calls": [{"function": function}]}}]}]),
            json!([
                {"choices": [{"delta": {"content": "one ", "tool_calls": [{"index": 0, "function": {"name": "f", "arguments": "{\"a\""}}]}}]},
                {"choices": [{"delta": {"content": "two", "tool_calls": [{"index": 0, "function": {"arguments": ":1}"}}]}}]},
            ]),
            json!([response]),
            json!([{"type": "response.output_text.done", "text": "one two"}, {"type": "response.completed", "response": response}]),
            json!([{"type": "message", "content": [{"thinking": "hm"}, {"text": "one two"}, {"name": "f", "input": input}]}]),
            json!([
                {"type": "content_block_start", "index": 0, "content_block": {"text": "one "}},
                {"type": "content_block_delta", "index": 0, "delta": {"text": "two"}},
                {"type": "content_block_start", "index": 1, "content_block": {"name": "f", "input": {}}},
                {"type": "content_block_delta", "index": 1, "delta": {"partial_json": "{\"a\":1}"}},
            ]),
            json!([
                {"candidates": [{"content": {"parts": [{"text": "hm", "thought": true}, {"text": "one "}]}}]},
                {"candidates": [{"content": {"parts": [{"text": "two"}, {"functionCall": {"name": "f", "args": input}}]}}]},
            ]),
            json!([{"output": {"message": {"content": [{"text": "one two"}, {"toolUse": {"name": "f", "input": input}}]}}}]),
            json!([
                {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "one two"}}},
                {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": {"name": "f"}}}},
                {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": "{\"a\":1}"}}}},
            ]),
            json!([{"outputs": [{"type": "message.output", "content": "one two"}, {"type": "function.call", "name": "f", "arguments": input}]}]),
            json!([{"done": false, "response": "one "}, {"done": true, "message": {"content": "two", "tool_calls": [{"function": function}]}}]),
        ];
        for reply in replies {
            assert_eq!(
                said(reply.clone()),
                json!({"text": "one two", "tool_calls": [function]}),
                "{reply}"
            );
        }
    }

    #[test]
    fn the_pieces_of_several_choices_are_not_mixed() {
        let piece = |index: u64, text: &str| json!({"choices": [{"index": index, "delta": {"content": text}}]});
        let stream = json!([piece(1, "c"), piece(0, "a"), piece(1, "d"), piece(0, "b")]);
        assert_eq!(said(stream), json!({"text": "ab", "other_choices": [{"text": "cd"}]}));
    }
}
