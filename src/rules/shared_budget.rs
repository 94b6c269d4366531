//! How stores share a budget.
//!
//! Each store has a *share*, which it raises before it sends anything, and only while the sum of all shares stays
//! within the budget. A store that is killed leaves its share as it was, so the sum is never below the stores' exposure.

use camino::Utf8Path;

use crate::base::{Digest, Money};
use crate::format::{SharedBudget, StoreShare};

/// What a budget has for one share.
#[derive(Clone, Default)]
pub struct BudgetRoom {
    /// The most that the share may be.
    pub now: Money,
    /// The same, if the stores that are running gave back all that they may.
    pub at_best: Money,
}

impl SharedBudget {
    pub fn entered(&self) -> Money {
        self.shares.iter().map(|share| &share.entered_usd).sum()
    }

    /// It is below zero if the budget was lowered too far, or a call overran.
    pub fn remaining(&self) -> Money {
        &self.allowance_usd - &self.entered()
    }

    /// Makes `own` the share of a store whose run is starting. `calls_of` gives the calls in the store's ledger of
    /// an earlier run.
    ///
    /// It takes the place of an old share only if the store has all that the share stands for. So a new store at an
    /// old path, or an older copy of a store, gets a share of its own.
    pub fn join(
        &mut self,
        own: StoreShare,
        calls_of: impl Fn(Digest) -> Option<usize>,
        is_running: impl Fn(&Utf8Path) -> bool,
    ) {
        // Whatever ran at this path has ended, although the lock there is now held again.
        for share in self.shares.iter_mut().filter(|share| share.path == own.path) {
            share.returnable_usd = Money::ZERO;
        }
        let is_earlier_self = |share: &StoreShare| {
            calls_of(share.run_sha256).is_some_and(|calls| calls >= share.calls)
                && (share.path == own.path || !is_running(&share.path))
        };
        match self.shares.iter().rposition(is_earlier_self) {
            Some(position) => self.shares[position] = own,
            None => self.shares.push(own),
        }
    }

    pub fn share_of(&mut self, run: Digest) -> Option<&mut StoreShare> {
        self.shares.iter_mut().find(|share| share.run_sha256 == run)
    }

    /// A store that was killed gives nothing back, so nobody waits for it.
    pub fn room_for(&self, run: Digest, is_running: impl Fn(&Utf8Path) -> bool) -> BudgetRoom {
        let others = || self.shares.iter().filter(|share| share.run_sha256 != run);
        let now = &self.allowance_usd - &others().map(|share| &share.entered_usd).sum();
        let lenders = others().filter(|it| it.returnable_usd.is_positive() && is_running(&it.path));
        BudgetRoom { at_best: &now + &lenders.map(|share| &share.returnable_usd).sum(), now }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::SharedBudgetVersion;

    fn share(path: &str, run: &str, calls: usize, entered: i64, returnable: i64) -> StoreShare {
        StoreShare {
            path: path.into(),
            run_sha256: Digest::of(run),
            calls,
            entered_usd: Money::new(entered, 0),
            returnable_usd: Money::new(returnable, 0),
        }
    }

    fn budget(shares: Vec<StoreShare>) -> SharedBudget {
        SharedBudget { version: SharedBudgetVersion::V1, allowance_usd: Money::new(100, 0), shares }
    }

    #[test]
    fn a_share_is_replaced_only_by_a_store_that_has_all_of_its_calls() {
        let cases = [
            ("the same store", "a", Some(5), false, 7),
            ("the store, moved", "b", Some(5), false, 7),
            ("a new store at its path", "a", None, false, 17),
            ("an older copy", "a", Some(4), false, 17),
            ("a copy of a store that is still running", "b", Some(5), true, 17),
        ];
        for (case, path, calls, is_running, entered) in cases {
            let mut budget = budget(vec![share("a", "first", 5, 10, 3)]);
            budget.join(share(path, "second", 0, 7, 0), |_| calls, |_| is_running);
            assert_eq!(budget.entered(), Money::new(entered, 0), "{case}");
        }
    }

    #[test]
    fn only_a_running_store_is_waited_for() {
        let shares = vec![
            share("own", "1", 0, 50, 50),
            share("live", "2", 0, 20, 5),
            share("dead", "3", 0, 10, 10),
        ];
        let room = budget(shares).room_for(Digest::of("1"), |path| path != "dead");
        assert_eq!([room.now, room.at_best], [Money::new(70, 0), Money::new(75, 0)]);
    }
}
