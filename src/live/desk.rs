//! Decides what becomes of each call: it gets a kept reply, is sent, waits for money, or is refused.
//! It knows nothing of processes.
//!
//! Messages are taken in batches. Each is acted on in memory, and its answer is held back. Then
//! [`Desk::commit`] puts the whole batch on disk and releases the answers. While it waits for the disk
//! the next batch gathers, so the more calls there are, the more share a sync.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::codes;
use super::meter::{Denial, Meter, Room};
use super::shelf::{Lookup, Shelf, ShelvedReply};
use super::starving::Starving;
use super::tally::CallTally;
use crate::base::{Digest, Finding, Money, Time};
use crate::format::{BankCall, Handover, ReachedHost};
use crate::gateway::{
    Admitted, Answer, ArrivedCall, CallRequest, Caller, Clearance, EndedCall, GatewayMessage,
    KeptFrame, Mailbox, Patience, ReservedCall,
};
use crate::record::LiveSegment;
use crate::rules::Settlement;
use crate::wire::{HttpRefusal, OrRefusal};

/// What `run` and `collect` each add to the desk's rules. An `Err` is what the caller gets.
pub trait DeskUser {
    /// `None` for an offline run.
    fn segment(&mut self) -> Option<&mut LiveSegment>;

    /// Whether the caller may make any request.
    fn let_in(&mut self, _caller: Caller) -> OrRefusal<()> {
        Ok(())
    }

    /// The shelf was searched for a request. Returns a warning, if one is due.
    fn looked_up(&mut self, _: Caller, _: &ArrivedCall, _: &Lookup) -> OrRefusal<Option<Finding>> {
        Ok(None)
    }

    /// A kept reply cannot be read. `None` leaves that to stop the whole run.
    fn reply_unreadable(&mut self, _: Caller, _: &anyhow::Error) -> Option<HttpRefusal> {
        None
    }

    /// A request was wrong in itself. Returns a warning, if one is due.
    fn wrong_request(&mut self, _: Caller, _: &HttpRefusal) -> Option<Finding> {
        None
    }

    /// The banked reply to a call that has no kept one, if there is one.
    fn arrived(&mut self, _: Caller, _: &CallRequest) -> OrRefusal<Option<BankCall<Value>>> {
        Ok(None)
    }

    /// False if the call must wait, whatever room there is.
    fn may_send(&mut self, _: Caller, _: &CallRequest, _in_flight: usize) -> OrRefusal<bool> {
        Ok(true)
    }

    /// What to tell a caller whose call, of this amount, cannot be sent.
    fn denied(&mut self, _: Caller, denial: Denial, amount: &Money) -> HttpRefusal {
        refusal(denial, amount)
    }

    /// Returns what the caller's bank is to keep of the call, if anything.
    fn settled(&mut self, _: EndedCall) -> OrRefusal<Option<BankCall<Value>>> {
        Ok(None)
    }

    /// Says whether a preparation that has ended in this state is to be written as a bank.
    fn prepared(&mut self, _: Caller, _state: Digest, _in_flight: usize) -> OrRefusal<bool> {
        Err(HttpRefusal::no_attempt())
    }
}

pub fn refusal(denial: Denial, amount: &Money) -> HttpRefusal {
    match denial {
        Denial::Overrun => HttpRefusal::overrun(),
        Denial::OverSlotLimit(limit) => HttpRefusal::no_money(format!(
            "a call that may cost ${amount} does not fit the slot's limit of ${limit}"
        )),
        Denial::OverAllowance => HttpRefusal::over_allowance(amount),
        Denial::PastDeadline => HttpRefusal::expired(),
    }
}

/// A call that has not been reserved yet.
struct Waiting {
    caller: Caller,
    call: CallRequest,
    answer: Answer<Clearance>,
    /// The one in which it came.
    batch: u64,
}

/// An answer that must wait for the next commit.
enum HeldAnswer {
    Send(ReservedCall, Answer<Clearance>),
    Serve(KeptFrame, Answer<Clearance>),
    Written(OrRefusal<()>, Answer<()>),
}

#[derive(Default)]
struct Visit {
    has_left: bool,
    patience: Patience,
}

pub struct Desk<U> {
    pub user: U,
    pub shelf: Shelf,
    pub meter: Meter,
    pub tally: CallTally,
    mailbox: Mailbox,
    pub starving: Starving,
    /// How many batches have been committed.
    batch: u64,
    /// The calls in this batch that were answered.
    answered: usize,
    visits: HashMap<Caller, Visit>,
    /// In the order of arrival.
    waiting: Vec<Waiting>,
    held_answers: Vec<HeldAnswer>,
    /// This batch's replies whose clients had left. A client that timed out may ask again.
    undelivered: Vec<ShelvedReply>,
    /// Warnings that have not been shown yet.
    pub warnings: Vec<Finding>,
    /// The first read or write of the store that failed. After it no call is let in, and
    /// nothing is sealed.
    pub failure: Option<anyhow::Error>,
}

impl<U: DeskUser> Desk<U> {
    pub fn new(mut user: U, shelf: Shelf, mailbox: Mailbox) -> Self {
        let slot_limit = user.segment().and_then(|it| it.journal.plan.limits.slot_cost_usd.clone());
        let (tally, visits, waiting, held_answers, undelivered, warnings, failure) =
            Default::default();
        Self {
            user,
            shelf,
            meter: Meter::new(slot_limit),
            tally,
            mailbox,
            starving: Starving::default(),
            batch: 0,
            answered: 0,
            visits,
            waiting,
            held_answers,
            undelivered,
            warnings,
            failure,
        }
    }

    pub fn welcome(&mut self, caller: Caller) {
        self.visits.insert(caller, Visit::default());
    }

    /// The caller's process has ended. Its calls in flight are still settled.
    pub fn dismiss(&mut self, caller: Caller) {
        self.visits.entry(caller).and_modify(|visit| visit.has_left = true);
    }

    /// Stops waiting for the caller's calls in flight.
    pub fn abandon(&self, caller: Caller) {
        self.visits.get(&caller).inspect(|visit| visit.patience.give_up());
    }

    /// Returns how many of its calls starved.
    pub fn forget(&mut self, caller: Caller) -> usize {
        self.visits.remove(&caller);
        self.meter.forget(caller);
        self.starving.take(caller)
    }

    fn is_here(&self, caller: Caller) -> bool {
        self.visits.get(&caller).is_some_and(|visit| !visit.has_left)
    }

    /// Notes the failure of a step that reads or writes the store.
    pub fn note_failure<T>(&mut self, step: Result<T>) -> OrRefusal<T> {
        step.map_err(|error| {
            self.failure.get_or_insert(error);
            HttpRefusal::stopping()
        })
    }

    fn write<T>(&mut self, step: impl FnOnce(&mut LiveSegment) -> Result<T>) -> OrRefusal<T> {
        let written = step(self.user.segment().ok_or_else(HttpRefusal::stopping)?);
        self.note_failure(written)
    }

    pub fn handle(&mut self, message: GatewayMessage) {
        match message {
            // Nobody would read the reply, and a kept one is served only once.
            GatewayMessage::Admit(.., answer) if answer.is_closed() => (),
            GatewayMessage::Admit(caller, call, answer) => match self.let_in(caller) {
                Ok(()) => self.receive(caller, call, answer),
                Err(refusal) => drop(answer.send(Err(refusal))),
            },
            GatewayMessage::Settle(settled, answer) => {
                let result = self.settle(*settled);
                self.held_answers.extend(answer.map(|answer| HeldAnswer::Written(result, answer)));
            }
            GatewayMessage::Finish(caller, state, answer) => {
                drop(answer.send(self.finish_preparation(caller, state)))
            }
            GatewayMessage::Pass(caller, host, answer) => {
                let result = self.pass(caller, host);
                self.held_answers.push(HeldAnswer::Written(result, answer));
            }
            GatewayMessage::StaleList(why) => self.warnings.push(codes::PRICES_STALE.says(why)),
        }
    }

    fn let_in(&mut self, caller: Caller) -> OrRefusal<()> {
        if !self.is_here(caller) {
            return Err(HttpRefusal::no_attempt());
        }
        self.tally.requests += 1;
        match self.failure {
            Some(_) => Err(self.tally.refuse(HttpRefusal::stopping())),
            None => self.user.let_in(caller),
        }
    }

    /// Traffic to a host that is not watched is no call, and nothing about the caller's calls stops it.
    fn pass(&mut self, caller: Caller, host: Option<ReachedHost>) -> OrRefusal<()> {
        if !host.is_some_and(|host| host.is_unseen()) {
            self.let_in(caller)?;
        }
        if let Some((segment, host)) = self.user.segment().zip(host) {
            segment.ledger.reach(host);
        }
        Ok(())
    }

    fn wrong_request(&mut self, caller: Caller, refusal: HttpRefusal) -> HttpRefusal {
        self.warnings.extend(self.user.wrong_request(caller, &refusal));
        refusal
    }

    fn receive(&mut self, caller: Caller, call: ArrivedCall, answer: Answer<Clearance>) {
        let refusal = match (self.kept_reply(caller, &call), call.request) {
            (Ok(Some(frame)), _) => {
                return self.held_answers.push(HeldAnswer::Serve(frame, answer));
            }
            (Ok(None), Ok(call)) => match self.user.arrived(caller, &call) {
                Ok(Some(banked)) => return drop(answer.send(Ok(Clearance::Banked(banked.into())))),
                Ok(None) => {
                    return self.waiting.push(Waiting { caller, call, answer, batch: self.batch });
                }
                Err(refusal) => refusal,
            },
            (Ok(None), Err(refusal)) if refusal == HttpRefusal::needs_price_list() => {
                return drop(answer.send(Err(refusal)));
            }
            (Ok(None), Err(refusal)) => self.wrong_request(caller, refusal),
            (Err(refusal), _) => refusal,
        };
        let _ = answer.send(Err(self.tally.refuse(refusal)));
    }

    fn kept_reply(&mut self, caller: Caller, call: &ArrivedCall) -> OrRefusal<Option<KeptFrame>> {
        let slot = caller.zip(self.user.segment()).map(|(slot, segment)| segment.key(slot));
        let lookup = self.shelf.take(&call.reply_keys, slot);
        let is_answerable = matches!(lookup, Lookup::Found(_)) || call.request.is_ok();
        if is_answerable && !call.reply_keys.is_empty() {
            self.warnings.extend(self.user.looked_up(caller, call, &lookup)?);
        }
        let Lookup::Found(reply) = lookup else { return Ok(None) };
        let frame = self.shelf.read(&reply);
        if let Some(refusal) =
            frame.as_ref().err().and_then(|it| self.user.reply_unreadable(caller, it))
        {
            return Err(refusal);
        }
        let frame = self.note_failure(frame)?;
        self.tally.replay(&reply.cost);
        self.starving.let_through(caller, call.reply_keys[0], self.batch);
        if let Some(segment) = self.user.segment() {
            segment.ledger.hand_over(reply.origin, reply.is_undelivered);
        }
        Ok(Some(frame))
    }

    fn settle(&mut self, settled: EndedCall) -> OrRefusal<()> {
        let (Admitted { caller, index, .. }, settlement) = (settled.call, &settled.settlement);
        let is_offered = self.shelf.offers_undelivered && self.is_here(caller);
        let segment = self.user.segment().ok_or_else(HttpRefusal::stopping)?;
        let call = segment.ledger.account().call(index).ok_or_else(HttpRefusal::stopping)?;
        let cost = settlement.cost();
        self.meter.settled(caller, &call.reservation, cost.as_ref());
        self.warnings.extend(codes::of_call(&call.model, &settled));
        if let Some((reply, _)) = settlement.ending().reply
            && !reply.delivered
            && reply.status.is_none()
            && is_offered
        {
            let (origin, offset) =
                (Handover { segment: segment.number, call: index }, segment.ledger.reply_bytes());
            self.undelivered.push(ShelvedReply::undelivered(
                origin,
                call.slot,
                reply,
                offset,
                cost.unwrap_or_default(),
            ));
        }
        self.answered += usize::from(matches!(settlement, Settlement::Answered(..)));
        self.write(|segment| segment.settle(caller, index, settlement.clone()))?;
        match caller.zip(self.user.settled(settled)?) {
            Some((slot, banked)) => self.write(|segment| segment.record(slot, banked)),
            None => Ok(()),
        }
    }

    fn finish_preparation(&mut self, caller: Caller, state: OrRefusal<Digest>) -> OrRefusal<()> {
        self.let_in(caller)?;
        let state = state.map_err(|refusal| self.wrong_request(caller, refusal))?;
        match (self.user.prepared(caller, state, self.meter.in_flight(caller))?, caller) {
            (true, Some(slot)) => self.write(|segment| segment.finish_bank(slot, state)),
            _ => Ok(()),
        }
    }

    /// Reserves the waiting calls that now fit, puts the batch on disk, and releases its answers.
    /// `is_crowded` says that further calls cannot reach the desk until some have been sent.
    pub fn commit(&mut self, is_crowded: bool) {
        // A slot that has paid could then never come for the room that is kept for it.
        self.meter.keeps_room = !is_crowded;
        self.drop_given_up();
        self.admit_waiting();
        self.note_shortage();
        self.batch += 1;
        let committed = self.user.segment().map(|segment| segment.ledger.commit());
        let on_disk = self.note_failure(committed.transpose()).map(drop);
        let answered = std::mem::take(&mut self.answered);
        self.tally.unrecorded += if on_disk.is_ok() { 0 } else { answered };
        self.undelivered.drain(..).for_each(|reply| self.shelf.add(reply));
        for held in std::mem::take(&mut self.held_answers) {
            // A reserved call that is dropped here, or by a client that has just left, settles at zero.
            let (clearance, answer) = match held {
                HeldAnswer::Send(reserved, answer) => (Clearance::Send(reserved), answer),
                HeldAnswer::Serve(frame, answer) => (Clearance::Kept(frame), answer),
                HeldAnswer::Written(result, answer) => {
                    let _ = answer.send(on_disk.clone().and(result));
                    continue;
                }
            };
            let _ = answer
                .send(on_disk.clone().map(|()| clearance).map_err(|it| self.tally.refuse(it)));
        }
    }

    fn drop_given_up(&mut self) {
        for waiting in std::mem::take(&mut self.waiting) {
            if self.is_here(waiting.caller) && !waiting.answer.is_closed() {
                self.waiting.push(waiting);
            } else if waiting.batch < self.batch {
                self.starving.gave_up(
                    waiting.caller,
                    waiting.call.identity,
                    [waiting.batch, self.batch],
                );
            }
        }
    }

    fn note_shortage(&mut self) {
        if let Some(account) = self.user.segment().map(|segment| segment.ledger.account())
            && let Some(maximum) = account.maximum.as_ref().filter(|_| !self.waiting.is_empty())
        {
            let wanted: Money = self.waiting.iter().map(|it| &it.call.reservation.amount).sum();
            let shortage = &(&account.exposure() + &wanted) - maximum;
            self.starving.shortage = shortage.max(self.starving.shortage.clone());
        }
    }

    fn admit_waiting(&mut self) {
        // A slot that has paid comes first, since its money is wasted unless it finishes.
        let mut queue = std::mem::take(&mut self.waiting);
        queue.sort_by_key(|waiting| !self.meter.has_paid(waiting.caller));
        // A caller's later calls wait behind its first, or small ones could keep a large one out for good.
        let mut blocked = HashSet::default();
        for waiting in queue {
            let caller = waiting.caller;
            match self.reserve(caller, &waiting.call, blocked.contains(&caller)) {
                Ok(Some(reserved)) => {
                    self.starving.let_through(caller, waiting.call.identity, waiting.batch);
                    self.held_answers.push(HeldAnswer::Send(reserved, waiting.answer));
                }
                Ok(None) => {
                    blocked.insert(caller);
                    self.waiting.push(waiting);
                }
                Err(refusal) => drop(waiting.answer.send(Err(self.tally.refuse(refusal)))),
            }
        }
    }

    /// `None` if the call must wait.
    fn reserve(
        &mut self,
        caller: Caller,
        call: &CallRequest,
        is_blocked: bool,
    ) -> OrRefusal<Option<ReservedCall>> {
        if !self.user.may_send(caller, call, self.meter.in_flight(caller))? {
            return Ok(None);
        }
        let amount = &call.reservation.amount;
        let segment = self.user.segment().filter(|_| self.failure.is_none());
        let segment = segment.ok_or_else(HttpRefusal::stopping)?;
        let room = match segment.is_past_deadline(Time::now()) {
            true => Room::Never(Denial::PastDeadline),
            false => self.meter.room_for(segment.ledger.account(), caller, amount),
        };
        match room {
            Room::Now if !is_blocked => (),
            Room::Now | Room::Later => return Ok(None),
            Room::Never(denial) => return Err(self.user.denied(caller, denial, amount)),
        }
        let index = self.write(|segment| segment.reserve(caller, call.reservation.clone()))?;
        self.meter.reserved(caller, amount);
        let admitted = Admitted { caller, index, bank_key: call.bank_key };
        let patience = &self.visits.entry(caller).or_default().patience;
        Ok(Some(ReservedCall::new(admitted, self.mailbox.clone(), patience)))
    }
}
