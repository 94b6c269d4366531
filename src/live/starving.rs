//! Notices the calls that *starved*: their client gave up while they waited for room in the allowance, and
//! no later try was let through. A harness may drop such a sample and still exit 0. It is pure.

use foldhash::HashMap;

use crate::base::{Digest, Money};
use crate::gateway::Caller;

#[derive(Default)]
pub struct Starving {
    /// By each request's identity, the batches in which tries of it were given up.
    given_up: HashMap<(Caller, Digest), Vec<u64>>,
    /// The most by which the allowance fell short of all the calls that waited at one time.
    pub shortage: Money,
}

impl Starving {
    /// A try that came in one batch was given up in another.
    pub fn gave_up(&mut self, caller: Caller, identity: Digest, [came, left]: [u64; 2]) {
        self.let_through(caller, identity, came);
        self.given_up.entry((caller, identity)).or_default().push(left);
    }

    /// A request that came in this batch may be the retry of one that was given up, but of only one. An equal
    /// one that was already waiting beside the starved one is another sample, and no retry.
    pub fn let_through(&mut self, caller: Caller, identity: Digest, came: u64) {
        if let Some(given_up) = self.given_up.get_mut(&(caller, identity))
            && given_up.first().is_some_and(|left| *left <= came)
        {
            given_up.remove(0);
        }
    }

    /// Forgets the caller, and returns how many of its requests starved.
    pub fn take(&mut self, caller: Caller) -> usize {
        self.given_up.extract_if(|(whose, _), _| *whose == caller).map(|(_, it)| it.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_later_try_stands_for_one_starved_sample() {
        let (mut starving, request) = (Starving::default(), Digest::default());
        (0..5).for_each(|_| starving.gave_up(None, request, [1, 2]));
        // Two are tried again and given up again, and one of those gets through at last.
        (0..2).for_each(|_| starving.gave_up(None, request, [3, 4]));
        starving.let_through(None, request, 5);
        starving.let_through(None, request, 1);
        assert_eq!(starving.take(None), 4);
    }
}
