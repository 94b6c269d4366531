//! OpenAI Responses. A stream's terminal event carries the whole reply again.

use serde_json::{Value, json};

use super::demand::Demand;
use super::fields::{items, openai_usage};
use super::protocol::{Bankable, Endpoint, Protocol, endpoint_by_ending};
use super::reading::{END_TURN, MAX_TOKENS, Reading, Reply, TOOL_USE};
use super::usage::ReportedUsage;
use crate::format::Tokens;
use crate::pricing::Market;

const SIDES: [&str; 2] = ["input", "output"];
const ENDPOINT: &str = "responses";

pub struct Responses;

impl Protocol for Responses {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        endpoint_by_ending(path, ENDPOINT, &["responses/input_tokens"])
    }

    fn demand(&self, body: &Value) -> Demand {
        Demand::of_conversation(body, &["max_output_tokens"], None)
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

    fn bankable(&self) -> Option<&dyn Bankable> {
        Some(self)
    }
}

impl Bankable for Responses {
    fn name(&self) -> &'static str {
        ENDPOINT
    }

    fn render(&self, reply: &Reply, tokens: &Tokens, _: bool) -> (Value, Vec<Value>) {
        let item_id = format!("msg_{}", reply.id);
        let part = |text: &str| json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": [] });
        let item = |status: &str, content: Vec<Value>| json!({ "type": "message", "id": item_id, "role": "assistant", "status": status, "content": content });
        let response = |status: &str, output: Value, usage: Value| {
            json!({
                "id": reply.id, "object": "response", "created_at": reply.created, "model": reply.model, "status": status,
                "output": output, "usage": usage, "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
            })
        };
        let message = item("completed", reply.texts.iter().map(|text| part(text)).collect());
        let whole = response("completed", json!([message]), openai_usage(tokens, SIDES));
        let begun = response("in_progress", json!([]), Value::Null);
        let mut events = vec![
            json!({ "type": "response.created", "response": begun }),
            json!({ "type": "response.in_progress", "response": begun }),
            json!({ "type": "response.output_item.added", "output_index": 0, "item": item("in_progress", Vec::new()) }),
        ];
        for (index, text) in reply.texts.iter().enumerate() {
            let about = |kind: &str, key: &str, value: Value| json!({ "type": kind, "item_id": item_id, "output_index": 0, "content_index": index, "logprobs": [], key: value });
            events.extend([
                about("response.content_part.added", "part", part("")),
                about("response.output_text.delta", "delta", json!(text)),
                about("response.output_text.done", "text", json!(text)),
                about("response.content_part.done", "part", part(text)),
            ]);
        }
        events.push(
            json!({ "type": "response.output_item.done", "output_index": 0, "item": message }),
        );
        events.push(json!({ "type": "response.completed", "response": whole }));
        events
            .iter_mut()
            .enumerate()
            .for_each(|(number, event)| event["sequence_number"] = number.into());
        (whole, events)
    }
}
