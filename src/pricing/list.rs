//! A price list in the shape of LiteLLM's `model_prices_and_context_window.json`.
//!
//! It has thousands of entries, some of which are no models at all. So an entry is read only when
//! its model is asked for, and a flaw in another one does no harm.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::openrouter;
use super::rate::{RateKind, RateName};
use super::sellers::{Market, Quirk};
use super::table::{ConfigAmount, PriceTable};
use crate::base::{Digest, Money, json, label};
use crate::format::ChargeDoubt;

const ALIAS_HOPS_MAX: usize = 8;

/// How each kind of rate starts. Of two that fit, the first is meant.
const RATES: [(&str, RateKind); 9] = [
    ("input_cost_per_audio_token", RateKind::AudioInput),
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
const HIDDEN_FEES: [&str; 7] = [
    "citation_cost_per_token",
    "cost_per_second",
    "input_cost_per_query",
    "input_cost_per_request",
    "input_cost_per_second",
    "output_cost_per_image_token",
    "scheduled_pricing",
];

pub struct PriceList {
    pub sha256: Digest,
    /// It is a copy from over 30 days ago.
    pub is_old: bool,
    entries: BTreeMap<String, Box<RawValue>>,
}

impl PriceList {
    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        let text = json::saved_text(bytes).map_err(|reason| reason.to_string())?;
        let mut entries: BTreeMap<String, Box<RawValue>> =
            serde_json::from_str(&text).map_err(|error| match error.is_data() {
                true => "it is not a JSON object with one entry for each model".to_owned(),
                false => format!("it is not valid JSON: {error}"),
            })?;
        if let Some(Ok(models)) =
            entries.get("data").map(|it| serde_json::from_str::<Vec<_>>(it.get()))
        {
            let raw = |(key, entry)| Some((key, serde_json::value::to_raw_value(&entry).ok()?));
            entries = openrouter::entries(&models).filter_map(raw).collect();
        }
        let list = Self { sha256: Digest::of(bytes), is_old: false, entries };
        let has_prices =
            list.entries.keys().any(|key| list.entry(key).is_some_and(|it| it.is_complete()));
        if has_prices {
            Ok(list)
        } else {
            Err("no entry has input_cost_per_token and output_cost_per_token".into())
        }
    }

    fn read(&self, key: &str) -> Option<Value> {
        let read = |key: &str| serde_json::from_str::<Value>(self.entries.get(key)?.get()).ok();
        let mut entry = read(key).filter(|_| key != "sample_spec")?;
        for _ in 0..ALIAS_HOPS_MAX {
            match entry["alias_of"].as_str() {
                Some(target) => entry = read(target)?,
                None => return Some(entry),
            }
        }
        None
    }

    /// The entry with exactly this key.
    pub fn entry(&self, key: &str) -> Option<PriceTable> {
        self.entry_in(key, Market::default())
    }

    /// The entry with exactly this key, at the prices of the market's region.
    pub fn entry_in(&self, key: &str, market: Market) -> Option<PriceTable> {
        let entry = self.read(key)?;
        let mut table = PriceTable { list_sha256: Some(self.sha256), ..table(&entry)? };
        table.remarks.extend(self.is_old.then_some(ChargeDoubt::OldList));
        table.search_fee_usd = market.search_fee().map(ConfigAmount).or(table.search_fee_usd);
        if let Some(uplift) = market.uplift() {
            match amount(&entry[&uplift.member]).filter(Money::is_positive) {
                Some(factor) => {
                    table.rates.values_mut().for_each(|rate| *rate = rate.times(&factor))
                }
                None => {
                    table.doubt = market
                        .region
                        .filter(|_| uplift.is_always_due)
                        .map(ChargeDoubt::UnpricedRegion)
                        .or(table.doubt)
                }
            }
        }
        table.ignores_output_limit = market.has(Quirk::ReasonsBeyondLimit)
            && entry["supports_reasoning"] == true
            && table.max_output_tokens.is_some();
        Some(table)
    }

    /// The model as this market sells it. Another seller's price is never taken.
    pub fn find(&self, model: &str, market: Market) -> Option<PriceTable> {
        self.find_as_spelled(model, market).or_else(|| {
            // Some servers take a name in any letter case.
            let wanted = market.keys(model);
            let is_wanted = |key: &&String| wanted.iter().any(|it| it.eq_ignore_ascii_case(key));
            let spelled =
                |key: &String| key.get(key.len().checked_sub(model.len())?..).map(String::from);
            let mut spellings = self.entries.keys().filter(is_wanted).filter_map(spelled);
            spellings.find_map(|name| self.find_as_spelled(&name, market))
        })
    }

    fn find_as_spelled(&self, model: &str, market: Market) -> Option<PriceTable> {
        let name = market.family();
        let is_sellers = |key: &String| {
            let Some(entry) = self.read(key) else { return false };
            let seller = entry["litellm_provider"].as_str();
            // Bedrock's entries are also `bedrock_converse`, and the like.
            market.seller.is_none()
                || seller.is_none_or(|it| it.contains(name))
                || (key != model && key.contains('/') && key.starts_with(name))
        };
        let mut table = self.entry_in(&market.keys(model).into_iter().find(is_sellers)?, market)?;
        // LiteLLM's list has zeros for prices that it does not know.
        if market.seller.is_some()
            && !market.has(Quirk::StatesCharge)
            && !table.rates.values().any(Money::is_positive)
        {
            return None;
        }
        if market.has(Quirk::HidesZone) {
            for zone in
                ["eu", "us"].iter().filter_map(|it| self.entry(&format!("{name}/{it}/{model}")))
            {
                for (name, rate) in zone.rates {
                    let dearest = table.rates.entry(name).or_default();
                    table.doubt =
                        table.doubt.or((rate > *dearest).then_some(ChargeDoubt::UnknownZone));
                    *dearest = rate.max(dearest.clone());
                }
            }
        }
        Some(table)
    }

    /// A few keys that look like the model's name, the market's own first.
    pub fn nearest(&self, model: &str, market: Market) -> Vec<&str> {
        let last_part = |name: &str| name.rsplit('/').next().unwrap_or_default().to_lowercase();
        let wanted = last_part(model);
        let mut near: Vec<_> = (self.entries.keys())
            .map(|key| (strsim::sorensen_dice(&wanted, &last_part(key)), key))
            .filter(|(likeness, _)| *likeness > 0.6)
            .map(|(likeness, key)| {
                (
                    key.split_once('/').is_none_or(|(seller, _)| seller != market.name()),
                    (-1000.0 * likeness) as i32,
                    key.len(),
                    key,
                )
            })
            .collect();
        near.sort_unstable();
        near.into_iter()
            .map(|it| it.3.as_str())
            .filter(|key| {
                self.entry(key).is_some_and(|it| it.rates.values().any(Money::is_positive))
            })
            .take(4)
            .collect()
    }
}

fn amount(number: &Value) -> Option<Money> {
    let text = number.as_str().map_or_else(|| number.to_string(), str::to_owned);
    text.parse::<Money>().ok().filter(|amount| !amount.is_negative())
}

/// A price for one token, as one for a million.
fn per_million(price: &Value) -> Option<Money> {
    Some(amount(price)?.times(&Money::new(1_000_000, 0)).without_float_noise())
}

fn rates(entry: &Value) -> impl Iterator<Item = (RateName, Money)> {
    entry.as_object().into_iter().flatten().filter_map(|(key, price)| {
        let (suffixes, kind) =
            RATES.iter().find_map(|(start, kind)| Some((key.strip_prefix(start)?, *kind)))?;
        let (name, rate) =
            (RateName::with_suffixes(kind, suffixes, "k_tokens")?, per_million(price)?);
        // The list has zeros for caches that it knows no price for.
        let is_placeholder = kind.parent().is_some() && !rate.is_positive();
        let is_unknown_discount = name.outside_batches().is_some() && !rate.is_positive();
        Some((name, rate)).filter(|_| !is_placeholder && !is_unknown_discount)
    })
}

pub(super) fn table(entry: &Value) -> Option<PriceTable> {
    let mut all: BTreeMap<_, _> = rates(entry).collect();
    for step in entry["tiered_pricing"].as_array().into_iter().flatten() {
        let above = step["range"][0].as_f64()? as u64 / 1000 * 1000;
        all.extend(rates(step).map(|(name, rate)| (RateName { above, ..name }, rate)));
    }
    // No seller charges less for a longer input, though the list may say so.
    for (shorter, least) in all.clone() {
        let longer = all.iter_mut().filter(|(it, _)| {
            it.above > shorter.above && RateName { above: shorter.above, ..**it } == shorter
        });
        longer.for_each(|(_, rate)| *rate = least.clone().max(rate.clone()));
    }
    add_tiers(entry, &mut all);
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
    // Other sellers have a price for a search only for a tool that a request must ask for.
    let always_searches = entry["litellm_provider"] == "perplexity";
    entry.is_object().then(|| PriceTable {
        max_input_tokens: limit("max_input_tokens"),
        max_output_tokens: limit("max_output_tokens"),
        // Vertex bills some embeddings by the character, which the rate for a token only comes near.
        doubt: (entry["mode"] == "embedding" && is_charged("input_cost_per_character"))
            .then(|| ChargeDoubt::GuessedRate(label("input_per_mtok"))),
        call_fee: search_price(entry).filter(|_| always_searches),
        search_fee_usd: search_price(entry).filter(|_| !always_searches).map(ConfigAmount),
        bills_search_once: entry["web_search_billing_unit"] != "per_query",
        hidden_fee: HIDDEN_FEES.into_iter().find(|fee| is_charged(fee)),
        has_image_fee: is_charged("input_cost_per_image")
            || image_rate.as_ref() > all.get(&RateName::plain(RateKind::Input)),
        rates: all,
        ..PriceTable::default()
    })
}

/// The levels of service that the list prices in other ways than by a suffix.
fn add_tiers(entry: &Value, rates: &mut BTreeMap<RateName, Money>) {
    let factor = |name: &str| {
        amount(&entry["provider_specific_entry"][name])
            .filter(|_| entry["litellm_provider"] == "anthropic")
    };
    let (fast, us) = (factor("fast"), factor("us"));
    let both = fast.as_ref().zip(us.as_ref()).map(|(fast, us)| fast.times(us));
    let is_openais = entry["litellm_provider"] == "openai" || entry["litellm_provider"] == "azure";
    // Each is a tier, the tier that it is worked out from, and by what factor. OpenAI's `fast` is its `priority`.
    let tiers = [
        ("fast", None, fast),
        ("usbatches", Some(label("batches")), us.clone()),
        ("us", None, us),
        ("fastus", None, both),
        ("fast", Some(label("priority")), is_openais.then_some(Money::new(1, 0))),
    ];
    for (tier, base, factor) in tiers {
        let Some(factor) = factor else { continue };
        for (name, rate) in rates.clone().into_iter().filter(|(name, _)| name.tier == base) {
            rates
                .entry(RateName { tier: Some(label(tier)), ..name })
                .or_insert(rate.times(&factor));
        }
    }
}

fn search_price(entry: &Value) -> Option<Money> {
    let sizes = entry["search_context_cost_per_query"].as_object()?;
    sizes.values().filter_map(amount).filter(Money::is_positive).max()
}
