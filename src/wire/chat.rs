//! OpenAI Chat Completions, and the plain Completions, which differ only in where the text is.

use serde_json::Value;

use super::demand::Demand;
use super::fields::{is_usage_chunk, items};
use super::protocol::{ConversationFormat, Endpoint, Protocol, endpoint_by_ending};
use super::reading::{END_TURN, MAX_TOKENS, REASONING, Reading, TOOL_USE};
use super::usage::ReportedUsage;
use crate::pricing::{Market, Quirk};

const ENDPOINT: &str = "chat/completions";
/// The two differ only in their path, and in where a request has its text and its limit.
#[derive(PartialEq)]
pub enum OpenAiText {
    Chat,
    /// The older endpoint, which continues a plain prompt.
    Completions,
}

impl Protocol for OpenAiText {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        let paid = if *self == Self::Chat { ENDPOINT } else { "completions" };
        endpoint_by_ending(path, paid, &["moderations"])
    }

    fn demand(&self, body: &Value) -> Demand {
        match self {
            Self::Chat => {
                Demand::of_conversation(body, &["max_tokens", "max_completion_tokens"], None)
            }
            Self::Completions => Demand::of_conversation(body, &["max_tokens"], Some("prompt")),
        }
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        read(reply, "message", reading)
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        read(event, "delta", reading)
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        ReportedUsage::openai(&reply["usage"], "prompt", Some("completion"))
    }

    fn limit_member(&self, market: Market) -> Option<&'static str> {
        let is_newer = market.has(Quirk::WantsCompletionLimit);
        Some(if is_newer && *self == Self::Chat { "max_completion_tokens" } else { "max_tokens" })
    }

    fn streams_chunks(&self) -> bool {
        true
    }

    fn conversation_format(&self) -> Option<ConversationFormat> {
        (*self == Self::Chat).then_some(ConversationFormat::Chat)
    }
}

/// Reads a whole reply, whose content is under `message`, or a chunk, whose is under `delta`.
fn read(reply: &Value, member: &str, reading: &mut Reading) {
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
            Some("error") => reading.fail("the generation failed", &choice["error"]),
            Some("") | None => (),
            Some(other) => reading.stop(other),
        }
    }
    // Usage that comes before the reply is over is only a running count.
    if member == "message" || reading.takes_final_usage() || is_usage_chunk(reply) {
        let usage = OpenAiText::Chat.usage(reply);
        reading.failed_with_usage |= reading.has_failed() && usage.tokens().is_some();
        reading.report_usage(usage);
    } else {
        reading.forget_usage();
    }
}
