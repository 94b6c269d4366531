//! The way to a provider. A request takes it once: no retry, and no redirect.

use std::error::Error as _;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, header};
use reqwest::{Client, RequestBuilder, Url};

use crate::wire::{Break, HttpRefusal, OrRefusal};

/// The variables of the two usual upstreams.
pub const OPENAI: &str = "OPENAI_BASE_URL";
pub const ANTHROPIC: &str = "ANTHROPIC_BASE_URL";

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

pub struct Upstream {
    /// Its base URL, as an SDK takes it. `None` if nothing may be sent.
    pub base: Option<Url>,
    /// How the store and the keys of replies know it.
    pub name: String,
    /// What the client's address has after the variable's name, and the base URL has already.
    pub version: &'static str,
}

pub struct Route {
    /// `Err` is why nothing can be sent this way.
    client: OrRefusal<Client>,
    base: Url,
    pub upstream: String,
    version: &'static str,
}

fn client_builder(base: &Url) -> reqwest::ClientBuilder {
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
    pub fn to(upstream: &Upstream, idle: Duration) -> Result<Self> {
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
        Ok(Self { client, base, upstream: upstream.name.clone(), version: upstream.version })
    }

    pub fn client(&self) -> OrRefusal<&Client> {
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

    pub fn request(&self, parts: &Parts, target: Url, body: Bytes) -> OrRefusal<RequestBuilder> {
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

pub fn break_of(error: &reqwest::Error) -> Break {
    let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
    let was_not_begun = |error: &h2::Error| match error.reason().filter(|_| error.is_remote()) {
        Some(h2::Reason::REFUSED_STREAM) => error.is_reset(),
        // The library gives a graceful GOAWAY only to the streams above its last one.
        Some(h2::Reason::NO_ERROR) => error.is_go_away(),
        _ => false,
    };
    if error.is_connect() {
        Break::NeverConnected(
            causes().last().map_or("no cause is known".into(), ToString::to_string),
        )
    } else if error.is_request() && causes().filter_map(|it| it.downcast_ref()).any(was_not_begun) {
        Break::NotProcessed
    } else if error.is_timeout() {
        Break::TimedOut
    } else {
        Break::Cut
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a client makes of a server that takes its request and then resets the stream, or else goes away.
    fn over_http2(reset: Option<h2::Reason>) -> Break {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            tokio::spawn(async move {
                let mut connection =
                    h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
                let (_request, mut respond) = connection.accept().await.unwrap().unwrap();
                match reset {
                    Some(reason) => respond.send_reset(reason),
                    None => connection.abrupt_shutdown(h2::Reason::NO_ERROR),
                }
                connection.accept().await.map(drop)
            });
            let client = client_builder(&url.parse().unwrap()).http2_prior_knowledge();
            break_of(&client.build().unwrap().post(url).send().await.unwrap_err())
        })
    }

    #[test]
    fn only_a_stream_that_the_server_never_began_is_free() {
        assert_eq!(over_http2(Some(h2::Reason::REFUSED_STREAM)), Break::NotProcessed);
        assert_eq!(over_http2(Some(h2::Reason::INTERNAL_ERROR)), Break::Cut);
        // Its GOAWAY counts this stream among those that it may have processed.
        assert_eq!(over_http2(None), Break::Cut);
    }
}
