//! Turns a client's request into a call that can be sent: its route, its keys, its price and its bound.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Request, StatusCode, Uri, header};

use super::message::CallRequest;
use super::relay::OutgoingCall;
use super::route::{ANTHROPIC, OPENAI, Upstream, end_to_end};
use crate::base::{Digest, label};
use crate::format::Stage;
use crate::pricing::PriceBook;
use crate::rules::Reservation;
use crate::wire::{
    self, CallTerms, Credentials, HttpRefusal, KeyMaker, OrRefusal, Place, ProviderRequest,
    RequestAddress, RequestKind, is_identifier, servers,
};

/// So many of a run's first requests are outlined.
const OUTLINES_MAX: usize = 32;

pub struct Intake {
    /// By variable.
    upstreams: BTreeMap<String, Upstream>,
    prices: Arc<PriceBook>,
    /// `None` if replies are not kept.
    key_maker: Option<KeyMaker>,
    outlined: AtomicUsize,
}

pub enum Taken {
    /// It costs nothing, so it is passed on with no record. `None` if nothing may be sent.
    Free(Option<Box<Request<Bytes>>>),
    /// With the keys of its kept replies. One that cannot be sent may still be given such a reply.
    Metered(Vec<Digest>, OrRefusal<Box<PreparedCall>>),
}

pub struct PreparedCall {
    pub request: Request<Bytes>,
    pub call: OutgoingCall,
    pub for_owner: CallRequest,
}

/// Where a request is bound.
struct Destination<'a> {
    variable: &'a str,
    upstream: &'a Upstream,
    /// What follows the variable's name.
    path: &'a str,
    place: Place,
    /// `None` if nothing may be sent.
    uri: Option<Uri>,
}

impl Intake {
    pub fn new(
        upstreams: BTreeMap<String, Upstream>,
        prices: Arc<PriceBook>,
        key_maker: Option<KeyMaker>,
    ) -> Self {
        Self { upstreams, prices, key_maker, outlined: AtomicUsize::new(0) }
    }

    /// `path` is `/VARIABLE/...`, or `/v1/...` for OpenAI's usual variable. A preparation has one
    /// address for both usual upstreams, so there the protocol chooses.
    fn destination<'a>(
        &'a self,
        parts: &Parts,
        stage: Stage,
        path: &'a str,
    ) -> OrRefusal<Destination<'a>> {
        let first = path.split('/').nth(1).unwrap_or_default();
        let speaks_anthropic = parts.headers.contains_key("anthropic-version")
            || servers::ANTHROPIC_PATHS.iter().any(|start| path.starts_with(start));
        let (variable, rest) = match (stage, first) {
            (Stage::Formation, "v1") if speaks_anthropic => (ANTHROPIC, path),
            (_, "v1") => (OPENAI, path),
            _ => (first, path.get(first.len() + 1..).unwrap_or_default()),
        };
        let Some(upstream) = self.upstreams.get(variable) else {
            let key = match variable {
                OPENAI => "openai",
                ANTHROPIC => "anthropic",
                _ => return Err(unmetered(parts, path)),
            };
            return Err(HttpRefusal::bad_request(
                "no_upstream",
                format!("the config has no upstream.{key}"),
            ));
        };
        let under_base = upstream.under_base(rest).ok_or_else(|| unmetered(parts, rest))?;
        let query = parts.uri.query().unwrap_or_default();
        let place = upstream.place.join(under_base).with_query(query);
        Ok(Destination {
            variable,
            upstream,
            path: rest,
            place,
            uri: upstream.target(under_base, query),
        })
    }

    pub(super) fn take(
        &self,
        mut parts: Parts,
        stage: Stage,
        path: &str,
        body: Bytes,
    ) -> OrRefusal<Taken> {
        let to = self.destination(&parts, stage, path)?;
        parts.headers.extend(to.upstream.basic_auth().map(|it| (header::AUTHORIZATION, it)));
        let (protocol, model_in_path) =
            match wire::kind_of(&parts.method, to.uri.as_ref().map_or(to.path, Uri::path)) {
                RequestKind::Paid(protocol, model) => (protocol, model),
                RequestKind::Free => {
                    return Ok(Taken::Free(to.uri.map(|uri| outgoing(parts, uri, body).into())));
                }
                RequestKind::Unknown => return Err(unmetered(&parts, to.path)),
            };
        // Offline, the part of the path that names the model may not be known, and is not needed.
        let stand_in = model_in_path.as_deref().or(to.uri.is_none().then_some("unknown"));
        let mut request = ProviderRequest::parse(protocol, &parts.headers, body.clone(), stand_in)?;
        // Azure goes by the deployment in the path, whatever model the body names.
        if let Some(name) = model_in_path.filter(|name| self.prices.price(name).is_ok()) {
            request.facts.model = name;
        }
        let bank_key = (stage == Stage::Formation).then(|| request.bank_key()).transpose()?;
        let key_maker = self.key_maker.as_ref().filter(|_| stage == Stage::Answer);
        let upstream_and_path = Some((&*to.upstream.name, to.path));
        let address =
            RequestAddress { place: to.place, headers: &parts.headers, upstream_and_path };
        let keys = key_maker.map_or(Vec::new(), |maker| maker.keys(&address, &request));
        let is_early = |_: &&KeyMaker| self.outlined.fetch_add(1, Ordering::Relaxed) < OUTLINES_MAX;
        let outline = key_maker.filter(is_early).map(|maker| maker.outline(&request));
        let prepared = self.prepare(parts, stage, to, request, body).map(|mut prepared| {
            prepared.call.reply_key = keys.first().copied();
            let for_owner = &mut prepared.for_owner;
            for_owner.identity = keys.first().copied().unwrap_or(for_owner.identity);
            (for_owner.bank_key, for_owner.reservation.outline) = (bank_key, outline);
            prepared.into()
        });
        Ok(Taken::Metered(keys, prepared))
    }

    /// Prices and bounds a request. `body` is as the client sent it.
    fn prepare(
        &self,
        mut parts: Parts,
        stage: Stage,
        to: Destination,
        mut request: ProviderRequest,
        mut body: Bytes,
    ) -> OrRefusal<PreparedCall> {
        // If nothing can be sent anyway, a missing price is beside the point.
        let uri = to.uri.ok_or_else(HttpRefusal::offline)?;
        let credentials =
            Credentials::of(&parts.headers, uri.query().unwrap_or_default(), &request.value);
        let host = uri.host().unwrap_or_default();
        let terms = CallTerms::of(
            &mut request,
            &self.prices,
            host,
            credentials.is_signed,
            retries(&parts),
        )?;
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
            upstream: (to.variable != usual).then(|| label(to.variable)),
            price: Some(terms.price.clone()),
            outline: None,
        };
        Ok(PreparedCall {
            request: outgoing(parts, uri, body),
            call: OutgoingCall { terms, stage, reply_key: None, credentials },
            for_owner: CallRequest { identity: reservation.request, reservation, bank_key: None },
        })
    }
}

fn outgoing(parts: Parts, uri: Uri, body: Bytes) -> Request<Bytes> {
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

fn unmetered(parts: &Parts, path: &str) -> HttpRefusal {
    // A path can hold an id or a name of the client's, so only its plain words are repeated.
    let is_word = |part: &str| {
        part.len() <= 24 && part.bytes().all(|it| it.is_ascii_lowercase() || b"_12".contains(&it))
    };
    let shown: Vec<_> =
        path.split('/').take(6).map(|part| if is_word(part) { part } else { "*" }).collect();
    let message = format!(
        "{} {} is not passed on, because its cost cannot be metered, and no setting admits it; the gateway meters chat/completions, responses, messages, completions and embeddings",
        parts.method,
        shown.join("/")
    );
    HttpRefusal::new(StatusCode::NOT_FOUND, "unmetered_endpoint", message)
}
