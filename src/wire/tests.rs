//! What holds for every protocol that a preparation can use.

use serde_json::{Value, json};

use super::chat::OpenAiText::Chat;
use super::messages::Messages;
use super::reading::Reading;
use super::responses::Responses;
use super::*;
use crate::format::Tokens;

const ALL: [&dyn Protocol; 3] = [&Chat, &Responses, &Messages];

fn read(protocol: &'static dyn Protocol, stream: bool, body: &str) -> Reading {
    let mut reader =
        ReplyReader::new(&request(protocol, stream), Default::default(), &Default::default(), true);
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

fn rendered(protocol: &'static dyn Protocol, stream: bool) -> (Reply, Tokens, String) {
    let reply = Reply {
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
    let text = request(protocol, stream).render(&reply, &tokens);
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
            (reading.usability(0, None), reading.tokens()),
            (Usability::Reply { reply, may_be_cut: false }, Some(tokens)),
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
        read(&Messages, false, &reply.to_string()).usability(retries, None)
    };
    let text = json!({ "type": "text", "text": "half" });
    assert_eq!(cut(json!([text]), "max_tokens", &usage, 0), Usability::TokenLimit { retries: 0 });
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
    let tokens = read(&Messages, false, &json!({ "usage": usage }).to_string()).tokens().unwrap();
    let input = [
        tokens.input_tokens,
        tokens.cached_input_tokens,
        tokens.cache_write_input_tokens,
        tokens.cache_write_1h_input_tokens,
    ];
    assert_eq!(input, [280, 200, 50, 20]);
}
