//! Accepts connections, and lets in only the requests that have a secret.
//!
//! It takes only as many connections as the limit on open files leaves room for. Any user of the machine can
//! connect, so a connection that has shown no secret is soon closed, and no body is read from it.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result};
use http::{HeaderValue, Request, header};
use hyper::body::Incoming;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::body::{self, Response};
use super::call::Calls;
use super::client::Sender;
use super::intake::Intake;
use super::message::{Caller, Mailbox};
use super::relay::Relay;
use super::socket::{Scissors, Socket};
use crate::format::Stage;
use crate::wire::HttpRefusal;

const BACKLOG: u32 = 4096;
/// For the store, the runtime and the standard streams.
const DESCRIPTORS_OWN: usize = 40;
const CALLS_AT_ONCE_MIN: usize = 2;
/// A connection that has shown no secret is closed after one such time if places are short, and else after
/// fifteen.
const STRANGER_PATIENCE: Duration = Duration::from_secs(2);
/// The most that a connection buffers, and so the longest head of a request.
const BUFFER_BYTES_MAX: usize = 128 << 10;

struct Door {
    secrets: Secrets,
    calls: Calls,
    calls_at_once: usize,
    /// Twice as many as calls, since a client may keep a connection open that it is not using.
    connections: Arc<Semaphore>,
}

/// It serves until it is dropped.
pub struct Gateway {
    pub address: SocketAddr,
    door: Arc<Door>,
    runtime: Option<Runtime>,
}

/// Who may call the gateway, by the secret part of their address for it.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<HashMap<String, Caller>>>);

impl Secrets {
    pub fn issue(&self, caller: Caller) -> Result<String> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret)
            .map_err(|error| anyhow::anyhow!("cannot make the gateway's URL: {error}"))?;
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(hex::encode(secret), caller);
        Ok(hex::encode(secret))
    }

    pub fn revoke(&self, caller: Caller) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).retain(|_, it| *it != caller);
    }

    fn holder(&self, secret: &str) -> Option<Caller> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(secret).copied()
    }
}

impl Gateway {
    /// `descriptors` are as many as the gateway may use. `idle` is how long a provider may be silent.
    pub fn start(
        intake: Intake,
        idle: Duration,
        descriptors: usize,
        secrets: Secrets,
        owner: Mailbox,
    ) -> Result<Self> {
        let runtime = Runtime::new().context("cannot start the gateway")?;
        let _entered = runtime.enter();
        // A call counts for two connections from clients, one upstream, and one that idles in a pool.
        let calls_at_once =
            (descriptors.saturating_sub(DESCRIPTORS_OWN) / 4).max(CALLS_AT_ONCE_MIN);
        let relay = Relay { sender: Sender::new(Matcher::from_env()), idle };
        let door = Arc::new(Door {
            secrets,
            calls: Calls::new(owner, intake, relay, calls_at_once),
            calls_at_once,
            connections: Semaphore::new(2 * calls_at_once).into(),
        });
        let listen = || {
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            socket.listen(BACKLOG)
        };
        let listener = listen().context("cannot listen on loopback")?;
        let address = listener.local_addr()?;
        runtime.spawn(door.clone().accept(listener));
        Ok(Self { address, door, runtime: Some(runtime) })
    }

    /// Whether some request cannot reach the owner until others have been sent.
    pub fn is_crowded(&self) -> bool {
        self.door.calls.are_crowded()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // A name lookup that hangs must not hold up the exit.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Door {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Ok(permit) = self.connections.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            // Nagle's algorithm would hold back each small streamed event.
            let _ = stream.set_nodelay(true);
            let door = self.clone();
            tokio::spawn(async move {
                door.serve(Socket::new(stream)).await;
                drop(permit);
            });
        }
    }

    async fn serve(&self, socket: Socket) {
        let (scissors, is_known) = (socket.scissors.clone(), AtomicBool::new(false));
        let service =
            hyper::service::service_fn(|request| self.respond(request, &scissors, &is_known));
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.max_buf_size(BUFFER_BYTES_MAX).auto_date_header(false);
        let stranger_outstays = async {
            for _ in 0..15 {
                tokio::time::sleep(STRANGER_PATIENCE).await;
                if is_known.load(Ordering::Relaxed) {
                    return std::future::pending().await;
                } else if self.is_short_of_places() {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            _ = builder.serve_connection(TokioIo::new(socket), service) => (),
            () = stranger_outstays => (),
        }
    }

    fn is_short_of_places(&self) -> bool {
        self.connections.available_permits() < self.calls_at_once
    }

    /// A path is `/SECRET/answer/...`, `/SECRET/formation/...` or `/SECRET/formation/finish`. `Err` cuts the
    /// connection.
    async fn respond(
        &self,
        request: Request<Incoming>,
        scissors: &Scissors,
        is_known: &AtomicBool,
    ) -> Result<Response, &'static str> {
        // A base URL with a slash at its end, joined by hand, gives two in a row.
        let whole = request.uri().path();
        let mut segments = whole.split('/').filter(|segment| !segment.is_empty());
        let caller = self.secrets.holder(segments.next().unwrap_or_default());
        let stage =
            if segments.next() == Some("formation") { Stage::Formation } else { Stage::Answer };
        let end = if whole.ends_with('/') { "/" } else { "" };
        let path: String = segments.flat_map(|segment| ["/", segment]).chain([end]).collect();
        is_known.fetch_or(caller.is_some(), Ordering::Relaxed);
        let handled = match caller {
            Some(caller) => self.calls.handle(caller, stage, &path, request, scissors).await,
            None => Err(HttpRefusal::no_attempt()),
        };
        let mut response =
            handled.transpose().ok_or("the call was cut")?.unwrap_or_else(body::refused);
        // Idle connections must never fill all the places, or a waiting client would wait for ever.
        if caller.is_none() || self.is_short_of_places() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }
}
