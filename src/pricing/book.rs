//! Finds a model's price.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::list::PriceList;
use super::price::Price;
use super::rate::{RateKind, RateName};
use super::table::PriceTable;
use crate::base::Digest;
use crate::format::RecordedRates;

#[derive(Default)]
pub struct PriceBook {
    /// The config's own, which override the list key by key.
    tables: BTreeMap<String, PriceTable>,
    list: Option<PriceList>,
    /// What each name that was asked for came to.
    known: Mutex<BTreeMap<String, Result<Arc<Price>, String>>>,
}

impl PriceBook {
    /// `Err` if a table prices no call, even with the list's help.
    pub fn new(
        tables: BTreeMap<String, PriceTable>,
        list: Option<PriceList>,
    ) -> Result<Self, String> {
        let book = Self { tables, list, known: Mutex::default() };
        book.tables.keys().try_for_each(|model| book.price(model).map(drop))?;
        Ok(book)
    }

    pub fn list_sha256(&self) -> Option<Digest> {
        self.list.as_ref().map(|list| list.sha256)
    }

    /// Whether the config itself, rather than the list, gives the model a rate.
    pub fn has_own_rates(&self, model: &str) -> bool {
        self.tables.get(model).is_some_and(|table| !table.rates.is_empty())
    }

    /// Each model that has a `default_output_tokens`, with that limit.
    pub fn default_limits(&self) -> impl Iterator<Item = (String, u64)> {
        self.tables
            .iter()
            .filter_map(|(model, table)| Some((model.clone(), table.default_output_tokens?)))
    }

    /// The rates of the models that the config names.
    pub fn recorded(&self) -> BTreeMap<String, RecordedRates> {
        let rates = |model: &String| Some((model.clone(), self.price(model).ok()?.recorded()));
        self.tables.keys().filter_map(rates).collect()
    }

    /// `Err` says why the model has no price, and how to give it one.
    pub fn price(&self, model: &str) -> Result<Arc<Price>, String> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(model.to_owned()).or_insert_with(|| self.look_up(model).map(Arc::new)).clone()
    }

    fn look_up(&self, model: &str) -> Result<Price, String> {
        let own = self.tables.get(model).cloned().unwrap_or_default();
        let heading = table_heading(model);
        let listed = match (&self.list, &own.listed_as) {
            (None, None) => None,
            (list, Some(key)) => {
                let entry = list.as_ref().and_then(|list| list.entry(key));
                Some(entry.ok_or(format!(
                    "{heading} has listed_as = {key:?}, and no price list has that key"
                ))?)
            }
            (Some(list), None) => match list.find(model) {
                Ok(entry) => entry,
                Err(_) if own.is_complete() => None,
                Err(keys) => {
                    return Err(format!(
                        "model {model} fits entries of the price list that differ ({}); name yours with listed_as under {heading}",
                        keys.join(", ")
                    ));
                }
            },
        };
        let table = own.over(listed.unwrap_or_default());
        let lacking =
            [RateKind::Input, RateKind::Output].into_iter().filter(|kind| !table.has(*kind));
        let lacking: Vec<_> = lacking.map(|kind| RateName::plain(kind).to_string()).collect();
        if !lacking.is_empty() {
            let or_listed = if self.list.is_some() {
                ", or its key in the price list as listed_as"
            } else {
                ""
            };
            return Err(format!(
                "model {model} has no price; set {} under {heading}{or_listed}",
                lacking.join(" and ")
            ));
        }
        let limits = (table.default_output_tokens, table.max_output_tokens);
        match limits {
            (_, None) if table.ignores_output_limit => {
                Err(format!("{heading} has ignores_output_limit, which needs max_output_tokens"))
            }
            (Some(0), _) | (_, Some(0)) => Err(format!("{heading} has an output limit of 0")),
            _ => Ok(Price { table }),
        }
    }
}

/// The heading of a model's table, as it must be typed in the config.
pub fn table_heading(model: &str) -> String {
    let is_bare = model.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if is_bare {
        format!("[prices.{model}]")
    } else {
        format!("[prices.{}]", serde_json::Value::from(model))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::base::Money;

    fn book(tables: Value) -> Result<PriceBook, String> {
        let entry = |input: f64| json!({ "input_cost_per_token": input, "output_cost_per_token": 6.000000000000001e-7 });
        let list = json!({
            "sample_spec": entry(0.0), "notes": [1], "nick": { "alias_of": "m" }, "loop": { "alias_of": "loop" },
            "m": {
                "input_cost_per_token": 1.5e-7, "output_cost_per_token": 6e-7, "max_input_tokens": 9000,
                "cache_creation_input_token_cost": 0.0, "input_cost_per_token_batches": 1e-9,
                "cache_creation_input_token_cost_above_1hr_above_200k_tokens_priority": 2e-6,
            },
            "a/m": entry(9e-6), "a/same": entry(1e-6), "b/same": entry(1e-6), "a/x.1": entry(1e-6), "b/x.1": entry(2e-6),
            "vectors": { "mode": "embedding", "input_cost_per_token": 2e-8 },
            "stepped": { "tiered_pricing": [
                { "range": [0, 32000], "input_cost_per_token": 1e-6, "output_cost_per_token": 2e-6 },
                { "range": [32000.0, 64000], "input_cost_per_token": 3e-6 },
            ] },
            "fee": { "input_cost_per_token": 0, "output_cost_per_token": 0, "input_cost_per_request": 0.005 },
        });
        let list = PriceList::decode(format!("\u{feff}{list}").as_bytes())?;
        PriceBook::new(serde_json::from_value(tables).map_err(|it| it.to_string())?, Some(list))
    }

    fn rates(book: &PriceBook, model: &str) -> String {
        let price = book.price(model).unwrap();
        price
            .table
            .rates
            .iter()
            .map(|(name, rate)| format!("{name}={rate} "))
            .collect::<String>()
            .replace("_per_mtok", "")
    }

    #[test]
    fn each_shape_of_entry_gives_its_rates() {
        let book = book(json!({})).unwrap();
        assert_eq!(
            rates(&book, "nick"),
            "input=0.15 cache_write_1h_above_200k_priority=2 output=0.6 "
        );
        assert_eq!(rates(&book, "same"), "input=1 output=0.6 ");
        assert_eq!(rates(&book, "vectors"), "input=0.02 output=0 ");
        assert_eq!(rates(&book, "stepped"), "input=1 input_above_32k=3 output=2 ");
        assert_eq!(book.price("fee").unwrap().table.hidden_fee, Some("input_cost_per_request"));
        for model in ["sample_spec", "notes", "loop", "absent"] {
            assert!(book.price(model).unwrap_err().contains("has no price"), "{model}");
        }
    }

    #[test]
    fn a_name_that_fits_different_prices_is_not_guessed() {
        let refusal = book(json!({})).unwrap().price("x.1").unwrap_err();
        assert!(
            refusal.contains("(a/x.1, b/x.1)") && refusal.contains(r#"[prices."x.1"]"#),
            "{refusal}"
        );
        let chosen = book(json!({ "x.1": { "listed_as": "b/x.1" } })).unwrap();
        assert_eq!(rates(&chosen, "x.1"), "input=2 output=0.6 ");
    }

    #[test]
    fn a_table_overrides_the_list_key_by_key_and_is_checked_at_once() {
        let price = book(json!({ "m": { "output_per_mtok": 9 } })).unwrap().price("m").unwrap();
        let recorded = price.recorded();
        assert_eq!(
            [&recorded["input_per_mtok"], &recorded["output_per_mtok"]],
            [&Money::new(15, 2), &Money::new(9, 0)]
        );
        assert_eq!(price.table.max_input_tokens, Some(9000));
        let raised = book(json!({ "stepped": { "input_per_mtok": 10 } })).unwrap();
        assert_eq!(rates(&raised, "stepped"), "input=10 input_above_32k=10 output=2 ");
        for (table, named) in [
            (json!({ "input_per_mtok": 1 }), "set output_per_mtok"),
            (json!({ "input_per_mtoks": 1 }), "neither a rate"),
            (json!({ "1": { "input_per_mtok": 1 } }), "put the name in quotes"),
            (json!({ "listed_as": "absent" }), "no price list has that key"),
            (json!({ "listed_as": "m", "ignores_output_limit": true }), "needs max_output_tokens"),
        ] {
            let refusal = book(json!({ "own": table })).err().unwrap();
            assert!(refusal.contains(named), "{refusal}");
        }
    }
}
