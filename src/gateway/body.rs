//! What the gateway sends to a client.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::body::Frame;
use tokio::sync::mpsc;

use crate::wire::HttpRefusal;

pub type Response = http::Response<Either<Full<Bytes>, Pieces>>;

/// A body that is sent as it comes. An error cuts the connection.
pub struct Pieces(pub mpsc::UnboundedReceiver<io::Result<Bytes>>);

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context).map(|piece| piece.map(|piece| piece.map(Frame::data)))
    }
}

pub fn response(
    status: StatusCode,
    headers: HeaderMap,
    body: Either<Full<Bytes>, Pieces>,
) -> Response {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

pub fn whole(status: StatusCode, headers: HeaderMap, body: impl Into<Bytes>) -> Response {
    response(status, headers, Either::Left(Full::new(body.into())))
}

/// A reply that the gateway makes itself.
pub fn own(is_stream: bool, body: impl Into<Bytes>) -> Response {
    let kind = if is_stream { "text/event-stream" } else { "application/json" };
    let headers = [(header::CONTENT_TYPE, HeaderValue::from_static(kind))];
    whole(StatusCode::OK, headers.into_iter().collect(), body)
}

pub fn refused(refusal: HttpRefusal) -> Response {
    let mut response = own(false, refusal.body());
    *response.status_mut() = refusal.status;
    // A provider's failure is not the gateway's refusal: whether to retry it is the client's choice.
    if refusal.status != StatusCode::BAD_GATEWAY {
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response
}
