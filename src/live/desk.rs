//! Decides what becomes of each call: it gets a kept reply, is sent, waits for money, or is refused.
//! It knows nothing of processes.
//!
//! Messages are taken in rounds. Each is acted on in memory, and a response that depends on a write is deferred. Then
//! [`Desk::reserve_waiting`] reserves the calls that fit, and [`Desk::commit`] puts the whole round on disk and
//! sends those responses. While it waits for the disk the next round gathers, so the more calls there are, the
//! more share a sync.
//!
//! `run` and `collect` each look at a message before they hand it to the desk, and at what the desk returns.
//! They own the segment, and lend it to the desk. An offline run has none.

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::codes;
use super::meter::{Meter, Room};
use super::queue::{CallQueue, WaitingCall};
use super::share::{RunShare, Stake};
use super::shelf::{Lookup, Shelf, ShelvedReply};
use crate::base::{Digest, Finding, Money, Time};
use crate::format::{CallId, ReachedHost};
use crate::gateway::{
    ArrivedCall, Caller, Clearance, DrainCancel, EndedCall, KeptFrame, Mailbox, Purchase,
    ReservedCall, Responder,
};
use crate::record::LiveSegment;
use crate::rules::Account;
use crate::wire::{OrRefusal, Refusal};

/// Further causes of refusal are only counted.
const CAUSES_MAX: usize = 10;
/// How often the desk looks whether the files that it writes are still the store's.
const STORE_CHECK_GAP: Duration = Duration::from_millis(500);

/// What the desk did with a call that arrived.
pub enum Reception {
    /// It gets a kept reply, at the next commit.
    Replayed {
        /// The one that the reply was kept under.
        key: Digest,
        /// No run had got that reply before.
        was_undelivered: bool,
    },
    /// It waits to be reserved.
    Queued {
        /// The shelf had replies to an equal request, and has served them all.
        is_repeat: bool,
    },
    Refused(Refusal),
    /// Nothing is decided: its client has left or is to leave, or the gateway will ask again once it has the prices.
    Undecided,
}

/// A response that must wait for the next commit.
enum DeferredResponse {
    Clearance(Clearance, Responder<Clearance>),
    Written(OrRefusal<()>, Responder<()>),
    /// It is told whether the round is on disk.
    Other(Box<dyn FnOnce(OrRefusal<()>)>),
}

/// A process that may call, or whose calls are still in flight.
#[derive(Default)]
struct KnownCaller {
    has_left: bool,
    drain: DrainCancel,
}

/// Counts what the ledger does not.
#[derive(Default)]
pub struct CallTally {
    /// Of any kind, to a host that is watched.
    pub requests: usize,
    pub replayed: usize,
    /// What the replayed calls cost when they were bought.
    pub saved: Money,
    pub refused: usize,
    /// The first refusal of each cause, and how many calls it stands for.
    pub causes: Vec<(Refusal, usize)>,
}

impl CallTally {
    fn count_refusal(&mut self, refusal: &Refusal) {
        if !refusal.is_attestors() {
            return;
        }
        self.refused += 1;
        let known = self.causes.iter_mut().find(|(known, _)| known.has_same_cause(refusal));
        if let Some((_, calls)) = known {
            *calls += 1;
        } else if self.causes.len() < CAUSES_MAX {
            self.causes.push((refusal.clone(), 1));
        }
    }
}

pub struct Desk {
    pub shelf: Shelf,
    pub meter: Meter,
    /// Only a store that has a budget has one.
    pub share: Option<RunShare>,
    pub queue: CallQueue,
    pub tally: CallTally,
    /// Warnings that have not been shown yet.
    pub warnings: Vec<Finding>,
    /// The first read or write of the store that failed. After it no call is let in, and nothing is sealed.
    pub failure: Option<anyhow::Error>,
    /// Each reserved call gets a copy, through which it is booked.
    pub mailbox: Mailbox,
    callers: HashMap<Caller, KnownCaller>,
    /// How many rounds have been committed, and so the number of this one.
    round: u64,
    deferred: Vec<DeferredResponse>,
    store_checked_at: Instant,
    /// This round's replies that no client has got. Once on disk they go on the shelf, since a client that timed out
    /// may ask again.
    undelivered_in_round: Vec<ShelvedReply>,
    /// This round's replies to background calls, with the ids by which their clients may then ask for them.
    named_in_round: Vec<(Vec<String>, ShelvedReply)>,
}

impl Desk {
    pub fn new(shelf: Shelf, meter: Meter, mailbox: Mailbox) -> Self {
        Self {
            shelf,
            meter,
            share: None,
            queue: CallQueue::default(),
            tally: CallTally::default(),
            warnings: Vec::new(),
            failure: None,
            mailbox,
            callers: HashMap::default(),
            round: 0,
            deferred: Vec::new(),
            store_checked_at: Instant::now(),
            undelivered_in_round: Vec::new(),
            named_in_round: Vec::new(),
        }
    }

    /// The caller's process is about to start.
    pub fn welcome(&mut self, caller: Caller) {
        self.callers.insert(caller, KnownCaller::default());
    }

    /// The caller's process has ended. Its calls in flight are still drained and booked.
    pub fn dismiss(&mut self, caller: Caller) {
        if let Some(known) = self.callers.get_mut(&caller) {
            known.has_left = true;
        }
    }

    /// Stops draining the caller's calls in flight. They are booked as uncertain.
    pub fn abandon(&self, caller: Caller) {
        if let Some(known) = self.callers.get(&caller) {
            known.drain.cancel();
        }
    }

    /// Call it once the caller has no call in flight. Returns how many of its calls starved.
    pub fn forget(&mut self, caller: Caller) -> usize {
        self.callers.remove(&caller);
        self.meter.forget(caller);
        self.queue.take_starved(caller)
    }

    /// Whether the caller's process is still running.
    pub fn is_here(&self, caller: Caller) -> bool {
        self.callers.get(&caller).is_some_and(|known| !known.has_left)
    }

    /// Notes the failure of a step that reads or writes the store.
    pub fn note_failure<T>(&mut self, step: Result<T>) -> OrRefusal<T> {
        step.map_err(|error| {
            self.failure.get_or_insert(error);
            Refusal::Stopping
        })
    }

    /// What any request must get past.
    pub fn may_call(&self, caller: Caller) -> OrRefusal<()> {
        if !self.is_here(caller) {
            return Err(Refusal::UnknownCaller);
        }
        if self.failure.is_some() {
            return Err(Refusal::Stopping);
        }
        Ok(())
    }

    /// As [`Self::may_call`], and counts the request. A process that has ended makes none.
    pub fn let_in(&mut self, caller: Caller) -> OrRefusal<()> {
        let allowed = self.may_call(caller);
        if self.is_here(caller) {
            self.tally.requests += 1;
            if let Err(refusal) = &allowed {
                self.tally.count_refusal(refusal);
            }
        }
        allowed
    }

    /// Sends a response once this round is on disk.
    pub fn respond_after_commit<T: 'static>(
        &mut self,
        answer: OrRefusal<T>,
        responder: Responder<T>,
    ) {
        let respond = move |on_disk: OrRefusal<()>| responder.send(on_disk.and(answer));
        self.deferred.push(DeferredResponse::Other(Box::new(respond)));
    }

    /// What stops the caller's work that goes on after it has left.
    pub fn drain_of(&mut self, caller: Caller) -> &DrainCancel {
        &self.callers.entry(caller).or_default().drain
    }

    /// Counts a refusal and sends it.
    pub fn turn_away<T>(&mut self, refusal: Refusal, responder: Responder<T>) {
        self.tally.count_refusal(&refusal);
        responder.send(Err(refusal));
    }

    /// The gateway has refused a request by itself.
    pub fn note_refusal(&mut self, caller: Caller, refusal: Refusal, responder: Responder<()>) {
        match self.let_in(caller) {
            Ok(()) => self.turn_away(refusal, responder),
            Err(own_reason) => responder.send(Err(own_reason)),
        }
    }

    pub fn note_stale_prices(&mut self, why: String) {
        self.warnings.push(codes::PRICES_STALE.says(why));
    }

    /// Puts on record a host that traffic which is no model call is about to reach.
    pub fn allow_forwarding(
        &mut self,
        segment: Option<&mut LiveSegment>,
        caller: Caller,
        host: Option<ReachedHost>,
        responder: Responder<()>,
    ) {
        // Nothing about the caller's calls stops its traffic to a host that is not watched.
        let is_watched = host.is_none_or(|host| host.is_watched());
        let allowed = if is_watched { self.let_in(caller) } else { Ok(()) };
        if let (Ok(()), Some(segment), Some(host)) = (&allowed, segment, host) {
            segment.ledger.reach(host);
        }
        self.deferred.push(DeferredResponse::Written(allowed, responder));
    }

    /// Serves a call from the shelf, or else queues it to be bought.
    pub fn receive(
        &mut self,
        segment: Option<&mut LiveSegment>,
        call: ArrivedCall,
        responder: Responder<Clearance>,
    ) -> Reception {
        // Nobody would read the reply, and a kept one is served only once.
        if responder.has_client_left() {
            return Reception::Undecided;
        }
        if let Err(refusal) = self.let_in(call.caller) {
            responder.send(Err(refusal.clone()));
            return Reception::Refused(refusal);
        }
        let slot = call.caller.slot().zip(segment.as_ref()).map(|(slot, it)| it.key(slot));
        let lookup = self.shelf.take(&call.reply_keys, slot);
        let refusal = match (lookup, call.purchase) {
            (Lookup::Found(reply), _) => match self.read_kept(call.caller, &reply) {
                Ok(frame) => {
                    self.queue.note_try(call.caller, call.reply_keys[0], self.round);
                    return self.replay(segment, call.host, &reply, frame, responder);
                }
                Err(refusal) => refusal,
            },
            (Lookup::GivenUp(patience), _) => {
                responder.send(Ok(Clearance::Withhold(patience)));
                return Reception::Undecided;
            }
            (Lookup::Ambiguous, _) => Refusal::Ambiguous,
            (lookup, Purchase::Priced(reservation)) => {
                self.queue.waiting.push(WaitingCall {
                    caller: call.caller,
                    identity: call.reply_keys.first().copied().unwrap_or(reservation.request),
                    reservation,
                    responder,
                    arrived_in: self.round,
                    arrived_at: Instant::now(),
                });
                return Reception::Queued { is_repeat: matches!(lookup, Lookup::UsedUp) };
            }
            (_, Purchase::AwaitsPriceList) => {
                responder.send(Ok(Clearance::FetchPriceList));
                return Reception::Undecided;
            }
            (_, Purchase::Impossible(refusal)) => refusal,
        };
        self.turn_away(refusal.clone(), responder);
        Reception::Refused(refusal)
    }

    /// Serves the reply to a background call, if it is kept. Returns it if this run had not been given it yet.
    pub fn fetch_by_id(
        &mut self,
        segment: Option<&mut LiveSegment>,
        id: &str,
        responder: Responder<Option<KeptFrame>>,
    ) -> Option<ShelvedReply> {
        let wanted = !responder.has_client_left() && self.may_call(Caller::Command).is_ok();
        let Some((reply, is_first)) = wanted.then(|| self.shelf.take_by_id(id)).flatten() else {
            responder.send(Ok(None));
            return None;
        };
        let is_replay =
            segment.as_ref().is_none_or(|segment| segment.number != reply.origin.segment);
        self.tally.requests += 1;
        if is_first && is_replay {
            self.tally.replayed += 1;
            self.tally.saved += &reply.cost;
        }
        if let Some(segment) = segment.filter(|_| is_first) {
            segment.ledger.hand_over(reply.origin, true);
        }
        let frame = self
            .read_kept(Caller::Command, &reply)
            .map(|frame| Some(KeptFrame { is_replay, ..frame }));
        self.respond_after_commit(frame, responder);
        is_first.then_some(reply)
    }

    fn read_kept(&mut self, caller: Caller, reply: &ShelvedReply) -> OrRefusal<KeptFrame> {
        match (self.shelf.read(reply), caller) {
            // A slot's kept replies are its own, so the other slots can go on.
            (Err(error), Caller::Slot(_)) => Err(Refusal::SlotFailed(format!("{error:#}"))),
            (frame, _) => self.note_failure(frame),
        }
    }

    fn replay(
        &mut self,
        segment: Option<&mut LiveSegment>,
        host: Option<ReachedHost>,
        reply: &ShelvedReply,
        frame: KeptFrame,
        responder: Responder<Clearance>,
    ) -> Reception {
        self.tally.replayed += 1;
        self.tally.saved += &reply.cost;
        if let Some(segment) = segment {
            segment.ledger.hand_over(reply.origin, reply.is_undelivered);
            // That shows that the host sells model calls, even if this run buys none.
            if let Some(host) = host {
                segment.ledger.reach(host);
            }
        }
        self.deferred.push(DeferredResponse::Clearance(Clearance::Replay(frame), responder));
        Reception::Replayed { key: reply.key(), was_undelivered: reply.is_undelivered }
    }

    /// Enters the outcome of a reserved call in the ledger.
    pub fn book(
        &mut self,
        segment: &mut LiveSegment,
        ended: EndedCall,
        responder: Option<Responder<()>>,
    ) {
        let result = self.enter_booking(segment, ended);
        if let Some(responder) = responder {
            self.deferred.push(DeferredResponse::Written(result, responder));
        }
    }

    fn enter_booking(&mut self, segment: &mut LiveSegment, ended: EndedCall) -> OrRefusal<()> {
        let call = segment.ledger.account().call(ended.index).ok_or(Refusal::Stopping)?;
        let cost = ended.booking.cost();
        self.meter.note_ended(ended.caller, &call.reservation, cost.as_ref());
        self.warnings.extend(codes::of_call(&call.names.model, &ended));

        let ending = ended.booking.ending();
        if let Some((reply, _)) =
            ending.reply.as_ref().filter(|(it, _)| !it.delivered && !it.is_rejection())
        {
            let origin = CallId { segment: segment.number, call: ended.index };
            let offset = segment.ledger.reply_bytes();
            let shelved = ShelvedReply::undelivered(
                origin,
                call.slot,
                (*reply).into(),
                offset,
                cost.unwrap_or_default(),
            );
            if reply.background {
                self.named_in_round.push((ending.other_ids.clone(), shelved.clone()));
            }
            // A client that has the id may still come for it, so an equal request is another sample.
            if self.shelf.offers_undelivered
                && self.is_here(ended.caller)
                && ended.awaited.is_none()
            {
                self.undelivered_in_round.push(shelved);
            }
        }
        self.note_failure(segment.book(ended.caller.slot(), ended.index, ended.booking))
    }

    /// Reserves the waiting calls that now fit, and refuses those that never will. Returns the refusals.
    /// `is_crowded` says that further calls cannot reach the desk until some have been sent.
    pub fn reserve_waiting(
        &mut self,
        segment: &mut LiveSegment,
        is_crowded: bool,
    ) -> Vec<(Caller, Refusal)> {
        if self.store_checked_at.elapsed() > STORE_CHECK_GAP {
            self.store_checked_at = Instant::now();
            let _ = self.note_failure(segment.ledger.check_in_place());
        }
        // A slot that has paid could then never come for the room that is kept for it.
        self.meter.keeps_room = !is_crowded;
        let callers = &self.callers;
        let has_left = |caller| callers.get(&caller).is_none_or(|known| known.has_left);
        self.queue.note_time(self.round, Instant::now());
        self.queue.drop_given_up(self.round, has_left);

        // A slot that has paid comes first, since its money is wasted unless it finishes.
        let mut calls = std::mem::take(&mut self.queue.waiting);
        calls.sort_by_key(|call| !self.meter.has_paid(call.caller));
        // A caller's later calls wait behind its first, or small ones could keep a large one out for good.
        let mut blocked = HashSet::default();
        let mut refusals = Vec::new();
        for call in calls {
            match self.room_for(segment, &call, blocked.contains(&call.caller)) {
                Room::Now => self.reserve(segment, call),
                Room::Later => {
                    blocked.insert(call.caller);
                    self.queue.waiting.push(call);
                }
                Room::Never(refusal) => {
                    refusals.push((call.caller, refusal.clone()));
                    self.turn_away(refusal, call.responder);
                }
            }
        }

        if let Some(first) = self.queue.waiting.first() {
            let in_flight = self.meter.in_flight(first.caller);
            self.queue.note_shortage(self.round, in_flight, &self.meter.pending());
        }
        refusals
    }

    fn room_for(&mut self, segment: &LiveSegment, call: &WaitingCall, is_blocked: bool) -> Room {
        if let Err(refusal) = self.may_buy(segment) {
            return Room::Never(refusal);
        }
        let (account, amount) = (segment.ledger.account(), &call.reservation.amount);
        match (self.meter.room_for(account, call.caller, amount), &mut self.share) {
            (Room::Now, _) if is_blocked => Room::Later,
            (Room::Now, Some(share)) => share.claim(&stake(&self.meter, account), amount),
            (room, _) => room,
        }
    }

    /// Whether the new lines of a batch, which reserve `amount` together, all fit now.
    pub fn room_for_batch(
        &mut self,
        segment: &LiveSegment,
        lines: usize,
        amount: &Money,
    ) -> OrRefusal<()> {
        self.may_buy(segment)?;
        let account = segment.ledger.account();
        match (self.meter.batch_refusal(account, lines, amount), &mut self.share) {
            (Some(refusal), _) => Err(refusal),
            (None, Some(share)) => share.claim_at_once(&stake(&self.meter, account), amount),
            (None, None) => Ok(()),
        }
    }

    /// What any purchase must get past, beside the meter.
    fn may_buy(&self, segment: &LiveSegment) -> OrRefusal<()> {
        if self.failure.is_some() {
            return Err(Refusal::Stopping);
        }
        if segment.is_past_deadline(Time::now()) {
            return Err(Refusal::PastDeadline);
        }
        Ok(())
    }

    fn reserve(&mut self, segment: &mut LiveSegment, call: WaitingCall) {
        let WaitingCall { caller, reservation, responder, identity, arrived_in, .. } = call;
        let amount = reservation.amount.clone();
        let index = match self.note_failure(segment.reserve(caller.slot(), reservation)) {
            Ok(index) => index,
            Err(refusal) => return self.turn_away(refusal, responder),
        };
        self.meter.note_reserved(caller, &amount);
        self.queue.note_try(caller, identity, arrived_in);
        let reserved =
            ReservedCall::new(caller, index, self.mailbox.clone(), self.drain_of(caller));
        self.deferred.push(DeferredResponse::Clearance(Clearance::Send(reserved), responder));
    }

    /// Puts the round on disk, and only then sends its deferred responses.
    pub fn commit(&mut self, mut segment: Option<&mut LiveSegment>) {
        self.round += 1;
        let on_disk = match &mut segment {
            Some(segment) => self.note_failure(segment.ledger.commit()),
            None => Ok(()),
        };
        for reply in self.undelivered_in_round.drain(..) {
            self.shelf.add(reply);
        }
        for (ids, reply) in self.named_in_round.drain(..) {
            self.shelf.name(ids, &reply);
        }
        for deferred in std::mem::take(&mut self.deferred) {
            // A reserved call that is dropped here, or by a client that has just left, books itself at zero.
            match (deferred, on_disk.clone()) {
                (DeferredResponse::Clearance(clearance, responder), Ok(())) => {
                    responder.send(Ok(clearance));
                }
                (DeferredResponse::Clearance(_, responder), Err(refusal)) => {
                    self.turn_away(refusal, responder);
                }
                (DeferredResponse::Written(result, responder), on_disk) => {
                    responder.send(on_disk.and(result));
                }
                (DeferredResponse::Other(respond), on_disk) => respond(on_disk),
            }
        }
        if let (Some(share), Some(segment), Ok(())) = (&mut self.share, segment, on_disk) {
            let account = segment.ledger.account();
            share.note_commit(account, &stake(&self.meter, account));
        }
    }
}

fn stake(meter: &Meter, account: &Account) -> Stake {
    Stake { exposure: &account.exposure() + &meter.earmarked, pending: meter.pending() }
}
