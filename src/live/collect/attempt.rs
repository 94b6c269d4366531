//! What is known of a running attempt, and whether that attempt makes a row.

use std::collections::VecDeque;
use std::time::Instant;

use super::preparation::Preparation;
use crate::base::Digest;
use crate::format::ErrorClass;
use crate::gateway::{Responder, TurnDecision};
use crate::live::session::ChildExit;
use crate::record::FinishedBank;
use crate::wire::{OrRefusal, Refusal};

/// Why an attempt fails. The reason holds no content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub class: ErrorClass,
    pub reason: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    Running,
    /// An orderly stop has refused it a call, or killed its worker.
    CutShort,
    /// It fails, whatever its worker does next.
    Failing(Cause),
}

pub struct RunningAttempt {
    pub standing: Standing,
    pub preparation: Preparation,
    /// The keys of the preparation's requests that wait for their turn to be recorded, oldest first.
    waiting_for_turn: VecDeque<(Digest, Responder<TurnDecision>)>,
    /// One of the preparation's calls has its turn.
    pub is_recording_a_call: bool,
    /// When one of its calls was last booked, or its worker ended.
    pub idle_since: Instant,
    /// Its answer calls that got a kept reply.
    pub replayed_answers: u32,
    /// The first of its calls that attestor refused, or that starved. Whatever the worker made of that, its
    /// output is no result.
    first_refusal: Option<Cause>,
    /// The last thing that went wrong with a call, which may be why its worker fails.
    pub last_problem: Option<Cause>,
}

impl RunningAttempt {
    /// `bank` is the scenario's finished bank, if it has one.
    pub fn new(bank: Option<FinishedBank>) -> Self {
        Self {
            standing: Standing::Running,
            preparation: Preparation::Untouched(bank),
            waiting_for_turn: VecDeque::new(),
            is_recording_a_call: false,
            idle_since: Instant::now(),
            replayed_answers: 0,
            first_refusal: None,
            last_problem: None,
        }
    }

    /// The first cause stands. Returns what to tell the worker.
    pub fn mark_failing(&mut self, class: ErrorClass, reason: String) -> Refusal {
        if !matches!(self.standing, Standing::Failing(_)) {
            self.standing = Standing::Failing(Cause { class, reason: reason.clone() });
        }
        Refusal::SlotFailed(reason)
    }

    pub fn cut_short(&mut self) {
        if self.standing == Standing::Running {
            self.standing = Standing::CutShort;
        }
    }

    /// `reason` follows the word "after".
    pub fn note_refusal(&mut self, class: ErrorClass, reason: String) {
        let cause = Cause { class, reason };
        self.first_refusal.get_or_insert_with(|| cause.clone());
        self.last_problem = Some(cause);
    }

    /// An orderly stop has refused it a call.
    pub fn note_stopped_call(&mut self, class: ErrorClass, refusal: &Refusal) {
        self.cut_short();
        self.note_refusal(class, format!("being told that {refusal}"));
    }

    pub fn note_wrong_request(&mut self, refusal: &Refusal) {
        self.note_refusal(ErrorClass::Value, format!("a refused request ({})", refusal.code()));
    }

    /// A worker that goes on with a preparation that a stop has cut short is at no fault, so it is only stopped.
    fn refuse_if_preparation_was_cut(&self) -> OrRefusal<()> {
        if self.standing == Standing::CutShort && self.preparation.is_under_way() {
            return Err(Refusal::Stopping);
        }
        Ok(())
    }

    /// The worker makes an answer call, so its preparation must be over.
    pub fn begin_answer(&mut self) -> OrRefusal<()> {
        self.refuse_if_preparation_was_cut()?;
        self.preparation.answer().map_err(|reason| self.mark_failing(ErrorClass::Value, reason))
    }

    /// Answers a preparation's request from the bank, or has it wait for its turn to be recorded.
    pub fn request_preparation(&mut self, key: Digest, responder: Responder<TurnDecision>) {
        if let Err(refusal) = self.refuse_if_preparation_was_cut() {
            return responder.send(Err(refusal));
        }
        match self.preparation.request(key) {
            Ok(Some(banked)) => responder.send(Ok(TurnDecision::Banked(banked.into()))),
            Ok(None) => self.waiting_for_turn.push_back((key, responder)),
            Err(reason) => responder.send(Err(self.mark_failing(ErrorClass::Value, reason))),
        }
    }

    /// The request whose turn has come, if any.
    pub fn next_to_record(&mut self) -> Option<(Digest, Responder<TurnDecision>)> {
        if self.is_recording_a_call {
            return None;
        }
        self.waiting_for_turn.retain(|(_, responder)| !responder.has_client_left());
        self.waiting_for_turn.pop_front()
    }

    pub fn begin_recording_a_call(&mut self) -> OrRefusal<()> {
        self.refuse_if_failing()?;
        if !self.preparation.has_room() {
            let reason = "a preparation has at most 128 calls, all before /finish";
            return Err(self.mark_failing(ErrorClass::Value, reason.into()));
        }
        self.is_recording_a_call = true;
        Ok(())
    }

    /// Its worker gave up on so many calls while they waited for room. That is a refusal too.
    pub fn note_starved(&mut self, calls: usize) {
        if calls > 0 {
            self.note_refusal(
                ErrorClass::BudgetExceeded,
                "giving up on a call that waited for room in the allowance".into(),
            );
        }
    }

    pub fn refuse_if_failing(&self) -> OrRefusal<()> {
        let Standing::Failing(cause) = &self.standing else { return Ok(()) };
        Err(Refusal::SlotFailed(format!("the slot has failed: {}", cause.reason)))
    }

    /// Why it makes no row, now that its worker has ended like this.
    pub fn failure(&self, exit: &ChildExit) -> Option<Cause> {
        let ending = match (&self.standing, exit) {
            (Standing::Failing(cause), _) => return Some(cause.clone()),
            (_, Err(reason)) => format!("its worker {reason}"),
            (_, Ok(status)) if !status.success() => format!("its worker ended with {status}"),
            _ if self.preparation.is_under_way() => {
                "its worker ended without finishing its preparation".to_owned()
            }
            _ => {
                let Cause { class, reason } = self.first_refusal.as_ref()?;
                let reason =
                    format!("its worker went on after {reason}, so its output is no result");
                return Some(Cause { class: *class, reason });
            }
        };
        Some(match &self.last_problem {
            Some(Cause { class, reason }) => {
                Cause { class: *class, reason: format!("{ending}, after {reason}") }
            }
            None => Cause { class: ErrorClass::Runtime, reason: ending },
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::ExitStatus;

    use super::*;

    #[test]
    fn a_failing_attempt_fails_for_its_first_cause_whatever_follows() {
        let mut attempt = RunningAttempt::new(None);
        attempt.mark_failing(ErrorClass::Timeout, "first".into());
        attempt.mark_failing(ErrorClass::Value, "second".into());
        attempt.cut_short();
        let cause = Cause { class: ErrorClass::Timeout, reason: "first".into() };
        assert_eq!(attempt.failure(&Ok(ExitStatus::default())), Some(cause));
    }

    #[test]
    fn a_problem_explains_a_failure_and_causes_none() {
        let mut attempt = RunningAttempt::new(None);
        attempt.last_problem =
            Some(Cause { class: ErrorClass::Connection, reason: "a lost call".into() });
        assert_eq!(attempt.failure(&Ok(ExitStatus::default())), None);
        let cause = attempt.failure(&Ok(ExitStatus::from_raw(1 << 8))).unwrap();
        assert_eq!(cause.class, ErrorClass::Connection);
        assert!(cause.reason.ends_with("after a lost call"));
    }
}
