//! What is known of a running attempt, and whether that attempt makes a row.

use std::time::Instant;

use super::preparation::Preparation;
use crate::format::ErrorClass;
use crate::live::session::ChildExit;
use crate::record::FinishedBank;
use crate::wire::{HttpRefusal, OrRefusal};

const REFUSALS_KEPT: usize = 5;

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
    /// When one of its calls was last settled, or its worker ended.
    pub idle_since: Instant,
    /// Its answer calls that got a kept reply.
    pub replayed_answers: u32,
    /// The calls that the gateway has refused it.
    pub refused_calls: u32,
    /// Why, for the first few that were wrong in themselves.
    pub refusals: Vec<String>,
    /// The last thing that went wrong with a call, which may be why its worker fails.
    pub last_problem: Option<Cause>,
}

impl RunningAttempt {
    /// `bank` is the scenario's finished bank, if it has one.
    pub fn new(bank: Option<FinishedBank>) -> Self {
        Self {
            standing: Standing::Running,
            preparation: Preparation::Untouched(bank),
            idle_since: Instant::now(),

            replayed_answers: 0,
            refused_calls: 0,
            refusals: Vec::new(),
            last_problem: None,
        }
    }

    /// The first cause stands. Returns what to tell the worker.
    pub fn mark_failing(&mut self, class: ErrorClass, reason: String) -> HttpRefusal {
        if !matches!(self.standing, Standing::Failing(_)) {
            self.standing = Standing::Failing(Cause { class, reason: reason.clone() });
        }
        HttpRefusal::conflict(reason)
    }

    pub fn cut_short(&mut self) {
        if self.standing == Standing::Running {
            self.standing = Standing::CutShort;
        }
    }

    pub fn note_problem(&mut self, class: ErrorClass, reason: String) {
        self.last_problem = Some(Cause { class, reason });
    }

    pub fn note_wrong_request(&mut self, refusal: &HttpRefusal) {
        self.note_problem(ErrorClass::Value, format!("a refused request ({})", refusal.code));
        self.refused_calls += 1;
        if self.refusals.len() < REFUSALS_KEPT && !self.refusals.contains(&refusal.message) {
            self.refusals.push(refusal.message.clone());
        }
    }

    /// Its worker gave up on so many calls while they waited for room. That is a refusal too.
    pub fn note_starved(&mut self, calls: usize) {
        if calls > 0 {
            self.refused_calls += calls as u32;
            self.note_problem(
                ErrorClass::BudgetExceeded,
                "giving up on a call that waited for room in the allowance".into(),
            );
        }
    }

    pub fn refuse_if_failing(&self) -> OrRefusal<()> {
        let Standing::Failing(cause) = &self.standing else { return Ok(()) };
        Err(HttpRefusal::conflict(format!("the slot has failed: {}", cause.reason)))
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
            _ => return None,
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
        attempt.note_problem(ErrorClass::Connection, "a lost call".into());
        assert_eq!(attempt.failure(&Ok(ExitStatus::default())), None);
        let cause = attempt.failure(&Ok(ExitStatus::from_raw(1 << 8))).unwrap();
        assert_eq!(cause.class, ErrorClass::Connection);
        assert!(cause.reason.ends_with("after a lost call"));
    }
}
