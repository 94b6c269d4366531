//! OpenRouter's own list of models, put into the shape of LiteLLM's, which has few of them.

use serde_json::{Map, Value};

use super::sellers::OPENROUTER;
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
    // An override that goes by the time of day has no threshold, and the dearer rate stands.
    for prices in [pricing].into_iter().chain(pricing["overrides"].as_array().into_iter().flatten())
    {
        let thousands = prices["min_prompt_tokens"].as_u64().map(|tokens| tokens / 1000);
        let above = thousands.map_or(String::new(), |it| format!("_above_{it}k_tokens"));
        for (theirs, ours) in MEMBERS {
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
