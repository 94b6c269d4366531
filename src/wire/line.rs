//! What a line of a batch reserves, and what it comes to. It is pure.
//!
//! A line is bounded and booked by the rules of an ordinary call. But its result may be booked by a later run, which
//! has neither its request nor the same price list. So all that those rules need goes on record as [`LineTerms`], and
//! every line is booked from that, whichever run sees its result.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, header};

use super::batch::LineResult;
use super::bound::{Estimate, estimate};
use super::charge::{CallTerms, PriceContext, Received};
use super::protocol::Protocol;
use super::refusal::OrRefusal;
use super::request::{ProviderRequest, RequestFacts};
use super::servers;
use crate::base::{Label, Money, label};
use crate::format::{LineTerms, OverrunCause};
use crate::pricing::{CallBound, Market, Price, PriceBook};
use crate::rules::{Booking, CallEnding};

/// What to reserve for a line, and its terms but for their rates. `price` is the model's in a batch. There is no
/// `pricing` if the server charges nothing.
pub fn bound_line(
    request: &ProviderRequest,
    price: &Price,
    pricing: Option<&PriceContext>,
) -> OrRefusal<(Money, LineTerms)> {
    let model = &request.facts.model;
    let estimate = match pricing {
        Some(pricing) => estimate(request, price, pricing.prices.max_call_usd.as_ref())?,
        None => Estimate::free(price),
    };
    let terms = LineTerms {
        model: label(model),
        rates: None,
        are_owners_rates: pricing.is_some_and(|it| it.prices.has_own_rates(model)),
        is_owners_bound: estimate.is_owners_bound,
        tier: estimate.bound.tier,
        unpriced_feature: estimate.unpriced_feature,
        uncounted_tool: estimate.uncounted_tool,
        bills_search_once: price.table.bills_search_once,
        doubt: price.table.doubt,
        remarks: price.table.remarks.clone(),
    };
    Ok((estimate.amount, terms))
}

/// Books the lines that share some terms.
pub struct LineBooker {
    terms: CallTerms,
}

impl LineBooker {
    pub fn new(terms: &LineTerms, protocol: &'static dyn Protocol, host: &str) -> Self {
        let mut price = terms.rates.as_ref().map_or_else(Price::free, Price::from_given);
        price.table.bills_search_once = terms.bills_search_once;
        (price.table.doubt, price.table.remarks) = (terms.doubt, terms.remarks.clone());
        // The book knows no other model, since its ordinary rates would not be what a batch is billed.
        let own = terms.are_owners_rates.then(|| (terms.model.to_string(), price.table.clone()));
        let prices = Arc::new(PriceBook::new(own.into_iter().collect(), None).unwrap_or_default());
        let pricing =
            terms.rates.as_ref().map(|_| PriceContext { prices, market: Market::of(host, "") });
        let estimate = Estimate {
            amount: Money::ZERO,
            bound: CallBound { tier: terms.tier, ..CallBound::default() },
            unpriced_feature: terms.unpriced_feature.clone(),
            uncounted_tool: terms.uncounted_tool,
            is_owners_bound: terms.is_owners_bound,
        };
        let facts = RequestFacts::of_earlier_request(protocol, &terms.model);
        Self { terms: CallTerms { facts, estimate, price: price.into(), pricing, retries: 0 } }
    }

    pub fn facts(&self) -> &RequestFacts {
        &self.terms.facts
    }

    /// What a line with this reservation comes to, and its reply as it was read, if it has one. `is_azure` says whose
    /// results they are.
    pub fn book(
        &mut self,
        reservation: Money,
        result: &LineResult,
        is_azure: bool,
    ) -> (Booking, Option<Received>) {
        let (status, body, request_id) = match result {
            LineResult::Reply { status, body, request_id } => (*status, body, request_id),
            LineResult::Unanswered(code) => return (unanswered_line(*code), None),
        };
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(id) = request_id.as_ref().and_then(|id| HeaderValue::try_from(id).ok()) {
            headers.insert(servers::USUAL_ID_HEADERS[0], id);
        }
        if is_azure {
            headers.insert(servers::AZURE_ID_HEADER, HeaderValue::from_static(""));
        }
        let received = Received::whole(self.facts(), status, headers, body);
        self.terms.estimate.amount = reservation;
        let mut booking = self.terms.booking(&received);
        // The line's bound in tokens is not on record, so only this cause can be told.
        booking
            .ending_mut()
            .overrun_cause
            .take_if(|cause| *cause != OverrunCause::AboveOwnersBound);
        (booking, Some(received))
    }

    /// What each new line comes to if the request that was to create their batch got this, and no batch.
    pub fn book_uncreated(&self, received: &Received) -> Booking {
        if received.is_success() { lost_line() } else { self.terms.booking(received) }
    }
}

/// A line that no model answered, for the reason with this word.
pub fn unanswered_line(code: Label) -> Booking {
    let ending = CallEnding { provider_code: Some(code), ..CallEnding::default() };
    Booking::Unbilled(ending.failed("BatchError", "transient"))
}

/// A line that may have run, and whose result cannot be had.
pub fn lost_line() -> Booking {
    Booking::Uncertain(CallEnding::default().failed("BatchLostError", "permanent"))
}
