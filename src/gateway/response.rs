//! What the gateway sends to a client.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::body::Frame;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::socket::ConnectionAborter;
use super::tries::ClientPresence;
use crate::wire::{Break, Refusal};

/// How far a reply may run ahead of a client that does not read it. Up to that, such a client does not keep
/// its call from being booked.
const UNREAD_BYTES_MAX: usize = 8 << 20;

pub type Response = http::Response<Either<Full<Bytes>, Pieces>>;

/// What became of a request.
pub type Handled = Result<Response, NoReply>;

/// Why a client gets no reply of a provider's. The door acts on it.
pub enum NoReply {
    Refused(Refusal),
    /// The client's connection is cut with no status, as the provider's was.
    Cut,
}

impl NoReply {
    /// What the client gets if its request to the provider broke in this way.
    pub fn after(broken: Break) -> Self {
        if broken.is_before_provider() {
            Refusal::ProviderFailed(broken.message()).into()
        } else {
            Self::Cut
        }
    }
}

impl From<Refusal> for NoReply {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// The client's side of a call that a task of its own is buying. Dropping it before the reply has ended cuts the
/// client's connection.
pub struct Outlet {
    connection: ConnectionAborter,
    /// The way to the door, until the status has gone through it.
    to_door: Option<oneshot::Sender<Handled>>,
    /// The way for the body, from then on.
    pipe: Option<Pipe>,
}

impl Outlet {
    /// Also returns what the door waits for.
    pub fn new(connection: &ConnectionAborter) -> (Self, impl Future<Output = Handled> + use<>) {
        let (to_door, handled) = oneshot::channel();
        let outlet = Self { connection: connection.clone(), to_door: Some(to_door), pipe: None };
        (outlet, async { handled.await.unwrap_or(Err(NoReply::Cut)) })
    }

    pub fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    pub fn has_client_left(&self) -> bool {
        match &self.pipe {
            Some(pipe) => pipe.has_client_left(),
            None => self.to_door.as_ref().is_none_or(oneshot::Sender::is_closed),
        }
    }

    /// Sends the status and the headers, unless they have been sent.
    pub fn open(&mut self, status: StatusCode, headers: &HeaderMap) -> &Pipe {
        self.pipe.get_or_insert_with(|| {
            let (response, pipe) = piped(status, headers.clone(), &self.connection);
            if let Some(to_door) = self.to_door.take() {
                let _ = to_door.send(Ok(response));
            }
            pipe
        })
    }

    /// Answers in one piece. If the provider's status has gone out already, all that is left is to cut the
    /// connection.
    pub fn answer(self, handled: Handled) {
        if let Some(to_door) = self.to_door {
            let _ = to_door.send(handled);
        }
    }
}

enum Piece {
    Bytes(Bytes, #[expect(dead_code, reason = "dropping it makes room")] OwnedSemaphorePermit),
    End,
}

/// A body that is sent as it comes. If its pipe is dropped before its end, the connection is cut.
pub struct Pieces {
    pieces: mpsc::UnboundedReceiver<Piece>,
    connection: ConnectionAborter,
    /// hyper drops a body when its client leaves.
    pub presence: Option<ClientPresence>,
}

/// The sending end of [`Pieces`].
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

    pub fn end(&self) {
        let _ = self.pieces.send(Piece::End);
    }

    pub fn has_client_left(&self) -> bool {
        self.pieces.is_closed()
    }

    /// Returns when the client has left.
    pub async fn departure(&self) {
        self.pieces.closed().await;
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
                self.connection.abort();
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

pub fn piped(
    status: StatusCode,
    headers: HeaderMap,
    connection: &ConnectionAborter,
) -> (Response, Pipe) {
    let connection = connection.clone();
    let (sender, pieces) = mpsc::unbounded_channel();
    let pipe = Pipe { pieces: sender, room: Semaphore::new(UNREAD_BYTES_MAX).into() };
    (response(status, headers, Either::Right(Pieces { pieces, connection, presence: None })), pipe)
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
