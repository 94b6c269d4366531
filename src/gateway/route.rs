//! The way to a provider. A request takes it once: no retry, and no redirect.

use super::refusal::HttpRefusal;
use super::upstreams::Upstream;
use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use reqwest::{Client, RequestBuilder, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A request sent on a connection that the provider is just closing would have to be held.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// For each route. They count against the limit on open files.
pub const IDLE_CONNECTIONS_MAX: usize = 64;
const NOT_FORWARDED: [&str; 11] = [
    "accept-encoding",
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub struct Route {
    /// `Err` is why nothing can be sent this way.
    client: Result<Client, HttpRefusal>,
    base: Url,
    pub upstream: String,
    /// What the client's address has after the variable's name, and the base URL has already.
    version: &'static str,
}

pub fn client_builder(base: &Url) -> reqwest::ClientBuilder {
    // An error only means that it has been installed for another route.
    #[expect(
        deprecated,
        reason = "its successor takes minutes to compile, and the two meet the same providers"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = Client::builder()
        .retry(reqwest::retry::never())
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(KEEP_ALIVE)
        .pool_max_idle_per_host(IDLE_CONNECTIONS_MAX);
    // A local server needs no certificates, and credentials in clear text pass no proxy.
    if base.scheme() == "http" { client.tls_certs_only([]).no_proxy() } else { client }
}

impl Route {
    pub fn to(upstream: &Upstream, version: &'static str, idle: Duration) -> Result<Self> {
        let (client, base) = match &upstream.base {
            Some(base) => {
                // A machine with no certificates can still use its other upstreams.
                let client = client_builder(base).read_timeout(idle).build().map_err(|error| {
                    let cause = anyhow::Error::from(error);
                    HttpRefusal::bad_request(
                        "no_upstream",
                        format!("no connection to {} can be set up: {cause:#}", upstream.name),
                    )
                });
                (client, base.clone())
            }
            None => (Err(HttpRefusal::offline()), Url::parse("http://offline.invalid")?),
        };
        Ok(Self { client, base, upstream: upstream.name.clone(), version })
    }

    pub fn client(&self) -> Result<&Client, HttpRefusal> {
        self.client.as_ref().map_err(HttpRefusal::clone)
    }

    /// Where a request goes whose path, after the variable's name, is `path`. `None` if that does not
    /// lie under the base URL.
    pub fn target(&self, path: &str, query: Option<&str>) -> Option<Url> {
        let path = path.strip_prefix(self.version).filter(|path| path.starts_with('/'))?;
        let wanted = format!("{}{path}", self.base.path().trim_end_matches('/'));
        let mut url = self.base.clone();
        url.set_path(&wanted);
        // A name that the client gives itself replaces the upstream's.
        let name = |pair: &str| pair.split('=').next().unwrap_or_default().to_owned();
        let given: Vec<_> = query.into_iter().flat_map(|query| query.split('&')).collect();
        let inherited = self.base.query().into_iter().flat_map(|query| query.split('&'));
        let kept = inherited.filter(|pair| given.iter().all(|own| name(own) != name(pair)));
        let pairs: Vec<_> =
            kept.chain(given.iter().copied()).filter(|pair| !pair.is_empty()).collect();
        url.set_query(Some(pairs.join("&")).filter(|query| !query.is_empty()).as_deref());
        // `set_path` resolves `..`, which could lead to an endpoint that is not metered.
        (url.path() == wanted).then_some(url)
    }

    pub fn request(
        &self,
        parts: &Parts,
        target: Url,
        body: Bytes,
    ) -> Result<RequestBuilder, HttpRefusal> {
        let outgoing =
            self.client()?.request(parts.method.clone(), target).headers(forwarded(&parts.headers));
        Ok(outgoing.header(header::ACCEPT_ENCODING, "identity").body(body))
    }
}

pub fn forwarded(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    NOT_FORWARDED.iter().for_each(|name| drop(headers.remove(*name)));
    headers
}

/// How often the worker's SDK says that it has tried this request before.
pub fn retries(parts: &Parts) -> u32 {
    parts
        .headers
        .get("x-stainless-retry-count")
        .and_then(|count| count.to_str().ok()?.parse().ok())
        .unwrap_or(0)
}
