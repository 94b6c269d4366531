//! OpenAI Chat Completions, and the plain Completions, which differ only in where the text is.

use serde_json::{Value, json};

use super::fields::{items, openai_usage};
use super::reading::{END_TURN, MAX_TOKENS, REASONING, Reading, Reply, TOOL_USE};
use super::usage::ReportedUsage;
use crate::format::Tokens;

const SIDES: [&str; 2] = ["prompt", "completion"];

/// Reads a whole reply, whose content is under `message`, or a chunk, whose is under `delta`.
pub fn read(reply: &Value, member: &str, reading: &mut Reading) {
    reading.identify(reply, "created");
    for choice in items(&reply["choices"]) {
        let said = &choice[member];
        let has = |key: &str| !said[key].is_null() && said[key] != "";
        if has("reasoning_content") || has("reasoning") {
            reading.part(REASONING);
        }
        match said.get("content").unwrap_or(&choice["text"]) {
            Value::String(text) if !text.is_empty() => reading.text(text, false),
            Value::String(_) | Value::Null => (),
            _ => reading.part("other"),
        }
        ["refusal", "audio"]
            .into_iter()
            .filter(|kind| has(kind))
            .for_each(|kind| reading.part(kind));
        // A streamed call comes in fragments that share an index.
        let positions = (0..)
            .zip(items(&said["tool_calls"]))
            .map(|(position, call)| call["index"].as_u64().unwrap_or(position));
        let calls =
            positions.max().map_or(u64::from(has("function_call")), |last| last.saturating_add(1));
        reading.tool_calls = reading.tool_calls.max(calls.try_into().unwrap_or(u32::MAX));
        match choice["finish_reason"].as_str() {
            Some("stop") => reading.stop(END_TURN),
            Some("length") => reading.stop(MAX_TOKENS),
            Some("tool_calls" | "function_call") => reading.stop(TOOL_USE),
            Some("") | None => (),
            Some(other) => reading.stop(other),
        }
    }
    // Usage that comes before the reply is over is only a running count.
    if member == "message" || reading.has_ended() || is_only_usage(reply) {
        reading.report_usage(usage(reply));
    } else {
        reading.forget_usage();
    }
}

pub fn usage(reply: &Value) -> ReportedUsage {
    ReportedUsage::openai(&reply["usage"], "prompt", Some("completion"))
}

pub fn is_only_usage(chunk: &Value) -> bool {
    chunk["usage"].is_object() && items(&chunk["choices"]).next().is_none()
}

pub fn render(reply: &Reply, tokens: &Tokens, usage_chunk: bool) -> (Value, Vec<Value>) {
    let wrap = |object: &str, choices: Value, usage: Value| json!({ "id": reply.id, "object": object, "created": reply.created, "model": reply.model, "choices": choices, "usage": usage });
    let chunk = |choices, usage| wrap("chat.completion.chunk", choices, usage);
    let (message, usage) = (
        json!({ "role": "assistant", "content": reply.texts.concat() }),
        openai_usage(tokens, SIDES),
    );
    let mut chunks = vec![
        chunk(json!([{ "index": 0, "delta": message, "finish_reason": null }]), Value::Null),
        chunk(json!([{ "index": 0, "delta": {}, "finish_reason": "stop" }]), Value::Null),
    ];
    chunks.extend(usage_chunk.then(|| chunk(json!([]), usage.clone())));
    (
        wrap(
            "chat.completion",
            json!([{ "index": 0, "message": message, "finish_reason": "stop" }]),
            usage,
        ),
        chunks,
    )
}
