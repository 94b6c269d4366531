//! Accepts connections, has the owner admit each request, and hands it to the relay.
//!
//! A call needs two file descriptors, and one that finds none after it was paid for is lost. So the
//! server takes only as many connections, and sends only as many calls at once, as the limit on
//! open files leaves room for. The rest wait their turn.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result};
use http::{HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::body::{self, Response};
use super::intake::{Intake, Taken};
use super::message::{ArrivedCall, Caller, Clearance, GatewayMessage, Mailbox, ask};
use super::relay;
use crate::base::{Digest, json};
use crate::format::Stage;
use crate::wire::{HttpRefusal, OrRefusal};

const REQUEST_BYTES_MAX: usize = 64 << 20;
const BACKLOG: u32 = 4096;
/// For the store, the runtime and the standard streams.
const DESCRIPTORS_OWN: usize = 40;
const CALLS_AT_ONCE_MIN: usize = 2;

struct Shared {
    owner: Mailbox,
    secrets: Secrets,
    intake: Intake,
    calls_at_once: usize,
    /// Twice as many as calls, since a client may keep a connection open that it is not using.
    connections: Arc<Semaphore>,
    calls: Arc<Semaphore>,
}

/// It serves until it is dropped.
pub struct Gateway {
    pub address: SocketAddr,
    /// While this many calls wait for the owner, no further one can reach it.
    pub calls_at_once: usize,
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
        intake: Intake,
        descriptors: usize,
        secrets: Secrets,
        owner: Mailbox,
    ) -> Result<Self> {
        let runtime = Runtime::new().context("cannot start the gateway")?;
        let _entered = runtime.enter();
        // A call counts for two connections from clients, one upstream, and one that idles in a pool.
        let calls_at_once =
            (descriptors.saturating_sub(DESCRIPTORS_OWN) / 4).max(CALLS_AT_ONCE_MIN);
        let shared = Shared {
            owner,
            secrets,
            intake,
            calls_at_once,
            connections: Semaphore::new(2 * calls_at_once).into(),
            calls: Semaphore::new(calls_at_once).into(),
        };
        let listen = || {
            let socket = TcpSocket::new_v4()?;
            socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
            socket.listen(BACKLOG)
        };
        let listener = listen().context("cannot listen on loopback")?;
        let address = listener.local_addr()?;
        runtime.spawn(serve(listener, shared.into()));
        Ok(Self { address, calls_at_once, runtime: Some(runtime) })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // A name lookup that hangs must not hold up the exit.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    while let Ok(permit) = shared.connections.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        // Nagle's algorithm would hold back each small streamed event.
        let _ = stream.set_nodelay(true);
        let shared = shared.clone();
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| respond(&shared, request));
            let connection = hyper::server::conn::http1::Builder::new();
            let _ = connection.serve_connection(TokioIo::new(stream), service).await;
            drop(permit);
        });
    }
}

async fn respond(shared: &Shared, request: Request<Incoming>) -> Result<Response, Infallible> {
    let mut response = handle(shared, request).await.unwrap_or_else(body::refused);
    // Idle connections must never fill all the places, or a waiting client would wait for ever.
    if shared.connections.available_permits() < shared.calls_at_once {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

/// A path is `/TOKEN/answer/...`, `/TOKEN/formation/...` or `/TOKEN/formation/finish`.
async fn handle(shared: &Shared, request: Request<Incoming>) -> OrRefusal<Response> {
    let (mut parts, body) = request.into_parts();
    // A base URL with a slash at its end, joined by hand, gives two in a row.
    let mut segments = parts.uri.path().split('/').filter(|segment| !segment.is_empty());
    let caller = shared.secrets.holder(segments.next().unwrap_or_default());
    let stage = if segments.next() == Some("formation") { Stage::Formation } else { Stage::Answer };
    let path: String = segments.flat_map(|segment| ["/", segment]).collect();
    let body = match Limited::new(body, REQUEST_BYTES_MAX).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        // A client that leaves while it is sending has made no request, so the owner is not told.
        Err(error) if error.is::<hyper::Error>() => {
            return Err(HttpRefusal::bad_request("invalid_request", "the request is cut short"));
        }
        Err(_) => Err(HttpRefusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "request_too_large",
            "the request is above the limit of 64 MiB",
        )),
    };
    let caller = caller.ok_or_else(HttpRefusal::no_attempt)?;
    if stage == Stage::Formation && path == "/finish" && parts.method == Method::POST {
        let state = body.and_then(|body| formed_state(&body));
        ask(&shared.owner, |answer| GatewayMessage::Finish(caller, state, answer)).await?;
        return Ok(body::own(false, "{}"));
    }
    let permit = shared.calls.clone().acquire_owned().await.map_err(|_| HttpRefusal::stopping())?;
    let (reply_keys, prepared) =
        match body.and_then(|body| shared.intake.take(&mut parts, stage, &path, body)) {
            Ok(Taken::Free(outgoing)) => {
                ask(&shared.owner, |answer| GatewayMessage::Check(caller, answer)).await?;
                return relay::free(*outgoing).await;
            }
            Ok(Taken::Metered(reply_keys, prepared)) => (reply_keys, prepared),
            Err(refusal) => (Vec::new(), Err(refusal)),
        };
    let (outgoing, request) = match prepared {
        Ok((outgoing, request)) => (Ok(outgoing), Ok(request)),
        Err(refusal) => (Err(refusal.clone()), Err(refusal)),
    };
    // Even a bad request goes to the owner, which counts it against its caller.
    let call = ArrivedCall { reply_keys, request };
    match ask(&shared.owner, |answer| GatewayMessage::Admit(caller, call, answer)).await? {
        Clearance::Kept(frame) => relay::kept(&frame),
        Clearance::Banked(banked) => relay::banked(&outgoing?.terms.request, &banked),
        Clearance::Send(reserved) => {
            let call = outgoing?;
            // A task of its own, so that the call is drained and settled even if the client leaves.
            let (respond, response) = tokio::sync::oneshot::channel();
            tokio::spawn(async move {
                relay::run(*call, reserved, respond).await;
                drop(permit);
            });
            response.await.map_err(|_| HttpRefusal::stopping())
        }
    }
}

fn formed_state(body: &[u8]) -> OrRefusal<Digest> {
    #[derive(Deserialize)]
    struct Finish {
        state_sha256: String,
    }
    let state =
        json::decode::<Finish>(body).ok().and_then(|finish| finish.state_sha256.parse().ok());
    state.ok_or_else(|| {
        HttpRefusal::bad_request(
            "invalid_request",
            r#"/finish takes {"state_sha256": 64 hexadecimal digits}"#,
        )
    })
}
