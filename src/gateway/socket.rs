//! A connection, to a client or to a provider, with or without TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use hyper_util::client::legacy::connect::{Connected, Connection};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A reasoning model can be silent for longer than a router remembers a connection.
pub const KEEP_ALIVE_GAP: Duration = Duration::from_secs(60);
const LOOK_AHEAD_BYTES: usize = 4096;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// Cuts a client's connection once all that was written to it has left. An error from a body would cut it
/// too, but hyper then drops what it has buffered.
#[derive(Clone, Default)]
pub struct ConnectionAborter(Arc<AtomicBool>);

impl ConnectionAborter {
    pub fn abort(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Copies both ways, until both sides have ended.
pub async fn copy_both_ways(mut client: impl Duplex, mut server: impl Duplex) {
    const BYTES: usize = 64 << 10;
    let _ = tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, BYTES, BYTES).await;
}

pub struct Socket {
    io: Box<dyn Duplex>,
    /// What has been looked at, and is still to be read.
    unread: BytesMut,
    pub aborter: ConnectionAborter,
    /// It leads to a proxy, which wants each request's whole URL.
    pub is_proxy: bool,
}

impl Socket {
    pub fn new(io: impl Duplex + 'static) -> Self {
        Self {
            io: Box::new(io),
            aborter: ConnectionAborter::default(),
            unread: BytesMut::new(),
            is_proxy: false,
        }
    }

    /// A connection to a server, which is probed while it is silent.
    pub fn kept_alive(stream: TcpStream) -> Self {
        let _ = SockRef::from(&stream)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEP_ALIVE_GAP));
        Self::new(stream)
    }

    /// Waits for more bytes, and keeps them for the next read. False if the connection has ended instead.
    pub async fn look_ahead(&mut self) -> bool {
        self.unread.reserve(LOOK_AHEAD_BYTES);
        self.io.read_buf(&mut self.unread).await.is_ok_and(|read| read > 0)
    }

    pub fn unread(&self) -> &[u8] {
        &self.unread
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxy)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..length]);
            self.unread.advance(length);
            return Poll::Ready(Ok(()));
        }
        match ready!(Pin::new(&mut self.io).poll_read(context, buffer)) {
            // Many servers end TLS without saying so. HTTP's own framing shows whether anything is missing.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            read => Poll::Ready(read),
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.io).poll_flush(context))?;
        let is_cut = self.aborter.0.load(Ordering::Relaxed);
        Poll::Ready(if is_cut { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(()) })
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}
