//! Where a request is bound, and whether it is a model call. That is decided before its body is read.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderValue, Method, Uri, header};

use super::hosts::{HostRule, HostRules, PortOwner, host_name, port_of, reached};
use super::upstream::{ANTHROPIC, OPENAI, Upstream, climbs};
use crate::base::{Label, label};
use crate::format::{HostTreatment, PROXY_VARIABLE, ReachedHost, Stage, is_loopback};
use crate::pricing::Seller;
use crate::wire::batch::BatchRequest;
use crate::wire::{self, AddressDigest, OrRefusal, Protocol, Refusal, RequestKind, servers};

/// How a request came to the gateway.
pub enum Entrance {
    /// By one of the gateway's own addresses, with the path that follows its stage.
    BaseUrl(Stage, String),
    /// It was proxied or carried, and its URI is the one that the client meant.
    Proxy,
}

/// Tells who listens at a port of this machine.
pub type PortOwners = Arc<dyn Fn(u16) -> PortOwner + Send + Sync>;

pub struct Router {
    /// By variable.
    pub upstreams: BTreeMap<String, Upstream>,
    pub hosts: HostRules,
    pub port_owners: PortOwners,
    /// Nothing may be sent to a host that is watched.
    pub is_offline: bool,
}

/// Where a request is bound.
pub struct Destination {
    pub stage: Stage,
    /// The variable that gave the client the gateway's address.
    pub variable: Label,
    /// `None` if it is not known, which happens only offline.
    pub uri: Option<Uri>,
    /// Of the URI, and known even where that is not. A reply's key covers it.
    pub address_digest: AddressDigest,
    /// The upstream's name and the path under it, which the first version of a reply's key covers.
    pub upstream_name: String,
    pub path: String,
    /// The `Host` header of a request to one of the gateway's own addresses.
    gateway_host: Option<HeaderValue>,
}

impl Destination {
    /// The request's URL as its client has it, without the query.
    pub fn clients_url(&self, head: &Parts) -> String {
        let own = self.gateway_host.as_ref().and_then(|host| host.to_str().ok());
        let host = head.uri.authority().map(|it| it.as_str()).or(own).unwrap_or_default();
        format!(
            "{}://{host}{}",
            head.uri.scheme_str().unwrap_or("http"),
            head.uri.path().trim_end_matches('/')
        )
    }
}

pub enum Route {
    Call(Box<CallRoute>),
    Forward(ForwardTarget),
    /// The same, for a request on whose reply later calls may depend. With its address.
    ForwardAndKeep(ForwardTarget, AddressDigest),
    Batch(Box<BatchRoute>),
    /// It asks for the response with this id, which may be a background call's.
    ResponseById(String, ForwardTarget),
    /// It could cost money, and a client that is turned away falls back to HTTP.
    WebSocket,
}

/// The route of a request whose path is a model's.
pub struct CallRoute {
    pub to: Destination,
    pub rule: HostRule,
    /// It is bound for a port of this machine at which nobody listens.
    pub is_closed: bool,
    pub protocol: &'static dyn Protocol,
    pub model_in_path: Option<String>,
}

impl CallRoute {
    /// The model of a request whose body names none.
    pub fn model_for_unnamed(&self) -> Option<&str> {
        // Offline, the part of the path that names the model may not be known, and is not needed.
        self.model_in_path.as_deref().or(self.to.uri.is_none().then_some("unknown"))
    }
}

/// The route of a request that may be about a batch.
pub struct BatchRoute {
    pub to: Destination,
    pub rule: HostRule,
    pub request: BatchRequest,
}

/// Where a request goes that is no model call.
pub enum ForwardTarget {
    /// With the host as the store is to record it.
    Host(Uri, ReachedHost),
    /// A port of this machine at which nobody listens. It is not reached, and so does not go on record.
    Closed,
    /// It would be passed on, were the run not offline.
    Nowhere,
}

impl Router {
    /// May add to `head` the credentials that an upstream's URL has.
    pub fn destination(&self, head: &mut Parts, entrance: &Entrance) -> OrRefusal<Destination> {
        match entrance {
            Entrance::BaseUrl(stage, path) => self.by_variable(head, *stage, path),
            Entrance::Proxy => Ok(by_uri(&head.uri)),
        }
    }

    pub fn owner_of(&self, to: &Uri) -> PortOwner {
        match to.host().is_some_and(is_loopback) {
            true => (self.port_owners)(port_of(to)),
            false => PortOwner::Other,
        }
    }

    pub fn route(&self, head: &Parts, to: Destination, owner: PortOwner) -> OrRefusal<Route> {
        let rule =
            to.uri.as_ref().map_or(HostRule::Metered, |it| self.hosts.ruling(it, owner).rule);
        let is_closed = owner == PortOwner::Nobody;
        let path = to.uri.as_ref().map_or(&*to.path, Uri::path);
        let is_charged = rule != HostRule::Metered || may_charge(to.uri.as_ref(), path);
        let mut kind = wire::kind_of(&head.method, path, rule == HostRule::Free);
        let host = to.uri.as_ref().and_then(Uri::host).unwrap_or_default();
        if rule.is_left_alone() || !is_charged || wire::servers::only_stores(host, path) {
            kind = RequestKind::Free;
        }
        let is_watched = !rule.is_left_alone() && is_charged && (self.is_offline || !is_closed);
        if is_watched
            && !matches!(kind, RequestKind::Paid(..))
            && !is_disguised(path)
            && !is_websocket(head)
        {
            if let Some(request) = BatchRequest::of(&head.method, path) {
                return Ok(Route::Batch(BatchRoute { to, rule, request }.into()));
            }
            let is_stream = head.uri.query().is_some_and(|query| query.contains("stream=true"));
            if let Some(id) =
                wire::response_id_in(path).filter(|_| head.method == Method::GET && !is_stream)
            {
                return Ok(Route::ResponseById(id.into(), self.forward_target(head, to, rule)));
            }
        }
        if rule == HostRule::Metered && is_charged {
            if is_websocket(head) {
                return Ok(Route::WebSocket);
            }
            if matches!(kind, RequestKind::Unknown) || climbs(path) {
                return Err(unknown_endpoint(head, path, to.uri.as_ref()));
            }
        }
        match kind {
            RequestKind::Paid(protocol, model_in_path) => {
                Ok(Route::Call(CallRoute { to, rule, is_closed, protocol, model_in_path }.into()))
            }
            _ if is_closed && !self.is_offline => Ok(Route::Forward(ForwardTarget::Closed)),
            RequestKind::Unknown if rule != HostRule::Free && servers::is_paid_everywhere(path) => {
                Err(unknown_endpoint(head, path, to.uri.as_ref()))
            }
            RequestKind::Free
                if rule.may_be_opened()
                    && head.method == Method::POST
                    && servers::is_depended_on(path) =>
            {
                let address = to.address_digest;
                Ok(Route::ForwardAndKeep(self.forward_target(head, to, rule), address))
            }
            _ => Ok(Route::Forward(self.forward_target(head, to, rule))),
        }
    }

    /// For a request that has turned out to be no model call.
    pub fn forward_target(&self, head: &Parts, to: Destination, rule: HostRule) -> ForwardTarget {
        let is_read = matches!(head.method, Method::GET | Method::HEAD);
        let may_go_offline = match rule {
            HostRule::Metered | HostRule::Free | HostRule::Unmetered => false,
            HostRule::LikelyAddress => is_read,
            HostRule::LikelyName | HostRule::Cleared | HostRule::Passed => true,
        };
        let Some(uri) = to.uri.filter(|_| may_go_offline || !self.is_offline) else {
            return ForwardTarget::Nowhere;
        };
        let host = match rule {
            HostRule::Metered => reached(&uri, HostTreatment::Metered),
            HostRule::Free => reached(&uri, HostTreatment::Free),
            _ => {
                let may_hide_calls = head.headers.contains_key(header::UPGRADE)
                    || (!is_read && servers::may_be_paid(uri.path()));
                let opened = !rule.is_left_alone() && !may_hide_calls;
                ReachedHost { opened, ..reached(&uri, rule.treatment_unread()) }
            }
        };
        ForwardTarget::Host(uri, host)
    }

    /// `path` is `/VARIABLE/...`, or `/v1/...` for OpenAI's usual variable. A preparation has one
    /// address for both usual upstreams, so there the protocol chooses.
    fn by_variable(&self, head: &mut Parts, stage: Stage, path: &str) -> OrRefusal<Destination> {
        let first = path.split('/').nth(1).unwrap_or_default();
        let speaks_anthropic = || {
            head.headers.contains_key("anthropic-version")
                || servers::ANTHROPIC_PATHS.iter().any(|start| path.starts_with(start))
        };
        let (variable, rest) = match (stage, first) {
            (Stage::Formation, "v1") if speaks_anthropic() => (ANTHROPIC, path),
            (_, "v1") => (OPENAI, path),
            _ => (first, path.get(first.len() + 1..).unwrap_or_default()),
        };
        let Some(upstream) = self.upstreams.get(variable) else {
            let key = match variable {
                OPENAI => "openai",
                ANTHROPIC => "anthropic",
                _ => return Err(unknown_endpoint(head, path, None)),
            };
            return Err(Refusal::NoUpstream(key));
        };
        let under_base =
            upstream.under_base(rest).ok_or_else(|| unknown_endpoint(head, rest, None))?;
        let gateway_host = head.headers.remove(header::HOST);
        head.headers.extend(upstream.basic_auth().map(|it| (header::AUTHORIZATION, it)));
        let query = head.uri.query().unwrap_or_default();
        Ok(Destination {
            stage,
            variable: label(variable),
            upstream_name: upstream.name.clone(),
            path: rest.into(),
            gateway_host,
            address_digest: upstream.address_digest.join(under_base).with_query(query),
            uri: upstream.target(under_base, query),
        })
    }
}

fn by_uri(uri: &Uri) -> Destination {
    let origin = format!("{}://{}", uri.scheme_str().unwrap_or_default(), host_name(uri));
    let address_digest =
        AddressDigest::of(&origin).join(uri.path()).with_query(uri.query().unwrap_or_default());
    // The first version of a reply's key knew OpenAI by its base URL, which has the version in it.
    let version = if origin == "https://api.openai.com" { "/v1" } else { "" };
    Destination {
        stage: Stage::Answer,
        variable: label(PROXY_VARIABLE),
        upstream_name: origin + version,
        path: uri.path().into(),
        gateway_host: None,
        address_digest,
        uri: Some(uri.clone()),
    }
}

/// A seller's host may serve other things than models, under paths that are known.
fn may_charge(uri: Option<&Uri>, path: &str) -> bool {
    if is_disguised(path) {
        return true;
    }
    let seller = uri.and_then(|uri| Seller::at(uri.host()?));
    seller.is_none_or(|seller| seller.may_charge_for(path))
}

/// A provider would resolve `..` or an escape, which could lead to another endpoint than it seems.
fn is_disguised(path: &str) -> bool {
    climbs(path) || path.contains('%')
}

fn is_websocket(head: &Parts) -> bool {
    let upgrade = head.headers.get(header::UPGRADE);
    upgrade.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

fn unknown_endpoint(head: &Parts, path: &str, to: Option<&Uri>) -> Refusal {
    if let Some(to) = to.filter(|_| servers::is_other_batch(path)) {
        return Refusal::OtherBatch(host_name(to));
    }
    // A path can hold an id or a name of the client's, so only its plain words are repeated.
    let is_word = |part: &str| {
        part.len() <= 24 && part.bytes().all(|it| it.is_ascii_alphabetic() || b"_12".contains(&it))
    };
    let parts = path.split(['/', ':']).take(9);
    let shown: Vec<_> = parts.map(|part| if is_word(part) { part } else { "*" }).collect();
    let endpoint = format!("{} {}", head.method, shown.join("/"));
    Refusal::UnknownEndpoint { endpoint, host: to.map(host_name) }
}
