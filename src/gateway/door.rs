//! Accepts connections, and lets in only the requests that have a secret: in their path, or as the
//! password for a proxy.
//!
//! It takes only as many connections as the limit on open files leaves room for. Any user of the machine can
//! connect, so a connection that has shown no secret is soon closed, and no body is read from it.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri, header};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::authority::Authority;
use super::body::{self, Response};
use super::call::Calls;
use super::client::{Network, Sender};
use super::hosts::is_loopback;
use super::intake::Intake;
use super::message::{Caller, Mailbox};
use super::relay::Relay;
use super::routing::{Router, Way};
use super::socket::{Scissors, Socket};
use super::tunnel::{Tunnel, Tunnelled};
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
    address: SocketAddr,
    secrets: Secrets,
    authority: Authority,
    calls: Calls,
    calls_at_once: usize,
    /// Twice as many as calls, since a client may keep a connection open that it is not using.
    connections: Arc<Semaphore>,
}

/// One connection, as its requests see it.
struct Connection {
    scissors: Scissors,
    /// It has shown a secret.
    is_known: AtomicBool,
    within: Option<Tunnelled>,
    granted: Mutex<Option<Tunnel>>,
}

pub struct GatewaySettings {
    pub router: Router,
    pub intake: Intake,
    pub network: Network,
    /// How long a provider may be silent.
    pub idle: Duration,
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
    /// `descriptors` are as many as the gateway may use.
    pub fn start(
        settings: GatewaySettings,
        descriptors: usize,
        secrets: Secrets,
        owner: Mailbox,
    ) -> Result<Self> {
        let GatewaySettings { router, intake, network, idle } = settings;
        // One core is left to the thread that writes. More threads than cores only take work from one another.
        let threads =
            std::thread::available_parallelism().map_or(1, |cores| cores.get() - 1).clamp(1, 8);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build()
            .context("cannot start the gateway")?;
        let _entered = runtime.enter();
        // A call counts for two connections from clients, one upstream, and one that idles in a pool.
        let calls_at_once =
            (descriptors.saturating_sub(DESCRIPTORS_OWN) / 4).max(CALLS_AT_ONCE_MIN);
        let listen = || {
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            socket.listen(BACKLOG)
        };
        let listener = listen().context("cannot listen on loopback")?;
        let address = listener.local_addr()?;
        let relay = Relay { sender: Sender::new(network)?, idle };
        let door = Arc::new(Door {
            address,
            secrets,
            authority: Authority::new(&router.hosts.opened_domains())
                .context("cannot make the run's certificate authority")?,
            calls: Calls::new(owner, router, intake, relay, calls_at_once),
            calls_at_once,
            connections: Semaphore::new(2 * calls_at_once).into(),
        });
        runtime.spawn(door.clone().accept(listener));
        Ok(Self { address, door, runtime: Some(runtime) })
    }

    /// What a client must trust, to reach the hosts that are opened.
    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.door.authority.certificate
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
                if let Some(tunnel) = door.serve(Socket::new(stream), None).await
                    && let Some((socket, within)) =
                        Box::pin(tunnel.run(&door.calls, &door.authority)).await
                {
                    Box::pin(door.serve(socket, Some(within))).await;
                }
                drop(permit);
            });
        }
    }

    /// Returns the tunnel that the connection has become, if it has.
    async fn serve(&self, socket: Socket, within: Option<Tunnelled>) -> Option<Tunnel> {
        let (scissors, is_known) = (socket.scissors.clone(), within.is_some().into());
        let connection = Connection { scissors, is_known, within, granted: Mutex::default() };
        let service = hyper::service::service_fn(|request| self.respond(request, &connection));
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.max_buf_size(BUFFER_BYTES_MAX).auto_date_header(false);
        let stranger_outstays = async {
            for _ in 0..15 {
                tokio::time::sleep(STRANGER_PATIENCE).await;
                if connection.is_known.load(Ordering::Relaxed) {
                    return std::future::pending().await;
                } else if self.is_short_of_places() {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            _ = builder.serve_connection(TokioIo::new(socket), service).with_upgrades() => (),
            () = stranger_outstays => (),
        }
        connection.granted.into_inner().ok()?
    }

    fn is_short_of_places(&self) -> bool {
        self.connections.available_permits() < self.calls_at_once
    }

    /// `Err` cuts the connection.
    async fn respond(
        &self,
        mut request: Request<Incoming>,
        connection: &Connection,
    ) -> Result<Response, &'static str> {
        let is_connect = request.method() == Method::CONNECT;
        let origin = connection.within.as_ref().map_or(request.uri(), |within| &within.origin);
        let meant = meant_uri(origin, request.uri());
        let is_own = meant.as_ref().is_none_or(|to| {
            to.host().is_some_and(is_loopback) && to.port_u16() == Some(self.address.port())
        });
        let (caller, way) = match (is_own && !is_connect, &connection.within) {
            (true, _) => self.by_path(request.uri().path()),
            (false, Some(within)) => (Some(within.caller), Way::Proxy),
            (false, None) => {
                (proxy_password(&request).and_then(|it| self.secrets.holder(&it)), Way::Proxy)
            }
        };
        connection.is_known.fetch_or(caller.is_some(), Ordering::Relaxed);
        let handled = match (caller, meant) {
            (None, _) if matches!(way, Way::Proxy) => Ok(Some(challenge())),
            (None, _) => Err(HttpRefusal::no_attempt()),
            (Some(caller), Some(to)) if is_connect => {
                let client = hyper::upgrade::on(&mut request);
                match Box::pin(Tunnel::grant(&self.calls, caller, to, is_own, client)).await {
                    Ok(tunnel) => {
                        *connection.granted.lock().unwrap_or_else(PoisonError::into_inner) =
                            Some(tunnel);
                        return Ok(body::whole(StatusCode::OK, HeaderMap::new(), ""));
                    }
                    Err(refusal) => Err(refusal),
                }
            }
            (Some(caller), meant) => {
                meant.into_iter().for_each(|uri| *request.uri_mut() = uri);
                self.calls.handle(caller, way, request, &connection.scissors).await
            }
        };
        let mut response =
            handled.transpose().ok_or("the call was cut")?.unwrap_or_else(body::refused);
        // Idle connections must never fill all the places, or a waiting client would wait for ever.
        if (caller.is_none() || self.is_short_of_places()) && !response.status().is_informational()
        {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    }

    /// A path is `/SECRET/answer/...`, `/SECRET/formation/...` or `/SECRET/formation/finish`.
    fn by_path(&self, whole: &str) -> (Option<Caller>, Way) {
        // A base URL with a slash at its end, joined by hand, gives two in a row.
        let mut segments = whole.split('/').filter(|segment| !segment.is_empty());
        let caller = self.secrets.holder(segments.next().unwrap_or_default());
        let stage =
            if segments.next() == Some("formation") { Stage::Formation } else { Stage::Answer };
        let end = if whole.ends_with('/') { "/" } else { "" };
        (
            caller,
            Way::BaseUrl(stage, segments.flat_map(|segment| ["/", segment]).chain([end]).collect()),
        )
    }
}

/// The whole address, with its host in one spelling. `None` if the request names no host, and so is for the
/// gateway itself.
fn meant_uri(origin: &Uri, target: &Uri) -> Option<Uri> {
    let host = origin.host()?.trim_end_matches('.').to_ascii_lowercase();
    let (scheme, path) = (
        origin.scheme_str().unwrap_or("https"),
        target.path_and_query().map_or("/", |it| it.as_str()),
    );
    let port =
        origin.port_u16().filter(|port| !matches!((scheme, port), ("https", 443) | ("http", 80)));
    format!("{scheme}://{host}{}{path}", port.map_or(String::new(), |it| format!(":{it}")))
        .parse()
        .ok()
}

fn proxy_password(request: &Request<Incoming>) -> Option<String> {
    let (_, encoded) =
        request.headers().get(header::PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
    Some(pair.split_once(':')?.1.into())
}

/// Some clients, such as git, give the password only when they are asked for it.
fn challenge() -> Response {
    let headers =
        [(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"attestor\""))];
    body::whole(StatusCode::PROXY_AUTHENTICATION_REQUIRED, headers.into_iter().collect(), "")
}
