//! What a call that was sent comes to: a cost, nothing, or a hold. It is pure.

use std::collections::BTreeSet;
use std::sync::Arc;

use http::{HeaderMap, StatusCode};

use super::bound::{Estimate, estimate, lacks_limit};
use super::fields::is_identifier;
use super::protocol::HttpFailure;
use super::reader::ReplyReader;
use super::reading::Reading;
use super::refusal::{OrRefusal, Refusal};
use super::request::{ProviderRequest, RequestFacts};
use super::servers::{self, WEB_SEARCH};
use super::usage::ReportedUsage;
use crate::base::{Label, Money, label};
use crate::format::{ChargeDoubt, OverrunCause, Tokens, Usage};
use crate::pricing::{Market, Price, PriceBook, Quirk};
use crate::rules::{Booking, CANCELLED, CallEnding};

/// What was known of a call before it was sent.
pub struct CallTerms {
    pub facts: RequestFacts,
    pub estimate: Estimate,
    pub price: Arc<Price>,
    /// `None` if the server charges nothing.
    pub(super) pricing: Option<PriceContext>,
    /// How often the client's SDK says that it has tried this request before.
    pub retries: u32,
}

/// The prices, and the market that chooses among them, by which one call is priced.
#[derive(Clone)]
pub struct PriceContext {
    pub prices: Arc<PriceBook>,
    pub market: Market,
}

impl PriceContext {
    pub fn price(&self, model: &str) -> Result<Arc<Price>, String> {
        self.prices.price(model, self.market)
    }

    /// Whether the model's price, as it is known now, lacks a limit that would bound the request.
    pub fn lacks_limit(&self, model: &str, request: &ProviderRequest) -> bool {
        self.price(model).is_ok_and(|price| lacks_limit(request, &price))
    }
}

/// What came back.
#[derive(Default)]
pub struct Received {
    pub status: Option<StatusCode>,
    pub headers: HeaderMap,
    pub reading: Reading,
    /// Why the reply could not be read to its end.
    pub broken: Option<Break>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Break {
    /// With the cause, as the network library words it.
    NeverConnected(String),
    Cut,
    TimedOut,
    Abandoned,
    /// The client may get it whole, but attestor cannot read it, for this reason.
    Unreadable(String),
}

impl Break {
    /// Whether the request is known not to have reached a model.
    pub fn is_before_provider(&self) -> bool {
        matches!(self, Self::NeverConnected(_))
    }

    fn class(&self) -> &'static str {
        match self {
            Self::NeverConnected(_) | Self::Cut => "ConnectionError",
            Self::TimedOut => "TimeoutError",
            Self::Abandoned => CANCELLED,
            Self::Unreadable(_) => "UnreadableReplyError",
        }
    }

    /// In a few words.
    pub fn cause(&self) -> String {
        if let Self::NeverConnected(cause) = self { cause.clone() } else { self.message() }
    }

    /// What the client is told.
    pub fn message(&self) -> String {
        match self {
            Self::NeverConnected(cause) if cause.contains("CaUsedAsEndEntity") => {
                "the provider's certificate is marked as an authority's, which a server's may not be, so nothing was sent; make it again with basicConstraints=CA:FALSE".into()
            }
            Self::NeverConnected(cause) if cause.contains("client certificate") => format!(
                "{cause}, and attestor has none to show, so nothing was sent; to pass that host's calls on with no cap, name it with --unmetered"
            ),
            Self::NeverConnected(cause) if cause.contains("certificate") => format!(
                "the provider's certificate is not trusted ({cause}), so nothing was sent; to trust a private authority, set SSL_CERT_FILE to the path of its PEM file, and check that the file is there"
            ),
            Self::NeverConnected(cause) => format!("the provider, or the proxy before it, could not be reached ({cause}); nothing was sent"),
                        Self::Cut => "the connection to the provider was cut".into(),
            Self::TimedOut => "the provider fell silent for longer than upstream.idle_seconds".into(),
            Self::Abandoned => "the call was abandoned".into(),
            Self::Unreadable(why) => format!("a reply cannot be read, because {why}"),
        }
    }
}

impl Received {
    /// Reads a reply that has come whole.
    pub fn whole(
        request: &RequestFacts,
        status: StatusCode,
        headers: HeaderMap,
        body: &[u8],
    ) -> Self {
        let mut reader = ReplyReader::new(request, status, &headers, false);
        reader.push(body);
        let broken = reader.unreadable.clone().map(Break::Unreadable);
        Self { status: Some(status), headers, reading: reader.finish(), broken }
    }

    pub fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.is_success())
    }

    /// Why a reply with a status of success is a failed generation, if it is one.
    pub fn failure(&self) -> Option<String> {
        let code = self.reading.provider_code.map_or(String::new(), |code| format!(" ({code})"));
        let unfinished = || self.reading.why_unfinished().map(|how| format!("{how}{code}"));
        self.broken.as_ref().map(Break::message).or_else(unfinished)
    }

    fn ending(&self, retries: u32) -> CallEnding {
        let header =
            |name: &&str| self.headers.get(*name)?.to_str().ok().filter(|id| is_identifier(id));
        let request_id = servers::USUAL_ID_HEADERS.iter().find_map(header);
        let ids =
            servers::USUAL_ID_HEADERS.iter().chain(&servers::OTHER_ID_HEADERS).filter_map(header);
        let ids = ids.chain(self.reading.id.as_deref());
        let other_ids: BTreeSet<_> =
            ids.filter(|id| Some(*id) != request_id).map(String::from).collect();
        CallEnding {
            facts: self.reading.facts(retries),
            http_status: self.status.map(|status| status.as_u16()).filter(|status| *status < 600),
            provider_code: self.reading.provider_code,
            request_id: request_id.map(String::from),
            other_ids: other_ids.into_iter().collect(),
            served_model: self.reading.served_model,
            service_tier: self.reading.special_tier().or(self.reading.tiers.first().copied()),
            ..CallEnding::default()
        }
    }
}

impl CallTerms {
    /// Prices and bounds a request, and adds to it what it lacks. `Err` if it cannot be sent.
    pub fn of(
        request: &mut ProviderRequest,
        pricing: Option<PriceContext>,
        is_signed: bool,
        retries: u32,
    ) -> OrRefusal<Self> {
        let price = match &pricing {
            Some(pricing) => pricing
                .price(&request.facts.model)
                .map_err(|why| Refusal::NoPrice { why, nearby_host: None })?,
            None => Price::free().into(),
        };
        let estimate = match &pricing {
            Some(pricing) => {
                if !is_signed {
                    request.complete(pricing.market, price.table.default_output_tokens);
                }
                estimate(request, &price, pricing.prices.max_call_usd.as_ref())?
            }
            None => Estimate::free(&price),
        };
        Ok(Self { facts: request.facts.clone(), estimate, price, pricing, retries })
    }

    pub fn booking(&self, received: &Received) -> Booking {
        let Some(pricing) = &self.pricing else { return self.at_no_cost(received) };
        self.bought(pricing, received)
    }

    fn at_no_cost(&self, received: &Received) -> Booking {
        let ending = received.ending(self.retries);
        match (received.is_success(), &received.broken) {
            (true, None) if received.failure().is_none() => {
                let tokens = received.reading.tokens().unwrap_or_default();
                Booking::Answered(self.usage(tokens, Money::ZERO, "config"), ending)
            }
            (_, broken) => Booking::Unbilled(
                ending.failed(broken.as_ref().map_or("StatusError", Break::class), "transient"),
            ),
        }
    }

    fn usage(&self, tokens: Tokens, cost: Money, source: &str) -> Usage {
        let provider = Some(label(self.facts.protocol.provider()));
        Usage {
            tokens,
            cost,
            cost_source: Some(label(source)),
            provider,
            model: Some(label(&self.facts.model)),
        }
    }

    fn bought(&self, pricing: &PriceContext, received: &Received) -> Booking {
        let reading = &received.reading;
        let ending = received.ending(self.retries);
        if let Some(broken) = received.broken.as_ref().filter(|it| it.is_before_provider()) {
            return Booking::Unbilled(ending.failed(broken.class(), "transient"));
        }
        if let Some(status) = received.status.filter(|status| !status.is_success()) {
            return self.failed_with_status(pricing, status.as_u16(), received, ending);
        }
        if reading.was_overloaded && reading.tokens().is_none() {
            return Booking::Unbilled(ending.failed("OverloadedError", "transient"));
        }
        if received.failure().is_none() {
            return self.answered(pricing, reading, ending);
        }
        // The generation failed, or was cut. If its usage came all the same, that is what is billed.
        let ending = match &received.broken {
            Some(broken) => ending.failed(broken.class(), "transient"),
            None => ending.failed("ModelProtocolError", "protocol"),
        };
        if reading.has_final_usage(received.broken.is_some()) && reading.tokens().is_some() {
            return self.answered(pricing, reading, ending);
        }
        Booking::Uncertain(ending)
    }

    /// A status such as 500 or 504 can come after the model has done its work, which is then billed. So a call is
    /// free only where its provider is known to send that status before any work.
    fn failed_with_status(
        &self,
        pricing: &PriceContext,
        status: u16,
        received: &Received,
        ending: CallEnding,
    ) -> Booking {
        let class = if status == 429 { "RateLimitError" } else { "StatusError" };
        let kind = if matches!(status, 408 | 429 | 500..) { "transient" } else { "permanent" };
        let ending = ending.failed(class, kind);
        if status == 403 && pricing.market.has(Quirk::BillsForbidden) {
            return Booking::Uncertain(ending);
        }
        let is_azure = received.headers.contains_key(servers::AZURE_ID_HEADER)
            || received.reading.provider_code == Some(label("content_filter"));
        let failure = HttpFailure { status, is_azure, is_providers_own: received.reading.is_error };
        if self.facts.protocol.is_unbilled(&failure) {
            Booking::Unbilled(ending)
        } else {
            Booking::Uncertain(ending)
        }
    }

    fn answered(
        &self,
        pricing: &PriceContext,
        reading: &Reading,
        mut ending: CallEnding,
    ) -> Booking {
        let hold = |ending: CallEnding, class, doubt| {
            Booking::Uncertain(CallEnding {
                doubts: vec![doubt],
                ..ending.failed(class, "protocol")
            })
        };
        let (mut tokens, own_charge) = match (reading.usage(), &self.estimate.unpriced_feature) {
            (ReportedUsage::Missing, _) => {
                return hold(ending, "MissingUsageError", ChargeDoubt::MissingUsage);
            }
            (ReportedUsage::Charged { tokens, charge }, _)
                if pricing.market.has(Quirk::StatesCharge) =>
            {
                (tokens, Some(charge))
            }
            (ReportedUsage::Contradictory | ReportedUsage::Charged { .. }, _) => {
                return hold(ending, "ContradictoryUsageError", ChargeDoubt::ContradictoryUsage);
            }
            // Tokens alone that pass the reservation are booked, so that the overrun stops the run.
            (ReportedUsage::Counted { tokens, own_charge: None }, Some(feature))
                if self.price.cost(&tokens, None) <= self.estimate.amount =>
            {
                let doubt = ChargeDoubt::UnpricedFeature(label(feature));
                return hold(ending, "UnpricedFeatureError", doubt);
            }
            (ReportedUsage::Counted { tokens, own_charge }, _) => (tokens, own_charge),
        };
        let queries = reading.queries.len() as u64;
        let billed_queries =
            if self.price.table.bills_search_once { queries.min(1) } else { queries };
        tokens.searches = tokens.searches.max(reading.searches).max(billed_queries);
        // A reply that names no tier may have been served at the one that was asked for.
        let tier = reading.special_tier().or(self
            .estimate
            .bound
            .tier
            .filter(|_| reading.tiers.is_empty()));
        ending.doubts = self.missing_rates(&tokens, tier);
        let other_price = reading.served_model.and_then(|served| {
            self.price_of_served(pricing, served).map_err(|doubt| ending.doubts.push(doubt)).ok()?
        });
        let ours = [&self.price]
            .into_iter()
            .chain(&other_price)
            .map(|price| price.cost(&tokens, tier))
            .max()
            .unwrap_or_default();
        // The provider's own figure settles what no rate could.
        ending.doubts.retain(|_| own_charge.is_none());
        ending.doubts.extend(&self.price.table.remarks);
        let (cost, source) = match own_charge {
            Some(theirs) if theirs > ours || pricing.market.has(Quirk::StatesCharge) => {
                (theirs, "provider")
            }
            _ => (ours, "config"),
        };
        let usage = self.usage(tokens, cost, source);
        Booking::Answered(
            usage,
            CallEnding { overrun_cause: Some(self.overrun_cause(&tokens)), ..ending },
        )
    }

    fn missing_rates(&self, tokens: &Tokens, tier: Option<Label>) -> Vec<ChargeDoubt> {
        let dearer = tier.filter(|tier| servers::is_dearer_tier(tier));
        let priced = dearer.filter(|tier| self.price.has_tier(*tier));
        let lacks_fee = tokens.searches > 0 && self.price.table.search_fee_usd.is_none();
        let doubts = [
            self.price.table.doubt,
            self.estimate.uncounted_tool.map(ChargeDoubt::UnknownFee),
            lacks_fee.then(|| ChargeDoubt::UnknownFee(label(WEB_SEARCH))),
            self.price
                .unpriced_write(tokens)
                .map(|it| ChargeDoubt::UnpricedCache(label(it.word()))),
            dearer.filter(|_| priced.is_none()).map(ChargeDoubt::UnpricedTier),
            self.price
                .guessed_rate(tokens, priced)
                .map(|name| ChargeDoubt::GuessedRate(label(&name.to_string()))),
        ];
        doubts.into_iter().flatten().collect()
    }

    /// The price of the model that the reply names, if that is not the one that was asked for.
    fn price_of_served(
        &self,
        pricing: &PriceContext,
        served: Label,
    ) -> Result<Option<Arc<Price>>, ChargeDoubt> {
        let asked = &self.facts.model;
        // A variant, such as OpenRouter's `:free`, has a price of its own.
        if asked.rsplit_once(':').is_some_and(|(model, _)| model == *served) {
            return Ok(None);
        }
        match (is_same_model(&served, asked), pricing.prices.has_own_rates(asked)) {
            // A dated name is the same model, and the config's own rates for that must stand.
            (true, true) => Ok(None),
            (false, false) => {
                pricing.price(&served).map(Some).map_err(|_| ChargeDoubt::UnpricedModel(served))
            }
            _ => Ok(pricing.price(&served).ok()),
        }
    }

    fn overrun_cause(&self, tokens: &Tokens) -> OverrunCause {
        let (bound, table) = (&self.estimate.bound, &self.price.table);
        if self.estimate.is_owners_bound {
            OverrunCause::AboveOwnersBound
        } else if tokens.output_tokens > bound.output_tokens {
            match self.facts.demand.output_limit.tokens() {
                Some(_) if !table.ignores_output_limit => OverrunCause::OutputLimitIgnored,
                _ => OverrunCause::OutputAboveMaximum,
            }
        } else if tokens.input_tokens > bound.input_tokens {
            OverrunCause::InputAboveBound
        } else {
            OverrunCause::DearerThanPriced
        }
    }
}

/// Whether a reply's model is the one that was asked for. The reply may add a date or a version to its name, and
/// a reseller may have put its own words round it, as in `us.anthropic.MODEL-v1:0`.
fn is_same_model(served: &str, asked: &str) -> bool {
    let [served, asked] = [served, asked].map(|name| name.to_ascii_lowercase().replace('@', "-"));
    let is_version = |rest: &str| {
        rest.is_empty()
            || (rest.len() > 3 && rest.bytes().all(|it| it == b'-' || it.is_ascii_digit()))
    };
    let is_within = asked.split_once(&served).is_some_and(|(before, after)| {
        before.ends_with(['.', '/']) && (after.is_empty() || after.starts_with("-v"))
    });
    is_within || served.strip_prefix(&asked).is_some_and(is_version)
}
