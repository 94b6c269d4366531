//! Reads a reply's token counts, as each kind of server reports them.
//!
//! A call is booked on its counts, so they are believed only if they are whole numbers, show some
//! input, and agree with one another. Otherwise the call's reservation stays held.

use serde_json::Value;

use super::fields::{at, items};
use super::servers;
use crate::base::Money;
use crate::format::Tokens;

#[derive(Clone, Debug, PartialEq)]
pub enum ReportedUsage {
    Counted {
        tokens: Tokens,
        /// What the provider itself says that it charges.
        own_charge: Option<Money>,
    },
    /// The counts contradict each other, and the provider says what it charges. Only the two plain ones are kept.
    Charged {
        tokens: Tokens,
        charge: Money,
    },
    /// There are no counts, or only the zeros that proxies send as placeholders.
    Missing,
    Contradictory,
}

/// A count is not a whole number, or cannot be true beside the others.
pub struct BadCounts;

pub fn count_at(usage: &Value, pointer: &str) -> Result<Option<u64>, BadCounts> {
    let Some(value) = at(usage, pointer).filter(|value| !value.is_null()) else {
        return Ok(None);
    };
    let whole_float = value.as_f64().filter(|it| it.fract() == 0.0 && (0.0..1e15).contains(it));
    whole_float.map(|count| Some(count as u64)).ok_or(BadCounts)
}

impl ReportedUsage {
    pub(super) fn of(usage: &Value, tokens: Result<Option<Tokens>, BadCounts>) -> Self {
        let amount =
            |pointer: &str| at(usage, pointer)?.to_string().trim_matches('"').parse::<Money>().ok();
        // With the user's own key at OpenRouter, its charge is only its fee.
        let upstream =
            amount("/cost_details/upstream_inference_cost").filter(|_| usage["is_byok"] == true);
        let charges = servers::OWN_CHARGES.iter().filter_map(|(pointer, places)| {
            let charge = amount(pointer)?.times(&Money::new(1, *places));
            Some((&charge + upstream.as_ref().unwrap_or(&Money::ZERO)).without_float_noise())
        });
        let own_charge = charges.filter(Money::is_positive).max();
        let plain =
            |names: [&str; 2]| names.iter().find_map(|name| usage[name].as_u64()).unwrap_or(0);
        match tokens {
            Ok(None) => Self::Missing,
            Ok(Some(tokens)) if tokens.input_tokens == 0 && tokens.output_tokens == 0 => {
                Self::Missing
            }
            Ok(Some(tokens)) if tokens.input_tokens > 0 && tokens.fresh_input().is_some() => {
                Self::Counted { tokens, own_charge }
            }
            _ => own_charge.map_or(Self::Contradictory, |charge| {
                let input_tokens = plain(["prompt_tokens", "input_tokens"]);
                let output_tokens = plain(["completion_tokens", "output_tokens"]);
                Self::Charged {
                    tokens: Tokens { input_tokens, output_tokens, ..Tokens::default() },
                    charge,
                }
            }),
        }
    }

    /// `input` and `output` are the protocol's words for the two sides. Embeddings have no output.
    pub fn openai(usage: &Value, input: &str, output: Option<&str>) -> Self {
        Self::of(usage, openai_tokens(usage, input, output))
    }

    pub fn anthropic(usage: &Value) -> Self {
        Self::of(usage, anthropic_tokens(usage))
    }

    pub fn tokens(&self) -> Option<Tokens> {
        if let Self::Counted { tokens, .. } = self { Some(*tokens) } else { None }
    }
}

/// OpenAI counts cached tokens inside the input, and reasoning inside the output. xAI counts
/// reasoning beside the output, and Gemini only in the total, so the total decides where it is more.
fn openai_tokens(
    usage: &Value,
    input: &str,
    output: Option<&str>,
) -> Result<Option<Tokens>, BadCounts> {
    let output_at = |name: &str| {
        output.map_or(Ok(None), |side| count_at(usage, &["/", side, "_", name].concat()))
    };
    let total = count_at(usage, "/total_tokens")?.filter(|total| *total > 0);
    let read = count_at(usage, &["/", input, "_tokens"].concat())?;
    let sides =
        if output.is_some() { read.zip(output_at("tokens")?) } else { read.or(total).zip(Some(0)) };
    let Some((input_tokens, written)) = sides else { return Ok(None) };
    let reasoning =
        output_at("tokens_details/reasoning_tokens")?.or(count_at(usage, "/reasoning_tokens")?);
    let reasoned = reasoning.unwrap_or(0);
    let (input_tokens, output_tokens) = match total {
        Some(total) if output.is_none() => (input_tokens.max(total), 0),
        Some(total) if total < input_tokens + written.max(reasoned) => return Err(BadCounts),
        Some(total) => (input_tokens, total - input_tokens),
        None if reasoned > written => (input_tokens, written + reasoned),
        None => (input_tokens, written),
    };
    let details = &usage[[input, "_tokens_details"].concat()];
    let greatest = |pointers: &[&str]| {
        let mut places = pointers.iter().flat_map(|pointer| [(details, pointer), (usage, pointer)]);
        places.try_fold(0, |most, (within, pointer)| {
            Ok(count_at(within, pointer)?.unwrap_or(0).max(most))
        })
    };
    let (hour, half_day) =
        (greatest(&servers::CACHE_WRITES_1H)?, greatest(&servers::CACHE_WRITES_12H)?);
    Ok(Some(Tokens {
        input_tokens,
        cached_input_tokens: greatest(&servers::CACHE_READS)?,
        cache_write_input_tokens: greatest(&servers::CACHE_WRITES)?.saturating_sub(hour + half_day),
        cache_write_1h_input_tokens: hour,
        cache_write_12h_input_tokens: half_day,
        audio_input_tokens: count_at(details, "/audio_tokens")?.unwrap_or(0),
        output_tokens,
        reasoning_tokens: reasoning,
        searches: 0,
    }))
}

/// Anthropic counts cached tokens beside the input. Its totals leave out the steps that it took on
/// its own account, such as a compaction, which show only in `iterations`.
fn anthropic_tokens(usage: &Value) -> Result<Option<Tokens>, BadCounts> {
    if count_at(usage, "/input_tokens")?.and(count_at(usage, "/output_tokens")?).is_none() {
        return Ok(None);
    }
    let sum = |pointer: &str| {
        let (mut in_total, mut beside) = (0, 0);
        for step in items(&usage["iterations"]) {
            let part = if step["type"] == "message" { &mut in_total } else { &mut beside };
            *part = count_at(step, pointer)?.unwrap_or(0).saturating_add(*part).min(1 << 50);
        }
        Ok(count_at(usage, pointer)?.unwrap_or(0).max(in_total) + beside)
    };
    let (read, hour) =
        (sum("/cache_read_input_tokens")?, sum("/cache_creation/ephemeral_1h_input_tokens")?);
    let by_lifetime = hour + sum("/cache_creation/ephemeral_5m_input_tokens")?;
    let written = sum("/cache_creation_input_tokens")?.max(by_lifetime);
    Ok(Some(Tokens {
        input_tokens: sum("/input_tokens")? + read + written,
        cached_input_tokens: read,
        cache_write_input_tokens: written - hour,
        cache_write_1h_input_tokens: hour,
        cache_write_12h_input_tokens: 0,
        audio_input_tokens: 0,
        output_tokens: sum("/output_tokens")?,
        reasoning_tokens: count_at(usage, "/output_tokens_details/thinking_tokens")?,
        searches: count_at(usage, "/server_tool_use/web_search_requests")?.unwrap_or(0),
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn chat(more: Value) -> ReportedUsage {
        let mut usage = json!({ "prompt_tokens": 100, "completion_tokens": 10 });
        usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        ReportedUsage::openai(&usage, "prompt", Some("completion"))
    }

    #[test]
    fn reasoning_is_counted_once_wherever_it_is_reported() {
        let reasoning = json!({ "reasoning_tokens": 900 });
        for more in [
            json!({ "total_tokens": 1010 }),
            json!({ "total_tokens": 1010, "completion_tokens_details": reasoning }),
            json!({ "completion_tokens_details": reasoning }),
            json!({ "completion_tokens": 910.0, "total_tokens": 1010, "completion_tokens_details": reasoning }),
            json!({ "completion_tokens": 910, "total_tokens": 0 }),
        ] {
            assert_eq!(chat(more.clone()).tokens().unwrap().output_tokens, 910, "{more}");
        }
    }

    #[test]
    fn counts_that_cannot_all_be_true_are_not_believed() {
        for more in [
            json!({ "total_tokens": 109 }),
            json!({ "total_tokens": 110, "completion_tokens_details": { "reasoning_tokens": 11 } }),
            json!({ "prompt_tokens": 0 }),
            json!({ "prompt_cache_hit_tokens": 101 }),
            json!({ "completion_tokens": -1 }),
            json!({ "total_tokens": "9000" }),
            json!({ "completion_tokens": 1.5 }),
        ] {
            assert_eq!(chat(more.clone()), ReportedUsage::Contradictory, "{more}");
        }
        for more in [
            json!({ "prompt_tokens": 0, "completion_tokens": 0 }),
            json!({ "completion_tokens": null }),
        ] {
            assert_eq!(chat(more), ReportedUsage::Missing);
        }
    }

    #[test]
    fn each_servers_cache_counts_and_own_charge_are_read() {
        let written = json!({ "cache_write_tokens": 30, "cache_write_tokens_details": { "ttl_12h_tokens": 20 } });
        let usage = chat(
            json!({ "prompt_cache_hit_tokens": 40, "prompt_tokens_details": written, "cost_in_usd_ticks": 25_000_000 }),
        );
        let ReportedUsage::Counted { tokens, own_charge } = usage else { panic!("{usage:?}") };
        let cached = [
            tokens.cached_input_tokens,
            tokens.cache_write_input_tokens,
            tokens.cache_write_12h_input_tokens,
        ];
        assert_eq!((cached, own_charge), ([40, 10, 20], Some(Money::new(25, 4))));
    }

    #[test]
    fn anthropic_counts_its_cache_beside_the_input() {
        let usage = json!({
            "input_tokens": 10, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 70, "output_tokens": 1,
            "cache_creation": { "ephemeral_5m_input_tokens": 50, "ephemeral_1h_input_tokens": 20 },
        });
        let tokens = ReportedUsage::anthropic(&usage).tokens().unwrap();
        let input = [
            tokens.input_tokens,
            tokens.cached_input_tokens,
            tokens.cache_write_input_tokens,
            tokens.cache_write_1h_input_tokens,
        ];
        assert_eq!(input, [280, 200, 50, 20]);
    }

    #[test]
    fn anthropics_own_steps_are_added_to_its_totals() {
        let step = |kind: &str, input: u64| json!({ "type": kind, "input_tokens": input, "output_tokens": 5 });
        let usage = json!({ "input_tokens": 10, "output_tokens": 5, "iterations": [step("compaction", 300), step("message", 10)] });
        let tokens = ReportedUsage::anthropic(&usage).tokens().unwrap();
        assert_eq!((tokens.input_tokens, tokens.output_tokens), (310, 10));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn counts_that_are_believed_cover_every_figure_given([input, output, total, reasoning] in prop::array::uniform4(0..40_u64)) {
            let details = json!({ "reasoning_tokens": reasoning });
            let usage = json!({ "prompt_tokens": input, "completion_tokens": output, "total_tokens": total, "completion_tokens_details": details });
            if let Some(tokens) = chat(usage).tokens() {
                prop_assert!(tokens.input_tokens >= input.max(1) && tokens.output_tokens >= output.max(reasoning));
                prop_assert!(tokens.input_tokens + tokens.output_tokens >= total);
            }
        }
    }
}
