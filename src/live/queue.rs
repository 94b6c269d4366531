//! The calls that wait for room in the allowance, and those that *starved* there.
//!
//! A call starves if its client gives up while it waits, and no later try of it is let through. A harness may
//! drop such a sample and still exit 0, so attestor must count it.
//!
//! Starving is worked out from the desk's rounds, since only the order of things matters for it.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::base::{Digest, Money};
use crate::gateway::{Caller, Clearance, Responder};
use crate::rules::Reservation;

/// A call that has not been reserved yet.
pub struct WaitingCall {
    pub caller: Caller,
    pub reservation: Reservation,
    pub responder: Responder<Clearance>,
    /// What it has in common with another try of the same request.
    pub identity: Digest,
    /// The round in which the call arrived. A later round means that it had to wait.
    pub arrived_in: u64,
    pub arrived_at: Instant,
}

/// What the waiting has come to so far.
#[derive(Default)]
pub struct Waits {
    /// How many calls could not be sent as they came.
    pub calls: usize,
    pub longest: Duration,
    /// For how long some call or other was waiting. Many short waits add up for a sample that makes many calls.
    pub in_all: Duration,
    /// The most that one of them reserves.
    pub reservation: Money,
    /// The most calls that were in flight while others waited.
    pub at_once: usize,
    /// The most that the calls in flight and those that waited would have reserved together.
    pub wanted: Money,
}

#[derive(Default)]
pub struct CallQueue {
    /// Each caller's are in the order of their arrival.
    pub waiting: Vec<WaitingCall>,
    /// For each request, the rounds in which tries of it were given up.
    given_up: HashMap<(Caller, Digest), Vec<u64>>,
    pub waits: Waits,
    timed_at: Option<Instant>,
}

impl CallQueue {
    /// Takes out the calls that nobody waits for any more.
    pub fn drop_given_up(&mut self, round: u64, has_caller_left: impl Fn(Caller) -> bool) {
        let is_given_up = |call: &mut WaitingCall| {
            call.responder.has_client_left() || has_caller_left(call.caller)
        };
        let dropped: Vec<_> = self.waiting.extract_if(.., is_given_up).collect();
        for call in dropped {
            // One that leaves within the round of its arrival was never made to wait.
            if call.arrived_in < round {
                self.note_given_up(call.caller, call.identity, call.arrived_in, round);
            }
        }
    }

    fn note_given_up(&mut self, caller: Caller, identity: Digest, arrived_in: u64, left_in: u64) {
        // If it was a retry itself, it takes the place of the try before it.
        self.note_try(caller, identity, arrived_in);
        self.given_up.entry((caller, identity)).or_default().push(left_in);
    }

    /// A request may be the retry of one that was given up before it arrived, but of only one. An equal one that
    /// was already waiting beside the starved one is another sample, and no retry.
    pub fn note_try(&mut self, caller: Caller, identity: Digest, arrived_in: u64) {
        if let Some(given_up) = self.given_up.get_mut(&(caller, identity))
            && given_up.first().is_some_and(|left_in| *left_in <= arrived_in)
        {
            given_up.remove(0);
        }
    }

    /// Call it before each pass over the queue, so that the wait of a call which then leaves it is counted.
    pub fn note_time(&mut self, round: u64, now: Instant) {
        let waited = self.waiting.iter().filter(|call| call.arrived_in < round);
        if let Some(since) = waited.map(|call| call.arrived_at).min() {
            self.waits.longest = self.waits.longest.max(now - since);
            self.waits.in_all += now - self.timed_at.unwrap_or(since).max(since);
            self.timed_at = Some(now);
        }
    }

    /// Call it after a pass that left calls waiting. So many are in flight, and have reserved so much.
    pub fn note_shortage(&mut self, round: u64, in_flight: usize, pending: &Money) {
        let (waits, amounts) =
            (&mut self.waits, self.waiting.iter().map(|call| &call.reservation.amount));
        waits.calls += self.waiting.iter().filter(|call| call.arrived_in == round).count();
        waits.at_once = waits.at_once.max(in_flight);
        waits.reservation = amounts.clone().cloned().fold(waits.reservation.clone(), Ord::max);
        waits.wanted = waits.wanted.clone().max(pending + &amounts.sum());
    }

    /// Forgets the caller, and returns how many of its requests starved.
    pub fn take_starved(&mut self, caller: Caller) -> usize {
        let own = self.given_up.extract_if(|(whose, _), _| *whose == caller);
        own.map(|(_, tries)| tries.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_later_try_stands_for_one_starved_sample() {
        let (caller, request) = (Caller::Command, Digest::default());
        let mut queue = CallQueue::default();
        for _ in 0..5 {
            queue.note_given_up(caller, request, 1, 2);
        }
        // Two are tried again and given up again, and one of those gets through at last.
        for _ in 0..2 {
            queue.note_given_up(caller, request, 3, 4);
        }
        queue.note_try(caller, request, 5);
        queue.note_try(caller, request, 1);
        assert_eq!(queue.take_starved(caller), 4);
    }
}
