//! Accepts connections, and lets in only the requests that have a secret: in their path, or as the
//! password for a proxy.
//!
//! It takes only as many connections as the limit on open files leaves room for. Any user of the machine can
//! connect, so a connection that has shown no secret is soon closed, and no body is read from it.
//!
//! A refusal becomes HTTP here, on its way out, and nowhere else.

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
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::authority::Authority;
use super::call::{Client, Dispatcher};
use super::client::{Network, Sender};
use super::direct::DirectEntrance;
use super::hosts::{origin, port_of};
use super::intake::Intake;
use super::log::TrafficLog;
use super::message::{Caller, Mailbox};
use super::relay::Relay;
use super::response::{self, Handled, NoReply, Response};
use super::routing::{Entrance, Router};
use super::socket::{ConnectionAborter, Socket};
use super::tunnel::{GrantedTunnel, Tunnel, Tunnelled};
use crate::base::Digest;
use crate::format::{Stage, is_loopback};
use crate::wire::Refusal;
use crate::wire::preparation::PreparationRefusal;

const BACKLOG: u32 = 4096;
/// For the store, the runtime and the standard streams.
const DESCRIPTORS_OWN: usize = 40;
const CALLS_AT_ONCE_MIN: usize = 2;
/// A connection that has shown no secret is looked at this often. It is closed at the first look if connections
/// are short, and else at the last.
const STRANGER_CHECK_GAP: Duration = Duration::from_secs(2);
const STRANGER_CHECKS: usize = 15;
/// The most that a connection buffers, and so the longest head of a request.
const BUFFER_BYTES_MAX: usize = 128 << 10;

pub(super) struct Door {
    pub address: SocketAddr,
    secrets: Secrets,
    authority: Authority,
    pub dispatcher: Dispatcher,
    calls_at_once: usize,
    /// Twice as many as calls, since a client may keep a connection open that it is not using.
    connections: Arc<Semaphore>,
}

/// One connection, as its requests see it.
struct Connection {
    aborter: ConnectionAborter,
    has_shown_secret: AtomicBool,
    /// Set if its requests come from inside a tunnel.
    within: Option<Tunnelled>,
    /// The tunnel that a `CONNECT` on it was granted. It starts once hyper has let go of the connection.
    granted: Mutex<Option<GrantedTunnel>>,
}

pub struct GatewaySettings {
    pub router: Router,
    pub intake: Intake,
    pub network: Network,
    /// How long a provider may be silent.
    pub idle: Duration,
    pub log: TrafficLog,
    /// The digests of the base URLs at which earlier runs left lines of batches outstanding.
    pub unfetched_bases: Vec<Digest>,
}

/// It serves until it is dropped.
pub struct Gateway {
    pub address: SocketAddr,
    door: Arc<Door>,
    handle: Handle,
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
        let secret = hex::encode(secret);
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(secret.clone(), caller);
        Ok(secret)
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
        desk: Mailbox,
    ) -> Result<Self> {
        let GatewaySettings { router, intake, network, idle, log, unfetched_bases } = settings;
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
        let relay = Relay {
            sender: Sender::new(network, calls_at_once)?,
            idle,
            log,
            background: Default::default(),
        };
        let door = Arc::new(Door {
            address,
            secrets,
            authority: Authority::new().context("cannot make the run's certificate authority")?,
            dispatcher: Dispatcher::new(
                desk,
                router,
                intake,
                relay,
                calls_at_once,
                unfetched_bases,
            ),
            calls_at_once,
            connections: Semaphore::new(2 * calls_at_once).into(),
        });
        runtime.spawn(door.clone().accept(listener));
        Ok(Self { address, door, handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn direct_entrance(&self, caller: Caller) -> DirectEntrance {
        DirectEntrance::new(self.door.clone(), self.handle.clone(), caller)
    }

    /// What a client must trust, to reach the hosts that are opened.
    pub fn certificate(&self) -> &CertificateDer<'static> {
        &self.door.authority.certificate
    }

    /// Whether some request cannot reach the desk until others have been sent.
    pub fn is_crowded(&self) -> bool {
        self.door.dispatcher.rations.are_used_up()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // A name lookup that hangs must not hold up the exit.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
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
                if let Some(tunnel) = door.serve(Socket::new(stream), None).await {
                    Box::pin(door.see_through(tunnel)).await;
                }
                drop(permit);
            });
        }
    }

    /// Room for one connection, and as much again for the further descriptors that it needs until it is joined.
    pub fn room_for_carrying(&self) -> Option<(OwnedSemaphorePermit, OwnedSemaphorePermit)> {
        let room = || self.connections.clone().try_acquire_owned().ok();
        room().zip(room())
    }

    /// Returns when the tunnel has ended. One that leads to the user's own proxy may bring another.
    pub async fn see_through(&self, mut tunnel: Tunnel) {
        while let Some((socket, within)) = tunnel.run(&self.dispatcher, &self.authority).await
            && let Some(inner) = self.serve(socket, Some(within)).await
        {
            tunnel = inner;
        }
    }

    /// Answers the connection's requests. Returns the tunnel that it has become, if it has.
    async fn serve(&self, socket: Socket, within: Option<Tunnelled>) -> Option<Tunnel> {
        let connection = Connection {
            aborter: socket.aborter.clone(),
            has_shown_secret: within.is_some().into(),
            within,
            granted: Mutex::default(),
        };
        let service = hyper::service::service_fn(|request| self.respond(request, &connection));
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.max_buf_size(BUFFER_BYTES_MAX).auto_date_header(false);
        tokio::select! {
            biased;
            _ = builder.serve_connection(TokioIo::new(socket), service).with_upgrades() => (),
            () = self.stranger_outstays(&connection) => (),
        }
        connection.granted.into_inner().ok()??.start().await
    }

    /// Returns when a connection that has shown no secret is to be closed, and never for any other.
    async fn stranger_outstays(&self, connection: &Connection) {
        for _ in 0..STRANGER_CHECKS {
            tokio::time::sleep(STRANGER_CHECK_GAP).await;
            if connection.has_shown_secret.load(Ordering::Relaxed) {
                return std::future::pending().await;
            }
            if self.is_short_of_connections() {
                return;
            }
        }
    }

    fn is_short_of_connections(&self) -> bool {
        self.connections.available_permits() < self.calls_at_once
    }

    /// `Err` cuts the connection.
    async fn respond(
        &self,
        mut request: Request<Incoming>,
        connection: &Connection,
    ) -> Result<Response, &'static str> {
        let is_connect = request.method() == Method::CONNECT;
        let within = connection.within.as_ref();
        let origin = within.and_then(|it| it.origin.as_ref()).filter(|_| !is_connect);
        let meant = meant_uri(origin.unwrap_or(request.uri()), request.uri());
        let is_for_gateway = meant.as_ref().is_none_or(|to| self.is_own_address(to));
        let (caller, entrance) = if is_for_gateway && !is_connect {
            self.by_path(request.uri().path())
        } else if let Some(within) = within {
            (Some(within.caller), Entrance::Proxy)
        } else {
            let password = proxy_password(&request);
            (password.and_then(|it| self.secrets.holder(&it)), Entrance::Proxy)
        };
        let Some(caller) = caller else {
            return Ok(closing(match entrance {
                Entrance::Proxy => challenge(),
                Entrance::BaseUrl(..) => refusal_response(&Refusal::UnknownCaller),
            }));
        };
        connection.has_shown_secret.store(true, Ordering::Relaxed);

        let handled = match meant {
            Some(to) if is_connect => {
                self.grant_tunnel(caller, to, is_for_gateway, request, connection).await
            }
            meant => {
                if let Some(uri) = meant {
                    *request.uri_mut() = uri;
                }
                if let Some(route) = within.and_then(|it| it.direct.clone()) {
                    request.extensions_mut().insert(route);
                }
                let client = Client { caller, connection: connection.aborter.clone() };
                self.dispatcher.handle(&client, entrance, request).await
            }
        };
        let response = match handled {
            Ok(response) if is_connect => return Ok(response),
            Ok(response) => response,
            Err(NoReply::Refused(refusal)) => refusal_response(&refusal),
            Err(NoReply::Cut) => return Err("the call was cut"),
        };
        // Idle connections must never use up the limit, or a waiting client would wait for ever.
        if self.is_short_of_connections() && !response.status().is_informational() {
            return Ok(closing(response));
        }
        Ok(response)
    }

    async fn grant_tunnel(
        &self,
        caller: Caller,
        to: Uri,
        is_for_gateway: bool,
        mut request: Request<Incoming>,
        connection: &Connection,
    ) -> Handled {
        let client = hyper::upgrade::on(&mut request);
        let granting = GrantedTunnel::grant(&self.dispatcher, caller, to, is_for_gateway, client);
        let tunnel = Box::pin(granting).await?;
        *connection.granted.lock().unwrap_or_else(PoisonError::into_inner) = Some(tunnel);
        Ok(response::whole(StatusCode::OK, HeaderMap::new(), ""))
    }

    fn is_own_address(&self, to: &Uri) -> bool {
        to.host().is_some_and(is_loopback) && to.port_u16() == Some(self.address.port())
    }

    /// A path is `/SECRET/answer/...` or `/SECRET/formation/...`.
    fn by_path(&self, path: &str) -> (Option<Caller>, Entrance) {
        // A base URL with a slash at its end, joined by hand, gives two in a row.
        let mut segments = path.split('/').filter(|segment| !segment.is_empty());
        let caller = self.secrets.holder(segments.next().unwrap_or_default());
        let stage = match segments.next() {
            Some("formation") => Stage::Formation,
            _ => Stage::Answer,
        };
        let mut rest: String = segments.flat_map(|segment| ["/", segment]).collect();
        if path.ends_with('/') {
            rest.push('/');
        }
        (caller, Entrance::BaseUrl(stage, rest))
    }
}

/// The whole address, with its host in one spelling. `None` if the request names no host, and so is for the
/// gateway itself.
fn meant_uri(named: &Uri, target: &Uri) -> Option<Uri> {
    // A `CONNECT` has no scheme.
    let scheme = named.scheme_str().unwrap_or("https");
    let port = named.port_u16().or(named.scheme().map(|_| port_of(named))).unwrap_or(443);
    let mut parts = origin(scheme, named.host()?, port)?.into_parts();
    parts.path_and_query = target.path_and_query().cloned().or(parts.path_and_query);
    Uri::from_parts(parts).ok()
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
    response::whole(StatusCode::PROXY_AUTHENTICATION_REQUIRED, headers.into_iter().collect(), "")
}

fn closing(mut response: Response) -> Response {
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}

fn refusal_status(refusal: &Refusal) -> StatusCode {
    match refusal {
        Refusal::BatchLine(_, cause) => refusal_status(cause),
        Refusal::Unreadable(_)
        | Refusal::BatchUnfit(_)
        | Refusal::NoUpstream(_)
        | Refusal::CertificateRejected { .. }
        | Refusal::NoPrice { .. }
        | Refusal::Unbounded { .. }
        | Refusal::NeverAnswered
        | Refusal::Ambiguous
        | Refusal::NotKept => StatusCode::BAD_REQUEST,
        Refusal::OverAllowance(_)
        | Refusal::BatchOverAllowance { .. }
        | Refusal::OverBudget(_)
        | Refusal::BudgetUnusable(_)
        | Refusal::StopReached(_)
        | Refusal::OverSlotLimit { .. }
        | Refusal::Overrun => StatusCode::PAYMENT_REQUIRED,
        Refusal::PastDeadline => StatusCode::FORBIDDEN,
        Refusal::UnknownCaller
        | Refusal::UnknownEndpoint { .. }
        | Refusal::OtherBatch(_)
        | Refusal::BatchInCollect
        | Refusal::Offline => StatusCode::NOT_FOUND,
        Refusal::KeptReplyDamaged | Refusal::BatchTaken(_) | Refusal::SlotFailed(_) => {
            StatusCode::CONFLICT
        }
        Refusal::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        // Clients that try a WebSocket first fall back to HTTP on this status.
        Refusal::WebSocket => StatusCode::UPGRADE_REQUIRED,
        Refusal::ProviderFailed(_) => StatusCode::BAD_GATEWAY,
        Refusal::Stopping | Refusal::OutOfFiles => StatusCode::SERVICE_UNAVAILABLE,
        Refusal::Preparation(PreparationRefusal::TokenLimit) => StatusCode::UNPROCESSABLE_ENTITY,
        Refusal::Preparation(_) => StatusCode::BAD_REQUEST,
    }
}

/// In a shape that the official SDKs raise on.
fn refusal_response(refusal: &Refusal) -> Response {
    let message = format!("attestor: {refusal}");
    let error = json!({ "type": refusal.code(), "code": refusal.code(), "message": message });
    let mut body = json!({ "type": "error", "error": error });
    // AWS's SDKs look for it here. A worker may have hashed the token limit's refusal, so that cannot change.
    if *refusal != Refusal::Preparation(PreparationRefusal::TokenLimit) {
        body["message"] = message.into();
    }
    let mut response = response::own(false, body.to_string());
    *response.status_mut() = refusal_status(refusal);
    // A provider's failure is not the gateway's refusal: whether to retry it is the client's choice.
    if !matches!(refusal, Refusal::ProviderFailed(_)) {
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response
}
