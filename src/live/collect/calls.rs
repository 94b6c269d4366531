//! What `collect` does before and after the desk. Each caller is an attempt at a slot, which may fail or be cut
//! short, and whose preparation is recorded in a bank or replayed from one.

use std::time::Instant;

use foldhash::HashMap;

use super::attempt::{Cause, RunningAttempt, Standing};
use super::codes;
use crate::base::{Digest, Time, text_of};
use crate::format::{ErrorClass, SlotId, Stage};
use crate::gateway::{
    ArrivedCall, Caller, Clearance, EndedCall, GatewayMessage, PreparationMessage, Purchase,
    RecordingTurn, Responder, TurnDecision, TurnOutcome,
};
use crate::live::desk::{Desk, Reception};
use crate::record::LiveSegment;
use crate::report::Stop;
use crate::rules::{Booking, CallEnding};
use crate::wire::preparation::Usability;
use crate::wire::{OrRefusal, Refusal};

pub struct SlotCalls {
    pub desk: Desk,
    pub segment: LiveSegment,
    pub attempts: HashMap<SlotId, RunningAttempt>,
    /// Why no further slot is to be started.
    pub stop: Option<Stop>,
}

impl SlotCalls {
    pub fn new(desk: Desk, segment: LiveSegment) -> Self {
        Self { desk, segment, attempts: HashMap::default(), stop: None }
    }

    /// Of several reasons, the gravest stands.
    pub fn stop_starting(&mut self, reason: Stop) {
        self.stop = self.stop.max(Some(reason));
    }

    /// Whether the attempt has a call that is not yet in both its ledger and its bank.
    pub fn has_call_in_flight(&self, slot: SlotId) -> bool {
        self.desk.meter.in_flight(Caller::Slot(slot)) > 0
            || self.attempts.get(&slot).is_some_and(|attempt| attempt.is_recording_a_call)
    }

    pub fn handle(&mut self, message: GatewayMessage) {
        match message {
            GatewayMessage::Admit(call, responder) => self.receive(call, responder),
            GatewayMessage::Book(ended, responder) => self.book(*ended, responder),
            GatewayMessage::Refuse(caller, refusal, responder) => match self.let_in(caller) {
                Ok(_) => {
                    self.note_wrong_request(caller, &refusal);
                    self.desk.note_refusal(caller, refusal, responder);
                }
                Err(own_reason) => responder.send(Err(own_reason)),
            },
            GatewayMessage::Forward(caller, host, responder) => {
                let is_watched = host.is_none_or(|host| host.is_watched());
                match self.let_in(caller) {
                    Err(refusal) if is_watched => responder.send(Err(refusal)),
                    _ => {
                        self.desk.allow_forwarding(Some(&mut self.segment), caller, host, responder)
                    }
                }
            }
            GatewayMessage::StalePrices(why) => self.desk.note_stale_prices(why),
            GatewayMessage::Preparation(slot, message) => self.prepare(slot, message),
            // Only a wrapped command's requests lead to these.
            GatewayMessage::Missed(_)
            | GatewayMessage::KeepFreeReply(..)
            | GatewayMessage::FindFreeReply(..)
            | GatewayMessage::FetchById(..)
            | GatewayMessage::Batch(_) => (),
        }
    }

    /// Ends a round of messages. `is_crowded` is for [`Desk::reserve_waiting`].
    pub fn commit(&mut self, is_crowded: bool) {
        self.give_turns();
        self.screen_waiting();
        for (caller, refusal) in self.desk.reserve_waiting(&mut self.segment, is_crowded) {
            self.note_unsent(caller, &refusal);
        }
        self.desk.commit(Some(&mut self.segment));
    }

    fn attempt(&mut self, caller: Caller) -> OrRefusal<&mut RunningAttempt> {
        caller.slot().and_then(|slot| self.attempts.get_mut(&slot)).ok_or(Refusal::UnknownCaller)
    }

    /// The caller's attempt, if it may make a request.
    fn let_in(&mut self, caller: Caller) -> OrRefusal<&mut RunningAttempt> {
        self.desk.may_call(caller)?;
        let attempt = self.attempt(caller)?;
        attempt.refuse_if_failing()?;
        Ok(attempt)
    }

    /// A worker may swallow the refusal of a request that is wrong in itself, so it is shown.
    fn note_wrong_request(&mut self, caller: Caller, refusal: &Refusal) {
        if let Ok(attempt) = self.attempt(caller) {
            attempt.note_wrong_request(refusal);
            self.desk.warnings.push(codes::CALL_REFUSED.says(refusal.to_string()));
        }
    }

    fn receive(&mut self, call: ArrivedCall, responder: Responder<Clearance>) {
        let caller = call.caller;
        // A preparation's call has been given its turn already. An answer call that cannot be bought is no
        // answer, unless a kept reply turns out to serve it.
        let is_answer = call.stage == Stage::Answer && matches!(call.purchase, Purchase::Priced(_));
        let allowed = self.let_in(caller).and_then(|attempt| {
            if is_answer && !responder.has_client_left() { attempt.begin_answer() } else { Ok(()) }
        });
        if let Err(refusal) = allowed {
            return responder.send(Err(refusal));
        }
        let is_wrong = matches!(&call.purchase, Purchase::Impossible(why) if why.is_attestors());
        let reception = self.desk.receive(Some(&mut self.segment), call, responder);
        let Ok(attempt) = self.attempt(caller) else { return };
        match reception {
            Reception::Replayed { .. } => {
                attempt.replayed_answers += 1;
                // If its preparation is not over, this fails the slot.
                let _ = attempt.begin_answer();
            }
            Reception::Refused(Refusal::SlotFailed(reason)) => {
                attempt.mark_failing(ErrorClass::Value, reason);
            }
            Reception::Refused(refusal) if is_wrong => self.note_wrong_request(caller, &refusal),
            Reception::Refused(_) | Reception::Queued { .. } | Reception::Undecided => (),
        }
    }

    fn book(&mut self, ended: EndedCall, responder: Option<Responder<()>>) {
        if let Ok(attempt) = self.attempt(ended.caller) {
            attempt.idle_since = Instant::now();
            if let Booking::Unbilled(failure) | Booking::Uncertain(failure) = &ended.booking {
                attempt.last_problem = Some(cause_of(failure));
            }
        }
        self.desk.book(&mut self.segment, ended, responder);
        if self.segment.ledger.account().overrun.is_some() {
            self.stop_starting(Stop::Overrun);
        }
    }

    /// Refuses the waiting calls that are not to be sent, whatever room there is.
    fn screen_waiting(&mut self) {
        for call in std::mem::take(&mut self.desk.queue.waiting) {
            match self.may_send(call.caller) {
                Ok(()) => self.desk.queue.waiting.push(call),
                Err(refusal) => self.desk.turn_away(refusal, call.responder),
            }
        }
    }

    fn may_send(&mut self, caller: Caller) -> OrRefusal<()> {
        // The desk drops the calls of a worker that has ended.
        if !self.desk.is_here(caller) {
            return Ok(());
        }
        self.attempt(caller)?.refuse_if_failing()?;
        // An attempt that has paid for part of its answer may finish it: stopping it would waste that.
        let has_paid = caller.slot().is_some_and(|slot| self.segment.has_sent_an_answer(slot));
        let class = if self.stop == Some(Stop::Interrupted) && !has_paid {
            ErrorClass::Cancelled
        } else if self.segment.is_past_deadline(Time::now()) {
            self.stop_starting(Stop::Deadline);
            ErrorClass::Timeout
        } else {
            return Ok(());
        };
        self.attempt(caller)?.note_stopped_call(class, &Refusal::Stopping);
        Err(Refusal::Stopping)
    }

    /// The desk has refused to reserve one of the caller's calls.
    fn note_unsent(&mut self, caller: Caller, refusal: &Refusal) {
        match refusal {
            Refusal::OverAllowance(_) => self.stop_starting(Stop::Allowance),
            Refusal::PastDeadline => self.stop_starting(Stop::Deadline),
            _ => (),
        }
        let Ok(attempt) = self.attempt(caller) else { return };
        match refusal {
            Refusal::OverAllowance(_) | Refusal::Overrun => {
                attempt.note_stopped_call(ErrorClass::BudgetExceeded, refusal);
            }
            Refusal::PastDeadline => attempt.note_stopped_call(ErrorClass::Timeout, refusal),
            // Only this slot is affected, so the others go on.
            Refusal::OverSlotLimit { .. } => {
                attempt
                    .note_refusal(ErrorClass::BudgetExceeded, format!("being told that {refusal}"));
            }
            _ => (),
        }
    }

    fn prepare(&mut self, slot: SlotId, message: PreparationMessage) {
        match message {
            PreparationMessage::Request(_, responder) if responder.has_client_left() => (),
            PreparationMessage::Request(key, responder) => match self.let_in(Caller::Slot(slot)) {
                Ok(attempt) => attempt.request_preparation(key, responder),
                Err(refusal) => responder.send(Err(refusal)),
            },
            PreparationMessage::TurnEnded(key, outcome, responder) => {
                let recorded = self.end_turn(slot, key, *outcome);
                if let Some(responder) = responder {
                    responder.send(recorded);
                }
            }
            PreparationMessage::Finish(state, responder) => {
                responder.send(self.finish_preparation(slot, state));
            }
        }
    }

    /// Lets each attempt that is recording buy its next call, if its last has ended.
    fn give_turns(&mut self) {
        for (&slot, attempt) in &mut self.attempts {
            while let Some((key, responder)) = attempt.next_to_record() {
                let turn = attempt.begin_recording_a_call();
                let turn = turn.map(|()| RecordingTurn::new(slot, key, self.desk.mailbox.clone()));
                responder.send(turn.map(TurnDecision::Record));
            }
        }
    }

    /// Adds what the bank keeps of a call, if anything, to the attempt's pending bank.
    fn end_turn(&mut self, slot: SlotId, key: Digest, outcome: TurnOutcome) -> OrRefusal<()> {
        if let TurnOutcome::Answered(_, Usability::Text { may_be_cut: true, .. }) = outcome {
            let message =
                "a reply in a preparation used its whole output limit, yet is reported as complete";
            self.desk.warnings.push(codes::REPLY_MAY_BE_CUT.says(message));
        }
        let attempt = self.attempt(Caller::Slot(slot))?;
        attempt.is_recording_a_call = false;
        let banked = match outcome {
            TurnOutcome::Answered(usage, usability) => {
                attempt.preparation.answered(key, usage, usability)
            }
            TurnOutcome::NeverSent => Ok(None),
            TurnOutcome::Unbilled => {
                attempt.preparation.turned_away(key);
                Ok(None)
            }
            TurnOutcome::Unusable(reason) => Err(reason),
            // The worker gets the provider's error, but a recording with a gap is never finished.
            TurnOutcome::Unknown => {
                let reason = "a call in its preparation has an unknown outcome";
                attempt.mark_failing(ErrorClass::Connection, reason.into());
                Ok(None)
            }
        };
        match banked.map_err(|reason| attempt.mark_failing(ErrorClass::ModelProtocol, reason))? {
            Some(call) => self.desk.note_failure(self.segment.record(slot, call)),
            None => Ok(()),
        }
    }

    fn finish_preparation(&mut self, slot: SlotId, state: Digest) -> OrRefusal<()> {
        let has_call_in_flight = self.has_call_in_flight(slot);
        let attempt = self.let_in(Caller::Slot(slot))?;
        // The worker has gone on without a call that a stop refused it, which is no fault of the slot's.
        if attempt.standing == Standing::CutShort {
            return Err(Refusal::Stopping);
        }
        let finished = if has_call_in_flight {
            Err("/finish came while a call was in flight".into())
        } else {
            attempt.preparation.finish(state)
        };
        let has_recorded = finished.map_err(|it| attempt.mark_failing(ErrorClass::Value, it))?;
        if has_recorded {
            self.desk.note_failure(self.segment.finish_bank(slot, state))?;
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
