//! OpenAI Responses. A stream's terminal event carries the whole reply again.

use serde_json::Value;

use super::demand::Demand;
use super::fields::{is_plain_id, items};
use super::protocol::{ConversationFormat, Endpoint, Protocol, endpoint_by_ending};
use super::reading::{END_TURN, MAX_TOKENS, Reading, TOOL_USE};
use super::usage::ReportedUsage;
use crate::pricing::Market;

const ENDPOINT: &str = "responses";

pub struct Responses;

impl Protocol for Responses {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        if path.strip_suffix("/cancel").and_then(response_id_in).is_some() {
            return Some(Endpoint::Free);
        }
        endpoint_by_ending(path, ENDPOINT, &["responses/input_tokens"])
    }

    fn demand(&self, body: &Value) -> Demand {
        Demand::of_conversation(body, &["max_output_tokens"], None)
    }

    fn counts_searches(&self) -> bool {
        true
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        reading.identify(reply, "created_at");
        for item in items(&reply["output"]) {
            match item["type"].as_str().unwrap_or_default() {
                "message" => items(&item["content"]).for_each(|part| {
                    match (part["type"].as_str(), part["text"].as_str()) {
                        (Some("output_text"), Some(text)) => reading.text(text, true),
                        (kind, _) => reading.part(kind.unwrap_or_default()),
                    }
                }),
                kind if kind.ends_with("_call") => reading.tool_calls += 1,
                kind => reading.part(kind),
            }
        }
        reading.searches = searches(reply);
        reading.is_queued = is_queued(reply);
        match (reply["status"].as_str(), reply["incomplete_details"]["reason"].as_str()) {
            (Some("completed"), reason) => {
                // A reason beside `completed` is a contradiction, and shows as two stop reasons.
                reason.into_iter().for_each(|reason| reading.stop(reason));
                reading.stop(if reading.tool_calls > 0 { TOOL_USE } else { END_TURN });
            }
            (Some("incomplete"), Some("max_output_tokens")) => reading.stop(MAX_TOKENS),
            (Some("incomplete"), reason) => reading.stop(reason.unwrap_or("incomplete")),
            _ => reading.fail("the response failed, or is not finished", &reply["error"]),
        }
        reading.report_usage(self.usage(reply));
        reading.failed_with_usage =
            reply["status"] == "failed" && self.usage(reply).tokens().is_some();
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        let status = event["type"].as_str().and_then(|kind| kind.strip_prefix("response."));
        if let Some(status @ ("completed" | "incomplete" | "failed" | "cancelled")) = status {
            self.read_whole(&event["response"], reading);
            if event["response"]["status"] != status {
                reading.stop(status);
            }
            reading.terminated = true;
        } else if status == Some("created") {
            reading.identify(&event["response"], "created_at");
        }
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        ReportedUsage::openai(&reply["usage"], "input", Some("output"))
    }

    fn limit_member(&self, _: Market) -> Option<&'static str> {
        Some("max_output_tokens")
    }

    fn conversation_format(&self) -> Option<ConversationFormat> {
        Some(ConversationFormat::Responses)
    }
}

/// The id in a path that names one response.
pub fn response_id_in(path: &str) -> Option<&str> {
    let (start, id) = path.rsplit_once('/')?;
    (start.rsplit('/').next() == Some(ENDPOINT) && is_plain_id(id)).then_some(id)
}

/// Whether it describes a background call whose reply is not ready.
pub fn is_queued(reply: &Value) -> bool {
    reply["status"] == "queued" || reply["status"] == "in_progress"
}

/// Where the reply has no count, its items show the searches. Opening a page, or looking in one, is free.
fn searches(reply: &Value) -> u64 {
    let is_search = |item: &&Value| {
        let action = item["action"]["type"].as_str();
        item["type"] == "web_search_call" && action.is_none_or(|action| action == "search")
    };
    let counted = reply["tool_usage"]["web_search"]["num_requests"].as_u64();
    counted.unwrap_or_else(|| items(&reply["output"]).filter(is_search).count() as u64)
}
