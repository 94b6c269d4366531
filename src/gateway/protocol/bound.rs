//! The most that a request can cost, worked out before it is sent.
//!
//! Text has no more tokens than bytes, so the bound starts from the request's size and its output
//! limit. Input that the request only points to, such as a file or an earlier response, is bounded
//! by the model's input window, and an image by a limit of its own. A feature that brings fees or
//! further model calls has no bound in tokens. It is refused, unless the owner has given a bound in
//! dollars. A refusal names only members and types, so that no prompt reaches a diagnostic.

use serde_json::Value;

use super::fields::{is_set, items, word};
use super::kind::Protocol;
use super::request::ProviderRequest;
use crate::base::{Label, Money, label};
use crate::gateway::refusal::HttpRefusal;
use crate::gateway::servers;
use crate::pricing::{CallBound, Price, PriceTable, RateKind, table_heading};

/// For the chat template around each prompt.
const TEMPLATE_TOKENS: u64 = 256;
/// For the instructions that a provider adds for tools or a schema, and again for each tool that it defines.
const TOOL_TOKENS: u64 = 1024;
/// For the marks around each text that is embedded.
const EMBEDDING_TOKENS: u64 = 16;
/// The most that Anthropic, and that OpenAI, count for one image.
const ANTHROPIC_IMAGE_TOKENS: u64 = 4_784;
const OPENAI_IMAGE_TOKENS: u64 = 48_200;

/// Kinds of input that hold nothing but what the request shows. Their own parts are looked at in turn.
const VISIBLE_KINDS: [&str; 12] = [
    "input_text",
    "message",
    "output_text",
    "reasoning_text",
    "redacted_thinking",
    "refusal",
    "search_result",
    "summary_text",
    "text",
    "thinking",
    "tool_result",
    "tool_use",
];
/// The calls of tools that the client runs. The result of each has `_output` after that name.
const CLIENT_CALLS: [&str; 6] = [
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "function_call",
    "local_shell_call",
    "shell_call",
];
const IMAGE_KINDS: [&str; 4] = ["computer_screenshot", "image", "image_url", "input_image"];

pub struct Estimate {
    /// What to reserve.
    pub amount: Money,
    pub bound: CallBound,
    /// A feature whose cost the reply's tokens will not show.
    pub unpriced_feature: Option<String>,
}

/// What a request's input is made of.
#[derive(Default)]
struct InputSurvey {
    images: u64,
    /// The bytes of images and files that are in the request, and are not text.
    inline_bytes: u64,
    /// The first thing that only the input window bounds.
    unseen: Option<String>,
    has_recording: bool,
}

impl InputSurvey {
    fn add(&mut self, input: &Value) {
        match input {
            Value::Array(parts) => parts.iter().for_each(|part| self.add(part)),
            Value::Object(_) => self.add_part(input),
            _ => (),
        }
    }

    fn add_part(&mut self, part: &Value) {
        let kind = part["type"].as_str().unwrap_or_default();
        let is_visible = match kind {
            "" => part["role"].is_string(),
            "reasoning" => is_set(&part["encrypted_content"]) || is_set(&part["content"]),
            "document" => part["source"]["type"] == "text" || part["source"]["type"] == "content",
            _ => {
                VISIBLE_KINDS.contains(&kind)
                    || CLIENT_CALLS.contains(&kind.trim_end_matches("_output"))
            }
        };
        if is_set(&part["audio"]) || kind.contains("audio") || kind.contains("video") {
            self.has_recording = true;
        } else if is_visible {
            [&part["content"], &part["output"], &part["source"]["content"]]
                .into_iter()
                .for_each(|it| self.add(it));
        } else if IMAGE_KINDS.contains(&kind) {
            self.images += 1;
            self.inline_bytes += longest_text(part);
        } else {
            self.inline_bytes += longest_text(part);
            let kind = if kind.is_empty() { label("item_reference") } else { word(kind) };
            self.unseen.get_or_insert_with(|| format!("input of type `{kind}`"));
        }
    }
}

/// The size of a part's payload, whichever member holds it.
fn longest_text(value: &Value) -> u64 {
    match value {
        Value::String(text) => text.len() as u64,
        Value::Object(members) => members.values().map(longest_text).max().unwrap_or(0),
        _ => 0,
    }
}

/// Whether any part of the request asks for a cache with this lifetime.
fn asks_for_cache(value: &Value, lifetime: &str) -> bool {
    match value {
        Value::Array(parts) => parts.iter().any(|part| asks_for_cache(part, lifetime)),
        Value::Object(members) => {
            value["ttl"] == lifetime || members.values().any(|it| asks_for_cache(it, lifetime))
        }
        _ => false,
    }
}

/// Every tool in the request, those in a namespace included.
fn tools(within: &Value) -> Vec<&Value> {
    let inner = |tool| {
        if Value::get(tool, "type").is_some_and(|kind| kind == "namespace") {
            tools(tool)
        } else {
            vec![tool]
        }
    };
    items(&within["tools"]).flat_map(inner).collect()
}

fn is_clients_own(tool: &Value) -> bool {
    matches!(tool["type"].as_str(), None | Some("function" | "custom"))
}

fn is_run_by_client(tool: &Value) -> bool {
    let kind = tool["type"].as_str().unwrap_or_default();
    is_clients_own(tool)
        || servers::CLIENT_TOOLS.iter().any(|start| kind.starts_with(start))
        || (kind == "shell" && tool["environment"]["type"] == "local")
}

/// The first thing in the request whose cost its tokens will not show.
fn unpriced_feature(
    request: &ProviderRequest,
    input: &InputSurvey,
    table: &PriceTable,
) -> Option<String> {
    let body = &request.value;
    let is_the_text =
        |member: &str| member == "prompt" && request.protocol == Protocol::Completions;
    if let Some(member) =
        servers::UNBOUNDED_MEMBERS.iter().find(|it| is_set(&body[it]) && !is_the_text(it))
    {
        return Some(format!("`{member}`"));
    }
    if let Some(tool) = tools(body).into_iter().find(|tool| !is_run_by_client(tool)) {
        return Some(format!(
            "the tool `{}`, which the provider runs",
            word(tool["type"].as_str()?)
        ));
    }
    if let Some(fee) = table.hidden_fee {
        return Some(format!("a model whose entry in the price list has `{fee}`"));
    }
    let mode = &body["reasoning"]["mode"];
    let features = [
        (is_set(mode) && mode != "standard", "`reasoning.mode`"),
        (items(&body["modalities"]).any(|kind| kind != "text"), "output other than text"),
        (input.has_recording, "audio or video"),
        (input.images > 0 && table.has_image_fee, "an image, for which this model charges extra"),
        (
            servers::SEARCHING_MODELS.iter().any(|part| request.model.contains(part)),
            "this model's built-in web search",
        ),
    ];
    features.into_iter().find(|(is_used, _)| *is_used).map(|(_, feature)| feature.to_owned())
}

/// What keeps a request from being bounded, and the setting that would bound it.
struct Obstacle {
    what: String,
    setting: String,
}

fn obstacle(what: impl Into<String>, setting: impl Into<String>) -> Obstacle {
    Obstacle { what: what.into(), setting: setting.into() }
}

fn requested_tier(body: &Value, price: &Price) -> Result<Option<Label>, Obstacle> {
    let is_plain =
        |tier: &str| servers::STANDARD_TIERS.contains(&tier) || tier == servers::CHEAP_TIER;
    let asked =
        servers::TIER_MEMBERS.iter().filter_map(|member| Some((member, body[member].as_str()?)));
    let asked: Vec<_> = asked
        .filter(|(_, tier)| !is_plain(tier))
        .map(|(member, tier)| (member, word(tier)))
        .collect();
    match asked[..] {
        [] => Ok(None),
        [(_, tier)] if price.has_tier(tier) => Ok(Some(tier)),
        [(member, tier)] => Err(obstacle(
            format!("it asks for `{member}` {tier}, which has no rates"),
            format!("input_per_mtok_{tier} and output_per_mtok_{tier}"),
        )),
        [(first, _), (second, _), ..] => {
            Err(obstacle(format!("it combines `{first}` and `{second}`"), "max_call_usd"))
        }
    }
}

/// The bound for one reply to one prompt.
fn output_bound(request: &ProviderRequest, table: &PriceTable) -> Result<u64, Obstacle> {
    let limit = request.output_limit().filter(|_| !table.ignores_output_limit);
    match limit.or(table.max_output_tokens) {
        _ if request.protocol == Protocol::Embeddings => Ok(0),
        // Some servers give one token for a limit of none.
        Some(tokens) => Ok(tokens.max(1)),
        None => Err(obstacle(
            "it sets no output limit",
            "max_output_tokens (the most that the model can write) or default_output_tokens (a limit to send)",
        )),
    }
}

fn input_bound(
    request: &ProviderRequest,
    input: &InputSurvey,
    prompts: u64,
    table: &PriceTable,
) -> Result<u64, Obstacle> {
    let body = &request.value;
    let formats = [
        "/response_format",
        "/text/format",
        "/output_format",
        "/output_config/format",
        "/tools",
        "/functions",
    ];
    let has_preamble = formats.iter().any(|pointer| body.pointer(pointer).is_some_and(is_set));
    let defined_tools = tools(body).into_iter().filter(|tool| !is_clients_own(tool)).count() as u64;
    let framing = match request.protocol {
        Protocol::Embeddings => TEMPLATE_TOKENS + EMBEDDING_TOKENS * prompts,
        _ => TEMPLATE_TOKENS * prompts,
    };
    let visible = (request.body.len() as u64).saturating_sub(input.inline_bytes)
        + framing
        + TOOL_TOKENS * (u64::from(has_preamble) + defined_tools);

    let stored = ["previous_response_id", "conversation"].into_iter().find(|it| is_set(&body[it]));
    let window = |what: &str| {
        let what = format!("it has {what}, whose size the request does not show");
        let window = table
            .max_input_tokens
            .ok_or_else(|| obstacle(what, "max_input_tokens (the model's input window)"))?;
        Ok(window.max(visible))
    };
    if let Some(what) = stored.map(|member| format!("`{member}`")).or(input.unseen.clone()) {
        return window(&what);
    }
    let with_images = |each: u64| visible.saturating_add(input.images.saturating_mul(each));
    match table.max_image_tokens {
        _ if input.images == 0 => Ok(visible),
        Some(each) => Ok(with_images(each)),
        None if request.protocol == Protocol::Messages => {
            Ok(window("an image")?.min(with_images(ANTHROPIC_IMAGE_TOKENS)))
        }
        None => Ok(window("an image")?.min(with_images(OPENAI_IMAGE_TOKENS))),
    }
}

fn call_bound(
    request: &ProviderRequest,
    input: &InputSurvey,
    price: &Price,
) -> Result<CallBound, Obstacle> {
    let body = &request.value;
    let choices =
        request.choices().ok_or_else(|| obstacle("its `n` is no whole number", "max_call_usd"))?;
    let listed = match request.protocol {
        Protocol::Completions => &body["prompt"],
        Protocol::Embeddings => &body["input"],
        _ => &Value::Null,
    };
    // A list of numbers is one prompt, as tokens.
    let prompts = items(listed).filter(|prompt| !prompt.is_number()).count().max(1) as u64;
    let lifetimes = [("1h", RateKind::CacheWrite1h), ("12h", RateKind::CacheWrite12h)];
    let long_caches = lifetimes.into_iter().filter(|(lifetime, _)| asks_for_cache(body, lifetime));
    Ok(CallBound {
        tier: requested_tier(body, price)?,
        output_tokens: output_bound(request, &price.table)?
            .saturating_mul(choices)
            .saturating_mul(prompts),
        input_tokens: input_bound(request, input, prompts, &price.table)?.saturating_mul(choices),
        long_caches: long_caches.map(|(_, kind)| kind).collect(),
    })
}

pub fn estimate(request: &ProviderRequest, price: &Price) -> Result<Estimate, HttpRefusal> {
    let refuse = |why: String| {
        HttpRefusal::bad_request(
            "unbounded_cost",
            format!("the cost of a request to {} cannot be bounded: {why}", request.model),
        )
    };
    if is_set(&request.value["background"]) {
        return Err(refuse(
            "with `background` its usage comes after its reply; no setting admits that".into(),
        ));
    }
    let mut input = InputSurvey::default();
    for member in ["messages", "input", "system", "instructions"] {
        input.add(&request.value[member]);
    }
    let (bound, feature) =
        (call_bound(request, &input, price), unpriced_feature(request, &input, &price.table));
    let owners_bound = price.table.max_call_usd.as_ref().map(|amount| amount.0.clone());
    let obstacle = match (bound, feature, owners_bound) {
        (Ok(bound), None, _) => {
            return Ok(Estimate {
                amount: price.worst_case(&bound),
                bound,
                unpriced_feature: None,
            });
        }
        (bound, unpriced_feature, Some(owners_bound)) => {
            // A tier that has no rates is as little shown by the tokens as a fee is.
            let unpriced_tier = requested_tier(&request.value, price)
                .err()
                .map(|_| "a tier that has no rates".into());
            let (bound, unpriced_feature) =
                (bound.unwrap_or_default(), unpriced_feature.or(unpriced_tier));
            let amount = price.worst_case(&bound).max(owners_bound);
            return Ok(Estimate { amount, bound, unpriced_feature });
        }
        (_, Some(feature), None) => {
            obstacle(format!("it uses {feature}"), "max_call_usd (your own bound for one call)")
        }
        (Err(obstacle), None, None) => obstacle,
    };
    Err(refuse(format!(
        "{}; set {} under {}",
        obstacle.what,
        obstacle.setting,
        table_heading(&request.model)
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::gateway::protocol::Protocol::*;

    fn merged(mut object: Value, more: &Value) -> Value {
        object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        object
    }

    fn estimated(
        protocol: Protocol,
        more: &Value,
        settings: &Value,
    ) -> Result<Estimate, HttpRefusal> {
        let body =
            merged(json!({ "model": "m", "max_tokens": 100, "max_output_tokens": 100 }), more);
        let table = merged(json!({ "input_per_mtok": 1, "output_per_mtok": 10 }), settings);
        let request = ProviderRequest::parse(protocol, body.to_string().into(), None)?;
        estimate(&request, &Price { table: serde_json::from_value(table).unwrap() })
    }

    fn user(part: Value) -> Value {
        json!({ "messages": [{ "role": "user", "content": [part] }] })
    }

    #[test]
    fn each_bound_covers_its_feature_and_little_more() {
        let picture =
            json!({ "type": "image", "source": { "type": "base64", "data": "A".repeat(900_000) } });
        let call = json!({ "type": "tool_use", "input": { "type": "image" } });
        let reasoning =
            json!({ "type": "reasoning", "id": "r", "encrypted_content": "A".repeat(2000) });
        let namespace = json!({ "type": "namespace", "tools": [{ "type": "function" }] });
        for (protocol, more, input, output) in [
            (Messages, user(call), 256..500, 100),
            (Chat, json!({ "max_completion_tokens": 300, "n": 3 }), 768..1100, 900),
            (
                Messages,
                user(json!({ "type": "tool_result", "content": [picture] })),
                5040..5400,
                100,
            ),
            (
                Chat,
                user(json!({ "type": "image_url", "image_url": { "url": "x" } })),
                48_456..49_000,
                100,
            ),
            (
                Chat,
                user(json!({ "type": "file", "file": { "file_id": "f" } })),
                200_000..200_001,
                100,
            ),
            (Responses, json!({ "input": [reasoning], "tools": [namespace] }), 3280..3600, 100),
            (
                Responses,
                json!({ "input": [{ "type": "reasoning", "id": "r", "summary": [] }] }),
                200_000..200_001,
                100,
            ),
            (Responses, json!({ "previous_response_id": "r" }), 200_000..200_001, 100),
            (Messages, json!({ "tools": [{ "type": "bash_20250124" }] }), 2304..2500, 100),
            (Completions, json!({ "prompt": ["a", [1, 2]] }), 512..700, 200),
            (Completions, json!({ "prompt": [1, 2, 3] }), 256..400, 100),
            (Embeddings, json!({ "input": ["a", "b"] }), 288..400, 0),
        ] {
            let bound =
                estimated(protocol, &more, &json!({ "max_input_tokens": 200_000 })).unwrap().bound;
            assert!(
                input.contains(&bound.input_tokens) && bound.output_tokens == output,
                "{more:.200}: {bound:?}"
            );
        }
    }

    #[test]
    fn each_refusal_names_the_feature_and_a_setting_that_admits_it() {
        let (window, dollars) = (json!({ "max_input_tokens": 9 }), json!({ "max_call_usd": 1 }));
        let priority = json!({ "input_per_mtok_priority": 2, "output_per_mtok_priority": 20 });
        let mut cases = vec![
            (
                Chat,
                json!({ "max_tokens": null }),
                "no output limit",
                json!({ "max_output_tokens": 9 }),
            ),
            (
                Chat,
                json!({ "n_predict": -1 }),
                "no output limit",
                json!({ "max_output_tokens": 9 }),
            ),
            (Chat, json!({ "service_tier": "priority" }), "`service_tier` priority", priority),
            (Chat, user(json!({ "type": "image_url" })), "an image", window.clone()),
            (Responses, json!({ "input": [{ "id": "stored" }] }), "`item_reference`", window),
            (Chat, user(json!({ "type": "input_audio" })), "audio", dollars.clone()),
            (
                Responses,
                json!({ "tools": [{ "type": "web_search" }] }),
                "`web_search`",
                dollars.clone(),
            ),
            (Responses, json!({ "tools": [{ "type": "shell" }] }), "`shell`", dollars.clone()),
            (Chat, json!({ "model": "m:online" }), "web search", dollars.clone()),
        ];
        cases.extend(
            servers::UNBOUNDED_MEMBERS
                .map(|member| (Chat, json!({ member: {} }), member, dollars.clone())),
        );
        for (protocol, more, feature, settings) in cases {
            let message = estimated(protocol, &more, &json!({})).err().unwrap().message;
            let names_settings =
                settings.as_object().unwrap().keys().all(|key| message.contains(key));
            assert!(message.contains(feature) && names_settings, "{message}");
            assert!(estimated(protocol, &more, &settings).is_ok(), "{more}");
        }
    }

    #[test]
    fn settings_and_cache_lifetimes_raise_the_reservation_only_when_they_apply() {
        let amount =
            |more: Value, settings: Value| estimated(Messages, &more, &settings).unwrap().amount;
        let (plain, hour) =
            (amount(json!({}), json!({})), json!({ "cache_write_1h_per_mtok": 1000 }));
        assert_eq!(amount(json!({}), hour.clone()), plain);
        assert_eq!(amount(json!({}), json!({ "max_call_usd": 5 })), plain);
        assert!(amount(json!({ "cache_control": { "ttl": "1h" } }), hour) > Money::new(25, 2));
        let disobedient = json!({ "ignores_output_limit": true, "max_output_tokens": 100_000 });
        assert!(amount(json!({}), disobedient) > Money::new(1, 0));
    }
}
