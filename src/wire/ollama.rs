//! Ollama's own protocol. Its calls are free, and are read so that their replies can be kept.

use serde_json::{Value, json};

use super::demand::{Demand, OutputLimit};
use super::framing::{FrameReader, Framing};
use super::protocol::{Endpoint, Protocol, endpoint_by_ending};
use super::reading::{END_TURN, MAX_TOKENS, Reading};
use super::usage::ReportedUsage;

pub struct Ollama;

impl Protocol for Ollama {
    fn provider(&self) -> &'static str {
        "ollama"
    }

    fn endpoint(&self, path: &str) -> Option<Endpoint> {
        ["api/chat", "api/generate"].iter().find_map(|it| endpoint_by_ending(path, it, &[]))
    }

    fn demand(&self, body: &Value) -> Demand {
        let output_limit = OutputLimit::of([&body["options"]["num_predict"]]);
        Demand { output_limit, ..Demand::of_conversation(body, &[], Some("prompt")) }
    }

    fn stream_framing(&self, content_type: &[u8]) -> Option<Box<dyn Framing>> {
        content_type.starts_with(b"application/x-ndjson").then(|| Box::<Lines>::default() as _)
    }

    fn read_whole(&self, reply: &Value, reading: &mut Reading) {
        self.read_event(reply, reading)
    }

    fn read_event(&self, event: &Value, reading: &mut Reading) {
        if event["done"] == true {
            reading.stop(if event["done_reason"] == "length" { MAX_TOKENS } else { END_TURN });
            reading.report_usage(self.usage(event));
            reading.terminated = true;
        }
    }

    fn usage(&self, reply: &Value) -> ReportedUsage {
        let usage = json!({ "prompt_tokens": reply["prompt_eval_count"], "completion_tokens": reply["eval_count"] });
        ReportedUsage::openai(&usage, "prompt", Some("completion"))
    }
}

/// One event on each line.
#[derive(Default)]
struct Lines(Vec<u8>);

impl Framing for Lines {
    fn push(&mut self, piece: &[u8], read: FrameReader) {
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            self.0.extend_from_slice(part);
            if part.ends_with(b"\n") {
                self.finish(read);
            }
        }
    }

    fn finish(&mut self, read: FrameReader) {
        read(&std::mem::take(&mut self.0));
    }

    fn pending(&self) -> usize {
        self.0.len()
    }
}
