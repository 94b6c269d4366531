//! The three kinds of body that a request to a provider can have.

use std::io::{self, BufWriter, Write};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::mpsc;

const PIECE_BYTES: usize = 256 << 10;

pub enum OutgoingBody {
    /// It has been read whole, as a model call's is. It is empty once it has been sent.
    Whole(Bytes),
    /// A client's, which is sent on as it comes.
    Passed(Incoming),
    /// It has this length, and is written while it is sent.
    Written(u64, mpsc::Receiver<Bytes>),
}

impl OutgoingBody {
    /// `write` runs on a thread of its own. If it writes less than `length`, the request fails.
    pub fn written(
        length: usize,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let (sender, pieces) = mpsc::channel(4);
        tokio::task::spawn_blocking(move || {
            let mut out = BufWriter::with_capacity(PIECE_BYTES, PieceSender(sender));
            write(&mut out).and_then(|()| out.flush())
        });
        Self::Written(length as u64, pieces)
    }
}

struct PieceSender(mpsc::Sender<Bytes>);

impl Write for PieceSender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Bytes::copy_from_slice(bytes)).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Body for OutgoingBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = |bytes| Ok(Frame::data(bytes));
        match self.get_mut() {
            Self::Whole(bytes) => {
                Poll::Ready(Some(std::mem::take(bytes)).filter(|it| !it.is_empty()).map(frame))
            }
            Self::Passed(body) => Pin::new(body).poll_frame(context),
            Self::Written(_, pieces) => pieces.poll_recv(context).map(|piece| piece.map(frame)),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Passed(body) => body.is_end_stream(),
            Self::Written(..) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Passed(body) => body.size_hint(),
            Self::Written(length, _) => SizeHint::with_exact(*length),
        }
    }
}
