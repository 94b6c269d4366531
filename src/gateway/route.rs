//! The way to a provider. A request takes it once: no retry, and no redirect.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use reqwest::{Client, RequestBuilder, Url};

use super::protocol::ProviderRequest;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A request sent on a connection that the provider is just closing would have to be held.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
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

#[derive(Clone)]
pub struct Upstream {
    /// Both end in the API's version, as in `.../v1`.
    pub openai: Option<Url>,
    pub anthropic: Option<Url>,
    /// How long a provider may be silent.
    pub idle: Duration,
    /// How long a call is still waited for once its worker has gone.
    pub drain: Duration,
}

pub struct Route {
    client: Client,
    base: Url,
}

impl Route {
    pub fn to(base: Url, idle: Duration) -> Result<Self> {
        // An error only means that it has been installed for the other route.
        #[expect(
            deprecated,
            reason = "its successor takes minutes to compile, and the two meet the same providers"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = Client::builder()
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(idle)
            .pool_idle_timeout(KEEP_ALIVE);
        if base.scheme() == "http" {
            // A local server needs no certificates, and credentials in clear text pass no proxy.
            client = client.tls_certs_only([]).no_proxy();
        }
        Ok(Self {
            client: client.build().context("cannot set up the connection to the provider")?,
            base,
        })
    }

    pub fn request(&self, parts: &Parts, request: &ProviderRequest) -> RequestBuilder {
        let mut url = self.base.clone();
        url.set_path(&format!(
            "{}/{}",
            self.base.path().trim_end_matches('/'),
            request.protocol.endpoint()
        ));
        url.set_query(parts.uri.query().or(self.base.query()));
        let outgoing = self.client.post(url).headers(forwarded(&parts.headers));
        outgoing.header(header::ACCEPT_ENCODING, "identity").body(request.body.clone())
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
