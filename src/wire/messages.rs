//! Anthropic Messages.

use serde_json::Value;

use super::demand::Demand;
use super::fields::items;
use super::protocol::{ConversationFormat, Endpoint, HttpFailure, Protocol, endpoint_by_ending};
use super::reading::{REASONING, Reading, TEXT};
use super::usage::ReportedUsage;
use crate::pricing::Market;

const ENDPOINT: &str = "messages";
/// The most that Anthropic counts for one image.
const IMAGE_TOKENS: u64 = 4_784;

pub struct Messages;

impl Protocol for Messages {
    fn provider(&self) -> &'static str {
        "anthropic"
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        endpoint_by_ending(path, ENDPOINT, &["messages/count_tokens", "oauth/token"])
    }

    fn demand(&self, body: &Value) -> Demand {
        Demand {
            image_tokens: IMAGE_TOKENS,
            ..Demand::of_conversation(body, &["max_tokens"], None)
        }
    }

    fn counts_searches(&self) -> bool {
        true
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        reading.identify(reply, "created");
        items(&reply["content"]).for_each(|part| block(part, reading));
        reply["stop_reason"].as_str().into_iter().for_each(|reason| reading.stop(reason));
        reading.report_usage(self.usage(reply));
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        let delta = &event["delta"];
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => {
                reading.identify(&event["message"], "created");
                // The opening count of output is not a usage that a call may be booked on.
                overwrite_usage(&event["message"]["usage"], reading);
                reading.usage_so_far.remove("output_tokens");
            }
            "content_block_start" => block(&event["content_block"], reading),
            "content_block_delta" => {
                delta["text"].as_str().into_iter().for_each(|text| reading.text(text, false))
            }
            "message_delta" => {
                delta["stop_reason"].as_str().into_iter().for_each(|reason| reading.stop(reason));
                overwrite_usage(&event["usage"], reading);
                // The counts that come with the stop reason are final, whether or not `message_stop` follows.
                if reading.takes_final_usage() {
                    report_usage_so_far(reading);
                }
            }
            "message_stop" => {
                report_usage_so_far(reading);
                reading.terminated = true;
            }
            _ => (),
        }
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        ReportedUsage::anthropic(&reply["usage"])
    }

    fn is_unbilled(&self, failure: &HttpFailure) -> bool {
        failure.is_usually_unbilled(true)
    }

    fn limit_member(&self, _: Market) -> Option<&'static str> {
        Some("max_tokens")
    }

    fn conversation_format(&self) -> Option<ConversationFormat> {
        Some(ConversationFormat::Messages)
    }
}

fn report_usage_so_far(reading: &mut Reading) {
    let usage = Value::Object(reading.usage_so_far.clone());
    reading.note_tiers(&usage);
    reading.report_usage(ReportedUsage::anthropic(&usage));
}

/// A stream's counts are cumulative. A null, or a zero after a real count, is a placeholder.
fn overwrite_usage(usage: &Value, reading: &mut Reading) {
    for (key, value) in usage.as_object().into_iter().flatten() {
        let is_placeholder =
            value.is_null() || (*value == 0 && reading.usage_so_far.contains_key(key));
        if !is_placeholder {
            reading.usage_so_far.insert(key.clone(), value.clone());
        }
    }
}

fn block(block: &Value, reading: &mut Reading) {
    match block["type"].as_str().unwrap_or_default() {
        TEXT => reading.text(block["text"].as_str().unwrap_or_default(), true),
        "thinking" | "redacted_thinking" => reading.part(REASONING),
        kind if kind.ends_with("tool_use") => reading.tool_calls += 1,
        kind => reading.part(kind),
    }
}
