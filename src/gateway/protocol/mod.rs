//! The providers' protocols. It is pure: bytes in, facts out.
//!
//! Providers add fields and values without notice, so their JSON is read as `Value`, and whatever
//! is not understood counts against a call being bounded, settled or banked.

mod bound;
mod chat;
mod fields;
mod kind;
mod messages;
mod reading;
mod request;
mod responses;
pub mod sse;
mod usage;

pub use bound::{Estimate, estimate};
pub use fields::is_identifier;
pub use usage::ReportedUsage;

pub use kind::{Protocol, ends_with_segments};
pub use reading::{Flow, Reading, Reply, Usability};
pub use request::ProviderRequest;
use serde_json::Value;

use crate::format::Tokens;

impl Protocol {
    /// Reads a reply that was not streamed.
    pub fn read_whole(self, body: &[u8], reading: &mut Reading) {
        match serde_json::from_slice::<Value>(body) {
            Ok(reply) if reply["error"].is_object() => {
                self.read_error("the reply is an error", &reply, reading)
            }
            Ok(reply) if reply.is_object() => {
                match self {
                    Self::Chat | Self::Completions => chat::read(&reply, "message", reading),
                    Self::Embeddings => {
                        reading.identify(&reply, "created");
                        reading.stop(reading::END_TURN);
                        reading.report_usage(self.usage(&reply));
                    }
                    Self::Responses => responses::read(&reply, reading),
                    Self::Messages => messages::read(&reply, reading),
                }
                reading.terminated = true;
            }
            _ => reading.fail("the reply is not a JSON object", &Value::Null),
        }
    }

    /// Reads the data of one streamed event, and says what to do with the event.
    pub fn read_event(self, data: &str, reading: &mut Reading) -> Flow {
        let event = serde_json::from_str::<Value>(data).unwrap_or_default();
        let done = data.trim() == "[DONE]";
        // Some servers end the other protocols with Chat's marker as well.
        if event["type"] == "ping" || (done && !self.streams_chunks()) {
            return if reading.has_ended() { Flow::Hold } else { Flow::Pass };
        }
        if reading.terminated {
            reading.fail("an event followed the terminal event", &Value::Null);
        } else if done {
            reading.terminated = true;
        } else if !event.is_object() {
            reading.fail("an event is not a JSON object", &Value::Null);
        } else if event["type"] == "error" || !event["error"].is_null() {
            self.read_error("the stream reported an error", &event, reading);
        } else {
            match self {
                Self::Chat | Self::Completions | Self::Embeddings => {
                    chat::read(&event, "delta", reading)
                }
                Self::Responses => responses::read_event(&event, reading),
                Self::Messages => messages::read_event(&event, reading),
            }
        }
        match reading.has_ended() {
            _ if self.streams_chunks() && chat::is_only_usage(&event) => Flow::Usage,
            true => Flow::Hold,
            false => Flow::Pass,
        }
    }

    fn usage(self, reply: &Value) -> ReportedUsage {
        match self {
            Self::Chat | Self::Completions => chat::usage(reply),
            Self::Responses => responses::usage(reply),
            Self::Messages => ReportedUsage::anthropic(&reply["usage"]),
            Self::Embeddings => ReportedUsage::openai(&reply["usage"], "prompt", None),
        }
    }

    fn read_error(self, how: &'static str, reply: &Value, reading: &mut Reading) {
        let usage = self.usage(reply);
        reading.failed_with_usage = !reading.has_failed() && usage.tokens().is_some();
        reading.report_usage(usage);
        reading.identify(reply, "created");
        reading.fail(how, if reply["error"].is_object() { &reply["error"] } else { reply });
    }

    /// A banked reply as the body that `request` asks for.
    pub fn render(self, request: &ProviderRequest, reply: &Reply, tokens: &Tokens) -> String {
        let (whole, events) = match self {
            // A preparation cannot use the last two.
            Self::Chat | Self::Completions | Self::Embeddings => {
                chat::render(reply, tokens, request.wants_usage)
            }
            Self::Responses => responses::render(reply, tokens),
            Self::Messages => messages::render(reply, tokens),
        };
        if !request.stream {
            return whole.to_string();
        }
        let events: String = events
            .iter()
            .map(|event| sse::event(event["type"].as_str(), &event.to_string()))
            .collect();
        if self == Self::Chat { events + &sse::event(None, "[DONE]") } else { events }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ALL: [Protocol; 3] = [Protocol::Chat, Protocol::Responses, Protocol::Messages];

    fn read(protocol: Protocol, stream: bool, body: &str) -> Reading {
        let mut reading = Reading::new(true);
        if !stream {
            protocol.read_whole(body.as_bytes(), &mut reading);
        }
        for event in sse::Splitter::default().push(body.as_bytes()).iter().filter(|_| stream) {
            protocol.read_event(&sse::data(event).unwrap(), &mut reading);
        }
        reading
    }

    fn rendered(protocol: Protocol, stream: bool) -> (Reply, Tokens, String) {
        let reply = Reply {
            id: "r1".into(),
            model: "m".into(),
            created: if protocol == Protocol::Messages { 0 } else { 7 },
            texts: vec!["two\n\nlines".into()],
        };
        let tokens = Tokens {
            input_tokens: 90,
            cached_input_tokens: 40,
            cache_write_input_tokens: 30,
            output_tokens: 5,
            reasoning_tokens: Some(2),
            ..Tokens::default()
        };
        let body =
            json!({ "model": "m", "stream": stream, "stream_options": { "include_usage": true } });
        let text = protocol.render(
            &ProviderRequest::parse(protocol, body.to_string().into(), None).unwrap(),
            &reply,
            &tokens,
        );
        (reply, tokens, text)
    }

    #[test]
    fn what_is_rendered_reads_back_the_same() {
        for (protocol, stream) in
            ALL.into_iter().flat_map(|protocol| [(protocol, false), (protocol, true)])
        {
            let (reply, tokens, body) = rendered(protocol, stream);
            let reading = read(protocol, stream, &body);
            assert_eq!(
                (reading.usability(0), reading.tokens()),
                (Usability::Reply(reply), Some(tokens)),
                "{body}"
            );
        }
    }

    #[test]
    fn a_stream_that_is_cut_anywhere_or_runs_on_has_no_clean_end() {
        for protocol in ALL {
            let (.., body) = rendered(protocol, true);
            for (end, _) in body.match_indices("\n\n") {
                assert!(
                    read(protocol, true, &body[..end]).why_unfinished().is_some(),
                    "{protocol:?} cut at {end}"
                );
            }
            assert!(read(protocol, true, &body).why_unfinished().is_none());
            assert!(
                read(protocol, true, &format!("{body}data: {{}}\n\n")).why_unfinished().is_some()
            );
        }
    }

    #[test]
    fn only_a_plain_cut_at_the_token_limit_is_a_refusal() {
        let usage = json!({ "input_tokens": 1, "output_tokens": 9 });
        let cut = |content: Value, stop: &str, usage: &Value, retries| {
            let reply = json!({ "content": content, "stop_reason": stop, "usage": usage });
            read(Protocol::Messages, false, &reply.to_string()).usability(retries)
        };
        let text = json!({ "type": "text", "text": "half" });
        assert_eq!(
            cut(json!([text]), "max_tokens", &usage, 0),
            Usability::TokenLimit { retries: 0 }
        );
        for unusable in [
            cut(json!([text]), "max_tokens", &Value::Null, 0),
            cut(json!([text]), "refusal", &usage, 0),
            cut(json!([text, { "type": "tool_use" }]), "max_tokens", &usage, 0),
            cut(json!([{ "type": "thinking" }, text]), "max_tokens", &usage, 0),
        ] {
            assert!(matches!(unusable, Usability::Unusable(_)), "{unusable:?}");
        }
    }

    #[test]
    fn anthropic_counts_its_cache_beside_the_input() {
        let usage = json!({
            "input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 70, "output_tokens": 1,
            "cache_creation": { "ephemeral_5m_input_tokens": 50, "ephemeral_1h_input_tokens": 20 },
        });
        let tokens = read(Protocol::Messages, false, &json!({ "usage": usage }).to_string())
            .tokens()
            .unwrap();
        let input = [
            tokens.input_tokens,
            tokens.cached_input_tokens,
            tokens.cache_write_input_tokens,
            tokens.cache_write_1h_input_tokens,
        ];
        assert_eq!(input, [280, 200, 50, 20]);
    }
}
