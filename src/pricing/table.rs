//! What a `[prices.MODEL]` table, or an entry of a price list, says about one model.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::price::Price;
use super::rate::{RateKind, RateName};
use crate::base::{Digest, Money, label};
use crate::format::ChargeDoubt;

/// For a million tokens. No model is cheaper, and no model costs this much for one.
const RATE_MIN: Money = Money::new(1, 3);

/// Dollars in the config: text, or a bare number, which is taken by its shortest digits.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigAmount(pub Money);

impl<'de> Deserialize<'de> for ConfigAmount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => other.to_string(),
        };
        match text.trim().parse::<Money>().map_err(D::Error::custom)? {
            amount if amount.is_negative() => Err(D::Error::custom("an amount cannot be negative")),
            amount => Ok(Self(amount)),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct PriceTable {
    /// The model's input window: the bound for input whose size a request does not show.
    pub max_input_tokens: Option<u64>,
    /// The most that the model can write: the bound for a request that sets no limit.
    pub max_output_tokens: Option<u64>,
    /// A limit to add to each request that sets none.
    pub default_output_tokens: Option<u64>,
    pub max_image_tokens: Option<u64>,
    /// The server may write more than a request allows, so only `max_output_tokens` bounds it.
    #[serde(default)]
    pub ignores_output_limit: bool,
    /// The owner's own bound, for a call that tokens do not bound.
    pub max_call_usd: Option<ConfigAmount>,
    /// For each web search that the provider runs.
    pub search_fee_usd: Option<ConfigAmount>,
    /// That fee is due once for a prompt, however many searches it led to.
    #[serde(skip)]
    pub bills_search_once: bool,
    /// The most that any of a router's sellers charges. Reservations are made at this price.
    #[serde(skip)]
    pub dearest: Option<Arc<Price>>,
    /// What a reviewer should know of where the rates came from.
    #[serde(skip)]
    pub remarks: Vec<ChargeDoubt>,
    /// The model's key in the price list, where its own name is not that.
    pub listed_as: Option<String>,
    /// The price list's name for a fee on every call, which tokens do not show.
    #[serde(skip)]
    pub hidden_fee: Option<&'static str>,
    /// The price list charges more for an image than its tokens would cost as text.
    #[serde(skip)]
    pub has_image_fee: bool,
    /// The most of a fee that the provider adds to every call, and reports in its own charge.
    #[serde(skip)]
    pub call_fee: Option<Money>,
    /// Why the list's entry may not be what this host bills.
    #[serde(skip)]
    pub doubt: Option<ChargeDoubt>,
    /// The digest of the price list that it was taken from.
    #[serde(skip)]
    pub list_sha256: Option<Digest>,
    /// Those that replace `rates` in a batch, under the same names. A finished price has them here.
    #[serde(skip)]
    pub batch_rates: BTreeMap<RateName, Money>,
    /// Dollars for a million tokens.
    #[serde(flatten, deserialize_with = "rates")]
    pub rates: BTreeMap<RateName, Money>,
}

fn rates<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<RateName, Money>, D::Error> {
    let rate = |(key, value): (String, Value)| match RateName::parse(&key) {
        Some(name) => match ConfigAmount::deserialize(value) {
            Ok(amount) => Ok((name, amount.0)),
            Err(reason) => Err(format!("{key}: {reason}")),
        },
        None if value.is_object() => Err(format!(
            "the dot before `{key}` splits a model's name in two; put the name in quotes, as in [prices.\"gpt-4.1\"]"
        )),
        None => Err(format!("`{key}` is neither a rate, such as input_per_mtok, nor a limit")),
    };
    let members = BTreeMap::<String, Value>::deserialize(from)?;
    members.into_iter().map(rate).collect::<Result<_, _>>().map_err(D::Error::custom)
}

impl PriceTable {
    pub fn has(&self, kind: RateKind) -> bool {
        self.rates.contains_key(&RateName::plain(kind))
    }

    /// Whether it prices a call by itself.
    pub fn is_complete(&self) -> bool {
        self.has(RateKind::Input) && self.has(RateKind::Output)
    }

    /// The first rate that is so small that it must have been meant for one token.
    pub fn rate_for_one_token(&self) -> Option<(&RateName, &Money)> {
        self.rates.iter().find(|(_, rate)| rate.is_positive() && **rate < RATE_MIN)
    }

    /// The first of its rates that is below the same one in a list's entry.
    pub fn undercuts(&self, listed: &Self) -> Option<ChargeDoubt> {
        let is_below = |(name, rate): &(&RateName, &Money)| listed.rates.get(name) > Some(rate);
        let (name, _) = self.rates.iter().find(is_below)?;
        Some(ChargeDoubt::BelowList(label(&name.to_string())))
    }

    pub fn limits_alone(self) -> Self {
        let Self { max_input_tokens, max_output_tokens, .. } = self;
        Self { max_input_tokens, max_output_tokens, ..Self::default() }
    }

    /// This table, with what it leaves out taken from a price list's entry.
    pub fn over(&self, mut listed: Self) -> Self {
        // The list's rate for a long input or a tier must not undercut the owner's plain one.
        for (name, rate) in &mut listed.rates {
            let own = self.rates.get(&RateName::plain(name.kind));
            *rate = own.map_or(&*rate, |own| own.max(rate)).clone();
        }
        Self {
            max_input_tokens: self.max_input_tokens.or(listed.max_input_tokens),
            max_output_tokens: self.max_output_tokens.or(listed.max_output_tokens),
            ignores_output_limit: self.ignores_output_limit || listed.ignores_output_limit,
            hidden_fee: listed.hidden_fee,
            call_fee: listed.call_fee,
            search_fee_usd: self.search_fee_usd.clone().or(listed.search_fee_usd),
            bills_search_once: listed.bills_search_once,
            dearest: listed.dearest,
            remarks: listed.remarks,
            doubt: listed.doubt.filter(|_| !self.is_complete()),
            list_sha256: listed.list_sha256,
            has_image_fee: listed.has_image_fee,
            rates: listed.rates.into_iter().chain(self.rates.clone()).collect(),
            ..self.clone()
        }
    }
}
