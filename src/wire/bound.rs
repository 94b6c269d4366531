//! The most that a request can cost, worked out before it is sent.
//!
//! Text has no more tokens than bytes, so the bound starts from the request's size and its output
//! limit. Input that the request only points to, such as a file or an earlier response, is bounded
//! by the model's input window, and an image by a limit of its own. A feature that brings fees or
//! further model calls has no bound in tokens. It is refused, unless the owner has given a bound in
//! dollars. A refusal names only members and types, so that no prompt reaches a diagnostic.

use super::demand::{Demand, OutputLimit};
use super::refusal::{OrRefusal, Refusal};
use super::request::ProviderRequest;
use super::servers;
use crate::base::{Label, Money};
use crate::pricing::{CallBound, Price, PriceTable, table_heading};

pub struct Estimate {
    /// What to reserve.
    pub amount: Money,
    pub bound: CallBound,
    /// A feature whose cost the reply's tokens will not show.
    pub unpriced_feature: Option<String>,
}

/// The first thing about the request, or its model, whose cost its tokens will not show.
fn unpriced_feature(request: &ProviderRequest, table: &PriceTable) -> Option<String> {
    let searches = servers::SEARCHING_MODELS.iter().any(|part| request.facts.model.contains(part));
    match (&request.facts.demand.feature, table.hidden_fee) {
        (Some(feature), _) => Some(feature.clone()),
        (_, Some(fee)) => Some(format!("a model whose entry in the price list has `{fee}`")),
        _ if request.facts.demand.images > 0 && table.has_image_fee => {
            Some("an image, for which this model charges extra".into())
        }
        _ => searches.then(|| "this model's built-in web search".into()),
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
        Self { amount: price.worst_case(&bound), bound, unpriced_feature: None }
    }
}

pub fn estimate(request: &ProviderRequest, price: &Price) -> OrRefusal<Estimate> {
    let refuse = |why| Refusal::Unbounded { model: request.facts.model.clone(), why };
    if let Some(bar) = request.facts.demand.bar {
        return Err(refuse(format!("{bar}; no setting admits that")));
    }
    let (bound, feature) = (call_bound(request, price), unpriced_feature(request, &price.table));
    let owners_bound = price.table.max_call_usd.as_ref().map(|amount| amount.0.clone());
    let obstacle = match (bound, feature, owners_bound) {
        (Ok(bound), None, _) => {
            let fee = price.table.call_fee.as_ref();
            return Ok(Estimate {
                amount: &price.worst_case(&bound) + fee.unwrap_or(&Money::ZERO),
                bound,
                unpriced_feature: fee.map(|_| "the fee on each call".into()),
            });
        }
        (bound, unpriced_feature, Some(owners_bound)) => {
            // A tier that has no rates is as little shown by the tokens as a fee is.
            let unpriced_tier = requested_tier(&request.facts.demand, price)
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
        table_heading(&request.facts.model)
    )))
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
