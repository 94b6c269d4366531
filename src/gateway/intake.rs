//! Turns a client's request into a call that can be sent: its route, its price and its bound.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, StatusCode, header};
use reqwest::{RequestBuilder, Url};

use super::message::CallRequest;
use super::relay::OutgoingCall;
use super::route::{self, ANTHROPIC, OPENAI, Route, Upstream};
use crate::base::{Digest, label};
use crate::format::Stage;
use crate::pricing::PriceBook;
use crate::rules::Reservation;
use crate::wire::{
    self, CallTerms, Endpoint, HttpRefusal, KeyMaker, OrRefusal, ProviderRequest, is_identifier,
    servers,
};

pub struct Intake {
    routes: BTreeMap<String, Route>,
    prices: Arc<PriceBook>,
    /// `None` if replies are not kept.
    key_maker: Option<KeyMaker>,
}

pub enum Taken {
    /// It costs nothing, so it is passed on with no record.
    Free(Box<RequestBuilder>),
    /// With the keys of its kept replies. One that cannot be sent may still be given such a reply.
    Metered(Vec<Digest>, OrRefusal<(Box<OutgoingCall>, CallRequest)>),
}

/// Where a request is bound.
struct Destination<'a> {
    variable: &'a str,
    route: &'a Route,
    /// What follows the variable's name.
    path: &'a str,
    url: Url,
}

impl Intake {
    /// `idle` is how long a provider may be silent.
    pub fn new(
        upstreams: &BTreeMap<String, Upstream>,
        idle: Duration,
        prices: Arc<PriceBook>,
        key_maker: Option<KeyMaker>,
    ) -> anyhow::Result<Self> {
        let routes = upstreams.iter().map(|(name, it)| Ok((name.clone(), Route::to(it, idle)?)));
        Ok(Self { routes: routes.collect::<anyhow::Result<_>>()?, prices, key_maker })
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
        let Some(route) = self.routes.get(variable) else {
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
        let url = route.target(rest, parts.uri.query()).ok_or_else(|| unmetered(parts, rest))?;
        Ok(Destination { variable, route, path: rest, url })
    }

    pub(super) fn take(
        &self,
        parts: &mut Parts,
        stage: Stage,
        path: &str,
        body: Bytes,
    ) -> OrRefusal<Taken> {
        let to = self.destination(parts, stage, path)?;
        let (protocol, deployment) = match wire::endpoint_at(&parts.method, to.url.path()) {
            Some((protocol, Endpoint::Paid(model))) => (protocol, model),
            Some((_, Endpoint::Free)) => {
                return Ok(Taken::Free(to.route.request(parts, to.url, body)?.into()));
            }
            None => return Err(unmetered(parts, to.path)),
        };
        if parts.headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
            let message = "a compressed request's cost cannot be bounded";
            return Err(HttpRefusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "encoded_request",
                message,
            ));
        }
        // Azure goes by the deployment in the path, whatever model the body names.
        let mut request = ProviderRequest::parse(protocol, body, deployment.as_deref())?;
        if let Some(name) = deployment.filter(|name| self.prices.price(name).is_ok()) {
            request.model = name;
        }
        let bank_key = (stage == Stage::Formation).then(|| request.bank_key()).transpose()?;
        let key_maker = self.key_maker.as_ref().filter(|_| stage == Stage::Answer);
        let keys = key_maker
            .map_or(Vec::new(), |maker| maker.keys(&to.route.upstream, to.path, &request.value));
        let call = self.prepare(parts, stage, to, request, keys.first().copied());
        let call = call.map(|(call, reservation)| (call, CallRequest { reservation, bank_key }));
        Ok(Taken::Metered(keys, call))
    }

    /// Prices and bounds a request.
    fn prepare(
        &self,
        parts: &mut Parts,
        stage: Stage,
        to: Destination,
        request: ProviderRequest,
        reply_key: Option<Digest>,
    ) -> OrRefusal<(Box<OutgoingCall>, Reservation)> {
        let Destination { variable, route, url, .. } = to;
        // If nothing can be sent anyway, a missing price is beside the point.
        route.client()?;
        let host = url.host_str().unwrap_or_default();
        let terms = CallTerms::of(request, &self.prices, host, route::retries(parts))?;
        let provider = terms.request.protocol.provider();
        let usual = if provider == "anthropic" { ANTHROPIC } else { OPENAI };
        let reservation = Reservation {
            stage,
            provider: label(provider),
            model: label(&terms.request.model),
            request: Digest::of(&terms.request.body),
            amount: terms.estimate.amount.clone(),
            client_request_id: Some(identify(parts)),
            upstream: (variable != usual).then(|| label(variable)),
            price: Some(terms.price.clone()),
        };
        let outgoing = route.request(parts, url, terms.request.body.clone())?;
        Ok((OutgoingCall { outgoing, terms, stage, reply_key }.into(), reservation))
    }
}

/// Gives the request an id, unless the client has. Returns the id that it is sent with.
fn identify(parts: &mut Parts) -> String {
    let own = parts.headers.get(servers::CLIENT_ID_HEADER).and_then(|id| id.to_str().ok());
    let id = own
        .filter(|id| is_identifier(id))
        .map_or_else(|| format!("attestor-{}", ulid::Ulid::generate()), String::from);
    parts.headers.extend(
        HeaderValue::from_str(&id)
            .map(|id| (header::HeaderName::from_static(servers::CLIENT_ID_HEADER), id)),
    );
    id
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
