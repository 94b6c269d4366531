//! Gemini's and Bedrock's own protocols. Each row is one exchange through the real gateway.

use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::internet::*;

const GEMINI: &str = "https://generativelanguage.googleapis.com/v1beta/models/m";
const VERTEX: &str =
    "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/publishers";
const BEDROCK: &str = "https://bedrock-runtime.us-east-1.amazonaws.com/model";

/// A millionth of a dollar for a token in, and ten for one out.
fn prices() -> Value {
    let entry = json!({
        "input_cost_per_token": 1e-6, "output_cost_per_token": 1e-5, "cache_read_input_token_cost": 1e-7,
        "cache_creation_input_token_cost": 2e-6, "cache_creation_input_token_cost_above_1hr": 4e-6,
        "input_cost_per_audio_token": 3e-6, "input_cost_per_token_priority": 2e-6, "output_cost_per_token_priority": 2e-5,
        "regional_endpoint_uplift_multiplier": 1.1, "max_input_tokens": 9000, "max_output_tokens": 900,
    });
    let keys = [
        "gemini/m",
        "vertex_ai/m",
        "vertex_ai/embedding",
        "vertex_ai/claude@20990101",
        "us.lab.claude-v1:0",
        "lab.embed",
        "mistral/m",
    ];
    keys.into_iter().map(|key| (key, entry.clone())).collect()
}

fn sse(events: &[Value]) -> Served {
    (
        200,
        "text/event-stream",
        events.iter().flat_map(|it| format!("data: {it}\r\n\r\n").into_bytes()).collect(),
    )
}

fn frames(events: &[(&str, Value)]) -> Served {
    let mut stream = Vec::new();
    for (name, payload) in events {
        let kind = if name.ends_with("Exception") { "exception" } else { "event" };
        let header = |name: &str, value: &str| {
            [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()]
                .concat()
        };
        let (headers, payload) = (
            [header(":message-type", kind), header(&format!(":{kind}-type"), name)].concat(),
            payload.to_string(),
        );
        let mut frame = [16 + headers.len() + payload.len(), headers.len()]
            .map(|it| (it as u32).to_be_bytes())
            .concat();
        for part in [Vec::new(), [headers, payload.into()].concat()] {
            frame.extend(part);
            frame.extend(crc32fast::hash(&frame).to_be_bytes());
        }
        stream.extend(frame);
    }
    (200, "application/vnd.amazon.eventstream", stream)
}

fn candidate(reason: Option<&str>, usage: Value) -> Value {
    json!({ "candidates": [{ "content": { "parts": [{ "text": "a" }] }, "finishReason": reason }], "usageMetadata": usage })
}

/// What the ledger has for a call, in millionths of a dollar.
#[derive(Debug, PartialEq)]
enum Booked {
    Cost(f64),
    Held,
    Free,
}

fn check(rows: Vec<(String, Value, Served, Booked)>) {
    let next = Arc::new(Mutex::new(json_reply(&Value::Null)));
    let served = next.clone();
    let net = Internet::new(move |_| served.lock().unwrap().clone());
    net.setup.sandbox.write("prices.json", prices().to_string());
    let run = net.start("--allowance 9 --prices prices.json");
    let bought = |url: &str, key: &str| {
        format!("{url}{}key={key}-CREDENTIAL", if url.contains('?') { '&' } else { '?' })
    };
    for (number, (url, body, reply, due)) in rows.iter().enumerate() {
        next.lock().unwrap().clone_from(reply);
        assert_eq!(run.post(&bought(url, "own"), body), (reply.0, reply.2.clone()), "row {number}");
        let ledger = net.setup.sandbox.read("store/budget/000001.jsonl");
        let line: Value = serde_json::from_str(ledger.lines().last().unwrap()).unwrap();
        let booked = match line["actual_cost_usd"].as_str() {
            _ if line["unbilled"] == true => Booked::Free,
            Some(cost) => Booked::Cost((cost.parse::<f64>().unwrap() * 1e9).round() / 1e3),
            None => Booked::Held,
        };
        assert!(booked == *due && line["outcome"] != "overrun", "row {number}: {line}");
    }
    run.finish().exits(0);
    assert!(!net.setup.store_contains("CREDENTIAL"));
    let run = net.start("--offline");
    for (url, body, reply, _) in rows.iter().filter(|row| matches!(row.3, Booked::Cost(_))) {
        assert_eq!(
            run.post(&bought(url, "other").replace("/projects/p/", "/projects/q/"), body).1,
            reply.2,
            "{url}"
        );
    }
    run.finish().exits(0);
}

fn claude() -> (Value, Value, [Value; 3]) {
    let usage = json!({ "input_tokens": 100, "output_tokens": 20 });
    let message =
        json!({ "type": "message", "model": "claude", "stop_reason": "end_turn", "usage": usage });
    let events = [
        json!({ "type": "message_start", "message": { "usage": { "input_tokens": 100, "output_tokens": 1 } } }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 20 } }),
        json!({ "type": "message_stop" }),
    ];
    (json!({ "anthropic_version": "v", "max_tokens": 50 }), message, events)
}

#[test]
fn googles_calls_are_booked_and_replayed() {
    use Booked::*;
    let (whole, streamed) =
        (format!("{GEMINI}:generateContent"), format!("{GEMINI}:streamGenerateContent"));
    let ask = |number: u32| json!({ "contents": [number], "generation_config": { "maxOutputTokens": 100 } });
    let counts = |more: Value| {
        let mut usage = json!({ "promptTokenCount": 100, "candidatesTokenCount": 20 });
        usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        candidate(Some("STOP"), usage)
    };
    let (begun, ended) = (
        candidate(None, json!({ "promptTokenCount": 169, "candidatesTokenCount": 1 })),
        counts(json!({})),
    );
    let file = json!({ "contents": [{ "parts": [{ "fileData": { "fileUri": "gs://a" } }] }] });
    let sound = json!({ "promptTokenCount": 8000, "promptTokensDetails": [{ "modality": "AUDIO", "tokenCount": 7000 }] });
    let error = |status: u16| {
        (status, "application/json", json!({ "error": { "code": status } }).to_string().into())
    };
    let vectors = json!({ "predictions": [{ "embeddings": { "statistics": { "token_count": 4.0 } } }, { "embeddings": { "statistics": { "token_count": 6 } } }] });
    let (to_claude, _, events) = claude();
    check(vec![
        (
            whole.clone(),
            ask(0),
            json_reply(&counts(
                json!({ "thoughtsTokenCount": 30, "cachedContentTokenCount": 50, "toolUsePromptTokenCount": 10 }),
            )),
            Cost(565.0),
        ),
        (
            whole.clone(),
            ask(1),
            json_reply(&counts(json!({ "totalTokenCount": 150 }))),
            Cost(600.0),
        ),
        (
            whole.clone(),
            json!({ "serviceTier": "priority" }),
            json_reply(&counts(json!({ "serviceTier": "priority" }))),
            Cost(600.0),
        ),
        (whole.clone(), file, json_reply(&counts(sound)), Cost(22_200.0)),
        (
            whole.clone(),
            ask(2),
            json_reply(
                &json!({ "promptFeedback": { "blockReason": "SAFETY" }, "usageMetadata": { "promptTokenCount": 9 } }),
            ),
            Cost(9.0),
        ),
        (
            whole.clone(),
            ask(3),
            json_reply(
                &json!({ "promptFeedback": { "blockReason": "SAFETY" }, "usageMetadata": {} }),
            ),
            Held,
        ),
        (whole.clone(), ask(4), error(500), Free),
        (whole, ask(5), error(504), Held),
        (format!("{streamed}?alt=sse"), ask(0), sse(&[begun.clone(), ended.clone()]), Cost(300.0)),
        (format!("{streamed}?alt=sse"), ask(1), sse(std::slice::from_ref(&begun)), Held),
        (
            format!("{streamed}?alt=sse"),
            ask(2),
            sse(&[begun.clone(), candidate(Some("STOP"), Value::Null)]),
            Held,
        ),
        (streamed.clone(), ask(0), json_reply(&json!([begun, ended])), Cost(300.0)),
        (streamed, ask(1), json_reply(&json!([begun, { "error": { "code": 500 } }])), Held),
        (
            format!("{GEMINI}:batchEmbedContents"),
            json!({ "requests": [] }),
            json_reply(&json!({ "usageMetadata": { "promptTokenCount": 7 } })),
            Cost(7.0),
        ),
        (
            format!("{GEMINI}:embedContent"),
            json!({ "model": "models/m" }),
            json_reply(&json!({ "embedding": {} })),
            Held,
        ),
        (
            format!("{VERTEX}/google/models/m:generateContent"),
            ask(0),
            json_reply(&counts(json!({ "trafficType": "ON_DEMAND" }))),
            Cost(330.0),
        ),
        (format!("{VERTEX}/google/models/m:generateContent"), ask(1), error(504), Free),
        (
            format!("{VERTEX}/google/models/embedding:predict"),
            json!({ "instances": [] }),
            json_reply(&vectors),
            Cost(11.0),
        ),
        (
            format!("{VERTEX}/anthropic/models/claude@20990101:streamRawPredict"),
            to_claude,
            sse(&events),
            Cost(330.0),
        ),
    ]);
}

#[test]
fn bedrocks_calls_are_booked_and_replayed() {
    use Booked::*;
    let url = |verb: &str| format!("{BEDROCK}/us.lab.claude-v1%3A0/{verb}");
    let ask = |number: u32| json!({ "messages": [number, { "cachePoint": { "ttl": "1h" } }], "inferenceConfig": { "maxTokens": 100 } });
    let usage = json!({ "inputTokens": 100, "outputTokens": 20, "totalTokens": 120 });
    let cached = json!({ "inputTokens": 10, "outputTokens": 20, "cacheReadInputTokens": 100, "cacheReadInputTokenCount": 100, "cacheWriteInputTokens": 30, "cacheDetails": [{ "ttl": "1h", "inputTokens": 20 }], "totalTokens": 160 });
    let said = ("contentBlockDelta", json!({ "delta": { "text": "a" } }));
    let (stop, metadata) = (
        ("messageStop", json!({ "stopReason": "end_turn" })),
        ("metadata", json!({ "usage": usage })),
    );
    let whole = frames(&[said.clone(), stop.clone(), metadata]);
    let (mut cut, mut damaged) = (whole.clone(), whole.clone());
    cut.2.pop();
    damaged.2[20] ^= 1;
    let (to_claude, message, events) = claude();
    let chunks =
        events.map(|it| ("chunk", json!({ "bytes": BASE64_STANDARD.encode(it.to_string()) })));
    let profile = format!(
        "{BEDROCK}/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Ainference-profile%2Fus.lab.claude-v1%3A0/converse"
    );
    let priority =
        json!({ "serviceTier": { "type": "priority" }, "stopReason": "end_turn", "usage": usage });
    check(vec![
        (
            url("converse"),
            ask(0),
            json_reply(&json!({ "stopReason": "end_turn", "usage": cached })),
            Cost(320.0),
        ),
        (
            profile,
            json!({ "serviceTier": { "type": "priority" } }),
            json_reply(&priority),
            Cost(600.0),
        ),
        (
            url("converse"),
            json!({ "messages": [{ "document": {} }], "additionalModelRequestFields": { "anthropic_beta": ["context-1m"] } }),
            json_reply(
                &json!({ "stopReason": "end_turn", "usage": { "inputTokens": 600_000, "outputTokens": 1 } }),
            ),
            Cost(600_010.0),
        ),
        (url("converse"), ask(1), (429, "application/json", b"{}".into()), Free),
        (url("converse"), ask(2), (503, "application/json", b"{}".into()), Held),
        (url("converse-stream"), ask(0), whole, Cost(300.0)),
        (url("converse-stream"), ask(1), cut, Held),
        (url("converse-stream"), ask(2), damaged, Held),
        (url("converse-stream"), ask(3), frames(&[said, ("throttlingException", json!({}))]), Held),
        (url("invoke"), to_claude.clone(), json_reply(&message), Cost(300.0)),
        (url("invoke-with-response-stream"), to_claude.clone(), frames(&chunks), Cost(300.0)),
        (
            format!("{}?again", url("invoke-with-response-stream")),
            to_claude,
            frames(&chunks[..1]),
            Held,
        ),
        (
            format!("{BEDROCK}/lab.embed/invoke"),
            json!({ "inputText": "a" }),
            (200, "application/json\r\nx-amzn-bedrock-input-token-count: 7", b"{}".into()),
            Cost(7.0),
        ),
    ]);
}

#[test]
fn a_mistral_conversation_is_booked_and_replayed() {
    let url = "https://codestral.mistral.ai/v1/conversations".to_owned();
    let ask = |text| json!({ "model": "m", "inputs": [{ "type": "message.input", "content": text }], "completion_args": { "max_tokens": 50 } });
    let done = json!({ "type": "conversation.response.done", "usage": { "prompt_tokens": 100, "completion_tokens": 20 } });
    check(vec![
        (url.clone(), ask("whole"), json_reply(&done), Booked::Cost(300.0)),
        (url.clone(), ask("streamed"), sse(&[done]), Booked::Cost(300.0)),
        (url, ask("cut"), sse(&[json!({ "type": "message.output.delta" })]), Booked::Held),
    ]);
}

#[test]
fn what_cannot_be_bounded_is_refused_by_name() {
    let net = Internet::new(|_| json_reply(&json!({})));
    net.setup.sandbox.write("prices.json", prices().to_string());
    let run = net.start("--allowance 9 --prices prices.json");
    let (generate, converse) =
        (format!("{GEMINI}:generateContent"), format!("{BEDROCK}/us.lab.claude-v1:0/converse"));
    for (url, body, named) in [
        (
            &generate,
            json!({ "tools": [{ "functionDeclarations": [] }, { "code_execution": {} }] }),
            "code_execution",
        ),
        (
            &generate,
            json!({ "generationConfig": { "response_modalities": ["IMAGE"] } }),
            "responseModalities",
        ),
        (
            &generate.replace("models/m:generateContent", "cachedContents"),
            json!({}),
            "cachedContents",
        ),
        (&converse, json!({ "toolConfig": { "tools": [{ "systemTool": {} }] } }), "systemTool"),
        (
            &converse,
            json!({ "performanceConfig": { "latency": "optimized" } }),
            "input_per_mtok_optimized",
        ),
        (&converse.replace("converse", "invoke"), json!({ "inputText": "a" }), "max_call_usd"),
        (
            &format!(
                "{BEDROCK}/arn%3Aaws%3Abedrock%3Ar%3A1%3Aapplication-inference-profile%2Fx/converse"
            ),
            json!({}),
            "listed_as",
        ),
    ] {
        let said = String::from_utf8(run.post(url, &body).1).unwrap();
        assert!(said.contains(named), "{said}");
    }
    assert!(net.places().is_empty());
    for url in [format!("{GEMINI}:countTokens"), converse.replace("converse", "count-tokens")] {
        assert_eq!(run.post(&url, &json!({})).0, 200);
    }
    run.finish().exits(125);
}
