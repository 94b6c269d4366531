//! What calls cost where Inspect recorded no cost, and the most that an unknown one can have cost.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use crate::base::{Label, Money};
use crate::pricing::{CallBound, Price, PriceList};
use crate::sources::inspect::evidence::{ModelEvent, ModelUsage};

/// How the start of a model's name in Inspect is spelled in the price list. The first that fits counts.
const LISTED_PREFIXES: [(&str, &str); 10] = [
    ("openai/azure/", "azure/"),
    ("openai-api/", ""),
    ("openai/", ""),
    ("anthropic/", ""),
    ("bedrock/", ""),
    ("google/", "gemini/"),
    ("grok/", "xai/"),
    ("together/", "together_ai/"),
    ("fireworks/", "fireworks_ai/"),
    ("azureai/", "azure_ai/"),
];

/// What the user has said about prices.
#[derive(Default)]
pub struct GivenPrices {
    pub call_usd_max: Option<Money>,
    pub list: Option<PriceList>,
    looked_up: RefCell<HashMap<Label, Option<Rc<Price>>>>,
}

impl GivenPrices {
    pub fn new(call_usd_max: Option<Money>, list: Option<PriceList>) -> Self {
        Self { call_usd_max, list, ..Self::default() }
    }

    /// Only exact keys count: the same model can cost several times as much at another provider.
    fn price(&self, model: Label) -> Option<Rc<Price>> {
        let list = self.list.as_ref()?;
        let look_up = || {
            let respelled = LISTED_PREFIXES.iter().find_map(|(inspects, listed)| {
                Some(format!("{listed}{}", model.strip_prefix(inspects)?))
            });
            let table = list.entry(&model).or_else(|| list.entry(&respelled?))?;
            (table.is_complete() && table.hidden_fee.is_none()).then(|| Rc::new(Price { table }))
        };
        self.looked_up.borrow_mut().entry(model).or_insert_with(look_up).clone()
    }

    pub fn has_found_a_price(&self) -> bool {
        self.looked_up.borrow().values().any(Option::is_some)
    }

    pub fn cost(&self, model: Label, usage: &ModelUsage) -> Option<Money> {
        Some(self.price(model)?.cost(&usage.tokens, None))
    }

    /// The most that one send of this request can have cost.
    pub fn bound(&self, request: &ModelEvent) -> Option<Money> {
        self.listed_bound(request).into_iter().chain(self.call_usd_max.clone()).min()
    }

    fn listed_bound(&self, request: &ModelEvent) -> Option<Money> {
        let price = self.price(request.model)?;
        // If any send of the request was answered, the provider has said how long it is.
        let counted_input = request.usage().map(|usage| usage.tokens.input_tokens);
        let output_limit = request.max_tokens.or(price.table.max_output_tokens)?;
        Some(price.worst_case(&CallBound {
            input_tokens: counted_input.or(price.table.max_input_tokens)?,
            output_tokens: output_limit.saturating_mul(request.choices.max(1)),
            ..CallBound::default()
        }))
    }
}
