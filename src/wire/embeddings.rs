//! OpenAI Embeddings.

use serde_json::Value;

use super::demand::{Demand, OutputLimit, prompts_in};
use super::protocol::{Endpoint, Protocol, endpoint_by_ending};
use super::reading::{END_TURN, Reading};
use super::usage::ReportedUsage;

/// For the marks around each text that is embedded.
const MARK_TOKENS: u64 = 16;

pub struct Embeddings;

impl Protocol for Embeddings {
    fn provider(&self) -> &'static str {
        "openai"
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        endpoint_by_ending(path, "embeddings", &[])
    }

    fn demand(&self, body: &Value) -> Demand {
        let mut demand = Demand::of_conversation(body, &[], None);
        demand.added_tokens += MARK_TOKENS * prompts_in(&body["input"]);
        Demand { output_limit: OutputLimit::NoOutput, ..demand }
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        reading.identify(reply, "created");
        reading.stop(END_TURN);
        reading.report_usage(self.usage(reply));
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        self.read_whole(event, reading)
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        ReportedUsage::openai(&reply["usage"], "prompt", None)
    }
}
