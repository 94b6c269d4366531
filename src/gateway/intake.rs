//! Turns a client's request into a call that can be sent: its keys, its price and its bound.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use http::request::Parts;
use http::{HeaderValue, Uri, header};

use super::body::OutgoingBody;
use super::client::{Outgoing, outgoing};
use super::hosts::{HostRule, host_name, reached};
use super::rations::{RationedBody, Share};
use super::routing::CallRoute;
use super::upstream::{ANTHROPIC, OPENAI};
use crate::base::{Digest, Label, label};
use crate::format::{HostTreatment, ReachedHost, RequestOutline, is_loopback};
use crate::pricing::{ListSource, Market, PriceBook};
use crate::rules::Reservation;
use crate::wire::{
    CallTerms, Credentials, KeyMaker, OrRefusal, PriceContext, Protocol, ProviderRequest, Refusal,
    RequestAddress, is_identifier, servers,
};

/// This many of a run's first requests are outlined, so that the next run can say how its own differ.
const OUTLINES_MAX: usize = 32;

/// A model call that has been read.
pub struct ModelCall {
    /// The method, the address and the headers, as the client sent them.
    pub head: Parts,
    pub route: CallRoute,
    pub request: ProviderRequest,
    /// As the client sent it.
    pub body: RationedBody,
    pub descriptors: Share,
}

/// A model call that is ready to be sent, once the desk has reserved it.
pub struct PricedCall {
    pub outgoing: Outgoing,
    pub terms: CallTerms,
    /// What to keep its reply under, if it is to be kept.
    pub reply_key: Option<Digest>,
    /// A reply that repeats one of them is not kept.
    pub credentials: Credentials,
    pub descriptors: Share,
}

pub struct Intake {
    pub(super) prices: Arc<PriceBook>,
    /// `None` if replies are not kept.
    key_maker: Option<KeyMaker>,
    outlined: AtomicUsize,
}

impl Intake {
    pub fn new(prices: Arc<PriceBook>, key_maker: Option<KeyMaker>) -> Self {
        Self { prices, key_maker, outlined: AtomicUsize::new(0) }
    }

    /// The keys under which a kept reply to the call would be found.
    pub(super) fn reply_keys(&self, call: &ModelCall) -> Vec<Digest> {
        let to = &call.route.to;
        let address = RequestAddress {
            digest: to.address_digest,
            headers: &call.head.headers,
            upstream_and_path: Some((&to.upstream_name, &to.path)),
        };
        self.keys(&address, &call.request)
    }

    pub(super) fn keys(&self, address: &RequestAddress, request: &ProviderRequest) -> Vec<Digest> {
        self.key_maker.as_ref().map_or(Vec::new(), |key_maker| key_maker.keys(address, request))
    }

    pub(super) fn missing_list(
        &self,
        to: &Uri,
        rule: HostRule,
        model_in_path: Option<&String>,
        request: &ProviderRequest,
    ) -> Option<ListSource> {
        let pricing = self.price_context(to, rule, &request.facts.model)?;
        let mut names = model_in_path.into_iter().chain([&request.facts.model]);
        let own = names.find(|name| self.prices.is_self_sufficient(name));
        let missing =
            self.prices.missing_list(own.unwrap_or(&request.facts.model), pricing.market)?;
        let needs_list = own.is_none_or(|model| pricing.lacks_limit(model, request));
        needs_list.then_some(missing)
    }

    fn is_free(&self, rule: HostRule, model: &str) -> bool {
        rule == HostRule::Free && !self.prices.is_priced_by_user(model)
    }

    /// As the store is to record it.
    pub(super) fn host_of(&self, to: &Uri, rule: HostRule, model: &str) -> ReachedHost {
        reached(
            to,
            if self.is_free(rule, model) { HostTreatment::Free } else { HostTreatment::Metered },
        )
    }

    /// `None` if the server charges nothing for the model.
    pub(super) fn price_context(
        &self,
        to: &Uri,
        rule: HostRule,
        model: &str,
    ) -> Option<PriceContext> {
        if self.is_free(rule, model) {
            return None;
        }
        let market = Market::of(to.host().unwrap_or_default(), to.path());
        Some(PriceContext { prices: self.prices.clone(), market })
    }

    fn outline(&self, request: &ProviderRequest) -> Option<RequestOutline> {
        let key_maker = self.key_maker.as_ref()?;
        let is_early = self.outlined.fetch_add(1, Ordering::Relaxed) < OUTLINES_MAX;
        is_early.then(|| key_maker.outline(request))
    }

    /// Prices and bounds a call, and adds to it the little that the gateway adds.
    pub(super) fn price(
        &self,
        call: ModelCall,
        reply_key: Option<Digest>,
    ) -> OrRefusal<(PricedCall, Reservation)> {
        let uri = call.route.to.uri.clone().ok_or(Refusal::NotKept)?;
        let pricing = self.price_context(&uri, call.route.rule, &call.request.facts.model);
        let host = Some(self.host_of(&uri, call.route.rule, &call.request.facts.model));
        let ModelCall { mut head, route, mut request, mut body, descriptors } = call;

        // Azure goes by the deployment in the path, whatever model the body names.
        if let Some(name) = route.model_in_path
            && pricing.as_ref().is_some_and(|pricing| pricing.price(&name).is_ok())
        {
            request.facts.model = name;
        }
        let outline = reply_key.and_then(|_| self.outline(&request));
        let query = uri.query().unwrap_or_default();
        let credentials = Credentials::of(&head.headers, query, &request.value);
        let terms = CallTerms::of(&mut request, pricing, credentials.is_signed, retries(&head))
            .map_err(|refusal| for_nearby_host(refusal, &uri, route.is_closed))?;

        if terms.facts.has_additions() {
            body.bytes = request.body;
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.remove(header::CONTENT_LENGTH);
        }
        let mut client_request_id = None;
        if !credentials.is_signed {
            // An uncompressed reply can be read by any client that it is later replayed to.
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            client_request_id = identify(&mut head);
        }

        let reservation = Reservation {
            stage: route.to.stage,
            provider: label(terms.facts.protocol.provider()),
            model: label(&terms.facts.model),
            request: Digest::of(&body.bytes),
            amount: terms.estimate.amount.clone(),
            client_request_id,
            upstream: recorded_upstream(terms.facts.protocol, route.to.variable),
            host,
            price: Some(terms.price.clone()),
            outline,
            is_batch_line: false,
        };
        let outgoing = outgoing(head, uri, OutgoingBody::Whole(body.into_bytes()));
        Ok((PricedCall { outgoing, terms, reply_key, credentials, descriptors }, reservation))
    }
}

/// A ledger names the variable that led to an upstream only if it is not the protocol's usual one.
pub(super) fn recorded_upstream(protocol: &dyn Protocol, variable: Label) -> Option<Label> {
    let usual = if protocol.provider() == "anthropic" { ANTHROPIC } else { OPENAI };
    Some(variable).filter(|variable| **variable != usual)
}

/// A server nearby may be the user's own, and so need no price. It may also be a proxy that pays someone, so
/// only the user can say. One that is not up yet may turn out to be the command's own, which needs neither.
fn for_nearby_host(refusal: Refusal, to: &Uri, is_closed: bool) -> Refusal {
    let is_nearby = to.scheme_str() == Some("http") || is_loopback(to.host().unwrap_or_default());
    match refusal {
        Refusal::NoPrice { .. } if is_closed => {
            Refusal::ProviderFailed(format!("nothing listens at {}", host_name(to)))
        }
        Refusal::NoPrice { why, .. } if is_nearby => {
            Refusal::NoPrice { why, nearby_host: Some(host_name(to)) }
        }
        other => other,
    }
}

/// How often the client's SDK says that it has tried this request before.
pub(super) fn retries(head: &Parts) -> u32 {
    let count = head.headers.get("x-stainless-retry-count");
    count.and_then(|count| count.to_str().ok()?.parse().ok()).unwrap_or(0)
}

/// Gives the request an id, unless the client has. Returns the id, if it can go on record.
fn identify(head: &mut Parts) -> Option<String> {
    let id = HeaderValue::try_from(format!("attestor-{}", ulid::Ulid::generate())).ok()?;
    let id = head.headers.entry(servers::CLIENT_ID_HEADER).or_insert(id);
    id.to_str().ok().filter(|id| is_identifier(id)).map(String::from)
}
