//! The calls of a preparation, which only the workers of `collect` make.
//!
//! Such a call is bought by the same steps as any other, with `collect`'s own work before and after them.
//! Before, `collect` either answers from the scenario's bank, or gives the call its *turn* to be recorded: a
//! bank is a sequence, so the calls go one at a time. After, it is told what the bank can keep. The worker
//! never gets the provider's reply, but the one that is rebuilt from that, as later slots will.

use std::sync::Arc;

use http::Method;
use http::request::Parts;
use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::Value;

use super::call::{Client, Dispatcher};
use super::intake::{ModelCall, PricedCall};
use super::message::{
    ArrivedCall, Clearance, GatewayMessage, Mailbox, Purchase, ReservedCall, Responder, ask,
};
use super::relay::{Handling, Relay};
use super::response::{self, Handled, Outlet};
use super::routing::Entrance;
use crate::base::{Digest, json};
use crate::format::{BankCall, SlotId, Stage, Tokens, Usage};
use crate::rules::Booking;
use crate::wire::preparation::{PreparationRefusal, Usability, bank_key, rebuilt_body};
use crate::wire::{CallTerms, OrRefusal, Received, Refusal, ReplyText, RequestFacts};

pub enum PreparationMessage {
    /// The worker makes the request that has this key.
    Request(Digest, Responder<TurnDecision>),
    /// The call whose turn it was has ended. The answer comes once the bank has it on disk.
    TurnEnded(Digest, Box<TurnOutcome>, Option<Responder<()>>),
    /// The worker has ended its preparation, in the state that has this digest.
    Finish(Digest, Responder<()>),
}

pub enum TurnDecision {
    Banked(Box<BankCall<Value>>),
    Record(RecordingTurn),
}

pub enum TurnOutcome {
    /// The desk refused it, or its worker stopped waiting for it.
    NeverSent,
    /// The provider turned it away at no cost.
    Unbilled,
    Answered(Usage, Usability),
    /// A reply came that shows no cost, and that a bank cannot keep, for this reason.
    Unusable(String),
    /// It may have been billed, and gave no reply.
    Unknown,
}

/// The right to buy the preparation's next call. However the call's task ends, the turn is given back once.
pub struct RecordingTurn {
    slot: SlotId,
    key: Digest,
    desk: Mailbox,
    has_ended: bool,
}

impl RecordingTurn {
    pub fn new(slot: SlotId, key: Digest, desk: Mailbox) -> Self {
        Self { slot, key, desk, has_ended: false }
    }

    /// `Err` if the slot has failed.
    pub async fn end(mut self, outcome: TurnOutcome) -> OrRefusal<()> {
        self.has_ended = true;
        ask(&self.desk, |responder| self.message(outcome, Some(responder))).await
    }

    fn message(&self, outcome: TurnOutcome, responder: Option<Responder<()>>) -> GatewayMessage {
        let ended = PreparationMessage::TurnEnded(self.key, outcome.into(), responder);
        GatewayMessage::Preparation(self.slot, ended)
    }
}

impl Drop for RecordingTurn {
    /// A call that was sent always reaches `end`, unless the run itself is ending.
    fn drop(&mut self) {
        if !self.has_ended {
            (self.desk)(self.message(TurnOutcome::NeverSent, None));
        }
    }
}

pub fn is_finish(entrance: &Entrance, head: &Parts) -> bool {
    let is_its_path =
        matches!(entrance, Entrance::BaseUrl(Stage::Formation, path) if path == "/finish");
    is_its_path && head.method == Method::POST
}

pub async fn finish(dispatcher: &Dispatcher, client: &Client, body: Incoming) -> Handled {
    #[derive(Deserialize)]
    struct FinishBody {
        state_sha256: String,
    }
    let slot = client.caller.slot().ok_or(Refusal::UnknownCaller)?;
    let body = dispatcher.rations.read_body(body).await?;
    let decoded = json::decode::<FinishBody>(&body.bytes).ok();
    let Some(state) = decoded.and_then(|body| body.state_sha256.parse().ok()) else {
        let refusal = Refusal::Preparation(PreparationRefusal::NoState);
        return Err(dispatcher.refuse(client.caller, refusal).await.into());
    };
    let question =
        |responder| GatewayMessage::Preparation(slot, PreparationMessage::Finish(state, responder));
    ask(&dispatcher.desk, question).await?;
    Ok(response::own(false, "{}"))
}

pub async fn call(dispatcher: &Dispatcher, client: &Client, call: ModelCall) -> Handled {
    let caller = client.caller;
    let slot = caller.slot().ok_or(Refusal::UnknownCaller)?;
    dispatcher.fetch_prices(&call).await;
    let key = match bank_key(&call.request) {
        Ok(key) => key,
        Err(refusal) => {
            return Err(dispatcher.refuse(caller, Refusal::Preparation(refusal)).await.into());
        }
    };
    let (priced, reservation) = match dispatcher.price(call, None) {
        Ok(priced) => priced,
        Err(refusal) => return Err(dispatcher.refuse(caller, refusal).await.into()),
    };

    let question =
        |responder| GatewayMessage::Preparation(slot, PreparationMessage::Request(key, responder));
    let turn = match ask(&dispatcher.desk, question).await? {
        TurnDecision::Banked(banked) => {
            let replayed = || format!("a call to {} got its bank's reply", reservation.model);
            dispatcher.log.note(priced.outgoing.uri(), replayed);
            return from_bank(&priced.terms.facts, &banked);
        }
        TurnDecision::Record(turn) => turn,
    };

    let arrived = ArrivedCall {
        caller,
        host: reservation.host,
        stage: Stage::Formation,
        model: reservation.model,
        reply_keys: Vec::new(),
        purchase: Purchase::Priced(reservation),
        is_retry: false,
        is_inspects: false,
    };
    // A priced call with no reply keys is either reserved or refused.
    let Clearance::Send(reserved) = dispatcher.admit(arrived).await? else {
        return Err(Refusal::Stopping.into());
    };
    let (outlet, response) = Outlet::new(&client.connection);
    tokio::spawn(Box::pin(record(dispatcher.relay.clone(), priced, reserved, turn, outlet)));
    response.await
}

/// Buys the call, has the bank keep it, and only then answers the worker.
async fn record(
    relay: Arc<Relay>,
    call: PricedCall,
    mut reserved: ReservedCall,
    turn: RecordingTurn,
    mut outlet: Outlet,
) {
    let PricedCall { outgoing, terms, descriptors: _descriptors, .. } = call;
    let uri = outgoing.uri().clone();
    let exchange = relay
        .exchange(outgoing, &terms.facts, Handling::Withhold, &mut reserved, &mut outlet)
        .await;
    let booking = terms.booking(&exchange.received);
    relay.log_purchase(&uri, &terms, &booking);
    let usability = usability(&terms, &exchange.received, outlet.has_client_left());
    let in_its_place = substitute(&terms, &exchange.received, &booking, usability.as_ref());
    let outcome = match (&booking, usability) {
        (Booking::Answered(usage, _), Some(it)) => TurnOutcome::Answered(usage.clone(), it),
        (Booking::Unbilled(_), _) => TurnOutcome::Unbilled,
        (_, Some(Usability::Unusable(reason))) => TurnOutcome::Unusable(reason),
        _ => TurnOutcome::Unknown,
    };

    let mut recorded = reserved.book(booking, exchange.received.broken.clone()).await;
    if recorded.is_ok() {
        recorded = turn.end(outcome).await;
    }
    match (recorded, in_its_place) {
        (Err(refusal), _) => outlet.answer(Err(refusal.into())),
        (Ok(()), Some(substitute)) => outlet.answer(substitute),
        (Ok(()), None) => exchange.deliver(outlet).await,
    }
}

/// `None` unless a successful reply came whole.
fn usability(terms: &CallTerms, received: &Received, has_worker_left: bool) -> Option<Usability> {
    if !received.is_success() || received.failure().is_some() {
        return None;
    }
    if has_worker_left {
        return Some(Usability::Undelivered);
    }
    let output_limit = terms.facts.demand.output_limit.tokens();
    Some(Usability::of(&received.reading, terms.retries, output_limit))
}

/// What the worker gets in place of the provider's reply. `None` leaves it the provider's, as for an error.
fn substitute(
    terms: &CallTerms,
    received: &Received,
    booking: &Booking,
    usability: Option<&Usability>,
) -> Option<Handled> {
    match (usability, booking) {
        (Some(Usability::Text { text, .. }), Booking::Answered(usage, _)) => {
            Some(Ok(rebuilt(&terms.facts, text, &usage.tokens)))
        }
        (Some(Usability::TokenLimit { .. }), _) => {
            Some(Err(Refusal::Preparation(PreparationRefusal::TokenLimit).into()))
        }
        // A failed generation with a status of success must not look like a reply.
        _ if received.is_success() => {
            Some(Err(Refusal::ProviderFailed(received.failure()?).into()))
        }
        _ => None,
    }
}

fn from_bank(request: &RequestFacts, call: &BankCall<Value>) -> Handled {
    let Some(completion) = &call.completion else {
        return Err(Refusal::Preparation(PreparationRefusal::TokenLimit).into());
    };
    let text: ReplyText = serde_json::from_value(completion.turn.assistant_messages.clone())
        .map_err(|_| Refusal::SlotFailed("the bank holds no reply that can be replayed".into()))?;
    Ok(rebuilt(request, &text, &completion.turn.usage.tokens))
}

fn rebuilt(request: &RequestFacts, text: &ReplyText, tokens: &Tokens) -> response::Response {
    response::own(request.stream, rebuilt_body(request, text, tokens))
}
