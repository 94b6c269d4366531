//! LiteLLM's price list, `model_prices_and_context_window.json`.
//!
//! It has thousands of entries, some of which are no models at all. So an entry is read only when
//! its model is asked for, and a flaw in another one does no harm.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::rate::{RateKind, RateName};
use super::table::PriceTable;
use crate::base::{Digest, Money, json, label};

const ALIAS_HOPS_MAX: usize = 8;

/// How each kind of rate starts. Of two that fit, the first is meant.
const RATES: [(&str, RateKind); 8] = [
    ("input_cost_per_token_cache_hit", RateKind::CacheRead),
    ("input_cost_per_token", RateKind::Input),
    ("output_cost_per_token", RateKind::Output),
    ("output_cost_per_reasoning_token", RateKind::Reasoning),
    ("cache_read_input_token_cost", RateKind::CacheRead),
    ("cache_creation_input_token_cost_above_1hr", RateKind::CacheWrite1h),
    ("cache_creation_input_token_cost_above_12hr", RateKind::CacheWrite12h),
    ("cache_creation_input_token_cost", RateKind::CacheWrite),
];
/// Charges on every call that its tokens do not show.
const HIDDEN_FEES: [&str; 9] = [
    "citation_cost_per_token",
    "cost_per_second",
    "input_cost_per_character",
    "input_cost_per_query",
    "input_cost_per_request",
    "input_cost_per_second",
    "output_cost_per_character",
    "output_cost_per_image_token",
    "scheduled_pricing",
];

pub struct PriceList {
    pub sha256: Digest,
    entries: BTreeMap<String, Box<RawValue>>,
}

impl PriceList {
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let text = json::saved_text(bytes).map_err(|reason| reason.to_string())?;
        let entries = serde_json::from_str(&text).map_err(|error| match error.is_data() {
            true => "it is not a JSON object with one entry for each model".to_owned(),
            false => format!("it is not valid JSON: {error}"),
        })?;
        let list = Self { sha256: Digest::of(bytes), entries };
        let has_prices =
            list.entries.keys().any(|key| list.entry(key).is_some_and(|it| it.is_complete()));
        if has_prices {
            Ok(list)
        } else {
            Err("no entry has input_cost_per_token and output_cost_per_token".into())
        }
    }

    /// The entry with exactly this key.
    pub fn entry(&self, key: &str) -> Option<PriceTable> {
        let read = |key: &str| serde_json::from_str::<Value>(self.entries.get(key)?.get()).ok();
        let mut entry = read(key).filter(|_| key != "sample_spec")?;
        for _ in 0..ALIAS_HOPS_MAX {
            match entry["alias_of"].as_str() {
                Some(target) => entry = read(target)?,
                None => return table(&entry),
            }
        }
        None
    }

    /// The entry of this name, or else the one that has it after a provider's prefix. `Err` lists
    /// the keys that fit, if their prices differ.
    pub fn find(&self, model: &str) -> Result<Option<PriceTable>, Vec<&str>> {
        if let Some(entry) = self.entry(model) {
            return Ok(Some(entry));
        }
        let suffix = format!("/{model}");
        let keys = self.entries.keys().filter(|key| key.ends_with(&suffix));
        let (keys, entries): (Vec<_>, Vec<_>) = keys
            .filter_map(|key| {
                Some((key.as_str(), self.entry(key).filter(PriceTable::is_complete)?))
            })
            .unzip();
        if entries.iter().any(|entry| entry.rates != entries[0].rates) {
            return Err(keys);
        }
        // The larger limits are the safe ones to reserve by.
        Ok(entries.into_iter().reduce(|a, b| PriceTable {
            max_input_tokens: a.max_input_tokens.max(b.max_input_tokens),
            max_output_tokens: a.max_output_tokens.max(b.max_output_tokens),
            hidden_fee: a.hidden_fee.or(b.hidden_fee),
            has_image_fee: a.has_image_fee || b.has_image_fee,
            ..a
        }))
    }
}

/// A price for one token, as one for a million.
fn per_million(price: &Value) -> Option<Money> {
    let text = price.as_str().map_or_else(|| price.to_string(), str::to_owned);
    let price = text.parse::<Money>().ok().filter(|price| !price.is_negative())?;
    Some(price.times(&Money::new(1_000_000, 0)).without_float_noise())
}

fn rates(entry: &Value) -> impl Iterator<Item = (RateName, Money)> {
    entry.as_object().into_iter().flatten().filter_map(|(key, price)| {
        let (suffixes, kind) =
            RATES.iter().find_map(|(start, kind)| Some((key.strip_prefix(start)?, *kind)))?;
        let (name, rate) =
            (RateName::with_suffixes(kind, suffixes, "k_tokens")?, per_million(price)?);
        // The list has zeros for caches that it knows no price for.
        let is_placeholder = kind.parent().is_some() && !rate.is_positive();
        Some((name, rate)).filter(|_| !is_placeholder && name.tier != Some(label("batches")))
    })
}

fn table(entry: &Value) -> Option<PriceTable> {
    let mut all: BTreeMap<_, _> = rates(entry).collect();
    for step in entry["tiered_pricing"].as_array().into_iter().flatten() {
        let above = step["range"][0].as_f64()? as u64 / 1000 * 1000;
        all.extend(rates(step).map(|(name, rate)| (RateName { above, ..name }, rate)));
    }
    if entry["mode"] == "embedding" {
        all.entry(RateName::plain(RateKind::Output)).or_default();
    }
    let is_charged =
        |key: &str| !entry[key].is_null() && per_million(&entry[key]) != Some(Money::ZERO);
    let image_rate = per_million(&entry["input_cost_per_image_token"]);
    let limit = |key: &str| {
        let tokens = entry[key].as_f64().or_else(|| entry[key].as_str()?.parse().ok())?;
        Some(tokens as u64).filter(|tokens| *tokens > 0)
    };
    entry.is_object().then(|| PriceTable {
        max_input_tokens: limit("max_input_tokens"),
        max_output_tokens: limit("max_output_tokens"),
        hidden_fee: HIDDEN_FEES.into_iter().find(|fee| is_charged(fee)),
        has_image_fee: is_charged("input_cost_per_image")
            || image_rate.as_ref() > all.get(&RateName::plain(RateKind::Input)),
        rates: all,
        ..PriceTable::default()
    })
}
