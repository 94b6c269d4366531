//! Small exchanges in each protocol, whole and streamed, through the real gateway. Each must reach the
//! provider and the client unchanged, be booked at its cost, and be served again offline.

use serde_json::{Value, json};

use crate::wrapped::*;

/// In dollars for a million tokens. No sum of a few tokens at one rate looks like one at another.
const RATES: &str = "[prices.m]\ninput_per_mtok = 1\ncache_read_per_mtok = 0.01\ncache_write_per_mtok = 100\noutput_per_mtok = 10000\nmax_output_tokens = 9\n";
const OPENAI: &str = "/answer/v1";
const ANTHROPIC: &str = "/answer/ANTHROPIC_BASE_URL/v1";

struct Exchange {
    request: Value,
    content_type: &'static str,
    reply: String,
    /// In millionths of a dollar. `None` if the call must be held.
    cost: Option<&'static str>,
}

fn whole(request: Value, reply: Value, cost: Option<&'static str>) -> Exchange {
    Exchange { request, content_type: "application/json", reply: reply.to_string(), cost }
}

fn streamed(mut request: Value, events: &[Value], cost: Option<&'static str>) -> Exchange {
    request["stream"] = true.into();
    let event = |event: &Value| match (event.as_str(), event["type"].as_str()) {
        (Some(marker), _) => format!("data: {marker}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    };
    Exchange {
        request,
        content_type: "text/event-stream",
        reply: events.iter().map(event).collect(),
        cost,
    }
}

fn check(base: &str, endpoint: &str, exchanges: &[Exchange]) {
    let setup = setup();
    setup.sandbox.write("run.toml", RATES);
    for options in ["--allowance 100 --config run.toml", "--offline"] {
        let (run, worker) = start(&setup, options, "");
        for exchange in exchanges {
            let mut request = exchange.request.clone();
            request["model"] = "m".into();
            let call = worker.post(&format!("{base}/{endpoint}"), "", &request);
            let content_type = format!("content-type: {}", exchange.content_type);
            if options != "--offline" {
                let at_provider = setup.next_provider_request();
                assert!(at_provider.head.starts_with(&format!("post /v1/{endpoint} ")));
                assert_eq!(at_provider.body, request);
                at_provider
                    .reply_with_bytes(&format!("{content_type}\r\n"), exchange.reply.as_bytes());
            }
            let response = call.read_response().assert_status(200);
            assert!(response.head.contains(&content_type), "{}", response.head);
            assert_eq!(response.body, exchange.reply);
        }
        finish(run, &worker).exits(0);
    }
    let ledger = setup.sandbox.read("store/budget/000001.jsonl");
    let lines = ledger.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let millionths = |usd: &str| format!("{:.2}", usd.parse::<f64>().unwrap() * 1e6);
    let endings = lines.filter(|line| line["outcome"] != "reserved");
    let booked: Vec<_> = endings.map(|it| it["actual_cost_usd"].as_str().map(millionths)).collect();
    let due: Vec<_> = exchanges.iter().map(|it| it.cost.map(String::from)).collect();
    assert_eq!(booked, due);
    setup.sandbox.run("verify store").exits(0);
}

#[test]
fn chat() {
    let ask = |text: &str| json!({ "messages": [{ "role": "user", "content": text }], "stream_options": { "include_usage": true } });
    let usage = json!({ "prompt_tokens": 12, "completion_tokens": 3, "prompt_tokens_details": { "cached_tokens": 5 } });
    let said = json!([{ "message": { "content": "four" }, "finish_reason": "stop" }]);
    let tool = json!({ "tool_calls": [{ "index": 0, "function": { "name": "add" } }] });
    let chunk = |delta: &Value, stop: Option<&str>| json!({ "choices": [{ "delta": delta, "finish_reason": stop }] });
    let (call, stop) = (chunk(&tool, None), chunk(&json!({}), Some("tool_calls")));
    let counts = json!({ "choices": [], "usage": usage });
    check(
        OPENAI,
        "chat/completions",
        &[
            whole(ask("a"), json!({ "choices": said, "usage": usage }), Some("30007.05")),
            whole(ask("b"), json!({ "choices": said }), None),
            streamed(
                ask("c"),
                &[call.clone(), stop.clone(), counts, json!("[DONE]")],
                Some("30007.05"),
            ),
            streamed(ask("d"), &[call, stop, json!("[DONE]")], None),
        ],
    );
}

#[test]
fn completions() {
    let ask = json!({ "prompt": ["one", "two"], "stream_options": { "include_usage": true } });
    let reply = json!({
        "choices": [{ "text": "three", "finish_reason": "length" }],
        "usage": { "prompt_tokens": 2, "completion_tokens": 18 },
    });
    check(
        OPENAI,
        "completions",
        &[
            whole(ask.clone(), reply.clone(), Some("180002.00")),
            streamed(ask, &[reply, json!("[DONE]")], Some("180002.00")),
        ],
    );
}

#[test]
fn responses() {
    let ask = |text: &str| json!({ "input": text, "max_output_tokens": 8 });
    let done = json!({
        "status": "completed",
        "output": [{ "type": "reasoning" }, { "type": "message", "content": [{ "type": "output_text", "text": "four" }] }],
        "usage": {
            "input_tokens": 9, "input_tokens_details": { "cached_tokens": 2, "cache_write_tokens": 3 },
            "output_tokens": 6, "output_tokens_details": { "reasoning_tokens": 4 },
        },
    });
    let cut = json!({
        "status": "incomplete", "incomplete_details": { "reason": "max_output_tokens" },
        "usage": { "input_tokens": 9, "output_tokens": 8 },
    });
    let event = |kind: &str, response: &Value| json!({ "type": format!("response.{kind}"), "response": response });
    let begun = event("created", &json!({ "status": "in_progress" }));
    let text = json!({ "type": "response.output_text.delta", "delta": "four" });
    check(
        OPENAI,
        "responses",
        &[
            whole(ask("a"), done.clone(), Some("60304.02")),
            whole(ask("b"), cut.clone(), Some("80009.00")),
            streamed(ask("c"), &[begun.clone(), text, event("completed", &done)], Some("60304.02")),
            streamed(ask("d"), &[begun.clone(), event("incomplete", &cut)], Some("80009.00")),
            streamed(
                ask("e"),
                &[begun, event("completed", &json!({ "status": "completed" }))],
                None,
            ),
        ],
    );
}

#[test]
fn messages() {
    let ask =
        |text: &str| json!({ "max_tokens": 8, "messages": [{ "role": "user", "content": text }] });
    let usage = |output: u32| json!({ "input_tokens": 4, "cache_read_input_tokens": 2, "cache_creation_input_tokens": 3, "output_tokens": output });
    let text = json!({ "type": "text", "text": "four" });
    let stream = |last_usage: Value| {
        [
            json!({ "type": "message_start", "message": { "usage": usage(1) } }),
            json!({ "type": "ping" }),
            json!({ "type": "content_block_start", "content_block": text }),
            json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": last_usage }),
            json!({ "type": "message_stop" }),
        ]
    };
    check(
        ANTHROPIC,
        "messages",
        &[
            whole(
                ask("a"),
                json!({ "content": [text], "stop_reason": "end_turn", "usage": usage(6) }),
                Some("60304.02"),
            ),
            streamed(ask("b"), &stream(json!({ "output_tokens": 6 })), Some("60304.02")),
            // The count with which a stream opens is not its final one.
            streamed(ask("c"), &stream(Value::Null), None),
        ],
    );
}

#[test]
fn embeddings() {
    let reply = |usage: Value| json!({ "data": [{ "embedding": [0.5, -1e-3] }], "usage": usage });
    check(
        OPENAI,
        "embeddings",
        &[
            whole(
                json!({ "input": ["one", "two"] }),
                reply(json!({ "prompt_tokens": 2 })),
                Some("2.00"),
            ),
            whole(json!({ "input": [1, 2, 3] }), reply(json!({ "total_tokens": 3 })), Some("3.00")),
            whole(json!({ "input": "one" }), reply(Value::Null), None),
        ],
    );
}
