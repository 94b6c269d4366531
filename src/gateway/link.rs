//! The free requests that attestor makes by itself, to learn what became of something that it has bought.
//!
//! It keeps no credential. It borrows the headers of a client's request, and uses them only at that request's host.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use super::body::OutgoingBody;
use super::client::{DirectRoute, Outgoing};
use super::relay::Relay;
use super::response::{self, Response};
use super::upstream::end_to_end;
use crate::wire::{Break, servers};

/// Such a reply describes one object, or is one model's reply.
const REPLY_BYTES_MAX: usize = 64 << 20;

/// They are about the client's own request, and would be wrong on another.
const OWN_HEADERS: [&str; 9] = [
    "accept",
    "content-encoding",
    "content-length",
    "content-type",
    "idempotency-key",
    "if-modified-since",
    "if-none-match",
    "range",
    servers::CLIENT_ID_HEADER,
];

#[derive(Clone)]
pub struct ProviderLink {
    relay: Arc<Relay>,
    /// The scheme, the host and the start of the path.
    pub base: String,
    /// With its question mark.
    query: String,
    pub headers: HeaderMap,
    direct: Option<DirectRoute>,
}

pub struct WholeReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl WholeReply {
    pub fn into_response(self) -> Response {
        response::whole(self.status, self.headers, self.body)
    }
}

impl ProviderLink {
    /// The base is `to`, with only the first `path_length` bytes of its path.
    pub fn new(
        relay: &Arc<Relay>,
        to: &Uri,
        path_length: usize,
        headers: &HeaderMap,
        extensions: &http::Extensions,
    ) -> Self {
        let mut headers = end_to_end(headers.clone());
        for name in OWN_HEADERS {
            headers.remove(name);
        }
        headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let authority = to.authority().map_or("", |it| it.as_str());
        let path = to.path().get(..path_length).unwrap_or_default();
        Self {
            relay: relay.clone(),
            base: format!("{}://{authority}{path}", to.scheme_str().unwrap_or_default()),
            query: to.query().map_or(String::new(), |query| format!("?{query}")),
            headers,
            direct: extensions.get().cloned(),
        }
    }

    fn request(&self, method: Method, path: &str, body: OutgoingBody) -> Result<Outgoing, Break> {
        let mut request = Request::new(body);
        let uri = format!("{}{path}{}", self.base, self.query).parse();
        *request.uri_mut() =
            uri.map_err(|_| Break::NeverConnected("its address is not valid".into()))?;
        (*request.method_mut(), *request.headers_mut()) = (method, self.headers.clone());
        if let Some(route) = &self.direct {
            request.extensions_mut().insert(route.clone());
        }
        Ok(request)
    }

    /// Returns with the head of the reply.
    pub async fn open(&self, path: &str) -> Result<http::Response<Incoming>, Break> {
        self.relay.send(self.request(Method::GET, path, OutgoingBody::Whole(Bytes::new()))?).await
    }

    pub async fn get(&self, path: &str) -> Result<WholeReply, Break> {
        self.relay
            .exchange_whole(self.request(Method::GET, path, OutgoingBody::Whole(Bytes::new()))?)
            .await
    }

    pub async fn post(
        &self,
        path: &str,
        content_type: &str,
        body: OutgoingBody,
    ) -> Result<WholeReply, Break> {
        let length = body.size_hint().lower();
        let mut request = self.request(Method::POST, path, body)?;
        request
            .headers_mut()
            .extend(content_type.parse().ok().map(|it| (header::CONTENT_TYPE, it)));
        request.headers_mut().insert(header::CONTENT_LENGTH, length.into());
        self.relay.exchange_whole(request).await
    }

    /// `None` at the body's end.
    pub async fn next_piece(&self, body: &mut Incoming) -> Result<Option<Bytes>, Break> {
        self.relay.next_piece(body).await
    }
}

impl Relay {
    async fn next_piece(&self, body: &mut Incoming) -> Result<Option<Bytes>, Break> {
        match timeout(self.idle, body.frame()).await.map_err(|_| Break::TimedOut)? {
            Some(Ok(frame)) => Ok(Some(frame.into_data().unwrap_or_default())),
            Some(Err(_)) => Err(Break::Cut),
            None => Ok(None),
        }
    }

    /// Sends a request, and reads its reply whole. It asks for no compression, so that the reply can be read.
    pub async fn exchange_whole(&self, mut request: Outgoing) -> Result<WholeReply, Break> {
        request.headers_mut().insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let (head, mut body) = self.send(request).await?.into_parts();
        let mut bytes =
            Vec::with_capacity((body.size_hint().lower() as usize).min(REPLY_BYTES_MAX));
        while let Some(piece) = self.next_piece(&mut body).await? {
            bytes.extend_from_slice(&piece);
            if bytes.len() > REPLY_BYTES_MAX {
                return Err(Break::Unreadable("it is above the limit of 64 MiB".into()));
            }
        }
        Ok(WholeReply {
            status: head.status,
            headers: end_to_end(head.headers),
            body: bytes.into(),
        })
    }
}
