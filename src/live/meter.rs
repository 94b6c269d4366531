//! Says whether a call fits under the cap. It is pure.
//!
//! A call is reserved at the most that it can cost before it is sent, and booked when its outcome is
//! known. So at any moment, a crash included, the ledger's exposure is at least the true bill, and at
//! most the segment's maximum.
//!
//! Money that a slot has paid is wasted unless the slot finishes. So a slot's first call waits until
//! there is room both for it and for what the slots that have paid are still likely to need. A wrapped
//! command is counted as one slot.

use foldhash::HashMap;

use crate::base::Money;
use crate::gateway::Caller;
use crate::rules::Account;
use crate::wire::Refusal;

#[derive(Debug, PartialEq)]
pub enum Room {
    Now,
    /// Not yet: a call in flight may cost less than it reserved, or a slot that has paid may finish.
    Later,
    Never(Refusal),
}

#[derive(Default)]
struct CallerMoney {
    in_flight: usize,
    /// What those calls reserved.
    pending: Money,
    spent: Money,
    /// What it has spent, and its reservations that are still held.
    exposure: Money,
    largest_reservation: Money,
}

/// The amount that the user means to spend. Unlike the allowance, it takes no account of calls in flight.
pub struct Stopline {
    pub amount: Money,
    /// What the store's earlier runs have spent, and hold.
    pub used_before: Money,
}

#[derive(Default)]
pub struct Meter {
    pub stopline: Option<Stopline>,
    slot_limit: Option<Money>,
    /// Only those that have a live attempt.
    callers: HashMap<Caller, CallerMoney>,
    /// What the dearest attempt so far came to, as a guess at what the others will need.
    dearest_attempt: Money,
    /// Whether room is kept for the slots that have paid.
    pub keeps_room: bool,
    /// What batches that fit are still to reserve. A large one's lines are written over several rounds.
    pub earmarked: Money,
    /// What is held for the outstanding lines of batches, whichever run reserved them.
    pub outstanding: Money,
}

impl Meter {
    pub fn new(slot_limit: Option<Money>) -> Self {
        Self { slot_limit, keeps_room: true, ..Self::default() }
    }

    pub fn in_flight(&self, caller: Caller) -> usize {
        self.callers.get(&caller).map_or(0, |money| money.in_flight)
    }

    /// What the calls in flight have reserved.
    pub fn pending(&self) -> Money {
        self.callers.values().map(|money| &money.pending).sum()
    }

    /// Whether the caller has a call that was, or may be, billed.
    pub fn has_paid(&self, caller: Caller) -> bool {
        self.callers.get(&caller).is_some_and(|money| money.exposure.is_positive())
    }

    /// The room that is kept for the slots that have paid: for each, its next reservation and the
    /// rest of a dear attempt.
    fn kept_room(&self) -> Money {
        let mut kept = Money::ZERO;
        for money in self.callers.values().filter(|money| money.exposure.is_positive()) {
            if money.in_flight > 0 {
                kept += &self.dearest_attempt;
            } else {
                kept += &money.largest_reservation;
                kept += &(&self.dearest_attempt - &money.exposure).max(Money::ZERO);
            }
        }
        kept
    }

    /// Whether the caller must leave what room there is to the slots that have paid.
    fn must_give_way(&self, account: &Account, caller: Caller, amount: &Money) -> bool {
        let others_have_paid = self.callers.values().any(|money| money.exposure.is_positive());
        if !self.keeps_room || self.has_paid(caller) || !others_have_paid {
            return false;
        }
        let mut needed = amount + &self.dearest_attempt;
        needed += &self.kept_room();
        !account.has_room_for(&needed)
    }

    /// Why nothing more may be bought, however little it costs.
    fn stop(&self, account: &Account) -> Option<Refusal> {
        if account.overrun.is_some() {
            return Some(Refusal::Overrun);
        }
        let Stopline { amount, used_before } = self.stopline.as_ref()?;
        let used = &(used_before + &account.exposure()) - &(&self.pending() + &self.outstanding);
        (used >= *amount).then(|| Refusal::StopReached(amount.clone()))
    }

    /// Why a batch whose new lines reserve `amount` may not be sent. It waits for nothing, since it takes hours anyway.
    pub fn batch_refusal(
        &self,
        account: &Account,
        lines: usize,
        amount: &Money,
    ) -> Option<Refusal> {
        let needed = &(&account.exposure() + &self.earmarked) + amount;
        let lacking =
            account.maximum.as_ref().map(|maximum| &needed - maximum).filter(Money::is_positive);
        let too_dear =
            |lacking| Refusal::BatchOverAllowance { lines, amount: amount.clone(), lacking };
        self.stop(account).or(lacking.map(too_dear))
    }

    /// Whether a call that reserves `amount` may be sent.
    pub fn room_for(&self, account: &Account, caller: Caller, amount: &Money) -> Room {
        if let Some(refusal) = self.stop(account) {
            return Room::Never(refusal);
        }
        if let Some(limit) = &self.slot_limit {
            let nothing = CallerMoney::default();
            let own = self.callers.get(&caller).unwrap_or(&nothing);
            let with_call = &own.exposure + amount;
            if &with_call - &own.pending > *limit {
                let (amount, limit) = (amount.clone(), limit.clone());
                return Room::Never(Refusal::OverSlotLimit { amount, limit });
            }
            if with_call > *limit {
                return Room::Later;
            }
        }
        if self.must_give_way(account, caller, amount) {
            return Room::Later;
        }
        let needed = amount + &self.earmarked;
        if account.has_room_for(&needed) {
            return Room::Now;
        }
        // At best, the calls in flight turn out to cost nothing.
        if account.has_room_for(&(&needed - &self.pending())) {
            return Room::Later;
        }
        Room::Never(Refusal::OverAllowance(amount.clone()))
    }

    pub fn note_reserved(&mut self, caller: Caller, amount: &Money) {
        let money = self.callers.entry(caller).or_default();
        money.in_flight += 1;
        money.pending += amount;
        money.exposure += amount;
        if *amount > money.largest_reservation {
            money.largest_reservation = amount.clone();
        }
    }

    /// `cost` is `None` if the reservation stays held.
    pub fn note_ended(&mut self, caller: Caller, reservation: &Money, cost: Option<&Money>) {
        let money = self.callers.entry(caller).or_default();
        money.in_flight = money.in_flight.saturating_sub(1);
        money.pending -= reservation;
        if let Some(cost) = cost {
            money.exposure -= reservation;
            money.exposure += cost;
            money.spent += cost;
        }
    }

    /// The caller's attempt is over.
    pub fn forget(&mut self, caller: Caller) {
        if let Some(money) = self.callers.remove(&caller)
            && money.spent > self.dearest_attempt
        {
            self.dearest_attempt = money.spent;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Stage;
    use crate::record::LiveLedger;
    use crate::rules::{Booking, CallEnding};
    use crate::testing::{TestStore, answered, cents, reservation};

    struct Books(Meter, LiveLedger, #[expect(dead_code, reason = "it keeps the folder")] TestStore);

    impl Books {
        fn new(maximum: i64, slot_limit: Option<i64>) -> Self {
            let store = TestStore::new(1, 1);
            let ledger = LiveLedger::open(store.writer().into(), 1, cents(maximum)).unwrap();
            Self(Meter::new(slot_limit.map(cents)), ledger, store)
        }

        fn room(&self, slot: usize, amount: i64) -> Room {
            self.0.room_for(self.1.account(), Caller::Slot(slot), &cents(amount))
        }

        /// Slot 0 reserves this amount. `meanwhile` runs while its call is in flight.
        fn call(&mut self, amount: i64, booking: Booking, meanwhile: impl FnOnce(&Self)) {
            let index = self.1.reserve(None, reservation(Stage::Answer, amount)).unwrap();
            self.0.note_reserved(Caller::Slot(0), &cents(amount));
            meanwhile(self);
            self.0.note_ended(Caller::Slot(0), &cents(amount), booking.cost().as_ref());
            self.1.book(index, booking).unwrap();
        }
    }

    #[test]
    fn a_call_waits_only_while_one_in_flight_may_free_money() {
        let mut books = Books::new(100, None);
        books.call(60, answered(10), |it| {
            assert_eq!([it.room(1, 40), it.room(1, 41)], [Room::Now, Room::Later])
        });
        books.0.forget(Caller::Slot(0));
        assert_eq!(
            [books.room(1, 90), books.room(1, 91)],
            [Room::Now, Room::Never(Refusal::OverAllowance(cents(91)))]
        );
    }

    #[test]
    fn a_call_that_no_settlement_could_make_room_for_does_not_wait() {
        let mut books = Books::new(100, None);
        books.call(60, answered(10), |_| ());
        books.call(60, answered(10), |it| {
            assert_eq!(
                [it.room(0, 90), it.room(0, 91)],
                [Room::Later, Room::Never(Refusal::OverAllowance(cents(91)))]
            )
        });
    }

    #[test]
    fn a_slot_that_has_paid_keeps_room_for_its_next_call() {
        let mut books = Books::new(100, None);
        books.call(60, answered(10), |_| ());
        assert_eq!(
            [books.room(1, 30), books.room(1, 31), books.room(0, 90)],
            [Room::Now, Room::Later, Room::Now]
        );
    }

    #[test]
    fn a_slots_limit_counts_its_own_holds_and_no_free_call() {
        let mut books = Books::new(1000, Some(50));
        for booking in [Booking::Unbilled, Booking::Uncertain] {
            books.call(30, booking(CallEnding::default()), |it| {
                assert_eq!(it.room(0, 21), Room::Later)
            });
        }
        assert_eq!(
            books.room(0, 21),
            Room::Never(Refusal::OverSlotLimit { amount: cents(21), limit: cents(50) })
        );
        assert_eq!(books.room(1, 50), Room::Now);
    }

    #[test]
    fn the_stopline_counts_spend_and_holds_and_no_call_in_flight() {
        let mut books = Books::new(1000, None);
        books.0.stopline = Some(Stopline { amount: cents(50), used_before: cents(20) });
        books.call(300, answered(29), |it| assert_eq!(it.room(0, 300), Room::Now));
        assert_eq!(books.room(0, 300), Room::Now);
        books.call(1, Booking::Uncertain(CallEnding::default()), |_| ());
        assert_eq!(books.room(0, 1), Room::Never(Refusal::StopReached(cents(50))));
    }

    #[test]
    fn an_overrun_is_booked_in_full_and_stops_all_spending() {
        let mut books = Books::new(1000, None);
        books.call(10, answered(11), |_| ());
        assert_eq!(books.1.account().reported, cents(11));
        assert_eq!(books.room(1, 1), Room::Never(Refusal::Overrun));
    }
}
