//! What a call can cost at most, and what it did cost.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::base::Money;
use crate::format::Tokens;

/// A reservation must be above zero, even for a model that is free.
const RESERVATION_MIN: Money = Money::new(1, 6);

/// Dollars in the config: text, or a bare number, which is taken by its shortest digits.
#[derive(Clone)]
pub struct ConfigAmount(pub Money);

impl<'de> Deserialize<'de> for ConfigAmount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            other => other.to_string(),
        };
        match text.trim().parse::<Money>().map_err(D::Error::custom)? {
            amount if amount.is_negative() => Err(D::Error::custom("an amount cannot be negative")),
            amount => Ok(Self(amount)),
        }
    }
}

/// Dollars for a million tokens. A cache price that is not given is the input price.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    input_per_mtok: ConfigAmount,
    output_per_mtok: ConfigAmount,
    cache_read_per_mtok: Option<ConfigAmount>,
    cache_write_per_mtok: Option<ConfigAmount>,
    cache_write_1h_per_mtok: Option<ConfigAmount>,
    /// The bound for a request that sets none.
    pub max_output_tokens: Option<u64>,
}

fn charge(tokens: u64, price: &Money) -> Money {
    price.times(&Money::new(i64::try_from(tokens).unwrap_or(i64::MAX), 6))
}

impl Price {
    /// Fresh input, cache read, cache write, and cache write for an hour.
    fn input_rates(&self) -> [&Money; 4] {
        let write = self.cache_write_per_mtok.as_ref().unwrap_or(&self.input_per_mtok);
        let read = self.cache_read_per_mtok.as_ref().unwrap_or(&self.input_per_mtok);
        [&self.input_per_mtok, read, write, self.cache_write_1h_per_mtok.as_ref().unwrap_or(write)]
            .map(|rate| &rate.0)
    }

    pub fn worst_case(&self, input_tokens: u64, output_tokens: u64) -> Money {
        let dearest = self.input_rates().into_iter().fold(&self.input_per_mtok.0, Ord::max);
        (&charge(input_tokens, dearest) + &charge(output_tokens, &self.output_per_mtok.0))
            .max(RESERVATION_MIN)
    }

    pub fn cost(&self, tokens: &Tokens) -> Money {
        let [read, write, write_1h] = [
            tokens.cached_input_tokens,
            tokens.cache_write_input_tokens,
            tokens.cache_write_1h_input_tokens,
        ];
        let fresh =
            [read, write, write_1h].into_iter().fold(tokens.input_tokens, u64::saturating_sub);
        let input = [fresh, read, write, write_1h].into_iter().zip(self.input_rates());
        let used = input
            .chain([(tokens.output_tokens, &self.output_per_mtok.0)])
            .filter(|(tokens, _)| *tokens > 0);
        used.map(|(tokens, rate)| charge(tokens, rate)).sum()
    }

    pub fn lacks_a_rate_for(&self, tokens: &Tokens) -> bool {
        (tokens.cache_write_input_tokens > 0 && self.cache_write_per_mtok.is_none())
            || (tokens.cache_write_1h_input_tokens > 0 && self.cache_write_1h_per_mtok.is_none())
    }

    /// The rates in force, as a segment records them.
    pub fn rates(&self) -> BTreeMap<String, Money> {
        let names = ["input", "cache_read", "cache_write", "cache_write_1h", "output"];
        let rates = self.input_rates().into_iter().chain([&self.output_per_mtok.0]);
        names
            .iter()
            .zip(rates)
            .map(|(name, rate)| (format!("{name}_per_mtok"), rate.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn price() -> Price {
        let text = "input_per_mtok = 3\noutput_per_mtok = '15'\ncache_read_per_mtok = 0.3\n\
            cache_write_per_mtok = '3.75'\ncache_write_1h_per_mtok = 6";
        toml::from_str(text).unwrap()
    }

    fn tokens([fresh, read, write, write_1h, output]: [u64; 5]) -> Tokens {
        Tokens {
            input_tokens: fresh + read + write + write_1h,
            cached_input_tokens: read,
            cache_write_input_tokens: write,
            cache_write_1h_input_tokens: write_1h,
            output_tokens: output,
            reasoning_tokens: None,
        }
    }

    #[test]
    fn each_kind_of_token_has_its_own_rate() {
        // 3000 + 600 + 1500 + 600 + 750 millionths
        assert_eq!(price().cost(&tokens([1000, 2000, 400, 100, 50])), Money::new(6450, 6));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_use_within_the_bounds_costs_more_than_the_worst_case(counts in prop::array::uniform5(0..1_000_000_u64)) {
            let tokens = tokens(counts);
            prop_assert!(price().cost(&tokens) <= price().worst_case(tokens.input_tokens, tokens.output_tokens));
        }
    }
}
