//! Takes a request, bounds its cost, has the owner admit it, and hands it to the relay.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::{Bytes, to_bytes};
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use reqwest::Url;
use serde::Deserialize;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use super::message::{CallRequest, Clearance, GatewayMessage, Mailbox, ask};
use super::price::Price;
use super::protocol::{Protocol, ProviderRequest};
use super::refusal::HttpRefusal;
use super::relay::{self, OutgoingCall};
use super::route::{self, Route, Upstream};
use crate::base::{Digest, json, label};
use crate::format::Stage;
use crate::record::Reservation;

const REQUEST_BYTES_MAX: usize = 32 << 20;

struct Shared {
    owner: Mailbox,
    prices: BTreeMap<String, Price>,
    openai: Option<Route>,
    anthropic: Option<Route>,
}

/// It serves until it is dropped.
pub struct Gateway {
    pub address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Gateway {
    /// From now on Ctrl-C and SIGTERM are messages to the owner too.
    pub fn start(
        upstream: &Upstream,
        prices: &BTreeMap<String, Price>,
        owner: &Mailbox,
    ) -> Result<Self> {
        let runtime = Runtime::new().context("cannot start the gateway")?;
        let _entered = runtime.enter();
        let route =
            |url: &Option<Url>| url.clone().map(|url| Route::to(url, upstream.idle)).transpose();
        let shared = Shared {
            owner: owner.clone(),
            prices: prices.clone(),
            openai: route(&upstream.openai)?,
            anthropic: route(&upstream.anthropic)?,
        };
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
            .context("cannot listen on loopback")?;
        let address = listener.local_addr()?;
        // Nagle's algorithm would hold back each small streamed event.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        runtime.spawn(
            axum::serve(listener, Router::new().fallback(handle).with_state(Arc::new(shared)))
                .into_future(),
        );
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (mut signals, owner) =
                (signal(kind).context("cannot catch Ctrl-C")?, owner.clone());
            runtime.spawn(async move {
                while signals.recv().await.is_some() && owner(GatewayMessage::Interrupt) {}
            });
        }
        // A closed terminal stops the run in order too. Under `nohup` there is no terminal, and the
        // signal must stay ignored.
        if std::io::stderr().is_terminal() {
            let (mut hangups, owner) =
                (signal(SignalKind::hangup()).context("cannot catch a hangup")?, owner.clone());
            runtime.spawn(async move {
                hangups.recv().await.map(|()| owner(GatewayMessage::Interrupt))
            });
        }
        Ok(Self { address, runtime: Some(runtime) })
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // A name lookup that hangs must not hold up the exit.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// A path is `/TOKEN/answer/v1/ENDPOINT`, `/TOKEN/formation/v1/ENDPOINT` or `/TOKEN/formation/finish`.
async fn handle(
    State(shared): State<Arc<Shared>>,
    request: axum::extract::Request,
) -> Result<Response, HttpRefusal> {
    let (parts, body) = request.into_parts();
    let mut path = parts.uri.path().trim_matches('/').splitn(3, '/');
    let [token, stage, rest] = std::array::from_fn(|_| path.next().unwrap_or_default());
    let (token, stage) =
        (token.to_owned(), if stage == "formation" { Stage::Formation } else { Stage::Answer });
    let body = to_bytes(body, REQUEST_BYTES_MAX).await.map_err(|_| {
        HttpRefusal::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "request_too_large",
            "the request is cut short, or above 32 MiB",
        )
    });
    if stage == Stage::Formation && rest == "finish" && parts.method == Method::POST {
        let state = body.and_then(|body| formed_state(&body));
        ask(&shared.owner, |answer| GatewayMessage::Finish { token, state, answer }).await?;
        return Ok(([(header::CONTENT_TYPE, "application/json")], "{}").into_response());
    }
    let (call, wanted) = match body.and_then(|body| shared.prepare(&parts, stage, rest, body)) {
        Ok((call, wanted)) => (Some(call), Ok(wanted)),
        Err(refusal) => (None, Err(refusal)),
    };
    // Even a bad request goes to the owner, which knows whether its URL is alive.
    let admission =
        ask(&shared.owner, |answer| GatewayMessage::Admit { token, call: wanted, answer }).await?;
    let call = call.ok_or_else(HttpRefusal::stopping)?;
    match admission {
        Clearance::Replay(banked) => relay::banked(&call.request, &banked),
        Clearance::Send(reserved) => {
            // A task of its own, so that the call is drained and settled even if the worker leaves.
            let (respond, response) = tokio::sync::oneshot::channel();
            tokio::spawn(relay::run(call, reserved, respond));
            response.await.map_err(|_| HttpRefusal::stopping())
        }
    }
}

fn formed_state(body: &[u8]) -> Result<Digest, HttpRefusal> {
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

impl Shared {
    fn prepare(
        &self,
        parts: &Parts,
        stage: Stage,
        path: &str,
        body: Bytes,
    ) -> Result<(OutgoingCall, CallRequest), HttpRefusal> {
        let protocol = path.strip_prefix("v1/").and_then(Protocol::at).filter(|_| parts.method == Method::POST).ok_or_else(|| {
            let message = "only POST /v1/chat/completions, /v1/responses and /v1/messages are metered, so only they are passed on";
            HttpRefusal::new(StatusCode::NOT_FOUND, "unmetered_endpoint", message)
        })?;
        let (provider, route) = (
            protocol.provider(),
            if protocol == Protocol::Messages { &self.anthropic } else { &self.openai },
        );
        let route = route.as_ref().ok_or_else(|| {
            HttpRefusal::bad_request(
                "no_upstream",
                format!("the config has no upstream.{provider}"),
            )
        })?;
        if parts
            .headers
            .get(header::CONTENT_ENCODING)
            .is_some_and(|encoding| encoding != "identity")
        {
            return Err(HttpRefusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "encoded_request",
                "a compressed request's cost cannot be bounded",
            ));
        }
        let request = ProviderRequest::parse(protocol, body)?;
        let price = self.prices.get(&request.model).ok_or_else(|| {
            HttpRefusal::bad_request(
                "no_price",
                format!(
                    "model {} has no price; add it under [prices] in the config",
                    request.model
                ),
            )
        })?;
        let reservation = Reservation {
            stage,
            provider: label(provider),
            model: label(&request.model),
            request: Digest::of(&request.body),
            amount: request.worst_case(price)?,
        };
        let wanted = CallRequest {
            reservation,
            bank_key: (stage == Stage::Formation).then(|| request.bank_key()),
        };
        let call = OutgoingCall {
            outgoing: route.request(parts, &request),
            request,
            stage,
            price: price.clone(),
            retries: route::retries(parts),
            owner: self.owner.clone(),
        };
        Ok((call, wanted))
    }
}
