//! Reading and writing the fields that several protocols share.

use serde_json::Value;

use crate::format::Tokens;

/// OpenAI's two protocols count cached and reasoning tokens inside the totals.
pub fn openai_tokens(usage: &Value, [input, output]: [&str; 2]) -> Option<Tokens> {
    let detail = |side: &str, name: &str| usage[format!("{side}_tokens_details")][name].as_u64();
    Some(Tokens {
        input_tokens: usage[format!("{input}_tokens")].as_u64()?,
        cached_input_tokens: detail(input, "cached_tokens").unwrap_or(0),
        cache_write_input_tokens: detail(input, "cache_write_tokens").unwrap_or(0),
        cache_write_1h_input_tokens: 0,
        output_tokens: usage[format!("{output}_tokens")].as_u64()?,
        reasoning_tokens: detail(output, "reasoning_tokens"),
    })
}

pub fn openai_usage(tokens: &Tokens, [input, output]: [&str; 2]) -> Value {
    serde_json::json!({
        format!("{input}_tokens"): tokens.input_tokens,
        format!("{input}_tokens_details"): {
            "cached_tokens": tokens.cached_input_tokens,
            "cache_write_tokens": tokens.cache_write_input_tokens,
        },
        format!("{output}_tokens"): tokens.output_tokens,
        format!("{output}_tokens_details"): { "reasoning_tokens": tokens.reasoning_tokens.unwrap_or(0) },
        "total_tokens": tokens.input_tokens.saturating_add(tokens.output_tokens),
    })
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
