//! What the gateway sends to a client.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::body::Frame;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::socket::Scissors;
use crate::wire::HttpRefusal;

/// How far a reply may run ahead of a client that does not read it. Up to that, such a client does not keep
/// its call from being settled.
const UNREAD_BYTES_MAX: usize = 8 << 20;

pub type Response = http::Response<Either<Full<Bytes>, Pieces>>;

enum Piece {
    Bytes(Bytes, #[expect(dead_code, reason = "dropping it makes room")] OwnedSemaphorePermit),
    End,
}

/// A body that is sent as it comes. If its pipe is dropped before its end, the connection is cut.
pub struct Pieces {
    pieces: mpsc::UnboundedReceiver<Piece>,
    scissors: Scissors,
}

pub struct Pipe {
    pieces: mpsc::UnboundedSender<Piece>,
    room: Arc<Semaphore>,
}

impl Pipe {
    pub async fn pass(&self, bytes: Bytes) {
        let size = bytes.len().min(UNREAD_BYTES_MAX) as u32;
        if let Ok(permit) = self.room.clone().acquire_many_owned(size).await {
            let _ = self.pieces.send(Piece::Bytes(bytes, permit));
        }
    }

    pub fn end(self) {
        let _ = self.pieces.send(Piece::End);
    }

    pub fn has_client_left(&self) -> bool {
        self.pieces.is_closed()
    }
}

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        match ready!(self.pieces.poll_recv(context)) {
            Some(Piece::Bytes(bytes, _)) => Poll::Ready(Some(Ok(Frame::data(bytes)))),
            Some(Piece::End) => Poll::Ready(None),
            None => {
                self.scissors.cut();
                Poll::Pending
            }
        }
    }
}

fn response(status: StatusCode, headers: HeaderMap, body: Either<Full<Bytes>, Pieces>) -> Response {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

pub fn piped(status: StatusCode, headers: HeaderMap, scissors: Scissors) -> (Response, Pipe) {
    let (sender, pieces) = mpsc::unbounded_channel();
    let pipe = Pipe { pieces: sender, room: Semaphore::new(UNREAD_BYTES_MAX).into() };
    (response(status, headers, Either::Right(Pieces { pieces, scissors })), pipe)
}

pub fn usual_content_type(is_stream: bool) -> &'static str {
    if is_stream { "text/event-stream" } else { "application/json" }
}

pub fn whole(status: StatusCode, headers: HeaderMap, body: impl Into<Bytes>) -> Response {
    response(status, headers, Either::Left(Full::new(body.into())))
}

/// A reply that the gateway makes itself.
pub fn own(is_stream: bool, body: impl Into<Bytes>) -> Response {
    let headers = [(header::CONTENT_TYPE, HeaderValue::from_static(usual_content_type(is_stream)))];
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
