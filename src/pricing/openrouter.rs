//! OpenRouter's own list of models, put into the shape of LiteLLM's, which has few of them.
//!
//! OpenRouter spreads a model's calls over several sellers, its *endpoints*. The listed price is that of a cheap one,
//! so a reservation needs the price of the dearest.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::list;
use super::price::Price;
use super::sellers::OPENROUTER;
use super::table::PriceTable;
use crate::base::Money;

const MEMBERS: [(&str, &str); 8] = [
    ("prompt", "input_cost_per_token"),
    ("completion", "output_cost_per_token"),
    ("internal_reasoning", "output_cost_per_reasoning_token"),
    ("input_cache_read", "cache_read_input_token_cost"),
    ("input_cache_write", "cache_creation_input_token_cost"),
    ("input_cache_write_1h", "cache_creation_input_token_cost_above_1hr"),
    ("request", "input_cost_per_request"),
    ("image", "input_cost_per_image"),
];

/// How much dearer than the list an endpoint is taken to be, when the endpoints cannot be looked up.
const UNKNOWN_ENDPOINT_FACTOR: Money = Money::new(10, 0);

/// From the reply to `GET /api/v1/models/MODEL/endpoints`, the highest rates and limits of any endpoint.
pub fn dearest_endpoint(model: &str, reply: &[u8]) -> Option<PriceTable> {
    let reply: Value = serde_json::from_slice(reply).ok()?;
    let mut dearest = PriceTable::default();
    for endpoint in reply["data"]["endpoints"].as_array()? {
        let as_model = json!({
            "id": model, "pricing": endpoint["pricing"], "context_length": endpoint["context_length"],
            "top_provider": { "max_completion_tokens": endpoint["max_completion_tokens"] },
        });
        let table = list::table(&entry(&as_model)).filter(PriceTable::is_complete)?;
        dearest.max_input_tokens = dearest.max_input_tokens.max(table.max_input_tokens);
        dearest.max_output_tokens = dearest.max_output_tokens.max(table.max_output_tokens);
        dearest.hidden_fee = dearest.hidden_fee.or(table.hidden_fee);
        for (name, rate) in table.rates {
            let highest = dearest.rates.entry(name).or_default();
            *highest = rate.max(highest.clone());
        }
    }
    Some(dearest).filter(PriceTable::is_complete)
}

/// The listed entry, with what bounds a call to any of its endpoints.
pub fn with_bound(listed: PriceTable, dearest: Option<PriceTable>) -> PriceTable {
    let dearest = dearest.unwrap_or_else(|| {
        let raised =
            listed.rates.iter().map(|(name, rate)| (*name, rate.times(&UNKNOWN_ENDPOINT_FACTOR)));
        PriceTable { rates: raised.collect(), ..PriceTable::default() }
    });
    PriceTable {
        max_input_tokens: listed.max_input_tokens.max(dearest.max_input_tokens),
        max_output_tokens: listed.max_output_tokens.max(dearest.max_output_tokens),
        hidden_fee: listed.hidden_fee.or(dearest.hidden_fee),
        dearest: Some(Arc::new(Price { table: dearest })),
        ..listed
    }
}

pub fn entries(models: &[Value]) -> impl Iterator<Item = (String, Value)> {
    models.iter().flat_map(|model| {
        let names = ["canonical_slug", "id"].into_iter().filter_map(|key| model[key].as_str());
        // A variant such as `:free` shares its slug with the model that is paid for.
        let is_variant = model["id"].as_str().is_some_and(|id| id.contains(':'));
        names
            .rev()
            .take(if is_variant { 1 } else { 2 })
            .map(|name| (format!("{OPENROUTER}/{name}"), entry(model)))
    })
}

fn entry(model: &Value) -> Value {
    let (mut entry, pricing) = (Map::new(), &model["pricing"]);
    let amount = |price: &Value| price.as_str()?.parse::<Money>().ok();
    // Its price for an image is that of one token.
    let is_gemini = model["id"].as_str().is_some_and(|id| id.starts_with("google/gemini"));
    // An override that goes by the time of day has no threshold, and the dearer rate stands.
    for prices in [pricing].into_iter().chain(pricing["overrides"].as_array().into_iter().flatten())
    {
        let thousands = prices["min_prompt_tokens"].as_u64().map(|tokens| tokens / 1000);
        let above = thousands.map_or(String::new(), |it| format!("_above_{it}k_tokens"));
        for (theirs, ours) in MEMBERS {
            let ours =
                if theirs == "image" && is_gemini { "input_cost_per_image_token" } else { ours };
            let name = format!("{ours}{above}");
            if amount(&prices[theirs]) > entry.get(&name).and_then(amount) {
                entry.insert(name, prices[theirs].clone());
            }
        }
    }
    let (window, output) =
        (&model["context_length"], &model["top_provider"]["max_completion_tokens"]);
    entry.insert("max_input_tokens".into(), window.clone());
    entry
        .insert("max_output_tokens".into(), if output.is_null() { window } else { output }.clone());
    entry.into()
}
