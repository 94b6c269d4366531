//! Turns a client's request into a call that can be sent: its keys, its price and its bound.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Request, Uri, header};

use super::hosts::{HostRule, host_name, is_loopback, reached};
use super::message::CallRequest;
use super::relay::OutgoingCall;
use super::routing::Destination;
use super::upstream::{ANTHROPIC, OPENAI, end_to_end};
use crate::base::{Digest, label};
use crate::format::{HostTreatment, Stage};
use crate::pricing::{ListSource, Market, PriceBook};
use crate::rules::Reservation;
use crate::wire::{
    CallTerms, Credentials, HttpRefusal, KeyMaker, OrRefusal, ProviderRequest, RequestAddress,
    Shop, is_identifier, servers,
};

/// So many of a run's first requests are outlined.
const OUTLINES_MAX: usize = 32;

pub struct Intake {
    pub(super) prices: Arc<PriceBook>,
    /// `None` if replies are not kept.
    key_maker: Option<KeyMaker>,
    outlined: AtomicUsize,
}

/// A model call that has been read.
pub struct ReadCall {
    pub parts: Parts,
    pub to: Box<Destination>,
    pub request: ProviderRequest,
    /// As the client sent it.
    pub body: Bytes,
    pub model_in_path: Option<String>,
}

pub struct PreparedCall {
    pub request: Request<Bytes>,
    pub call: OutgoingCall,
    pub for_owner: CallRequest,
}

impl Intake {
    pub fn new(prices: Arc<PriceBook>, key_maker: Option<KeyMaker>) -> Self {
        Self { prices, key_maker, outlined: AtomicUsize::new(0) }
    }

    fn key_maker(&self, call: &ReadCall) -> Option<&KeyMaker> {
        self.key_maker.as_ref().filter(|_| call.to.stage == Stage::Answer)
    }

    /// The keys of its kept replies. Even a call that cannot be sent may be given one.
    pub(super) fn keys(&self, call: &ReadCall) -> Vec<Digest> {
        let (upstream, path) = &call.to.upstream_and_path;
        let upstream_and_path = Some((&**upstream, &**path));
        let address = RequestAddress {
            place: call.to.place,
            headers: &call.parts.headers,
            upstream_and_path,
        };
        self.key_maker(call).map_or(Vec::new(), |maker| maker.keys(&address, &call.request))
    }

    /// `None` if the call costs nothing.
    fn shop(&self, call: &ReadCall, uri: &Uri) -> Option<Shop> {
        let is_free = call.to.rule == HostRule::Free
            && !self.prices.is_priced_by_user(&call.request.facts.model);
        let market = Market::of(uri.host().unwrap_or_default(), uri.path());
        (!is_free).then(|| Shop { prices: self.prices.clone(), market })
    }

    pub(super) fn missing_list(&self, call: &ReadCall, uri: &Uri) -> Option<ListSource> {
        self.prices.missing_list(&call.request.facts.model, self.shop(call, uri)?.market)
    }

    /// Prices and bounds a call, whose reply is to be kept under `reply_key`.
    pub(super) fn prepare(
        &self,
        mut call: ReadCall,
        uri: Uri,
        reply_key: Option<Digest>,
    ) -> OrRefusal<PreparedCall> {
        let (stage, shop) = (call.to.stage, self.shop(&call, &uri));
        // Azure goes by the deployment in the path, whatever model the body names.
        let is_priced = |name: &String| shop.as_ref().is_some_and(|it| it.price(name).is_ok());
        if let Some(name) = call.model_in_path.take().filter(is_priced) {
            call.request.facts.model = name;
        }
        let bank_key = (stage == Stage::Formation).then(|| call.request.bank_key()).transpose()?;
        let is_early = |_: &&KeyMaker| self.outlined.fetch_add(1, Ordering::Relaxed) < OUTLINES_MAX;
        let outline = self.key_maker(&call).filter(is_early).map(|it| it.outline(&call.request));
        let ReadCall { mut parts, to, mut request, mut body, .. } = call;
        let credentials =
            Credentials::of(&parts.headers, uri.query().unwrap_or_default(), &request.value);
        let treatment = if shop.is_some() { HostTreatment::Metered } else { HostTreatment::Free };
        let terms = CallTerms::of(&mut request, shop, credentials.is_signed, retries(&parts))
            .map_err(|refusal| or_free(refusal, &uri))?;
        if terms.request.has_additions() {
            body = request.body;
            parts.headers.remove(header::CONTENT_ENCODING);
            parts.headers.remove(header::CONTENT_LENGTH);
        }
        let client_request_id = (!credentials.is_signed).then(|| {
            // So that any client can read the reply once it is kept.
            parts.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            identify(&mut parts)
        });
        let provider = terms.request.protocol.provider();
        let usual = if provider == "anthropic" { ANTHROPIC } else { OPENAI };
        let reservation = Reservation {
            stage,
            provider: label(provider),
            model: label(&terms.request.model),
            request: Digest::of(&body),
            amount: terms.estimate.amount.clone(),
            client_request_id: client_request_id.flatten(),
            upstream: Some(to.variable).filter(|variable| **variable != usual),
            host: Some(reached(&uri, treatment)),
            price: Some(terms.price.clone()),
            outline,
        };
        let identity = reply_key.unwrap_or(reservation.request);
        Ok(PreparedCall {
            request: outgoing(parts, uri, body),
            call: OutgoingCall { terms, stage, reply_key, credentials },
            for_owner: CallRequest { identity, reservation, bank_key },
        })
    }
}

/// A server nearby may be the user's own, or a proxy that pays someone.
fn or_free(mut refusal: HttpRefusal, to: &Uri) -> HttpRefusal {
    let is_nearby = to.scheme_str() == Some("http") || is_loopback(to.host().unwrap_or_default());
    if is_nearby && refusal.lacks_price() {
        refusal.message +=
            &format!("; or, if that server charges nothing, use --free {}", host_name(to));
    }
    refusal
}

pub fn outgoing<B>(parts: Parts, uri: Uri, body: B) -> Request<B> {
    let mut request = Request::new(body);
    (*request.method_mut(), *request.uri_mut()) = (parts.method, uri);
    *request.headers_mut() = end_to_end(parts.headers);
    request
}

/// How often the client's SDK says that it has tried this request before.
fn retries(parts: &Parts) -> u32 {
    let count = parts.headers.get("x-stainless-retry-count");
    count.and_then(|count| count.to_str().ok()?.parse().ok()).unwrap_or(0)
}

/// Gives the request an id, unless the client has. Returns the id, if it can go on record.
fn identify(parts: &mut Parts) -> Option<String> {
    let id = HeaderValue::try_from(format!("attestor-{}", ulid::Ulid::generate())).ok()?;
    let id = parts.headers.entry(servers::CLIENT_ID_HEADER).or_insert(id);
    id.to_str().ok().filter(|id| is_identifier(id)).map(String::from)
}
