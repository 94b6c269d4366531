//! An upstream that a variable names, and the headers that go along with a request.

use http::{HeaderMap, Uri, header};
use url::{Position, Url};

use crate::wire::AddressDigest;

/// The variables of the two usual upstreams.
pub const OPENAI: &str = "OPENAI_BASE_URL";
pub const ANTHROPIC: &str = "ANTHROPIC_BASE_URL";

/// They are about one connection, and end with it.
const HOP_HEADERS: [&str; 8] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone)]
pub struct Upstream {
    /// Its base URL, as an SDK takes it. `None` if nothing may be sent.
    pub base: Option<Url>,
    /// How the store knows it.
    pub name: String,
    pub address_digest: AddressDigest,
    /// What the client's address has after the variable's name, and the base URL has already.
    pub version: &'static str,
}

impl Upstream {
    /// The part of a client's path that lies under the base URL. `None` if it does not lie there.
    pub fn under_base<'a>(&self, path: &'a str) -> Option<&'a str> {
        // A provider would resolve `..`, which could lead to an endpoint that is not metered.
        path.strip_prefix(self.version)
            .filter(|rest| !climbs(path) && (rest.is_empty() || rest.starts_with('/')))
    }

    /// `None` if nothing may be sent.
    pub fn target(&self, path: &str, query: &str) -> Option<Uri> {
        let base = self.base.as_ref()?;
        // A name that the client gives itself replaces the upstream's.
        let name = |pair: &str| pair.split('=').next().map(String::from);
        let inherited = base.query().into_iter().flat_map(|query| query.split('&'));
        let kept = inherited.filter(|pair| query.split('&').all(|own| name(own) != name(pair)));
        let pairs: Vec<_> = kept.chain([query]).filter(|pair| !pair.is_empty()).collect();
        let mark = if pairs.is_empty() { "" } else { "?" };
        let start = base[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');
        [base.scheme(), "://", start, path, mark, &pairs.join("&")].concat().try_into().ok()
    }

    /// The header for a user and password in the base URL, which an SDK would have sent.
    pub fn basic_auth(&self) -> Option<header::HeaderValue> {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let base = self.base.as_ref().filter(|base| !base.username().is_empty())?;
        let pair = format!("{}:{}", base.username(), base.password().unwrap_or_default());
        let pair: Vec<_> = percent_encoding::percent_decode_str(&pair).collect();
        format!("Basic {}", BASE64_STANDARD.encode(pair)).parse().ok()
    }
}

pub fn climbs(path: &str) -> bool {
    path.split('/').any(|part| percent_encoding::percent_decode_str(part).eq(*b".."))
}

pub fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    while let Some(name) = headers.keys().find(|it| HOP_HEADERS.contains(&it.as_str())).cloned() {
        headers.remove(name);
    }
    headers
}
