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
use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Incoming};
use hyper::upgrade::OnUpgrade;
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::body::{self, Response};
use super::client::OutgoingBody;
use super::hosts::HostRule;
use super::intake::{Intake, PreparedCall, ReadCall, outgoing};
use super::kept;
use super::message::{ArrivedCall, Caller, Clearance, GatewayMessage, Mailbox, ask};
use super::price_lists::PriceLists;
use super::relay::{self, Outlet, Relay};
use super::routing::{Route, Router, Way};
use super::socket::Scissors;
use crate::base::{Digest, json};
use crate::format::{HostTreatment, ReachedHost, Stage};
use crate::wire::{HttpRefusal, OrRefusal, ProviderRequest};

const REQUEST_BYTES_MAX: usize = 64 << 20;
/// For the bodies of all the requests that have not been sent yet.
const BODY_BYTES_BUDGET: usize = 80 << 20;
/// What is set aside at first for a body that does not say how long it is.
const UNKNOWN_BODY_BYTES: usize = 1 << 20;

pub struct Calls {
    owner: Mailbox,
    pub router: Router,
    intake: Intake,
    price_lists: PriceLists,
    pub relay: Arc<Relay>,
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
    pub fn new(
        owner: Mailbox,
        router: Router,
        intake: Intake,
        relay: Relay,
        at_once: usize,
    ) -> Self {
        let [places, memory] = [at_once, BODY_BYTES_BUDGET].map(|it| Semaphore::new(it).into());
        let price_lists = PriceLists::new(intake.prices.clone());
        Self {
            owner,
            router,
            intake,
            price_lists,
            relay: relay.into(),
            places,
            memory,
            queued: AtomicUsize::new(0),
        }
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
        way: Way,
        request: Request<Incoming>,
        scissors: &Scissors,
    ) -> OrRefusal<Option<Response>> {
        let (mut parts, body) = request.into_parts();
        if matches!(&way, Way::BaseUrl(Stage::Formation, path) if path == "/finish")
            && parts.method == Method::POST
        {
            let Some((body, _)) = self.read(body).await? else { return Ok(None) };
            let state = formed_state(&body);
            ask(&self.owner, |answer| GatewayMessage::Finish(caller, state, answer)).await?;
            return Ok(Some(body::own(false, "{}")));
        }
        let (to, protocol, model_in_path) = match self.router.route(&mut parts, &way) {
            Ok(Route::Call(to, protocol, model)) => (to, protocol, model),
            Ok(route) => {
                return self.pass(caller, route, parts, Either::Right(body), scissors).await;
            }
            Err(refusal) => return self.refuse(caller, refusal).await,
        };
        let (body, lease) = match self.read(body).await {
            Ok(Some(read)) => read,
            Ok(None) => return Ok(None),
            Err(refusal) => return self.refuse(caller, refusal).await,
        };
        let place = self.wait_for(&self.places, 1).await?;
        // Offline, the part of the path that names the model may not be known, and is not needed.
        let stand_in = model_in_path.as_deref().or(to.uri.is_none().then_some("unknown"));
        match ProviderRequest::parse(protocol, &parts.headers, body.clone(), stand_in) {
            Ok(request) => {
                self.call(
                    caller,
                    ReadCall { parts, to, request, body, model_in_path },
                    [lease, place],
                    scissors,
                )
                .await
            }
            Err(refusal) if matches!(to.rule, HostRule::Metered) => {
                self.refuse(caller, refusal).await
            }
            // Other servers have paths that end like a model's.
            Err(_) => {
                let treatment = if to.rule == HostRule::Free {
                    HostTreatment::Free
                } else {
                    HostTreatment::Passed
                };
                drop((lease, place));
                self.pass(
                    caller,
                    self.router.pass(*to, treatment),
                    parts,
                    Either::Left(body.into()),
                    scissors,
                )
                .await
            }
        }
    }

    /// Returns once traffic that is not metered may go to the host.
    pub async fn clear(&self, caller: Caller, host: Option<ReachedHost>) -> OrRefusal<()> {
        ask(&self.owner, |answer| GatewayMessage::Pass(caller, host, answer)).await
    }

    async fn pass(
        &self,
        caller: Caller,
        route: Route,
        mut parts: Parts,
        body: OutgoingBody,
        scissors: &Scissors,
    ) -> OrRefusal<Option<Response>> {
        let (uri, host) = match route {
            Route::Pass(uri, host) => (uri, host),
            Route::NoWebSocket => return Err(HttpRefusal::no_websocket()),
            Route::Withheld | Route::Call(..) => {
                return self.clear(caller, None).await.and(Err(HttpRefusal::offline_free()));
            }
        };
        self.clear(caller, Some(host)).await?;
        // After a change of protocol, nothing more of a metered host's traffic could be seen.
        let protocol = parts
            .headers
            .remove(header::UPGRADE)
            .filter(|it| it != "h2c" && host.treatment != HostTreatment::Metered);
        let upgrade = protocol.zip(parts.extensions.remove::<OnUpgrade>());
        let mut request = outgoing(parts, uri, body);
        if let Some((protocol, client)) = upgrade {
            request.headers_mut().extend([
                (header::UPGRADE, protocol),
                (header::CONNECTION, header::UPGRADE.into()),
            ]);
            request.extensions_mut().insert(client);
        }
        Box::pin(self.relay.pass(request, scissors)).await
    }

    async fn call(
        &self,
        caller: Caller,
        call: ReadCall,
        [lease, place]: [OwnedSemaphorePermit; 2],
        scissors: &Scissors,
    ) -> OrRefusal<Option<Response>> {
        let (reply_keys, uri) =
            (self.intake.keys(&call), call.to.uri.clone().filter(|_| !self.router.is_offline));
        let admit = |reply_keys, request| {
            ask(&self.owner, move |answer| {
                GatewayMessage::Admit(caller, ArrivedCall { reply_keys, request }, answer)
            })
        };
        // A kept reply needs no price, so nothing is fetched until a call is to be bought.
        if let Some(source) = uri.as_ref().and_then(|uri| self.intake.missing_list(&call, uri)) {
            match admit(reply_keys.clone(), Err(HttpRefusal::needs_price_list())).await {
                Ok(Clearance::Kept(frame)) => return kept::replay(frame, scissors).map(Some),
                Err(refusal) if refusal != HttpRefusal::needs_price_list() => return Err(refusal),
                _ => (),
            }
            let warning = Box::pin(self.price_lists.supply(source, &self.relay.sender)).await;
            warning.into_iter().for_each(|it| (self.owner)(GatewayMessage::StaleList(it)));
        }
        let prepared = uri
            .ok_or_else(HttpRefusal::offline)
            .and_then(|uri| self.intake.prepare(call, uri, reply_keys.first().copied()));
        let (prepared, request) = match prepared {
            Ok(PreparedCall { request, call, for_owner }) => (Ok((request, call)), Ok(for_owner)),
            Err(refusal) => (Err(refusal.clone()), Err(refusal)),
        };
        match admit(reply_keys, request).await? {
            Clearance::Kept(frame) => kept::replay(frame, scissors).map(Some),
            Clearance::Banked(banked) => {
                relay::banked(&prepared?.1.terms.request, &banked).map(Some)
            }
            Clearance::Send(reserved) => {
                let ((request, call), (respond, response)) = (prepared?, oneshot::channel());
                let request =
                    request.map(|body| Either::Left(Bytes::from_owner(Leased(body, lease)).into()));
                let outlet = Outlet::Closed(respond, scissors.clone());
                // Boxed, since a task's future is copied several times as it starts.
                let relayed = Box::pin(self.relay.clone().run(request, call, reserved, outlet));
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
    pub async fn refuse(
        &self,
        caller: Caller,
        refusal: HttpRefusal,
    ) -> OrRefusal<Option<Response>> {
        let call = ArrivedCall { reply_keys: Vec::new(), request: Err(refusal.clone()) };
        ask(&self.owner, |answer| GatewayMessage::Admit(caller, call, answer)).await?;
        Err(refusal)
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
