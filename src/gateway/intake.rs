//! Turns a client's request into a call that can be sent: its route, its price and its bound.

use super::replay::KeyMaker;
use super::settings::GatewaySettings;
use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use reqwest::{RequestBuilder, Url};

use super::charge::CallTerms;
use super::message::CallRequest;
use super::protocol::{Protocol, ProviderRequest, ends_with_segments, estimate, is_identifier};
use super::refusal::HttpRefusal;
use super::relay::OutgoingCall;
use super::route::{self, Route};
use super::servers::{self, ANTHROPIC, OPENAI};
use crate::base::{Digest, label};
use crate::format::Stage;
use crate::pricing::PriceBook;
use crate::record::Reservation;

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
    Metered(Vec<Digest>, Result<(Box<OutgoingCall>, CallRequest), HttpRefusal>),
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
    pub fn new(settings: &GatewaySettings, key_maker: Option<KeyMaker>) -> anyhow::Result<Self> {
        let (upstreams, mut routes) = (&settings.upstreams, BTreeMap::new());
        for (variable, upstream) in &upstreams.by_variable {
            let route = Route::to(upstream, upstreams.version_of(variable), upstreams.idle)?;
            routes.insert(variable.clone(), route);
        }
        Ok(Self { routes, prices: settings.prices.clone(), key_maker })
    }

    /// `path` is `/VARIABLE/...`, or `/v1/...` for OpenAI's usual variable. A preparation has one
    /// address for both usual upstreams, so there the protocol chooses.
    fn destination<'a>(
        &'a self,
        parts: &Parts,
        stage: Stage,
        path: &'a str,
    ) -> Result<Destination<'a>, HttpRefusal> {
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

    pub fn take(
        &self,
        parts: &mut Parts,
        stage: Stage,
        path: &str,
        body: Bytes,
    ) -> Result<Taken, HttpRefusal> {
        let to = self.destination(parts, stage, path)?;
        if is_free(&parts.method, to.url.path()) {
            return Ok(Taken::Free(to.route.request(parts, to.url, body)?.into()));
        }
        let protocol = Protocol::at(to.url.path()).filter(|_| parts.method == Method::POST);
        let protocol = protocol.ok_or_else(|| unmetered(parts, to.path))?;
        if parts.headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity") {
            let message = "a compressed request's cost cannot be bounded";
            return Err(HttpRefusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "encoded_request",
                message,
            ));
        }
        // Azure goes by the deployment in the path, whatever model the body names.
        let deployment = to.url.path().split('/').skip_while(|part| *part != "deployments").nth(1);
        let mut request = ProviderRequest::parse(protocol, body, deployment)?;
        if let Some(name) = deployment.filter(|name| self.prices.price(name).is_ok()) {
            name.clone_into(&mut request.model);
        }
        if stage == Stage::Formation && !request.can_be_banked() {
            let message = "a preparation can keep only one reply to a conversation: no embeddings, plain completions or several choices";
            return Err(HttpRefusal::bad_request("cannot_be_banked", message));
        }
        let key_maker = self.key_maker.as_ref().filter(|_| stage == Stage::Answer);
        let keys = key_maker
            .map_or(Vec::new(), |maker| maker.keys(&to.route.upstream, to.path, &request.value));
        let call = self.prepare(parts, stage, to, request, keys.first().copied());
        Ok(Taken::Metered(keys, call))
    }

    /// Prices and bounds a request.
    fn prepare(
        &self,
        parts: &mut Parts,
        stage: Stage,
        to: Destination,
        mut request: ProviderRequest,
        reply_key: Option<Digest>,
    ) -> Result<(Box<OutgoingCall>, CallRequest), HttpRefusal> {
        let (Destination { variable, route, url, .. }, protocol) = (to, request.protocol);
        // If nothing can be sent anyway, a missing price is beside the point.
        route.client()?;
        let price = self
            .prices
            .price(&request.model)
            .map_err(|why| HttpRefusal::bad_request("no_price", why))?;
        if let Some(tokens) = price.table.default_output_tokens {
            request.limit_by_default(tokens, url.host_str().unwrap_or_default())?;
        }
        let estimate = estimate(&request, &price)?;
        let usual = if protocol == Protocol::Messages { ANTHROPIC } else { OPENAI };
        let reservation = Reservation {
            stage,
            provider: label(protocol.provider()),
            model: label(&request.model),
            request: Digest::of(&request.body),
            amount: estimate.amount.clone(),
            client_request_id: Some(identify(parts)),
            upstream: (variable != usual).then(|| label(variable)),
            price: Some(price.clone()),
        };
        let bank_key = (stage == Stage::Formation).then(|| request.bank_key());
        let call = OutgoingCall {
            outgoing: route.request(parts, url, request.body.clone())?,
            terms: CallTerms {
                request,
                estimate,
                price,
                prices: self.prices.clone(),
                retries: route::retries(parts),
            },
            stage,
            reply_key,
        };
        Ok((call.into(), CallRequest { reservation, bank_key }))
    }
}

fn is_free(method: &Method, path: &str) -> bool {
    match *method {
        // A name after `models` may have slashes. A colon would start one of Gemini's actions.
        Method::GET => path.split('/').any(|part| part == "models") && !path.contains(':'),
        Method::POST => servers::FREE_POSTS.iter().any(|ending| ends_with_segments(path, ending)),
        _ => false,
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
