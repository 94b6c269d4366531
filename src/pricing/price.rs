//! One model's price: the cost of a call's tokens, and the most that a request can cost.

use std::collections::BTreeSet;

use super::rate::{RateKind, RateName};
use super::table::{ConfigAmount, PriceTable};
use crate::base::{Label, Money};
use crate::format::{RecordedRates, Tokens};

/// A reservation must be above zero, even for a model that is free.
const RESERVATION_MIN: Money = Money::new(1, 6);

/// The level of service that never costs more than the standard one.
pub const CHEAP_TIER: &str = "flex";
const SEARCH_FEE: &str = "search_fee_usd";

/// A table that has both an input and an output rate.
#[derive(Debug, PartialEq)]
pub struct Price {
    pub table: PriceTable,
}

/// The most that a request can use.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallBound {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The request asks for a level of service other than the standard one.
    pub tier: Option<Label>,
    /// The dearer kinds of input that the request may have.
    pub dearer_inputs: Vec<RateKind>,
}

fn charge(tokens: u64, rate: &Money) -> Money {
    rate.times(&Money::new(i64::try_from(tokens).unwrap_or(i64::MAX), 6))
}

impl Price {
    /// Sets the rates for batches aside, so that no ordinary call can ask for them as a tier.
    pub fn new(mut table: PriceTable) -> Self {
        let of_batches = table.rates.extract_if(.., |name, _| name.outside_batches().is_some());
        table.batch_rates =
            of_batches.filter_map(|(name, rate)| Some((name.outside_batches()?, rate))).collect();
        Self { table }
    }

    /// The price of a line of a batch. With no rate for batches the ordinary one stands, since not every model is
    /// discounted.
    pub fn in_batch(&self) -> Self {
        let mut table = self.table.clone();
        table.rates.append(&mut table.batch_rates);
        Self { table }
    }

    /// The rates and the fee that it was given, from which [`Self::from_given`] makes it again.
    pub fn given(&self) -> RecordedRates {
        let fee = self.table.search_fee_usd.clone().map(|fee| (SEARCH_FEE.into(), fee.0));
        let rates = self.table.rates.iter().map(|(name, rate)| (name.to_string(), rate.clone()));
        rates.chain(fee).collect()
    }

    pub fn from_given(given: &RecordedRates) -> Self {
        let named = |(name, rate): (&String, &Money)| Some((RateName::parse(name)?, rate.clone()));
        let rates = given.iter().filter_map(named).collect();
        let search_fee_usd = given.get(SEARCH_FEE).cloned().map(ConfigAmount);
        Self { table: PriceTable { rates, search_fee_usd, ..PriceTable::default() } }
    }

    /// For a server that charges nothing.
    pub fn free() -> Self {
        let rates =
            [RateKind::Input, RateKind::Output].map(|kind| (RateName::plain(kind), Money::ZERO));
        Self { table: PriceTable { rates: rates.into(), ..PriceTable::default() } }
    }

    /// From a ledger's rates, a price that no call with the same totals can be below. Totals do not show the finer
    /// kinds of token, so each coarser kind gets the least of their rates.
    pub fn least(recorded: &RecordedRates) -> Self {
        let mut least = Self::from_given(recorded);
        let is_coarse = |kind| matches!(kind, RateKind::CacheRead | RateKind::CacheWrite);
        for (finer, rate) in
            least.table.rates.clone().into_iter().filter(|(it, _)| !is_coarse(it.kind))
        {
            let coarser = finer.kind.parent().map(|kind| RateName { kind, ..finer });
            if let Some(coarser) = coarser.and_then(|name| least.table.rates.get_mut(&name)) {
                *coarser = rate.min(coarser.clone());
            }
        }
        least
    }

    /// The rate of that name, or else the dearest of those that are one step more general.
    fn rate(&self, name: RateName) -> Money {
        let rates = &self.table.rates;
        if let Some(rate) = rates.get(&name) {
            return rate.clone();
        }
        if let Some(rate) = self.cheap_rate(name) {
            return rate;
        }
        let shorter = self.thresholds().filter(|above| *above < name.above).max();
        let mut stand_ins = vec![
            shorter.map(|above| self.rate(RateName { above, ..name })),
            name.tier.map(|_| self.rate(RateName { tier: None, ..name })),
        ];
        // The parent's rate counts only if it is as specific, or a cheap cache read would never apply.
        let parent = name.kind.parent().map(|kind| RateName { kind, ..name });
        if let Some(parent) =
            parent.filter(|it| rates.contains_key(it) || !self.table.has(name.kind))
        {
            let factor = if name.kind == RateKind::CacheWrite12h { 2 } else { 1 };
            stand_ins.push(Some(self.rate(parent).times(&Money::new(factor, 0))));
        }
        stand_ins.into_iter().flatten().max().unwrap_or_default()
    }

    /// Lists give the cheap tier's rates only for plain input and output. A finer kind that usually costs no more
    /// than those costs no more in that tier either.
    fn cheap_rate(&self, name: RateName) -> Option<Money> {
        let parent = RateName { kind: name.kind.parent()?, ..name };
        let cheap = self
            .table
            .rates
            .get(&parent)
            .filter(|_| name.tier.is_some_and(|it| *it == CHEAP_TIER))?;
        let [usual, usual_parent] =
            [name, parent].map(|it| self.rate(RateName { tier: None, ..it }));
        (usual <= usual_parent).then(|| usual.min(cheap.clone()))
    }

    fn thresholds(&self) -> impl Iterator<Item = u64> {
        self.table.rates.keys().map(|name| name.above)
    }

    pub fn has_tier(&self, tier: Label) -> bool {
        let has =
            |kind| self.table.rates.contains_key(&RateName { kind, above: 0, tier: Some(tier) });
        has(RateKind::Input) && has(RateKind::Output)
    }

    pub fn worst_case(&self, bound: &CallBound) -> Money {
        use RateKind::*;
        // The provider may fall back to the standard tier, and the input may be shorter than its bound.
        let dearest = |kinds: &[RateKind]| {
            let reachable =
                self.thresholds().filter(|above| *above == 0 || *above < bound.input_tokens);
            let conditions: BTreeSet<_> =
                reachable.flat_map(|above| [(above, None), (above, bound.tier)]).collect();
            let names = kinds.iter().flat_map(|&kind| {
                conditions.iter().map(move |&(above, tier)| RateName { kind, above, tier })
            });
            names.map(|name| self.rate(name)).max().unwrap_or_default()
        };
        let input = dearest(&[&[Input, CacheRead, CacheWrite], &bound.dearer_inputs[..]].concat());
        let output = dearest(&[Output, Reasoning]);
        let elsewhere = self.table.dearest.as_ref().map(|price| price.worst_case(bound));
        (&charge(bound.input_tokens, &input) + &charge(bound.output_tokens, &output))
            .max(elsewhere.unwrap_or(RESERVATION_MIN))
    }

    /// `tier` is the one that served the call, if it was not the standard one.
    pub fn cost(&self, tokens: &Tokens, tier: Option<Label>) -> Money {
        let searches = Money::new(i64::try_from(tokens.searches).unwrap_or(i64::MAX), 0);
        let fee = self.table.search_fee_usd.as_ref().filter(|_| tokens.searches > 0);
        let of_tokens =
            self.counts(tokens, tier).map(|(name, count)| charge(count, &self.rate(name)));
        of_tokens.chain(fee.map(|fee| fee.0.times(&searches))).sum()
    }

    /// A rate that the call needed, and whose stand-in may be too low because surcharges multiply.
    pub fn guessed_rate(&self, tokens: &Tokens, tier: Option<Label>) -> Option<RateName> {
        let mut needed = self.counts(tokens, tier).map(|(name, _)| name);
        needed.find(|name| {
            let is_write = matches!(
                name.kind,
                RateKind::CacheWrite | RateKind::CacheWrite1h | RateKind::CacheWrite12h
            );
            let surcharges = [is_write, name.above > 0, name.tier.is_some()];
            surcharges.iter().filter(|applies| **applies).count() > 1
                && !self.table.rates.contains_key(name)
        })
    }

    /// How many of the call's tokens fall under each rate.
    fn counts(
        &self,
        tokens: &Tokens,
        tier: Option<Label>,
    ) -> impl Iterator<Item = (RateName, u64)> {
        let above =
            self.thresholds().filter(|above| *above < tokens.input_tokens).max().unwrap_or(0);
        let reasoning = tokens.reasoning_tokens.filter(|_| self.table.has(RateKind::Reasoning));
        let reasoning = reasoning.unwrap_or(0).min(tokens.output_tokens);
        let fresh = tokens.fresh_input().unwrap_or(0);
        let audio = tokens.audio_input_tokens.min(fresh);
        let counts = [
            (RateKind::Input, fresh - audio),
            (RateKind::AudioInput, audio),
            (RateKind::CacheRead, tokens.cached_input_tokens),
            (RateKind::CacheWrite, tokens.cache_write_input_tokens),
            (RateKind::CacheWrite1h, tokens.cache_write_1h_input_tokens),
            (RateKind::CacheWrite12h, tokens.cache_write_12h_input_tokens),
            (RateKind::Output, tokens.output_tokens - reasoning),
            (RateKind::Reasoning, reasoning),
        ];
        let used = counts.into_iter().filter(|(_, count)| *count > 0);
        used.map(move |(kind, count)| (RateName { kind, above, tier }, count))
    }

    /// A kind of cache write that the call made, and that has no rate of its own.
    pub fn unpriced_write(&self, tokens: &Tokens) -> Option<RateKind> {
        let writes = [
            (RateKind::CacheWrite, tokens.cache_write_input_tokens),
            (RateKind::CacheWrite1h, tokens.cache_write_1h_input_tokens),
            (RateKind::CacheWrite12h, tokens.cache_write_12h_input_tokens),
        ];
        writes.into_iter().find(|(kind, count)| *count > 0 && !self.table.has(*kind)).map(|it| it.0)
    }

    /// The rates that were given, the usual cache rates as they work out, and the owner's bound.
    pub fn recorded(&self) -> RecordedRates {
        let usual = [RateKind::CacheRead, RateKind::CacheWrite, RateKind::CacheWrite1h];
        let names = self.table.rates.keys().copied().chain(usual.map(RateName::plain));
        let bound =
            self.table.max_call_usd.as_ref().map(|it| ("max_call_usd".into(), it.0.clone()));
        let fee = self.table.call_fee.clone().map(|fee| ("call_fee_usd".into(), fee));
        let search = self.table.search_fee_usd.clone().map(|fee| (SEARCH_FEE.into(), fee.0));
        let rates = names.map(|name| (name.to_string(), self.rate(name)));
        rates.chain(bound).chain(fee).chain(search).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::base::label;

    fn price() -> Price {
        let table = json!({
            "input_per_mtok": 3, "output_per_mtok": "15", "cache_read_per_mtok": 0.3,
            "cache_write_per_mtok": "3.75", "cache_write_1h_per_mtok": 6,
            "input_per_mtok_above_200k": 6, "output_per_mtok_above_200k": 30,
            "input_per_mtok_priority": 5, "output_per_mtok_priority": 40,
        });
        Price { table: serde_json::from_value(table).unwrap() }
    }

    fn tokens([fresh, read, write, write_1h, write_12h, output]: [u64; 6]) -> Tokens {
        Tokens {
            input_tokens: fresh + read + write + write_1h + write_12h,
            cached_input_tokens: read,
            cache_write_input_tokens: write,
            cache_write_1h_input_tokens: write_1h,
            cache_write_12h_input_tokens: write_12h,
            audio_input_tokens: 0,
            output_tokens: output,
            reasoning_tokens: None,
            searches: 0,
        }
    }

    #[test]
    fn each_kind_of_token_has_its_own_rate() {
        let millionths = 3000 + 600 + 1500 + 600 + 75 + 750;
        assert_eq!(
            price().cost(&tokens([1000, 2000, 400, 100, 10, 50]), None),
            Money::new(millionths, 6)
        );
    }

    #[test]
    fn a_long_input_or_a_tier_reprices_the_whole_call() {
        let cost = |counts, tier: Option<&str>| price().cost(&tokens(counts), tier.map(label));
        assert_eq!(cost([200_000, 0, 0, 0, 0, 10], None), Money::new(600_150, 6));
        assert_eq!(cost([200_001, 0, 0, 0, 0, 10], None), Money::new(1_200_306, 6));
        assert_eq!(cost([100, 0, 0, 0, 0, 10], Some("priority")), Money::new(900, 6));
        assert_eq!(cost([100, 100, 0, 0, 0, 10], Some("unlisted")), Money::new(480, 6));
        // A long input's cache writes have no rate here, and are never cheaper than its fresh input.
        assert_eq!(cost([0, 0, 300_000, 0, 0, 0], None), Money::new(1_800_000, 6));
    }

    #[test]
    fn the_cheap_tier_covers_the_kinds_that_have_no_rate_in_it() {
        let table = json!({
            "input_per_mtok": 10, "output_per_mtok": 40, "reasoning_per_mtok": 40, "cache_read_per_mtok": 1,
            "input_per_mtok_flex": 5, "output_per_mtok_flex": 20,
        });
        let price = Price { table: serde_json::from_value(table).unwrap() };
        let used = Tokens { reasoning_tokens: Some(100), ..tokens([0, 1000, 0, 0, 0, 100]) };
        assert_eq!(price.cost(&used, Some(label("flex"))), Money::new(1000 + 2000, 6));
    }

    #[test]
    fn only_a_missing_rate_for_two_surcharges_at_once_is_a_guess() {
        let guessed = |counts, tier: Option<&str>| {
            price().guessed_rate(&tokens(counts), tier.map(label)).map(|name| name.to_string())
        };
        assert_eq!(guessed([300_000, 9, 0, 0, 0, 1], None), None);
        assert_eq!(guessed([9, 9, 0, 0, 0, 1], Some("priority")), None);
        assert_eq!(
            guessed([300_000, 0, 0, 0, 0, 1], Some("priority")).unwrap(),
            "input_per_mtok_above_200k_priority"
        );
        assert_eq!(
            guessed([9, 0, 9, 0, 0, 1], Some("priority")).unwrap(),
            "cache_write_per_mtok_priority"
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_use_within_the_bounds_costs_more_than_the_worst_case(
            counts in prop::array::uniform6(0..90_000_u64),
            slack in 0..200_000_u64,
            [asked, granted] in any::<[bool; 2]>(),
        ) {
            let (tokens, tier) = (tokens(counts), asked.then(|| label("priority")));
            let bound = CallBound {
                input_tokens: tokens.input_tokens + slack,
                output_tokens: tokens.output_tokens,
                tier,
                dearer_inputs: vec![RateKind::CacheWrite1h, RateKind::CacheWrite12h],
            };
            prop_assert!(price().cost(&tokens, tier.filter(|_| granted)) <= price().worst_case(&bound));
        }
    }
}
