//! The keeper's rules for calls: which may be sent now, which must wait, and which never.

use std::time::Instant;

use super::codes;
use super::keeper::Keeper;
use super::message::{Admission, Admitted, Answer, ReservedCall, Wanted};
use super::protocol::Usability;
use super::refusal::HttpRefusal;
use crate::base::{Digest, Money, Time};
use crate::format::{ErrorClass, SlotId};
use crate::record::{CallFailure, Settlement};
use crate::report::Stop;

/// A call that has not been reserved yet.
pub struct Waiting {
    slot: SlotId,
    call: Wanted,
    answer: Answer<Admission>,
}

enum Turn {
    Now,
    Later,
    Never(HttpRefusal),
}

impl Keeper<'_> {
    /// The slot of a live attempt that has not failed.
    fn caller(&self, token: &str) -> Result<SlotId, HttpRefusal> {
        let slot = *self.tokens.get(token).ok_or_else(HttpRefusal::no_attempt)?;
        self.verdict_so_far(slot).map(|()| slot)
    }

    fn verdict_so_far(&self, slot: SlotId) -> Result<(), HttpRefusal> {
        match &self.attempts.get(&slot).ok_or_else(HttpRefusal::no_attempt)?.doomed {
            Some((_, reason)) => {
                Err(HttpRefusal::conflict(format!("the slot has failed: {reason}")))
            }
            None => Ok(()),
        }
    }

    fn doom(&mut self, slot: SlotId, class: ErrorClass, reason: String) -> HttpRefusal {
        if let Some(attempt) = self.attempts.get_mut(&slot) {
            attempt.doomed.get_or_insert((class, reason.clone()));
        }
        HttpRefusal::conflict(reason)
    }

    fn set_back(&mut self, slot: SlotId, class: ErrorClass, what: String) {
        self.attempts.entry(slot).and_modify(|attempt| attempt.setback = Some((class, what)));
    }

    /// A worker may swallow the refusal of a request that is wrong in itself, so it is shown here.
    fn wrong_request(&mut self, slot: SlotId, refusal: HttpRefusal) -> HttpRefusal {
        self.warn(codes::CALL_REFUSED.says(&refusal.message));
        self.set_back(slot, ErrorClass::Value, format!("a refused request ({})", refusal.code));
        refusal
    }

    pub fn ask_to_admit(
        &mut self,
        token: &str,
        call: Result<Wanted, HttpRefusal>,
        answer: Answer<Admission>,
    ) {
        let judged = self.caller(token).and_then(|slot| {
            let call = call.map_err(|refusal| self.wrong_request(slot, refusal))?;
            let attempt = self.attempts.get_mut(&slot).ok_or_else(HttpRefusal::no_attempt)?;
            if attempt.cut_short && attempt.preparation.is_under_way() {
                return Err(HttpRefusal::stopping());
            }
            let preparation = &mut attempt.preparation;
            let banked = match call.bank_key {
                Some(key) => preparation.request(key),
                None => preparation.answer().map(|()| None),
            };
            Ok((slot, call, banked.map_err(|reason| self.doom(slot, ErrorClass::Value, reason))?))
        });
        match judged {
            Ok((slot, call, None)) => self.waiting.push_back(Waiting { slot, call, answer }),
            Ok((.., Some(banked))) => drop(answer.send(Ok(Admission::Replay(banked.into())))),
            Err(refusal) => drop(answer.send(Err(refusal))),
        }
    }

    pub fn admit_waiting(&mut self) {
        for waiting in std::mem::take(&mut self.waiting) {
            // Nobody would read the reply.
            if waiting.answer.is_closed() || !self.tokens.values().any(|live| *live == waiting.slot)
            {
                continue;
            }
            let admission = match self.turn(waiting.slot, &waiting.call) {
                Turn::Later => {
                    self.waiting.push_back(waiting);
                    continue;
                }
                Turn::Now => self.reserve(waiting.slot, waiting.call),
                Turn::Never(refusal) => {
                    self.attempts
                        .entry(waiting.slot)
                        .and_modify(|attempt| attempt.refused_calls += 1);
                    Err(refusal)
                }
            };
            // If the worker has just left, the ticket is dropped unsent, and settles at zero.
            drop(waiting.answer.send(admission));
        }
    }

    fn turn(&mut self, slot: SlotId, call: &Wanted) -> Turn {
        let (account, amount) = (&self.segment.account, &call.reservation.amount);
        let Some(attempt) = self.attempts.get(&slot) else {
            return Turn::Never(HttpRefusal::no_attempt());
        };
        if let Err(refusal) = self.verdict_so_far(slot) {
            return Turn::Never(refusal);
        }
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
        if account.overrun.is_some() {
            return self.cut_short(
                slot,
                ErrorClass::BudgetExceeded,
                HttpRefusal::no_money("a call cost more than its reservation, so no more are sent"),
            );
        }
        // A bank is a sequence, so a preparation's calls go one at a time.
        if call.bank_key.is_some() && attempt.in_flight > 0 {
            return Turn::Later;
        }
        if call.bank_key.is_some() && !attempt.preparation.has_room() {
            return Turn::Never(self.doom(
                slot,
                ErrorClass::Value,
                "a preparation has at most 128 calls, all before /finish".into(),
            ));
        }
        if let Some(limit) = &self.segment.journal.plan.limits.slot_cost_usd {
            let exposure: Money = self
                .segment
                .billable_calls(slot)
                .map(|it| it.cost.as_ref().unwrap_or(&it.reservation))
                .sum();
            if &exposure + amount > *limit {
                let message = format!(
                    "a call that may cost ${amount} does not fit the slot's limit of ${limit}"
                );
                if attempt.in_flight > 0 {
                    return Turn::Later;
                }
                self.set_back(slot, ErrorClass::BudgetExceeded, message.clone());
                return Turn::Never(HttpRefusal::no_money(message));
            }
        }
        if account.has_room_for(amount) {
            Turn::Now
        } else if self.attempts.values().any(|attempt| attempt.in_flight > 0) {
            Turn::Later
        } else {
            self.stop_starting(Stop::Allowance);
            self.cut_short(
                slot,
                ErrorClass::BudgetExceeded,
                HttpRefusal::no_money(format!(
                    "the allowance cannot cover a call that may cost ${amount}"
                )),
            )
        }
    }

    fn cut_short(&mut self, slot: SlotId, class: ErrorClass, refusal: HttpRefusal) -> Turn {
        self.attempts.entry(slot).and_modify(|attempt| attempt.cut_short = true);
        self.set_back(slot, class, format!("being told that {}", refusal.message));
        Turn::Never(refusal)
    }

    fn reserve(&mut self, slot: SlotId, call: Wanted) -> Result<Admission, HttpRefusal> {
        let index = self
            .guarded(|keeper| keeper.segment.reserve(slot, call.reservation))
            .ok_or_else(HttpRefusal::stopping)?;
        let attempt = self.attempts.get_mut(&slot).ok_or_else(HttpRefusal::no_attempt)?;
        attempt.in_flight += 1;
        let admitted = Admitted { slot, index, bank_key: call.bank_key };
        Ok(Admission::Send(ReservedCall::new(
            admitted,
            self.launcher.keeper.clone(),
            attempt.abandon.subscribe(),
        )))
    }

    pub fn settle(
        &mut self,
        call: Admitted,
        settlement: Settlement,
        usability: Option<Usability>,
        answer: Option<Answer<()>>,
    ) {
        let Admitted { slot, index, bank_key } = call;
        if let Settlement::Unbilled(trouble) | Settlement::Uncertain(trouble) = &settlement {
            let class = if trouble.http_status.is_some() {
                ErrorClass::Other
            } else {
                ErrorClass::Connection
            };
            self.set_back(slot, class, describe(trouble));
        }
        let settled = self.guarded(|keeper| keeper.segment.settle(slot, index, settlement.clone()));
        if let Some(attempt) = self.attempts.get_mut(&slot) {
            attempt.in_flight -= 1;
            attempt.idle_since = Instant::now();
        }
        if self.segment.account.overrun.is_some() {
            self.stop_starting(Stop::Overrun);
        }
        let result = settled.ok_or_else(HttpRefusal::stopping);
        let result = result.and_then(|()| {
            bank_key.map_or(Ok(()), |key| self.bank(slot, key, settlement, usability))
        });
        answer.into_iter().for_each(|answer| drop(answer.send(result.clone())));
    }

    /// `usability` is there if the provider's reply was whole.
    fn bank(
        &mut self,
        slot: SlotId,
        key: Digest,
        settlement: Settlement,
        usability: Option<Usability>,
    ) -> Result<(), HttpRefusal> {
        let preparation =
            &mut self.attempts.get_mut(&slot).ok_or_else(HttpRefusal::no_attempt)?.preparation;
        let banked = match (settlement, usability) {
            (Settlement::Answered(usage, _), Some(usability)) => {
                preparation.answered(key, usage, usability)
            }
            (Settlement::Unbilled(_), _) => {
                preparation.turned_away(key);
                return Ok(());
            }
            (_, Some(Usability::Unusable(reason))) => Err(reason),
            // The worker gets the provider's error, but a recording with a gap is never finished.
            _ => {
                self.doom(
                    slot,
                    ErrorClass::Connection,
                    "a call in its preparation has an unknown outcome".into(),
                );
                return Ok(());
            }
        };
        let call = banked.map_err(|reason| self.doom(slot, ErrorClass::ModelProtocol, reason))?;
        call.map_or(Some(()), |call| self.guarded(|keeper| keeper.segment.record(slot, call)))
            .ok_or_else(HttpRefusal::stopping)
    }

    pub fn finish_preparation(
        &mut self,
        token: &str,
        state: Result<Digest, HttpRefusal>,
    ) -> Result<(), HttpRefusal> {
        let slot = self.caller(token)?;
        let state = state.map_err(|refusal| self.wrong_request(slot, refusal))?;
        let attempt = self.attempts.get_mut(&slot).ok_or_else(HttpRefusal::no_attempt)?;
        // The worker has gone on without a call that a stop refused it, which is no fault of the slot's.
        if attempt.cut_short || self.storage_failure.is_some() {
            return Err(HttpRefusal::stopping());
        }
        let finished = match attempt.in_flight {
            0 => attempt.preparation.finish(state),
            _ => Err("/finish came while a call was in flight".into()),
        };
        if finished.map_err(|reason| self.doom(slot, ErrorClass::Value, reason))? {
            self.guarded(|keeper| keeper.segment.finish_bank(slot, state))
                .ok_or_else(HttpRefusal::stopping)?;
        }
        Ok(())
    }
}

fn describe(trouble: &CallFailure) -> String {
    let class = trouble.facts.error_class.map_or(String::new(), |class| class.to_string());
    match trouble.http_status {
        Some(status) if status >= 300 => format!("the provider answered HTTP {status}"),
        _ => format!("a call failed with {class}"),
    }
}
