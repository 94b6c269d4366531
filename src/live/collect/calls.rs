//! What `collect` adds to the desk's rules: each caller is an attempt at a slot, which may fail, and
//! whose preparation is recorded in a bank or replayed from one.

use std::time::Instant;

use foldhash::HashMap;
use serde_json::Value;

use super::attempt::{Cause, RunningAttempt, Standing};
use super::codes;
use crate::base::{Digest, Finding, Money, text_of};
use crate::format::{BankCall, ErrorClass, SlotId};
use crate::gateway::{ArrivedCall, CallRequest, Caller, EndedCall};
use crate::live::desk::{DeskUser, refusal};
use crate::live::meter::Denial;
use crate::live::shelf::Lookup;
use crate::record::LiveSegment;
use crate::report::Stop;
use crate::rules::{CallEnding, Settlement};
use crate::wire::{HttpRefusal, OrRefusal, Usability};

pub struct SlotCalls {
    pub segment: LiveSegment,
    pub attempts: HashMap<SlotId, RunningAttempt>,
    /// Why no further slot is to be started.
    pub stop: Option<Stop>,
}

impl SlotCalls {
    pub fn new(segment: LiveSegment) -> Self {
        Self { segment, attempts: HashMap::default(), stop: None }
    }

    pub fn stop_starting(&mut self, reason: Stop) {
        self.stop = self.stop.max(Some(reason));
    }

    fn attempt(&mut self, caller: Caller) -> OrRefusal<&mut RunningAttempt> {
        caller.and_then(|slot| self.attempts.get_mut(&slot)).ok_or_else(HttpRefusal::no_attempt)
    }

    /// An orderly stop refuses the attempt a call.
    fn cut_short(
        &mut self,
        caller: Caller,
        class: ErrorClass,
        refusal: HttpRefusal,
    ) -> HttpRefusal {
        if let Ok(attempt) = self.attempt(caller) {
            attempt.cut_short();
            attempt.refused_calls += 1;
            attempt.note_problem(class, format!("being told that {}", refusal.message));
        }
        refusal
    }
}

impl DeskUser for SlotCalls {
    fn segment(&mut self) -> Option<&mut LiveSegment> {
        Some(&mut self.segment)
    }

    fn let_in(&mut self, caller: Caller) -> OrRefusal<()> {
        self.attempt(caller)?.refuse_if_failing()
    }

    fn looked_up(
        &mut self,
        caller: Caller,
        _: &ArrivedCall,
        lookup: &Lookup,
    ) -> OrRefusal<Option<Finding>> {
        if let Lookup::Found(_) = lookup {
            let attempt = self.attempt(caller)?;
            attempt
                .preparation
                .answer()
                .map_err(|it| attempt.mark_failing(ErrorClass::Value, it))?;
            attempt.replayed_answers += 1;
        }
        Ok(None)
    }

    fn reply_unreadable(&mut self, caller: Caller, error: &anyhow::Error) -> Option<HttpRefusal> {
        Some(self.attempt(caller).ok()?.mark_failing(ErrorClass::Value, format!("{error:#}")))
    }

    /// A worker may swallow the refusal of a request that is wrong in itself, so it is shown.
    fn wrong_request(&mut self, caller: Caller, refusal: &HttpRefusal) -> Option<Finding> {
        self.attempt(caller).ok()?.note_wrong_request(refusal);
        Some(codes::CALL_REFUSED.says(&refusal.message))
    }

    fn arrived(
        &mut self,
        caller: Caller,
        call: &CallRequest,
    ) -> OrRefusal<Option<BankCall<Value>>> {
        let attempt = self.attempt(caller)?;
        if attempt.standing == Standing::CutShort && attempt.preparation.is_under_way() {
            return Err(HttpRefusal::stopping());
        }
        let banked = match call.bank_key {
            Some(key) => attempt.preparation.request(key),
            None => attempt.preparation.answer().map(|()| None),
        };
        banked.map_err(|reason| attempt.mark_failing(ErrorClass::Value, reason))
    }

    fn may_send(
        &mut self,
        caller: Caller,
        call: &CallRequest,
        in_flight: usize,
    ) -> OrRefusal<bool> {
        self.let_in(caller)?;
        // An attempt that has paid for part of its answer may finish it: stopping it would waste that.
        let has_paid = caller.is_some_and(|slot| self.segment.has_sent_an_answer(slot));
        if self.stop == Some(Stop::Interrupted) && !has_paid {
            return Err(self.cut_short(caller, ErrorClass::Cancelled, HttpRefusal::stopping()));
        }
        let attempt = self.attempt(caller)?;
        match call.bank_key {
            // A bank is a sequence, so a preparation's calls go one at a time.
            Some(_) if in_flight > 0 => Ok(false),
            Some(_) if !attempt.preparation.has_room() => {
                let reason = "a preparation has at most 128 calls, all before /finish";
                Err(attempt.mark_failing(ErrorClass::Value, reason.into()))
            }
            _ => Ok(true),
        }
    }

    fn denied(&mut self, caller: Caller, denial: Denial, amount: &Money) -> HttpRefusal {
        match denial {
            Denial::PastDeadline => {
                self.stop_starting(Stop::Deadline);
                return self.cut_short(caller, ErrorClass::Timeout, HttpRefusal::stopping());
            }
            // Only this slot is affected, and its worker may go on without the call.
            Denial::OverSlotLimit(_) => {
                let refusal = refusal(denial, amount);
                if let Ok(attempt) = self.attempt(caller) {
                    attempt.refused_calls += 1;
                    attempt.note_problem(ErrorClass::BudgetExceeded, refusal.message.clone());
                }
                return refusal;
            }
            Denial::OverAllowance => self.stop_starting(Stop::Allowance),
            Denial::Overrun => (),
        }
        self.cut_short(caller, ErrorClass::BudgetExceeded, refusal(denial, amount))
    }

    fn settled(&mut self, settled: EndedCall) -> OrRefusal<Option<BankCall<Value>>> {
        let EndedCall { call, settlement, usability, .. } = settled;
        if self.segment.ledger.account().overrun.is_some() {
            self.stop_starting(Stop::Overrun);
        }
        let attempt = self.attempt(call.caller)?;
        attempt.idle_since = Instant::now();
        if let Settlement::Unbilled(failure) | Settlement::Uncertain(failure) = &settlement {
            attempt.last_problem = Some(cause_of(failure));
        }
        let Some(key) = call.bank_key else { return Ok(None) };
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
                let reason = "a call in its preparation has an unknown outcome";
                attempt.mark_failing(ErrorClass::Connection, reason.into());
                Ok(None)
            }
        };
        banked.map_err(|reason| attempt.mark_failing(ErrorClass::ModelProtocol, reason))
    }

    fn prepared(&mut self, caller: Caller, state: Digest, in_flight: usize) -> OrRefusal<bool> {
        let attempt = self.attempt(caller)?;
        // The worker has gone on without a call that a stop refused it, which is no fault of the slot's.
        if attempt.standing == Standing::CutShort {
            return Err(HttpRefusal::stopping());
        }
        let has_recorded = match in_flight {
            0 => attempt.preparation.finish(state),
            _ => Err("/finish came while a call was in flight".into()),
        };
        has_recorded.map_err(|reason| attempt.mark_failing(ErrorClass::Value, reason))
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
