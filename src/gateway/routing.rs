//! Where a request is bound, and whether it is a model call. That is decided before its body is read.

use std::collections::BTreeMap;

use http::request::Parts;
use http::{Method, StatusCode, Uri, header};

use super::hosts::{HostRule, HostRules, host_name, reached};
use super::upstream::{ANTHROPIC, OPENAI, Upstream, climbs};
use crate::base::{Label, label};
use crate::format::{HostTreatment, PROXY_VARIABLE, ReachedHost, Stage};
use crate::pricing::Seller;
use crate::wire::{self, HttpRefusal, OrRefusal, Place, Protocol, RequestKind, servers};

/// How a request came to the gateway.
pub enum Way {
    /// By one of the gateway's own addresses, with the path that follows its stage.
    BaseUrl(Stage, String),
    /// Its URI is the one that the client meant.
    Proxy,
}

pub struct Router {
    /// By variable.
    pub upstreams: BTreeMap<String, Upstream>,
    pub hosts: HostRules,
    /// Nothing may be sent to a host that is opened.
    pub is_offline: bool,
}

pub struct Destination {
    pub stage: Stage,
    pub variable: Label,
    /// The upstream's name and the path under it, by which release 0.2.0 kept replies.
    pub upstream_and_path: (String, String),
    pub place: Place,
    /// `None` if it is not known, which happens only offline.
    pub uri: Option<Uri>,
    pub rule: HostRule,
}

pub enum Route {
    /// With the model, if the path names one.
    Call(Box<Destination>, &'static dyn Protocol, Option<String>),
    Pass(Uri, ReachedHost),
    /// It would be passed on, were the run not offline.
    Withheld,
    /// It could cost money, and a client that gets this falls back to HTTP.
    NoWebSocket,
}

impl Router {
    pub fn route(&self, parts: &mut Parts, way: &Way) -> OrRefusal<Route> {
        let to = match way {
            Way::BaseUrl(stage, path) => self.by_variable(parts, *stage, path)?,
            Way::Proxy => self.by_uri(&parts.uri),
        };
        let path = to.uri.as_ref().map_or(&*to.upstream_and_path.1, Uri::path);
        let seller = to.uri.as_ref().and_then(|uri| Seller::at(uri.host()?));
        // A provider would resolve `..` or an escape, which could lead to another endpoint than it seems.
        let is_plain = !climbs(path) && !path.contains('%');
        let may_charge = !is_plain || seller.is_none_or(|seller| seller.may_charge_for(path));
        let upgrade = parts.headers.get(header::UPGRADE);
        let is_websocket =
            upgrade.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let is_read = matches!(parts.method, Method::GET | Method::HEAD);
        // The first arm that fits counts. All that comes to a treatment is passed on, and recorded under it.
        let treatment =
            match (to.rule, wire::kind_of(&parts.method, path, to.rule == HostRule::Free)) {
                (HostRule::Unmetered, _) => HostTreatment::Unmetered,
                (HostRule::Metered, _) if !may_charge => HostTreatment::Metered,
                (HostRule::Metered, _) if is_websocket => return Ok(Route::NoWebSocket),
                (HostRule::Metered, RequestKind::Unknown) => {
                    return Err(not_understood(parts, path, to.uri.as_ref()));
                }
                (HostRule::Metered, _) if climbs(path) => {
                    return Err(not_understood(parts, path, to.uri.as_ref()));
                }
                (_, RequestKind::Paid(protocol, model)) => {
                    return Ok(Route::Call(to.into(), protocol, model));
                }
                (HostRule::Metered, _) => HostTreatment::Metered,
                (HostRule::Free, _) => HostTreatment::Free,
                (HostRule::Guessed, _) if self.is_offline && !is_read => {
                    return Ok(Route::Withheld);
                }
                (HostRule::Guessed | HostRule::Passed, _) => HostTreatment::Passed,
            };
        Ok(self.pass(to, treatment))
    }

    pub fn pass(&self, to: Destination, treatment: HostTreatment) -> Route {
        let uri = to.uri.filter(|_| !self.is_offline || treatment == HostTreatment::Passed);
        uri.map_or(Route::Withheld, |uri| Route::Pass(uri.clone(), reached(&uri, treatment)))
    }

    fn by_uri(&self, uri: &Uri) -> Destination {
        let origin = format!("{}://{}", uri.scheme_str().unwrap_or_default(), host_name(uri));
        let place = Place::of(&origin).join(uri.path()).with_query(uri.query().unwrap_or_default());
        let version = if origin == "https://api.openai.com" { "/v1" } else { "" };
        Destination {
            stage: Stage::Answer,
            variable: label(PROXY_VARIABLE),
            upstream_and_path: (origin + version, uri.path().into()),
            place,
            uri: Some(uri.clone()),
            rule: self.hosts.of(uri),
        }
    }

    /// `path` is `/VARIABLE/...`, or `/v1/...` for OpenAI's usual variable. A preparation has one
    /// address for both usual upstreams, so there the protocol chooses.
    fn by_variable(&self, parts: &mut Parts, stage: Stage, path: &str) -> OrRefusal<Destination> {
        let first = path.split('/').nth(1).unwrap_or_default();
        let speaks_anthropic = || {
            parts.headers.contains_key("anthropic-version")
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
                _ => return Err(not_understood(parts, path, None)),
            };
            return Err(HttpRefusal::bad_request(
                "no_upstream",
                format!("the config has no upstream.{key}"),
            ));
        };
        let under_base =
            upstream.under_base(rest).ok_or_else(|| not_understood(parts, rest, None))?;
        parts.headers.extend(upstream.basic_auth().map(|it| (header::AUTHORIZATION, it)));
        let query = parts.uri.query().unwrap_or_default();
        let uri = upstream.target(under_base, query);
        Ok(Destination {
            stage,
            variable: label(variable),
            upstream_and_path: (upstream.name.clone(), rest.into()),
            place: upstream.place.join(under_base).with_query(query),
            rule: uri.as_ref().map_or(HostRule::Metered, |uri| self.hosts.of(uri)),
            uri,
        })
    }
}

fn not_understood(parts: &Parts, path: &str, to: Option<&Uri>) -> HttpRefusal {
    // A path can hold an id or a name of the client's, so only its plain words are repeated.
    let is_word = |part: &str| {
        part.len() <= 24 && part.bytes().all(|it| it.is_ascii_alphabetic() || b"_12".contains(&it))
    };
    let parts_shown =
        path.split(['/', ':']).take(9).map(|part| if is_word(part) { part } else { "*" });
    let way_on = to.map_or(String::new(), |to| {
        format!(
            "; to pass all calls to that host on with no cap, use --unmetered {}",
            host_name(to)
        )
    });
    let (method, shown) = (&parts.method, parts_shown.collect::<Vec<_>>().join("/"));
    let message =
        format!("{method} {shown} is not passed on, because its cost cannot be metered{way_on}");
    HttpRefusal::new(StatusCode::NOT_FOUND, "unmetered_endpoint", message)
}
