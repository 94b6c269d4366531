//! Sees one request through, once the door has checked its secret.
//!
//! A model call is read, priced, shown to the desk, and then either replayed or bought. Any other request is
//! passed on. The steps are methods of their own, because `preparation.rs` puts them together differently.

use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Request, Uri};
use http_body_util::Either;
use hyper::body::Incoming;

use super::batches::BatchGate;
use super::body::OutgoingBody;
use super::client::{DirectRoute, Sender};
use super::hosts::{CarriedPorts, HostRule, PortOwner, port_of};
use super::intake::{Intake, ModelCall, PricedCall, retries};
use super::link::ProviderLink;
use super::log::TrafficLog;
use super::message::{ArrivedCall, Caller, Clearance, GatewayMessage, Mailbox, Purchase, ask};
use super::price_lists::PriceLists;
use super::rations::Rations;
use super::relay::Relay;
use super::response::{Handled, NoReply, Outlet};
use super::routing::{BatchRoute, CallRoute, Destination, Entrance, Route, Router};
use super::socket::ConnectionAborter;
use super::tries::WatchedTry;
use super::{background, batches, forward, free_replies, kept, preparation};
use crate::base::{Digest, label};
use crate::format::{MissKind, ReachedHost, Stage};
use crate::pricing::ListSource;
use crate::rules::Reservation;
use crate::wire::{OrRefusal, ProviderRequest, Refusal, servers};

/// The client at the other end of a request.
pub struct Client {
    pub caller: Caller,
    pub connection: ConnectionAborter,
}

pub struct Dispatcher {
    pub desk: Mailbox,
    pub router: Router,
    pub rations: Rations,
    pub relay: Arc<Relay>,
    pub log: TrafficLog,
    pub carried_ports: CarriedPorts,
    pub batches: Arc<BatchGate>,
    pub intake: Arc<Intake>,
    price_lists: PriceLists,
}

impl Dispatcher {
    pub fn new(
        desk: Mailbox,
        router: Router,
        intake: Intake,
        relay: Relay,
        calls_at_once: usize,
        unfetched_bases: Vec<Digest>,
    ) -> Self {
        // A program may be told of the user's own proxy in a way that nothing shows.
        let ports = router.hosts.model_ports().into_iter().chain(relay.sender.proxy_ports());
        Self {
            carried_ports: CarriedPorts::new(ports),
            batches: BatchGate::new(desk.clone(), unfetched_bases).into(),
            desk,
            router,
            rations: Rations::new(calls_at_once),
            log: relay.log.clone(),
            relay: relay.into(),
            price_lists: PriceLists::new(intake.prices.clone()),
            intake: intake.into(),
        }
    }

    pub fn sender(&self) -> &Sender {
        &self.relay.sender
    }

    pub async fn handle(
        &self,
        client: &Client,
        entrance: Entrance,
        request: Request<Incoming>,
    ) -> Handled {
        let (mut head, body) = request.into_parts();
        if preparation::is_finish(&entrance, &head) {
            return preparation::finish(self, client, body).await;
        }
        let to = match self.router.destination(&mut head, &entrance) {
            Ok(to) => to,
            Err(refusal) => {
                self.log.note(&Uri::default(), || format!("refused: {refusal}"));
                return Err(self.refuse(client.caller, refusal).await.into());
            }
        };
        let uri = to.uri.clone().unwrap_or_default();
        let handled = self.follow_route(client, head, body, to).await;
        match &handled {
            Err(NoReply::Refused(refusal)) if refusal.is_attestors() => {
                self.log.note(&uri, || format!("refused: {refusal}"));
            }
            Err(NoReply::Refused(failure)) => self.log.note(&uri, || format!("failed: {failure}")),
            Err(NoReply::Cut) | Ok(_) => (),
        }
        handled
    }

    /// As [`Router::owner_of`], but a port counts as closed only if it refuses a connection. A server may be just
    /// starting, or be missing from the system's tables.
    pub async fn owner_of(&self, to: &Uri) -> PortOwner {
        let owner = self.router.owner_of(to);
        if owner != PortOwner::Nobody || Box::pin(self.sender().tunnel(to)).await.is_err() {
            return owner;
        }
        match self.router.owner_of(to) {
            PortOwner::Command => PortOwner::Command,
            PortOwner::Nobody | PortOwner::Other => PortOwner::Other,
        }
    }

    async fn follow_route(
        &self,
        client: &Client,
        head: Parts,
        body: Incoming,
        to: Destination,
    ) -> Handled {
        let owner = match &to.uri {
            // A connection to a server of the command's own is never carried.
            Some(uri) if head.extensions.get::<DirectRoute>().is_none() => self.owner_of(uri).await,
            _ => PortOwner::Other,
        };
        if let Some(uri) = to.uri.as_ref().filter(|_| !self.router.is_offline) {
            self.batches.notice_credential(&self.relay, uri, &head).await;
        }
        match self.router.route(&head, to, owner) {
            Ok(Route::Batch(route)) => {
                Box::pin(batches::handle(self, client, *route, head, body)).await
            }
            Ok(Route::ResponseById(id, target)) if client.caller == Caller::Command => {
                Box::pin(background::fetch(self, client, (id, target), head, body)).await
            }
            Ok(Route::Call(route)) => self.read_call(client, head, body, *route).await,
            Ok(Route::ForwardAndKeep(target, address)) if client.caller == Caller::Command => {
                Box::pin(free_replies::request(self, client, (target, address), head, body)).await
            }
            Ok(
                Route::Forward(target)
                | Route::ForwardAndKeep(target, _)
                | Route::ResponseById(_, target),
            ) => forward::request(self, client, target, head, OutgoingBody::Passed(body)).await,
            // That is no refusal for the desk to count, since the client falls back to HTTP.
            Ok(Route::WebSocket) => Err(Refusal::WebSocket.into()),
            Err(refusal) => Err(self.refuse(client.caller, refusal).await.into()),
        }
    }

    /// Reads a request whose path is a model's.
    async fn read_call(
        &self,
        client: &Client,
        head: Parts,
        body: Incoming,
        route: CallRoute,
    ) -> Handled {
        let body = self.counting_refusal(client, self.rations.read_body(body).await).await?;
        let descriptors = self.rations.descriptors_for_call().await?;
        let parsed = ProviderRequest::parse(
            route.protocol,
            &head.headers,
            body.bytes.clone(),
            route.model_for_unnamed(),
        );
        let request = match parsed {
            Ok(request) if request.facts.is_background && client.caller != Caller::Command => {
                let why =
                    "`collect` cannot wait for a call in `background` mode; `attestor run` can"
                        .into();
                let refusal =
                    Refusal::Unbounded { model: request.facts.model, why, suggested: None };
                return Err(self.refuse(client.caller, refusal).await.into());
            }
            Ok(request) => request,
            Err(refusal) if route.rule == HostRule::Metered => {
                return Err(self.refuse(client.caller, refusal).await.into());
            }
            // Other servers have paths that end like a model's, so here it was no model call after all.
            Err(_) => {
                let target = self.router.forward_target(&head, route.to, route.rule);
                let bytes = body.bytes;
                drop((body.memory, descriptors));
                return forward::request(self, client, target, head, OutgoingBody::Whole(bytes))
                    .await;
            }
        };
        if let Some(uri) = &route.to.uri {
            self.carried_ports.add(port_of(uri));
        }
        let call = ModelCall { head, route, request, body, descriptors };
        match call.route.to.stage {
            Stage::Answer => self.answer(client, call).await,
            Stage::Formation => Box::pin(preparation::call(self, client, call)).await,
        }
    }

    /// Sees to it that the desk learns of a wrapped command's try that ends without an answer, however it ends.
    async fn answer(&self, client: &Client, call: ModelCall) -> Handled {
        let reply_keys = self.intake.reply_keys(&call);
        let key = reply_keys.first().filter(|_| client.caller == Caller::Command);
        let watched = key.map(|key| WatchedTry::new(&self.desk, *key)).unwrap_or_default();
        let presence = watched.presence();
        let mut handled = self.replay_or_buy(client, call, reply_keys, &watched).await;
        match handled.as_mut().map(|response| response.body_mut()) {
            Ok(Either::Right(pieces)) => pieces.presence = Some(presence),
            Ok(Either::Left(_)) => (),
            Err(NoReply::Refused(Refusal::UnknownCaller)) => watched.end(None),
            Err(NoReply::Refused(why)) if why.is_attestors() => {
                watched.end(Some(MissKind::Refused))
            }
            Err(_) => watched.end(Some(MissKind::Failed)),
        }
        handled
    }

    async fn replay_or_buy(
        &self,
        client: &Client,
        call: ModelCall,
        reply_keys: Vec<Digest>,
        watched: &WatchedTry,
    ) -> Handled {
        let (is_retry, is_inspects) =
            (retries(&call.head) > 0, call.head.headers.contains_key(servers::INSPECT_HEADER));
        let named_model = label(&call.request.facts.model);
        let host = call
            .route
            .to
            .uri
            .as_ref()
            .map(|to| self.intake.host_of(to, call.route.rule, &named_model));
        let uri = call.route.to.uri.clone().unwrap_or_default();
        let replay = |frame| {
            self.log.note(&uri, || format!("a call to {named_model} got a kept reply"));
            watched.end(None);
            let (desk, caller) = (self.desk.clone(), client.caller);
            let overstayed = async move {
                let _ = ask(&desk, |it| GatewayMessage::Refuse(caller, Refusal::NeverAnswered, it))
                    .await;
            };
            kept::replay(frame, &client.connection, overstayed)
        };
        let arrived = |model, purchase| ArrivedCall {
            caller: client.caller,
            host,
            stage: Stage::Answer,
            model,
            reply_keys: reply_keys.clone(),
            purchase,
            is_retry,
            is_inspects,
        };

        if self.missing_price_list(&call).is_some() {
            let clearance = self.admit(arrived(named_model, Purchase::AwaitsPriceList)).await?;
            if let Clearance::Replay(frame) = clearance {
                return replay(frame);
            }
            self.fetch_prices(&call).await;
        }

        // A call that cannot be bought still goes to the desk, which may have a kept reply for it.
        let (priced, arrival) = match self.price(call, reply_keys.first().copied()) {
            Ok((priced, reservation)) => {
                (Some(priced), arrived(reservation.model, Purchase::Priced(reservation)))
            }
            Err(refusal) => (None, arrived(named_model, Purchase::Impossible(refusal))),
        };
        match (self.admit(arrival).await?, priced) {
            (Clearance::Replay(frame), _) => replay(frame),
            (Clearance::Send(reserved), Some(priced)) => {
                watched.note_reserved(reserved.index());
                let (outlet, response) = Outlet::new(&client.connection);
                // A task of its own, so that the call is drained and booked even if the client leaves. It is
                // boxed, since a task's future is copied several times as it starts.
                tokio::spawn(Box::pin(self.relay.clone().buy(
                    priced,
                    reserved,
                    outlet,
                    watched.clone(),
                )));
                response.await
            }
            (Clearance::Withhold(patience), _) => {
                tokio::time::sleep(patience).await;
                Err(self.refuse(client.caller, Refusal::NeverAnswered).await.into())
            }
            // The desk reserves only a priced call, and asks for a list only when one is awaited.
            (Clearance::Send(_) | Clearance::FetchPriceList, _) => Err(Refusal::Stopping.into()),
        }
    }

    /// The list that must be fetched before the call can be priced.
    fn missing_price_list(&self, call: &ModelCall) -> Option<ListSource> {
        let CallRoute { to, rule, model_in_path, .. } = &call.route;
        let uri = to.uri.as_ref().filter(|_| !self.router.is_offline)?;
        self.intake.missing_list(uri, *rule, model_in_path.as_ref(), &call.request)
    }

    pub async fn fetch_prices(&self, call: &ModelCall) {
        while let Some(list) = self.missing_price_list(call) {
            self.fetch_list(list, &call.head.headers).await;
        }
    }

    /// `headers` are those of the request that needs it.
    pub async fn fetch_list(&self, list: ListSource, headers: &HeaderMap) {
        let key = headers.get(http::header::AUTHORIZATION);
        if let Some(warning) = Box::pin(self.price_lists.supply(list, key, self.sender())).await {
            (self.desk)(GatewayMessage::StalePrices(warning));
        }
    }

    /// The way to the base URL of a request about a batch. `None` offline.
    pub fn link_for(&self, route: &BatchRoute, head: &Parts) -> Option<ProviderLink> {
        let uri = route.to.uri.as_ref().filter(|_| !self.router.is_offline)?;
        Some(ProviderLink::new(
            &self.relay,
            uri,
            route.request.base_length,
            &head.headers,
            &head.extensions,
        ))
    }

    /// The call as it would be sent, and what the ledger must hold before that.
    pub fn price(
        &self,
        call: ModelCall,
        reply_key: Option<Digest>,
    ) -> OrRefusal<(PricedCall, Reservation)> {
        if self.router.is_offline {
            return Err(Refusal::NotKept);
        }
        self.intake.price(call, reply_key)
    }

    /// Returns once the desk has decided, which for a call that is to be sent may mean waiting for money.
    pub async fn admit(&self, call: ArrivedCall) -> OrRefusal<Clearance> {
        ask(&self.desk, |responder| GatewayMessage::Admit(call, responder)).await
    }

    /// Returns once traffic that is no model call may go to the host.
    pub async fn ask_to_forward(&self, caller: Caller, host: Option<ReachedHost>) -> OrRefusal<()> {
        ask(&self.desk, |responder| GatewayMessage::Forward(caller, host, responder)).await
    }

    /// Passes on the result of a step, and has the desk count it if it is a refusal of attestor's.
    pub async fn counting_refusal<T>(
        &self,
        client: &Client,
        step: Result<T, NoReply>,
    ) -> Result<T, NoReply> {
        match step {
            Err(NoReply::Refused(refusal)) if refusal.is_attestors() => {
                Err(self.refuse(client.caller, refusal).await.into())
            }
            step => step,
        }
    }

    /// Has the desk count a refusal against its caller. Returns what to tell the client, for which the desk
    /// may have a stronger reason of its own.
    pub async fn refuse(&self, caller: Caller, refusal: Refusal) -> Refusal {
        let question = |responder| GatewayMessage::Refuse(caller, refusal.clone(), responder);
        ask(&self.desk, question).await.err().unwrap_or(refusal)
    }
}
