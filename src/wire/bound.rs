//! The most that a request can cost, worked out before it is sent.
//!
//! Text has no more tokens than bytes, so the bound starts from the request's size and its output
//! limit. Input that the request only points to, such as a file or an earlier response, is bounded
//! by the model's input window, and an image by a limit of its own. A feature that brings fees or
//! further model calls, such as a tool that the provider runs, has no bound in tokens. It is refused, unless the
//! owner has given a bound in dollars. A refusal names only members and types, so that no prompt reaches a diagnostic.

use bigdecimal::RoundingMode;

use super::demand::{Demand, OutputLimit};
use super::refusal::{OrRefusal, Refusal};
use super::request::ProviderRequest;
use super::servers;
use crate::base::{Label, Money, label};
use crate::pricing::{CallBound, Price, PriceTable, table_heading};

/// The largest call with tools that is known read about this many tokens. The bound that is suggested covers it.
const LARGE_CALL_INPUT_TOKENS: u64 = 500_000;
const LARGE_CALL_OUTPUT_TOKENS: u64 = 32_000;
const LARGE_CALLS_FEES: Money = Money::new(25, 2);

#[derive(Default)]
pub struct Estimate {
    /// What to reserve.
    pub amount: Money,
    pub bound: CallBound,
    /// A feature whose cost the reply's tokens will not show.
    pub unpriced_feature: Option<String>,
    /// A tool whose fee the reply will not count.
    pub uncounted_tool: Option<Label>,
    /// Only the owner's figure bounds the call.
    pub is_owners_bound: bool,
}

fn provider_tools(request: &ProviderRequest) -> impl Iterator<Item = Label> {
    let searches = servers::SEARCHING_MODELS.iter().any(|part| request.facts.model.contains(part));
    request
        .facts
        .demand
        .provider_tools
        .iter()
        .copied()
        .chain(searches.then(|| label("built-in web search")))
}

/// The first thing about the request, or its model, whose cost its tokens will not show.
fn unpriced_feature(request: &ProviderRequest, table: &PriceTable) -> Option<String> {
    let is_router = servers::ROUTERS.iter().any(|part| request.facts.model.contains(part));
    match (&request.facts.demand.feature, table.hidden_fee) {
        (Some(feature), _) => Some(feature.clone()),
        (_, Some(fee)) => Some(format!("a model whose entry in the price list has `{fee}`")),
        _ if request.facts.demand.images > 0 && table.has_image_fee => {
            Some("an image, for which this model charges extra".into())
        }
        _ => is_router.then(|| "a router, which may choose any model".into()),
    }
}

/// What keeps a request from being bounded, and the setting that would bound it.
struct Obstacle {
    what: String,
    setting: String,
}

fn obstacle(what: impl Into<String>, setting: impl Into<String>) -> Obstacle {
    Obstacle { what: what.into(), setting: setting.into() }
}

fn requested_tier(demand: &Demand, price: &Price) -> Result<Option<Label>, Obstacle> {
    match servers::combined_tier(demand.tiers.iter().map(|(_, tier)| *tier)) {
        Some(tier) if !price.has_tier(tier) => {
            let asked: Vec<_> =
                demand.tiers.iter().map(|(member, tier)| format!("`{member}` {tier}")).collect();
            Err(obstacle(
                format!("it asks for {}, which has no rates", asked.join(" and ")),
                format!("input_per_mtok_{tier} and output_per_mtok_{tier}"),
            ))
        }
        tier => Ok(tier),
    }
}

/// The bound for one reply to one prompt.
fn output_bound(demand: &Demand, table: &PriceTable) -> Result<u64, Obstacle> {
    let limit = demand.output_limit.tokens().filter(|_| !table.ignores_output_limit);
    match limit.or(table.max_output_tokens) {
        _ if demand.output_limit == OutputLimit::NoOutput => Ok(0),
        // Some servers give one token for a limit of none.
        Some(tokens) => Ok(tokens.max(1)),
        None => Err(obstacle(
            "it sets no output limit, such as max_tokens",
            "max_output_tokens (the most that the model can write) or default_output_tokens (a limit to send)",
        )),
    }
}

fn input_bound(request: &ProviderRequest, table: &PriceTable) -> Result<u64, Obstacle> {
    let demand = &request.facts.demand;
    let visible =
        (request.body.len() as u64).saturating_sub(demand.inline_bytes) + demand.added_tokens;
    let window = |what: &str| {
        let what = format!("it has {what}, whose size the request does not show");
        let window = table
            .max_input_tokens
            .ok_or_else(|| obstacle(what, "max_input_tokens (the model's input window)"))?;
        Ok(window.max(demand.window).max(visible))
    };
    let with_images = |each: u64| visible.saturating_add(demand.images.saturating_mul(each));
    match (&demand.unseen, table.max_image_tokens) {
        (Some(what), _) => window(what),
        _ if demand.images == 0 => Ok(visible),
        (_, Some(each)) => Ok(with_images(each)),
        (_, None) => Ok(window("an image")?.min(with_images(demand.image_tokens))),
    }
}

fn call_bound(request: &ProviderRequest, price: &Price) -> Result<CallBound, Obstacle> {
    let demand = &request.facts.demand;
    let choices =
        demand.choices.ok_or_else(|| obstacle("its `n` is no whole number", "max_call_usd"))?;
    Ok(CallBound {
        tier: requested_tier(demand, price)?,
        output_tokens: output_bound(demand, &price.table)?
            .saturating_mul(choices)
            .saturating_mul(demand.prompts),
        input_tokens: input_bound(request, &price.table)?.saturating_mul(choices),
        dearer_inputs: demand.dearer_inputs.clone(),
    })
}

impl Estimate {
    /// Whatever a free server is asked, it costs nothing.
    pub fn free(price: &Price) -> Self {
        let bound = CallBound::default();
        Self { amount: price.worst_case(&bound), bound, ..Self::default() }
    }
}

/// Whether a price list's entry could supply a limit that the request needs, and that its price lacks.
pub fn lacks_limit(request: &ProviderRequest, price: &Price) -> bool {
    let (demand, table) = (&request.facts.demand, &price.table);
    let is_limit_added =
        demand.output_limit == OutputLimit::Unset && table.default_output_tokens.is_some();
    let lacks_output_limit = !is_limit_added && output_bound(demand, table).is_err();
    table.max_call_usd.is_none() && (lacks_output_limit || input_bound(request, table).is_err())
}

/// `max_call_usd` is the owner's bound for any model's calls.
pub fn estimate(
    request: &ProviderRequest,
    price: &Price,
    max_call_usd: Option<&Money>,
) -> OrRefusal<Estimate> {
    let refuse =
        |why, suggested| Refusal::Unbounded { model: request.facts.model.clone(), why, suggested };
    let (bound, feature) = (call_bound(request, price), unpriced_feature(request, &price.table));
    let tool = provider_tools(request)
        .next()
        .map(|name| format!("the tool `{name}`, which the provider runs"));
    let owners_bound = price.table.max_call_usd.as_ref().map(|amount| &amount.0).max(max_call_usd);
    let heading = || table_heading(&request.facts.model);
    match (bound, feature.clone().or(tool), owners_bound) {
        (Ok(bound), None, _) => {
            let fee = price.table.call_fee.as_ref();
            Ok(Estimate {
                amount: &price.worst_case(&bound) + fee.unwrap_or(&Money::ZERO),
                bound,
                unpriced_feature: fee.map(|_| "the fee on each call".into()),
                ..Estimate::default()
            })
        }
        (bound, _, Some(owners_bound)) => {
            // A tier that has no rates is as little shown by the tokens as a fee is.
            let tier = requested_tier(&request.facts.demand, price);
            let unpriced_tier = tier.err().map(|_| "a tier that has no rates".into());
            let bound = bound.unwrap_or_default();
            let is_counted = |tool: &str| {
                request.facts.protocol.counts_searches() && servers::is_counted_tool(tool)
            };
            Ok(Estimate {
                amount: price.worst_case(&bound).max(owners_bound.clone()),
                bound,
                unpriced_feature: feature.or(unpriced_tier),
                uncounted_tool: provider_tools(request).find(|name| !is_counted(name)),
                is_owners_bound: true,
            })
        }
        (bound, Some(feature), None) => {
            let amount = suggested_bound(price, bound.unwrap_or_default());
            let why = format!(
                "it uses {feature}; say the most that one such call may cost, such as {amount}, with `run`'s --max-call-usd or as max_call_usd under {}",
                heading()
            );
            Err(refuse(why, Some(amount)))
        }
        (Err(Obstacle { what, setting }), None, None) => {
            Err(refuse(format!("{what}; set {setting} under {}", heading()), None))
        }
    }
}

fn suggested_bound(price: &Price, bound: CallBound) -> Money {
    let input_tokens = bound.input_tokens.max(LARGE_CALL_INPUT_TOKENS);
    let output_tokens = bound.output_tokens.max(LARGE_CALL_OUTPUT_TOKENS);
    let tokens = price.worst_case(&CallBound { input_tokens, output_tokens, ..bound });
    (&tokens + &LARGE_CALLS_FEES).with_decimals(0, RoundingMode::Ceiling)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::wire::{Protocol, chat, embeddings, messages, responses};

    const CHAT: &dyn Protocol = &chat::OpenAiText::Chat;
    const COMPLETIONS: &dyn Protocol = &chat::OpenAiText::Completions;
    const EMBEDDINGS: &dyn Protocol = &embeddings::Embeddings;
    const MESSAGES: &dyn Protocol = &messages::Messages;
    const RESPONSES: &dyn Protocol = &responses::Responses;

    fn merged(mut object: Value, more: &Value) -> Value {
        object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        object
    }

    fn estimated(
        protocol: &'static dyn Protocol,
        more: &Value,
        settings: &Value,
    ) -> OrRefusal<Estimate> {
        let body =
            merged(json!({ "model": "m", "max_tokens": 100, "max_output_tokens": 100 }), more);
        let table = merged(json!({ "input_per_mtok": 1, "output_per_mtok": 10 }), settings);
        let request =
            ProviderRequest::parse(protocol, &Default::default(), body.to_string().into(), None)?;
        estimate(&request, &Price { table: serde_json::from_value(table).unwrap() }, None)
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
            (MESSAGES, user(call), 256..500, 100),
            (CHAT, json!({ "max_completion_tokens": 300, "n": 3 }), 768..1100, 900),
            (
                MESSAGES,
                user(json!({ "type": "tool_result", "content": [picture] })),
                5040..5400,
                100,
            ),
            (
                CHAT,
                user(json!({ "type": "image_url", "image_url": { "url": "x" } })),
                48_456..49_000,
                100,
            ),
            (
                CHAT,
                user(json!({ "type": "file", "file": { "file_id": "f" } })),
                200_000..200_001,
                100,
            ),
            (RESPONSES, json!({ "input": [reasoning], "tools": [namespace] }), 3280..3600, 100),
            (
                RESPONSES,
                json!({ "input": [{ "type": "reasoning", "id": "r", "summary": [] }] }),
                200_000..200_001,
                100,
            ),
            (RESPONSES, json!({ "previous_response_id": "r" }), 200_000..200_001, 100),
            (MESSAGES, json!({ "tools": [{ "type": "bash_20250124" }] }), 2304..2500, 100),
            (
                MESSAGES,
                json!({ "tools": [{ "type": "browser_toolset_20260801" }] }),
                9472..9700,
                100,
            ),
            (COMPLETIONS, json!({ "prompt": ["a", [1, 2]] }), 512..700, 200),
            (COMPLETIONS, json!({ "prompt": [1, 2, 3] }), 256..400, 100),
            (EMBEDDINGS, json!({ "input": ["a", "b"] }), 288..400, 0),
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
                CHAT,
                json!({ "max_tokens": null }),
                "no output limit",
                json!({ "max_output_tokens": 9 }),
            ),
            (
                CHAT,
                json!({ "n_predict": -1 }),
                "no output limit",
                json!({ "max_output_tokens": 9 }),
            ),
            (CHAT, json!({ "service_tier": "priority" }), "`service_tier` priority", priority),
            (CHAT, user(json!({ "type": "image_url" })), "an image", window.clone()),
            (RESPONSES, json!({ "input": [{ "id": "stored" }] }), "`item_reference`", window),
            (CHAT, user(json!({ "type": "input_audio" })), "audio", dollars.clone()),
            (
                RESPONSES,
                json!({ "tools": [{ "type": "web_search" }] }),
                "`web_search`",
                dollars.clone(),
            ),
            (RESPONSES, json!({ "tools": [{ "type": "shell" }] }), "`shell`", dollars.clone()),
            (CHAT, json!({ "model": "m:online" }), "web search", dollars.clone()),
            (CHAT, json!({ "tools": [{ "googleSearch": {} }] }), "`untyped`", dollars.clone()),
            (CHAT, json!({ "model": "model-router" }), "a router", dollars.clone()),
            (CHAT, json!({ "web_search_options": {} }), "`web_search_options`", dollars.clone()),
            (
                MESSAGES,
                user(
                    json!({ "type": "tool_addition", "tool": { "definition": { "type": "web_search_20260209" } } }),
                ),
                "`web_search_20260209`",
                dollars.clone(),
            ),
        ];
        cases.extend(
            servers::UNBOUNDED_MEMBERS
                .map(|member| (CHAT, json!({ member: [{}] }), member, dollars.clone())),
        );
        for (protocol, more, feature, settings) in cases {
            let message = estimated(protocol, &more, &json!({})).err().unwrap().to_string();
            let names_settings =
                settings.as_object().unwrap().keys().all(|key| message.contains(key));
            assert!(message.contains(feature) && names_settings, "{message}");
            assert!(estimated(protocol, &more, &settings).is_ok(), "{more}");
        }
    }

    #[test]
    fn settings_and_cache_lifetimes_raise_the_reservation_only_when_they_apply() {
        let amount =
            |more: Value, settings: Value| estimated(MESSAGES, &more, &settings).unwrap().amount;
        let (plain, hour) =
            (amount(json!({}), json!({})), json!({ "cache_write_1h_per_mtok": 1000 }));
        assert_eq!(amount(json!({}), hour.clone()), plain);
        assert_eq!(amount(json!({}), json!({ "max_call_usd": 5 })), plain);
        assert!(amount(json!({ "cache_control": { "ttl": "1h" } }), hour) > Money::new(25, 2));
        let disobedient = json!({ "ignores_output_limit": true, "max_output_tokens": 100_000 });
        assert!(amount(json!({}), disobedient) > Money::new(1, 0));
    }
}
