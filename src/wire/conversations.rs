//! The call that starts one of Mistral's conversations. Inspect AI makes it for every Mistral model.

use serde_json::{Value, json};

use super::demand::Demand;
use super::fields::{is_set, items};
use super::protocol::{Endpoint, Protocol, endpoint_by_ending};
use super::reading::{END_TURN, Reading};
use super::usage::ReportedUsage;

pub struct Conversations;

impl Protocol for Conversations {
    fn provider(&self) -> &'static str {
        "mistral"
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        endpoint_by_ending(path, "conversations", &[])
    }

    /// Its entries hold what Chat's messages do, and its settings have a member of their own.
    fn demand(&self, body: &Value) -> Demand {
        let messages = items(&body["inputs"])
            .map(|entry| json!({ "role": "user", "content": entry["content"] }));
        let settings = &body["completion_args"];
        let as_chat = json!({
            "messages": messages.collect::<Value>(), "tools": body["tools"], "prediction": settings["prediction"],
            "max_tokens": settings["max_tokens"], "response_format": settings["response_format"],
        });
        let demand = Demand::of_conversation(&as_chat, &["max_tokens"], None);
        let agent = is_set(&body["agent_id"]).then(|| "`agent_id`".into());
        Demand { feature: demand.feature.clone().or(agent), ..demand }
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        reading.stop(END_TURN);
        reading.report_usage(self.usage(reply));
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        match event["type"].as_str() {
            Some("conversation.response.done") => {
                self.read_whole(event, reading);
                reading.terminated = true;
            }
            Some("conversation.response.error") => reading.fail("the generation failed", event),
            _ => (),
        }
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        ReportedUsage::openai(&reply["usage"], "prompt", Some("completion"))
    }
}
