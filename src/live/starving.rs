//! Notices the calls that *starved*: their client gave up while they waited for room in the allowance, and
//! no later try was let through. A harness may drop such a sample and still exit 0. It is pure.

use foldhash::HashMap;

use crate::base::{Digest, Money};
use crate::gateway::Caller;

#[derive(Default)]
pub struct Starving {
    /// Each request's identity, with the batch in which a try of it was last given up.
    given_up: HashMap<(Caller, Digest), u64>,
    /// The most by which the allowance fell short of all the calls that waited at one time.
    pub shortage: Money,
}

impl Starving {
    pub fn gave_up(&mut self, caller: Caller, identity: Digest, batch: u64) {
        self.given_up.insert((caller, identity), batch);
    }

    /// A request that came in this batch was let through. An equal one that was already waiting beside the
    /// starved one is another sample, and no retry.
    pub fn let_through(&mut self, caller: Caller, identity: Digest, batch: u64) {
        if self.given_up.get(&(caller, identity)).is_some_and(|given_up| *given_up <= batch) {
            self.given_up.remove(&(caller, identity));
        }
    }

    /// Forgets the caller, and returns how many of its requests starved.
    pub fn take(&mut self, caller: Caller) -> usize {
        self.given_up.extract_if(|(whose, _), _| *whose == caller).count()
    }
}
