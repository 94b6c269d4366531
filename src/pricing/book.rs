//! Finds a model's price.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::list::PriceList;
use super::openrouter;
use super::price::Price;
use super::rate::{RateKind, RateName};
use super::sellers::{Market, OPENROUTER, without_route};
use super::table::{ConfigAmount, PriceTable};
use crate::base::{Digest, Label, Money, label};
use crate::format::RecordedRates;

/// Public prices that can be fetched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ListSource {
    LiteLlm,
    OpenRouter,
    /// Those of each seller that OpenRouter has for this model.
    Endpoints(Label),
}

/// A model, as one seller has it in one region, and whether all that can be fetched for it is there.
type Offer = (Label, &'static str, Option<Label>, bool);

#[derive(Default)]
pub struct PriceBook {
    /// The config's own, each of which overrides the list for its model.
    tables: BTreeMap<String, PriceTable>,
    /// With this list, none is fetched.
    given: Option<PriceList>,
    /// Each with why it could not be had.
    litellm: OnceLock<Result<PriceList, String>>,
    openrouter: OnceLock<Result<PriceList, String>>,
    /// The dearest for each model. `None` if they could not be had.
    endpoints: Mutex<BTreeMap<Label, Option<PriceTable>>>,
    /// A list that an earlier run fetched. It prices nothing, and the config's tables are compared with it.
    pub cached: Option<PriceList>,
    /// The owner's bound for any call that has none of its own.
    pub max_call_usd: Option<Money>,
    /// What each offer that was asked for came to.
    known: Mutex<BTreeMap<Offer, Result<Arc<Price>, String>>>,
}

fn locked<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

impl PriceBook {
    /// `Err` if a table can price no call.
    pub fn new(
        tables: BTreeMap<String, PriceTable>,
        given: Option<PriceList>,
    ) -> Result<Self, String> {
        let book = Self { tables, given, ..Self::default() };
        for (model, table) in &book.tables {
            if let Some((name, rate)) = table.rate_for_one_token() {
                let meant = rate.times(&Money::new(1_000_000, 0)).without_float_noise();
                return Err(format!(
                    "{name} under {} is the price of a million tokens, and {rate} looks like that of one; write {meant}",
                    table_heading(model)
                ));
            }
            // Which entry completes any other table is known only once a call shows its host.
            if book.is_self_sufficient(model) || (book.given.is_some() && table.listed_as.is_some())
            {
                book.look_up(model, Market::default())?;
            }
        }
        Ok(book)
    }

    /// Of the list that the user gave.
    pub fn list_sha256(&self) -> Option<Digest> {
        self.given.as_ref().map(|list| list.sha256)
    }

    fn table(&self, model: &str) -> Option<&PriceTable> {
        let in_any_case = || self.tables.iter().find(|(name, _)| name.eq_ignore_ascii_case(model));
        self.tables.get(model).or_else(|| Some(in_any_case()?.1))
    }

    /// Whether the config's table prices the model with no list. A fetched list then adds only the limits that it
    /// lacks, so that the rates are the same before the fetch and after it.
    pub fn is_self_sufficient(&self, model: &str) -> bool {
        self.table(model).is_some_and(|table| table.is_complete() && table.listed_as.is_none())
    }

    fn fetched(
        &self,
        model: &str,
        market: Market,
    ) -> (ListSource, Option<&Result<PriceList, String>>) {
        let key = self.table(model).and_then(|table| table.listed_as.as_deref());
        match key.unwrap_or(market.name()).starts_with(OPENROUTER) {
            true => (ListSource::OpenRouter, self.openrouter.get()),
            false => (ListSource::LiteLlm, self.litellm.get()),
        }
    }

    /// The next thing to fetch for the model's price.
    pub fn missing_list(&self, model: &str, market: Market) -> Option<ListSource> {
        match self.fetched(model, market) {
            _ if self.given.is_some() => None,
            (source, None) => Some(source),
            (_, Some(Ok(_))) if market.name() == OPENROUTER && !self.is_self_sufficient(model) => {
                let name = label(without_route(model));
                (!locked(&self.endpoints).contains_key(&name))
                    .then_some(ListSource::Endpoints(name))
            }
            _ => None,
        }
    }

    pub fn supply(&self, source: ListSource, list: Result<PriceList, String>) {
        let place = if source == ListSource::OpenRouter { &self.openrouter } else { &self.litellm };
        place.get_or_init(|| list);
    }

    /// `reply` is OpenRouter's, if it gave one.
    pub fn supply_endpoints(&self, model: Label, reply: Option<&[u8]>) {
        let dearest = reply.and_then(|reply| openrouter::dearest_endpoint(&model, reply));
        locked(&self.endpoints).insert(model, dearest);
    }

    fn list(&self, model: &str, market: Market) -> Result<Option<&PriceList>, String> {
        match self.fetched(model, market).1 {
            None => Ok(self.given.as_ref()),
            Some(Err(_)) if self.is_self_sufficient(model) => Ok(None),
            Some(list) => list.as_ref().map(Some).map_err(String::clone),
        }
    }

    /// Whether the user has said what the model costs.
    pub fn is_priced_by_user(&self, model: &str) -> bool {
        self.table(model).is_some_and(|it| !it.rates.is_empty() || it.listed_as.is_some())
    }

    /// Whether the config itself, rather than the list, gives the model a rate.
    pub fn has_own_rates(&self, model: &str) -> bool {
        self.table(model).is_some_and(|table| !table.rates.is_empty())
    }

    /// Each model that has a `default_output_tokens`, with that limit.
    pub fn default_limits(&self) -> impl Iterator<Item = (String, u64)> {
        self.tables
            .iter()
            .filter_map(|(model, table)| Some((model.clone(), table.default_output_tokens?)))
    }

    /// The rates of the models that the config prices, whatever their host.
    pub fn recorded(&self) -> BTreeMap<String, RecordedRates> {
        let rates = |model: &String| {
            Some((model.clone(), self.look_up(model, Market::default()).ok()?.recorded()))
        };
        self.tables.keys().filter_map(rates).collect()
    }

    /// `Err` says why the model has no price, and how to give it one.
    pub fn price(&self, model: &str, market: Market) -> Result<Arc<Price>, String> {
        let offer = (
            label(model),
            market.name(),
            market.region,
            self.missing_list(model, market).is_none(),
        );
        let look_up = || self.look_up(model, market).map(Arc::new);
        locked(&self.known).entry(offer).or_insert_with(look_up).clone()
    }

    /// The config's table for the model, completed from its entry in the list.
    fn merged(
        &self,
        model: &str,
        market: Market,
        list: Option<&PriceList>,
    ) -> Result<PriceTable, String> {
        let own = self.table(model).cloned().unwrap_or_default();
        let entry_in = |list: &PriceList| match &own.listed_as {
            Some(key) => list.entry_in(key, market),
            None => list.find(model, market),
        };
        let listed = list.and_then(entry_in);
        if let (Some(key), None) = (&own.listed_as, &listed) {
            let heading = table_heading(model);
            return Err(format!(
                "{heading} has listed_as = {key:?}, and no price list has that key"
            ));
        }
        let compared = listed.clone().or_else(|| entry_in(self.cached.as_ref()?));
        let listed = listed.unwrap_or_default();
        let mut table = own.over(match self.is_self_sufficient(model) {
            true if self.given.is_none() => listed.limits_alone(),
            false if market.name() == OPENROUTER => {
                let dearest = locked(&self.endpoints).get(&label(without_route(model))).cloned();
                openrouter::with_bound(listed, dearest.flatten())
            }
            _ => listed,
        });
        table.search_fee_usd = table.search_fee_usd.or(market.search_fee().map(ConfigAmount));
        table.remarks.extend(compared.and_then(|listed| own.undercuts(&listed)));
        Ok(table)
    }

    fn look_up(&self, model: &str, market: Market) -> Result<Price, String> {
        let heading = table_heading(model);
        let or_own = |why| {
            format!(
                "model {model} has no price, because {why}; or set input_per_mtok and output_per_mtok under {heading}"
            )
        };
        let list = self.list(model, market).map_err(or_own)?;
        let table = self.merged(model, market, list)?;
        let lacking =
            [RateKind::Input, RateKind::Output].into_iter().filter(|kind| !table.has(*kind));
        let lacking: Vec<_> = lacking.map(|kind| RateName::plain(kind).to_string()).collect();
        if !lacking.is_empty() {
            let at = market.seller.map_or(String::new(), |seller| format!(" at {}", seller.name));
            let or_listed = match list.map(|list| list.nearest(model, market).join(", ")) {
                None => String::new(),
                Some(keys) if keys.is_empty() => {
                    ", or its key in the price list as listed_as".into()
                }
                Some(keys) => {
                    format!(
                        ", or its key in the price list as listed_as (each seller has its own prices; the nearest keys are {keys})"
                    )
                }
            };
            return Err(format!(
                "model {model} has no price{at}; set {} under {heading}{or_listed}",
                lacking.join(" and ")
            ));
        }
        let limits = (table.default_output_tokens, table.max_output_tokens);
        match limits {
            (_, None) if table.ignores_output_limit => {
                Err(format!("{heading} has ignores_output_limit, which needs max_output_tokens"))
            }
            (Some(0), _) | (_, Some(0)) => Err(format!("{heading} has an output limit of 0")),
            _ => Ok(Price::new(table)),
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
    use crate::format::ChargeDoubt;

    fn book(tables: Value) -> Result<PriceBook, String> {
        let entry = |input: f64| json!({ "input_cost_per_token": input, "output_cost_per_token": 6.000000000000001e-7 });
        let list = json!({
            "sample_spec": entry(0.0), "notes": [1], "nick": { "alias_of": "m" }, "loop": { "alias_of": "loop" },
            "m": {
                "input_cost_per_token": 1.5e-7, "output_cost_per_token": 6e-7, "max_input_tokens": 9000,
                "cache_creation_input_token_cost": 0.0, "input_cost_per_token_batches": 1e-9,
                "cache_creation_input_token_cost_above_1hr_above_200k_tokens_priority": 2e-6,
            },
            "groq/m": entry(9e-6), "azure/z": entry(1e-6), "azure/eu/z": entry(2e-6),
            "gpt": { "litellm_provider": "openai", "input_cost_per_token": 1e-6, "output_cost_per_token": 0, "regional_processing_uplift_multiplier_eu": 1.1 },
            "claude": { "litellm_provider": "anthropic", "input_cost_per_token": 1e-6, "output_cost_per_token": 0, "provider_specific_entry": { "us": 1.1, "fast": 2 } },
            "ft:gpt": entry(3e-6), "bedrock_mantle/z": entry(1e-6), "bedrock_mantle/eu-west-1/z": entry(4e-6),
            "openrouter/lab/z": entry(5e-6),
            "a/x.1": entry(1e-6), "b/x.1": entry(2e-6),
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
        let price = book.price(model, Market::default()).unwrap();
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

        assert_eq!(rates(&book, "vectors"), "input=0.02 output=0 ");
        assert_eq!(rates(&book, "stepped"), "input=1 input_above_32k=3 output=2 ");
        assert_eq!(
            book.price("fee", Market::default()).unwrap().table.hidden_fee,
            Some("input_cost_per_request")
        );
        for model in ["sample_spec", "notes", "loop", "absent"] {
            assert!(
                book.price(model, Market::default()).unwrap_err().contains("has no price"),
                "{model}"
            );
        }
    }

    #[test]
    fn the_host_picks_the_entry() {
        let book = book(json!({})).unwrap();
        for (host, model, input, doubt) in [
            ("api.groq.com", "m", Some("9"), None),
            ("proxy.test", "m", Some("0.15"), None),
            ("api.groq.com", "gpt", None, None),
            ("api.groq.com", "M", Some("9"), None),
            ("api.openai.com", "ft:gpt:lab::a1", Some("3"), None),
            ("bedrock-mantle.eu-west-1.api.aws", "z", Some("4"), None),
            ("openrouter.ai", "lab/z:nitro", Some("5"), None),
            ("mine.services.ai.azure.com", "z", Some("2"), Some(ChargeDoubt::UnknownZone)),
            ("api.openai.com", "gpt", Some("1"), None),
            ("eu.api.openai.com", "gpt", Some("1.1"), None),
            ("jp.api.openai.com", "gpt", Some("1"), Some(ChargeDoubt::UnpricedRegion(label("jp")))),
            ("mine.openai.azure.com", "z", Some("2"), Some(ChargeDoubt::UnknownZone)),
        ] {
            let price = book.price(model, Market::of(host, "/v1")).ok();
            let rate = price.as_ref().map(|it| it.recorded()["input_per_mtok"].to_string());
            assert_eq!(
                (rate.as_deref(), price.and_then(|it| it.table.doubt)),
                (input, doubt),
                "{host}"
            );
        }
        assert!(
            rates(&book, "claude")
                .starts_with("input=1 input_fast=2 input_fastus=2.2 input_us=1.1 ")
        );
    }

    #[test]
    fn another_sellers_price_is_offered_and_never_taken() {
        let refusal = book(json!({})).unwrap().price("x.1", Market::default()).unwrap_err();
        assert!(
            refusal.contains("a/x.1, b/x.1)") && refusal.contains(r#"[prices."x.1"]"#),
            "{refusal}"
        );
        let chosen = book(json!({ "x.1": { "listed_as": "b/x.1" } })).unwrap();
        assert_eq!(rates(&chosen, "x.1"), "input=2 output=0.6 ");
    }

    #[test]
    fn a_table_overrides_the_list_key_by_key_and_is_checked_at_once() {
        let price = book(json!({ "m": { "output_per_mtok": 9 } }))
            .unwrap()
            .price("m", Market::default())
            .unwrap();
        let recorded = price.recorded();
        assert_eq!(
            [&recorded["input_per_mtok"], &recorded["output_per_mtok"]],
            [&Money::new(15, 2), &Money::new(9, 0)]
        );
        assert_eq!(price.table.max_input_tokens, Some(9000));
        let raised = book(json!({ "stepped": { "input_per_mtok": 10 } })).unwrap();
        assert_eq!(rates(&raised, "stepped"), "input=10 input_above_32k=10 output=2 ");
        for (table, named) in [
            (json!({ "input_per_mtoks": 1 }), "neither a rate"),
            (json!({ "1": { "input_per_mtok": 1 } }), "put the name in quotes"),
            (json!({ "input_per_mtok": "0.000003" }), "write 3"),
            (json!({ "listed_as": "absent" }), "no price list has that key"),
            (json!({ "listed_as": "m", "ignores_output_limit": true }), "needs max_output_tokens"),
        ] {
            let refusal = book(json!({ "own": table })).err().unwrap();
            assert!(refusal.contains(named), "{refusal}");
        }
    }
}
