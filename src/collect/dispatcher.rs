//! Decides what becomes of each call: it is replayed from a bank, sent now, made to wait, or refused.
//!
//! A call first meets its attempt's preparation, which may replay it, and then the replies that
//! the slot has kept. Otherwise it joins a queue.
//! After every message the queue is gone through in order, and each call that the meter has room
//! for is reserved. The dispatcher knows attempts, banks and money, but no processes.

use crate::gateway::{ArrivedCall, KeptFrame, Lookup, Shelf};
use std::time::Instant;

use foldhash::HashMap;

use super::attempt::{Cause, RunningAttempt, Standing};
use super::codes;
use crate::base::{Digest, Time, text_of};
use crate::format::{ErrorClass, SlotId};
use crate::gateway::{
    Admitted, Answer, CallRequest, Clearance, GatewayMessage, HttpRefusal, Mailbox, ReservedCall,
    Usability,
};
use crate::record::{CallEnding, LiveSegment, Room, Settlement};
use crate::report::Stop;

/// A call that has not been reserved yet.
struct Waiting {
    slot: SlotId,
    call: CallRequest,
    answer: Answer<Clearance>,
}

pub struct Dispatcher {
    pub segment: LiveSegment,
    pub attempts: HashMap<SlotId, RunningAttempt>,
    /// The secret in each running worker's URL.
    pub tokens: HashMap<String, SlotId>,
    /// The replies that earlier attempts paid for, if replies are kept.
    shelf: Option<Shelf>,
    waiting: Vec<Waiting>,
    mailbox: Mailbox,
    calls_at_once: usize,
    /// Why no further slot is to be started.
    pub stop: Option<Stop>,
    /// The first write that failed. After it nothing more is sent, and nothing is sealed.
    pub storage_failure: Option<anyhow::Error>,
}

impl Dispatcher {
    pub fn new(
        segment: LiveSegment,
        shelf: Option<Shelf>,
        mailbox: Mailbox,
        calls_at_once: usize,
    ) -> Self {
        let (attempts, tokens, waiting) = Default::default();
        Self {
            segment,
            attempts,
            tokens,
            shelf,
            waiting,
            mailbox,
            calls_at_once,
            stop: None,
            storage_failure: None,
        }
    }

    pub fn stop_starting(&mut self, reason: Stop) {
        self.stop = self.stop.max(Some(reason));
    }

    /// Runs a step that writes. If it fails, the run stops, and the first failure is the one kept.
    pub fn write<T>(
        &mut self,
        step: impl FnOnce(&mut LiveSegment) -> anyhow::Result<T>,
    ) -> Result<T, HttpRefusal> {
        step(&mut self.segment).map_err(|error| {
            self.storage_failure.get_or_insert(error);
            HttpRefusal::stopping()
        })
    }

    pub fn is_past_deadline(&self, now: Time) -> bool {
        self.segment.journal.plan.expires_at.is_some_and(|expires_at| now > expires_at)
    }

    pub fn has_in_flight(&self, slot: SlotId) -> bool {
        self.segment.meter.has_in_flight(Some(self.segment.key(slot)))
    }

    fn attempt(&mut self, slot: SlotId) -> Result<&mut RunningAttempt, HttpRefusal> {
        self.attempts.get_mut(&slot).ok_or_else(HttpRefusal::no_attempt)
    }

    /// The slot of the live attempt that has this token, and what it asks for.
    pub fn caller<T>(
        &mut self,
        token: &str,
        request: Result<T, HttpRefusal>,
    ) -> Result<(SlotId, T), HttpRefusal> {
        let slot = *self.tokens.get(token).ok_or_else(HttpRefusal::no_attempt)?;
        let attempt = self.attempt(slot)?;
        attempt.refuse_if_failing()?;
        if let Err(refusal) = &request {
            attempt.note_wrong_request(refusal);
            // A worker may swallow the refusal of a request that is wrong in itself, so it is shown.
            (self.mailbox)(GatewayMessage::Warn(codes::CALL_REFUSED.says(&refusal.message)));
        }
        Ok((slot, request?))
    }

    pub fn receive(&mut self, token: &str, call: ArrivedCall, answer: Answer<Clearance>) {
        if let Some(kept) = self.kept_reply(token, &call.reply_keys).transpose() {
            return drop(answer.send(kept.map(Clearance::Kept)));
        }
        let judged = self.caller(token, call.request).and_then(|(slot, call)| {
            let attempt = self.attempt(slot)?;
            if attempt.standing == Standing::CutShort && attempt.preparation.is_under_way() {
                return Err(HttpRefusal::stopping());
            }
            let banked = match call.bank_key {
                Some(key) => attempt.preparation.request(key),
                None => attempt.preparation.answer().map(|()| None),
            };
            Ok((
                slot,
                call,
                banked.map_err(|reason| attempt.mark_failing(ErrorClass::Value, reason))?,
            ))
        });
        match judged {
            Ok((slot, call, None)) => self.waiting.push(Waiting { slot, call, answer }),
            Ok((.., Some(banked))) => drop(answer.send(Ok(Clearance::Banked(banked.into())))),
            Err(refusal) => drop(answer.send(Err(refusal))),
        }
    }

    /// The reply to this answer call that an earlier attempt of the slot paid for, if there is one.
    fn kept_reply(
        &mut self,
        token: &str,
        keys: &[Digest],
    ) -> Result<Option<KeptFrame>, HttpRefusal> {
        let (slot, ()) = self.caller(token, Ok(()))?;
        let Some(shelf) = &mut self.shelf else { return Ok(None) };
        let Lookup::Found(reply) = shelf.take(keys, Some(self.segment.key(slot))) else {
            return Ok(None);
        };
        let frame = shelf.read(&reply);
        let attempt = self.attempt(slot)?;
        let frame = frame.map_err(|error| format!("{error:#}"));
        let served = attempt
            .preparation
            .answer()
            .and(frame)
            .map_err(|reason| attempt.mark_failing(ErrorClass::Value, reason))?;
        attempt.replayed_answers += 1;
        Ok(Some(served))
    }

    pub fn admit_waiting(&mut self) {
        // A slot that has paid comes first, since its money is wasted unless it finishes.
        let mut queue = std::mem::take(&mut self.waiting);
        queue.sort_by_key(|waiting| {
            !self.segment.meter.has_paid(Some(self.segment.key(waiting.slot)))
        });
        // With the gateway full of waiting calls, a slot that has paid could never come for its room.
        self.segment.meter.keeps_room = queue.len() < self.calls_at_once;
        let running: foldhash::HashSet<_> = self.tokens.values().copied().collect();
        for waiting in queue {
            let slot = waiting.slot;
            // Nobody would read the reply.
            if waiting.answer.is_closed() || !running.contains(&slot) {
                continue;
            }
            match self.may_send(slot, &waiting.call) {
                Ok(false) => self.waiting.push(waiting),
                // If the worker has just left, the reserved call is dropped, and settles at zero.
                Ok(true) => drop(waiting.answer.send(self.reserve(slot, waiting.call))),
                Err(refusal) => {
                    self.attempts.entry(slot).and_modify(|attempt| attempt.refused_calls += 1);
                    drop(waiting.answer.send(Err(refusal)));
                }
            }
        }
    }

    /// False if the call must wait.
    fn may_send(&mut self, slot: SlotId, call: &CallRequest) -> Result<bool, HttpRefusal> {
        self.attempt(slot)?.refuse_if_failing()?;
        // An attempt that has paid for part of its answer may finish it: stopping it would waste that.
        let interrupted =
            self.stop == Some(Stop::Interrupted) && !self.segment.has_sent_an_answer(slot);
        if interrupted || self.storage_failure.is_some() {
            return self.cut_short(slot, ErrorClass::Cancelled, HttpRefusal::stopping());
        }
        if self.is_past_deadline(Time::now()) {
            self.stop_starting(Stop::Deadline);
            return self.cut_short(slot, ErrorClass::Timeout, HttpRefusal::stopping());
        }
        let (amount, is_banked) = (&call.reservation.amount, call.bank_key.is_some());
        let bank_is_full = is_banked && !self.attempt(slot)?.preparation.has_room();
        match self.segment.meter.room_for(Some(self.segment.key(slot)), amount) {
            Room::Overrun => {
                self.cut_short(slot, ErrorClass::BudgetExceeded, HttpRefusal::overrun())
            }
            // A bank is a sequence, so a preparation's calls go one at a time.
            _ if is_banked && self.has_in_flight(slot) => Ok(false),
            _ if bank_is_full => {
                let reason = "a preparation has at most 128 calls, all before /finish";
                Err(self.attempt(slot)?.mark_failing(ErrorClass::Value, reason.into()))
            }
            Room::Now => Ok(true),
            Room::Later => Ok(false),
            Room::OverSlotLimit(limit) => {
                let message = format!(
                    "a call that may cost ${amount} does not fit the slot's limit of ${limit}"
                );
                self.attempt(slot)?.note_problem(ErrorClass::BudgetExceeded, message.clone());
                Err(HttpRefusal::no_money(message))
            }
            Room::OverAllowance => {
                self.stop_starting(Stop::Allowance);
                self.cut_short(
                    slot,
                    ErrorClass::BudgetExceeded,
                    HttpRefusal::over_allowance(amount),
                )
            }
        }
    }

    fn cut_short(
        &mut self,
        slot: SlotId,
        class: ErrorClass,
        refusal: HttpRefusal,
    ) -> Result<bool, HttpRefusal> {
        let attempt = self.attempt(slot)?;
        attempt.cut_short();
        attempt.note_problem(class, format!("being told that {}", refusal.message));
        Err(refusal)
    }

    fn reserve(&mut self, slot: SlotId, call: CallRequest) -> Result<Clearance, HttpRefusal> {
        let abandoned = self.attempt(slot)?.abandon.subscribe();
        let index = self.write(|segment| segment.reserve(slot, call.reservation))?;
        let admitted = Admitted { index, bank_key: call.bank_key };
        Ok(Clearance::Send(ReservedCall::new(admitted, self.mailbox.clone(), abandoned)))
    }

    /// `usability` is there if the provider's reply was whole. `Err` is what the worker gets in
    /// place of the reply.
    pub fn settle(
        &mut self,
        call: Admitted,
        settlement: Settlement,
        usability: Option<Usability>,
    ) -> Result<(), HttpRefusal> {
        let Admitted { index, bank_key } = call;
        let key = self.segment.meter.account().call(index).and_then(|call| call.slot);
        let slot = key
            .and_then(|key| self.segment.journal.plan.id(key))
            .ok_or_else(HttpRefusal::no_attempt)?;
        let written = self.write(|segment| segment.settle(slot, index, settlement.clone()));
        if self.segment.meter.account().overrun.is_some() {
            self.stop_starting(Stop::Overrun);
        }
        let attempt = self.attempt(slot)?;
        attempt.idle_since = Instant::now();
        if let Settlement::Unbilled(failure) | Settlement::Uncertain(failure) = &settlement {
            attempt.last_problem = Some(cause_of(failure));
        }
        written?;
        let Some(key) = bank_key else { return Ok(()) };
        let banked = match (settlement, usability) {
            (Settlement::Answered(usage, _), Some(usability)) => {
                attempt.preparation.answered(key, usage, usability)
            }
            (Settlement::Unbilled(_), _) => {
                attempt.preparation.turned_away(key);
                Ok(None)
            }
            (_, Some(Usability::Unusable(reason))) => Err(reason),
            // The worker gets the provider's error, but a recording with a gap is never finished.
            _ => {
                attempt.mark_failing(
                    ErrorClass::Connection,
                    "a call in its preparation has an unknown outcome".into(),
                );
                Ok(None)
            }
        };
        let banked =
            banked.map_err(|reason| attempt.mark_failing(ErrorClass::ModelProtocol, reason))?;
        banked.map_or(Ok(()), |call| self.write(|segment| segment.record(slot, call)))
    }

    pub fn finish_preparation(
        &mut self,
        token: &str,
        state: Result<Digest, HttpRefusal>,
    ) -> Result<(), HttpRefusal> {
        let (slot, state) = self.caller(token, state)?;
        let (in_flight, cannot_write) = (self.has_in_flight(slot), self.storage_failure.is_some());
        let attempt = self.attempt(slot)?;
        // The worker has gone on without a call that a stop refused it, which is no fault of the slot's.
        if attempt.standing == Standing::CutShort || cannot_write {
            return Err(HttpRefusal::stopping());
        }
        let has_recorded = if in_flight {
            Err("/finish came while a call was in flight".into())
        } else {
            attempt.preparation.finish(state)
        };
        if has_recorded.map_err(|reason| attempt.mark_failing(ErrorClass::Value, reason))? {
            self.write(|segment| segment.finish_bank(slot, state))?;
        }
        Ok(())
    }
}

fn cause_of(failure: &CallEnding) -> Cause {
    let class =
        if failure.http_status.is_some() { ErrorClass::Other } else { ErrorClass::Connection };
    let reason = match failure.http_status {
        Some(status) if status >= 300 => format!("the provider answered HTTP {status}"),
        _ => format!("a call failed with {}", failure.facts.error_class.map_or("", text_of)),
    };
    Cause { class, reason }
}
