//! What a bank keeps of a call, and how a reply is rebuilt from that. Only `collect` has banks.
//!
//! A *preparation* is the calls that all of a scenario's slots share. The first slot buys them, and its
//! *bank* keeps the text of each reply. Every slot, the first one too, then gets a reply that is rebuilt
//! from that text, so that all of them form the same state. Only a plain text reply to a conversation can
//! be rebuilt.

use std::fmt;

use serde_json::{Value, json};

use super::framing::sse_event;
use super::protocol::ConversationFormat;
use super::reading::{END_TURN, MAX_TOKENS, REASONING, Reading, ReplyText, TEXT};
use super::request::{ProviderRequest, RequestFacts};
use crate::base::{Digest, json};
use crate::format::Tokens;

/// The refusals that only a preparation can get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PreparationRefusal {
    /// A bank could not keep the reply to this request.
    NotAConversation,
    /// The body of `/finish` has no digest.
    NoState,
    /// The worker gets the same bytes whether this is recorded or replayed.
    TokenLimit,
}

impl PreparationRefusal {
    pub fn code(self) -> &'static str {
        match self {
            Self::NotAConversation => "cannot_be_banked",
            Self::NoState => "invalid_request",
            Self::TokenLimit => "token_limit_refusal",
        }
    }
}

impl fmt::Display for PreparationRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotAConversation => {
                "a preparation can keep only one reply to a conversation: no embeddings, plain \
                 completions or several choices"
            }
            Self::NoState => r#"/finish takes {"state_sha256": 64 hexadecimal digits}"#,
            Self::TokenLimit => "the preparation was cut at its token limit",
        })
    }
}

/// What a bank knows the request by. Spacing and the order of keys do not matter.
pub fn bank_key(request: &ProviderRequest) -> Result<Digest, PreparationRefusal> {
    if request.facts.demand.choices != Some(1) {
        return Err(PreparationRefusal::NotAConversation);
    }
    // These names are part of stored keys, and so can never change.
    let name = match request.facts.protocol.conversation_format() {
        Some(ConversationFormat::Chat) => "chat/completions",
        Some(ConversationFormat::Responses) => "responses",
        Some(ConversationFormat::Messages) => "messages",
        None => return Err(PreparationRefusal::NotAConversation),
    };
    Ok(blake3::hash(&json::presorted(&(name, request.value_as_first_read()))).into())
}

/// What a bank can make of a reply.
#[derive(Clone, Debug, PartialEq)]
pub enum Usability {
    Text {
        text: ReplyText,
        /// It used its whole output limit, yet is marked as complete.
        may_be_cut: bool,
    },
    /// It was cut at its token limit, after the worker's SDK had made this many tries before.
    TokenLimit { retries: u32 },
    /// The worker had stopped waiting for it, so it is no part of what the worker formed.
    Undelivered,
    /// With the reason, in words for the slot's failure.
    Unusable(String),
}

impl Usability {
    /// Judges a reply that came whole, and that its worker still waits for.
    pub fn of(reading: &Reading, retries: u32, output_limit: Option<u64>) -> Self {
        let unusable = |flaw: &str| {
            Self::Unusable(format!(
                "a reply in the preparation {flaw}, so it cannot be kept for the scenario's other slots"
            ))
        };
        if reading.why_unfinished().is_some() {
            return unusable("did not end properly");
        }
        if reading.tokens().is_none() {
            return unusable("has no usage");
        }
        if reading.tool_calls > 0 {
            return unusable("calls a tool");
        }
        let Some(stop_reason) = reading.sole_stop_reason() else {
            return unusable("has no one stop reason");
        };
        match stop_reason.as_str() {
            END_TURN | "stop_sequence" if reading.has_only(&[TEXT, REASONING]) => Self::Text {
                text: reading.kept_text().clone(),
                may_be_cut: reading.may_be_cut(output_limit),
            },
            MAX_TOKENS if reading.has_only(&[TEXT]) => Self::TokenLimit { retries },
            END_TURN | "stop_sequence" | MAX_TOKENS => unusable("has parts other than text"),
            other => unusable(&format!("stopped with {other}")),
        }
    }
}

/// A banked reply, as the body that this request asks for.
pub fn rebuilt_body(request: &RequestFacts, text: &ReplyText, tokens: &Tokens) -> String {
    let rebuilt = match request.protocol.conversation_format() {
        Some(ConversationFormat::Chat) => as_chat(text, tokens, request.wants_usage),
        Some(ConversationFormat::Responses) => as_response(text, tokens),
        Some(ConversationFormat::Messages) => as_message(text, tokens),
        // Such a request has no key, so no bank has a reply to it.
        None => Rebuilt::default(),
    };
    if !request.stream {
        return rebuilt.whole.to_string();
    }
    let mut body = String::new();
    for event in &rebuilt.events {
        body += &sse_event(event["type"].as_str(), &event.to_string());
    }
    if request.protocol.streams_chunks() {
        body += &sse_event(None, "[DONE]");
    }
    body
}

/// One reply in both of the forms that a client can ask for.
#[derive(Default)]
struct Rebuilt {
    whole: Value,
    events: Vec<Value>,
}

/// `input` and `output` are the protocol's words for the two sides.
fn openai_usage(tokens: &Tokens, input: &str, output: &str) -> Value {
    json!({
        format!("{input}_tokens"): tokens.input_tokens,
        format!("{input}_tokens_details"): {
            "cached_tokens": tokens.cached_input_tokens,
            "cache_write_tokens": tokens.cache_write_input_tokens,
        },
        format!("{output}_tokens"): tokens.output_tokens,
        format!("{output}_tokens_details"): {
            "reasoning_tokens": tokens.reasoning_tokens.unwrap_or(0),
        },
        "total_tokens": tokens.input_tokens.saturating_add(tokens.output_tokens),
    })
}

fn as_chat(reply: &ReplyText, tokens: &Tokens, wants_usage_chunk: bool) -> Rebuilt {
    let envelope = |object: &str, choices: Value, usage: Value| {
        json!({
            "id": reply.id, "object": object, "created": reply.created, "model": reply.model,
            "choices": choices, "usage": usage,
        })
    };
    let chunk = |choices, usage| envelope("chat.completion.chunk", choices, usage);
    let message = json!({ "role": "assistant", "content": reply.texts.concat() });
    let usage = openai_usage(tokens, "prompt", "completion");

    let mut events = vec![
        chunk(json!([{ "index": 0, "delta": message, "finish_reason": null }]), Value::Null),
        chunk(json!([{ "index": 0, "delta": {}, "finish_reason": "stop" }]), Value::Null),
    ];
    if wants_usage_chunk {
        events.push(chunk(json!([]), usage.clone()));
    }
    let choices = json!([{ "index": 0, "message": message, "finish_reason": "stop" }]);
    Rebuilt { whole: envelope("chat.completion", choices, usage), events }
}

fn as_response(reply: &ReplyText, tokens: &Tokens) -> Rebuilt {
    let item_id = format!("msg_{}", reply.id);
    let part = |text: &str| json!({ "type": "output_text", "text": text, "annotations": [], "logprobs": [] });
    let item = |status: &str, content: Vec<Value>| {
        json!({
            "type": "message", "id": item_id, "role": "assistant", "status": status,
            "content": content,
        })
    };
    let response = |status: &str, output: Value, usage: Value| {
        json!({
            "id": reply.id, "object": "response", "created_at": reply.created, "model": reply.model,
            "status": status, "output": output, "usage": usage, "parallel_tool_calls": true,
            "tool_choice": "auto", "tools": [],
        })
    };
    let message = item("completed", reply.texts.iter().map(|text| part(text)).collect());
    let whole = response("completed", json!([message]), openai_usage(tokens, "input", "output"));
    let begun = response("in_progress", json!([]), Value::Null);
    let empty_item = item("in_progress", Vec::new());

    let mut events = vec![
        json!({ "type": "response.created", "response": begun }),
        json!({ "type": "response.in_progress", "response": begun }),
        json!({ "type": "response.output_item.added", "output_index": 0, "item": empty_item }),
    ];
    for (index, text) in reply.texts.iter().enumerate() {
        let about_part = |kind: &str, key: &str, value: Value| {
            json!({
                "type": kind, "item_id": item_id, "output_index": 0, "content_index": index,
                "logprobs": [], key: value,
            })
        };
        events.extend([
            about_part("response.content_part.added", "part", part("")),
            about_part("response.output_text.delta", "delta", json!(text)),
            about_part("response.output_text.done", "text", json!(text)),
            about_part("response.content_part.done", "part", part(text)),
        ]);
    }
    events.push(json!({ "type": "response.output_item.done", "output_index": 0, "item": message }));
    events.push(json!({ "type": "response.completed", "response": whole }));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    Rebuilt { whole, events }
}

fn as_message(reply: &ReplyText, tokens: &Tokens) -> Rebuilt {
    let written =
        tokens.cache_write_input_tokens.saturating_add(tokens.cache_write_1h_input_tokens);
    let fresh =
        tokens.input_tokens.saturating_sub(tokens.cached_input_tokens).saturating_sub(written);
    let details = tokens.reasoning_tokens.map(|thinking| json!({ "thinking_tokens": thinking }));
    let usage = json!({
        "input_tokens": fresh,
        "cache_read_input_tokens": tokens.cached_input_tokens,
        "cache_creation_input_tokens": written,
        "output_tokens": tokens.output_tokens,
        "output_tokens_details": details,
    });
    let message = |content: Vec<Value>, stop_reason: Option<&str>| {
        json!({
            "id": reply.id, "type": "message", "role": "assistant", "model": reply.model,
            "content": content, "stop_reason": stop_reason, "stop_sequence": null, "usage": usage,
        })
    };
    let block = |text: &str| json!({ "type": TEXT, "text": text });

    let mut events = vec![json!({ "type": "message_start", "message": message(Vec::new(), None) })];
    for (index, text) in reply.texts.iter().enumerate() {
        let delta = json!({ "type": "text_delta", "text": text });
        events.extend([
            json!({ "type": "content_block_start", "index": index, "content_block": block("") }),
            json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            json!({ "type": "content_block_stop", "index": index }),
        ]);
    }
    let stop = json!({ "stop_reason": END_TURN, "stop_sequence": null });
    events.push(json!({ "type": "message_delta", "delta": stop, "usage": usage }));
    events.push(json!({ "type": "message_stop" }));
    let content = reply.texts.iter().map(|text| block(text)).collect();
    Rebuilt { whole: message(content, Some(END_TURN)), events }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::chat::OpenAiText::Chat;
    use crate::wire::messages::Messages;
    use crate::wire::responses::Responses;
    use crate::wire::{Protocol, ReplyReader};

    const ALL: [&dyn Protocol; 3] = [&Chat, &Responses, &Messages];

    fn read(protocol: &'static dyn Protocol, stream: bool, body: &str) -> Reading {
        let mut reader = ReplyReader::new(
            &request(protocol, stream),
            Default::default(),
            &Default::default(),
            true,
        );
        reader.push(body.as_bytes());
        reader.finish()
    }

    fn request(protocol: &'static dyn Protocol, stream: bool) -> RequestFacts {
        let body =
            json!({ "model": "m", "stream": stream, "stream_options": { "include_usage": true } });
        ProviderRequest::parse(protocol, &Default::default(), body.to_string().into(), None)
            .unwrap()
            .facts
    }

    fn rendered(protocol: &'static dyn Protocol, stream: bool) -> (ReplyText, Tokens, String) {
        let reply = ReplyText {
            id: "r1".into(),
            model: "m".into(),
            created: if protocol.provider() == "anthropic" { 0 } else { 7 },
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
        let text = rebuilt_body(&request(protocol, stream), &reply, &tokens);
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
                (Usability::of(&reading, 0, None), reading.tokens()),
                (Usability::Text { text: reply, may_be_cut: false }, Some(tokens)),
                "{body}"
            );
        }
    }

    #[test]
    fn a_stream_that_is_cut_anywhere_has_its_final_usage_or_none() {
        for protocol in ALL {
            let (_, tokens, body) = rendered(protocol, true);
            for end in 0..=body.len() {
                let reading = read(protocol, true, &body[..end]);
                let booked = reading.tokens().filter(|_| reading.has_final_usage(true));
                assert!(booked.is_none_or(|it| it == tokens), "{body} cut at {end}");
                assert!(booked.is_some() || end < body.len());
            }
        }
    }

    #[test]
    fn only_a_plain_cut_at_the_token_limit_is_a_refusal() {
        let usage = json!({ "input_tokens": 1, "output_tokens": 9 });
        let cut = |content: Value, stop: &str, usage: &Value, retries| {
            let reply = json!({ "content": content, "stop_reason": stop, "usage": usage });
            Usability::of(&read(&Messages, false, &reply.to_string()), retries, None)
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
}
