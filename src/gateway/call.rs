//! Sees one request through, once its secret has been checked.
//!
//! Two things are rationed, and a request waits for each. A call needs two file descriptors, and one that
//! finds none after it was paid for is lost. And a request's body is in memory from when it is read
//! until it has been sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::body::{self, Response};
use super::client::Outgoing;
use super::intake::{Intake, PreparedCall, Taken};
use super::kept;
use super::message::{ArrivedCall, Caller, Clearance, GatewayMessage, Mailbox, ask};
use super::relay::{self, Outlet, Relay};
use super::socket::Scissors;
use crate::base::{Digest, json};
use crate::format::Stage;
use crate::wire::{HttpRefusal, OrRefusal};

const REQUEST_BYTES_MAX: usize = 64 << 20;
/// For the bodies of all the requests that have not been sent yet.
const BODY_BYTES_BUDGET: usize = 80 << 20;
/// What is set aside at first for a body that does not say how long it is.
const UNKNOWN_BODY_BYTES: usize = 1 << 20;

pub struct Calls {
    owner: Mailbox,
    intake: Intake,
    relay: Arc<Relay>,
    places: Arc<Semaphore>,
    memory: Arc<Semaphore>,
    /// The requests that wait for a place or for memory.
    queued: AtomicUsize,
}

/// A body, and its share of the budget.
struct Leased(
    Bytes,
    #[expect(dead_code, reason = "dropping it frees the share")] OwnedSemaphorePermit,
);

impl AsRef<[u8]> for Leased {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Counts a request among those that wait, however its wait ends.
struct Queued<'a>(&'a AtomicUsize);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Calls {
    pub fn new(owner: Mailbox, intake: Intake, relay: Relay, at_once: usize) -> Self {
        let [places, memory] = [at_once, BODY_BYTES_BUDGET].map(|it| Semaphore::new(it).into());
        Self { owner, intake, relay: relay.into(), places, memory, queued: AtomicUsize::new(0) }
    }

    /// Whether some request cannot reach the owner until others have been sent.
    pub fn are_crowded(&self) -> bool {
        self.places.available_permits() == 0 || self.queued.load(Ordering::Relaxed) > 0
    }

    async fn wait_for(
        &self,
        ration: &Arc<Semaphore>,
        amount: usize,
    ) -> OrRefusal<OwnedSemaphorePermit> {
        if let Ok(permit) = ration.clone().try_acquire_many_owned(amount as u32) {
            return Ok(permit);
        }
        self.queued.fetch_add(1, Ordering::Relaxed);
        let _queued = Queued(&self.queued);
        ration.clone().acquire_many_owned(amount as u32).await.map_err(|_| HttpRefusal::stopping())
    }

    /// `None` if the client left while it was sending, and so has made no request.
    async fn read(&self, mut body: Incoming) -> OrRefusal<Option<(Bytes, OwnedSemaphorePermit)>> {
        let too_large = || {
            HttpRefusal::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                "request_too_large",
                "the request is above the limit of 64 MiB",
            )
        };
        let stated = body.size_hint().exact().map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
        if stated > Some(REQUEST_BYTES_MAX) {
            return Err(too_large());
        }
        let mut lease = self.wait_for(&self.memory, stated.unwrap_or(UNKNOWN_BODY_BYTES)).await?;
        let mut bytes = Vec::with_capacity(stated.unwrap_or(0));
        while let Some(frame) = body.frame().await {
            let Ok(frame) = frame else { return Ok(None) };
            bytes.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            if bytes.len() > REQUEST_BYTES_MAX {
                return Err(too_large());
            } else if bytes.len() > lease.num_permits() {
                // Requests that each held a part while they waited for more could block one another.
                drop(lease);
                lease = self.wait_for(&self.memory, REQUEST_BYTES_MAX).await?;
            }
        }
        drop(lease.split(lease.num_permits() - bytes.len()));
        Ok(Some((bytes.into(), lease)))
    }

    /// `None` cuts the client's connection.
    pub async fn handle(
        &self,
        caller: Caller,
        stage: Stage,
        path: &str,
        request: Request<Incoming>,
        scissors: &Scissors,
    ) -> OrRefusal<Option<Response>> {
        let (parts, body) = request.into_parts();
        if wants_websocket(&parts) {
            return Err(HttpRefusal::no_websocket());
        }
        let (body, lease) = match self.read(body).await {
            Ok(Some(read)) => read,
            Ok(None) => return Ok(None),
            Err(refusal) => return self.refuse(caller, refusal).await,
        };
        if stage == Stage::Formation && path == "/finish" && parts.method == Method::POST {
            let state = formed_state(&body);
            ask(&self.owner, |answer| GatewayMessage::Finish(caller, state, answer)).await?;
            return Ok(Some(body::own(false, "{}")));
        }
        let place = self.wait_for(&self.places, 1).await?;
        let leased = |request: Request<Bytes>| -> Outgoing {
            request.map(|body| Full::new(Bytes::from_owner(Leased(body, lease))))
        };
        let (reply_keys, prepared) = match self.intake.take(parts, stage, path, body) {
            Ok(Taken::Metered(reply_keys, prepared)) => (reply_keys, prepared),
            Ok(Taken::Free(request)) => {
                ask(&self.owner, |answer| GatewayMessage::Check(caller, answer)).await?;
                return self
                    .relay
                    .free(leased(*request.ok_or_else(HttpRefusal::offline_free)?), scissors)
                    .await;
            }
            Err(refusal) => return self.refuse(caller, refusal).await,
        };
        let (prepared, request) = match prepared.map(|prepared| *prepared) {
            Ok(PreparedCall { request, call, for_owner }) => (Ok((request, call)), Ok(for_owner)),
            Err(refusal) => (Err(refusal.clone()), Err(refusal)),
        };
        let call = ArrivedCall { reply_keys, request };
        match ask(&self.owner, |answer| GatewayMessage::Admit(caller, call, answer)).await? {
            Clearance::Kept(frame) => kept::replay(frame, scissors).map(Some),
            Clearance::Banked(banked) => {
                relay::banked(&prepared?.1.terms.request, &banked).map(Some)
            }
            Clearance::Send(reserved) => {
                let ((request, call), (respond, response)) = (prepared?, oneshot::channel());
                let outlet = Outlet::Closed(respond, scissors.clone());
                let relayed = self.relay.clone().run(leased(request), call, reserved, outlet);
                // A task of its own, so that the call is drained and settled even if the client leaves.
                tokio::spawn(async move {
                    relayed.await;
                    drop(place);
                });
                Ok(response.await.ok())
            }
        }
    }

    /// Even a bad request goes to the owner, which counts it against its caller.
    async fn refuse(&self, caller: Caller, refusal: HttpRefusal) -> OrRefusal<Option<Response>> {
        let call = ArrivedCall { reply_keys: Vec::new(), request: Err(refusal.clone()) };
        ask(&self.owner, |answer| GatewayMessage::Admit(caller, call, answer)).await?;
        Err(refusal)
    }
}

fn wants_websocket(parts: &Parts) -> bool {
    parts
        .headers
        .get(header::UPGRADE)
        .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"))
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
