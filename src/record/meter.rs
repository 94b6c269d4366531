//! The meter: the one place where money is reserved, settled and held to its cap.
//!
//! A call is reserved at the most that it can cost, on disk, before it is sent. It is settled when
//! its outcome is known. So at any moment, a crash included, the ledger's exposure is at least the
//! true bill, and at most the segment's maximum. The meter knows nothing of processes or HTTP.
//!
//! Reservations and settlements count at once, and reach the disk at the next [`Meter::commit`], so
//! that many calls share one sync. Nothing may be sent or delivered before that.
//!
//! The calls of a wrapped command belong to no slot, and are counted as if they were of one.
//! Money that a slot has paid is wasted unless the slot finishes. So a slot's first call waits until
//! there is room both for it and for what the slots that have paid are still likely to need.

use super::outbox::Outbox;
use crate::format::Handover;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, ensure};
use foldhash::HashMap;

use super::call::{Reservation, Settlement};
use crate::base::{Digest, Money, Time, json};
use crate::format::{LedgerLine, Outcome, SlotKey, TerminalFile, TerminalVersion, layout};
use crate::rules::{Account, Call};
use crate::store::Writer;

/// Whether a call fits.
#[derive(Debug, PartialEq, Eq)]
pub enum Room {
    Now,
    /// Not yet: a call in flight may cost less than it reserved, or a slot that has paid may finish.
    Later,
    /// A call cost more than its reservation, so no reservation can be trusted any more.
    Overrun,
    OverSlotLimit(Money),
    OverAllowance,
}

#[derive(Default)]
struct SlotCalls {
    indices: Vec<u32>,
    in_flight: usize,
    /// Its settled costs and its reservations that are still held.
    exposure: Money,
    largest_reservation: Money,
}

pub struct Meter {
    writer: Rc<Writer>,
    segment: u32,
    outbox: Outbox,
    /// The slots of the reservations that are not on disk yet.
    uncommitted: Vec<Option<SlotKey>>,
    account: Account,
    slot_limit: Option<Money>,
    /// Only the slots that have a live attempt.
    slots: HashMap<Option<SlotKey>, SlotCalls>,
    /// What the dearest attempt so far came to, as a guess at what the others will need.
    dearest_attempt: Money,
    /// Whether room is kept for the slots that have paid.
    pub keeps_room: bool,
}

impl Meter {
    /// Creates the segment's empty ledger.
    pub fn open(
        writer: Rc<Writer>,
        segment: u32,
        maximum: Money,
        slot_limit: Option<Money>,
    ) -> Result<Self> {
        let outbox = Outbox::open(writer.clone(), segment)?;
        let account = Account::under(Some(maximum));
        Ok(Self {
            writer,
            segment,
            outbox,
            uncommitted: Vec::new(),
            account,
            slot_limit,
            slots: HashMap::default(),
            dearest_attempt: Money::ZERO,
            keeps_room: true,
        })
    }

    pub fn account(&self) -> &Account {
        &self.account
    }

    /// The slot's calls that may cost something.
    pub fn billable_calls(&self, slot: SlotKey) -> impl Iterator<Item = &Call> {
        let indices = self.slots.get(&Some(slot)).into_iter().flat_map(|calls| &calls.indices);
        indices.filter_map(|index| self.account.call(*index)).filter(|call| !call.unbilled)
    }

    pub fn has_in_flight(&self, slot: Option<SlotKey>) -> bool {
        self.slots.get(&slot).is_some_and(|calls| calls.in_flight > 0)
    }

    /// Whether the slot has a call that was, or may be, billed.
    pub fn has_paid(&self, slot: Option<SlotKey>) -> bool {
        self.slots.get(&slot).is_some_and(|calls| calls.exposure.is_positive())
    }

    /// The room that is kept for the slots that have paid: for each, its next reservation and the
    /// rest of a dear attempt.
    fn kept_room(&self) -> Money {
        let paying = self.slots.values().filter(|calls| calls.exposure.is_positive());
        let need = |calls: &SlotCalls| match calls.in_flight {
            0 => {
                &calls.largest_reservation
                    + &(&self.dearest_attempt - &calls.exposure).max(Money::ZERO)
            }
            _ => self.dearest_attempt.clone(),
        };
        paying.map(need).sum()
    }

    pub fn room_for(&self, slot: Option<SlotKey>, amount: &Money) -> Room {
        let exposure = self.slots.get(&slot).map_or(Money::ZERO, |calls| calls.exposure.clone());
        let others_have_paid = self.keeps_room
            && !self.has_paid(slot)
            && self.slots.values().any(|it| it.exposure.is_positive());
        let with_all_kept = || &(amount + &self.dearest_attempt) + &self.kept_room();
        match &self.slot_limit {
            _ if self.account.overrun.is_some() => Room::Overrun,
            Some(limit) if &exposure + amount > *limit => {
                if self.has_in_flight(slot) {
                    Room::Later
                } else {
                    Room::OverSlotLimit(limit.clone())
                }
            }
            _ if others_have_paid && !self.account.has_room_for(&with_all_kept()) => Room::Later,
            _ if self.account.has_room_for(amount) => Room::Now,
            _ if self.slots.values().any(|calls| calls.in_flight > 0) => Room::Later,
            _ => Room::OverAllowance,
        }
    }

    /// Returns the call's index. It may be sent after the next commit.
    pub fn reserve(&mut self, slot: Option<SlotKey>, call: Reservation) -> Result<u32> {
        ensure!(
            self.room_for(slot, &call.amount) == Room::Now,
            "the ledger has no room for the call"
        );
        let index = self.account.next_index();
        let calls = self.slots.entry(slot).or_default();
        calls.indices.push(index);
        calls.exposure = &calls.exposure + &call.amount;
        calls.largest_reservation = call.amount.clone().max(calls.largest_reservation.clone());
        let is_new_model = !self.account.rates.contains_key(&call.model);
        self.append(LedgerLine {
            slot,
            stage: Some(call.stage),
            client_request_id: call.client_request_id,
            upstream: call.upstream,
            rates: call.price.filter(|_| is_new_model).map(|price| price.recorded()),
            ..LedgerLine::reservation(index, call.provider, call.model, call.request, call.amount)
        })?;
        self.slots.entry(slot).or_default().in_flight += 1;
        self.uncommitted.push(slot);
        Ok(index)
    }

    /// The end of the reply may be delivered after the next commit.
    pub fn settle(&mut self, index: u32, mut settlement: Settlement) -> Result<()> {
        let call = self.account.call(index).filter(|call| call.outcome == Outcome::Reserved);
        let call = call.context("the call is not in flight")?;
        let (slot, request_sha256) = (call.slot, call.request);
        let reply = settlement.ending_mut().reply.take();
        let (mut line, event, facts) = settlement.into_records(call);
        if let Some((reply, frame)) = reply {
            self.outbox.add_reply(&frame);
            line.reply = Some(reply);
        }
        if let Some(calls) = self.slots.get_mut(&slot) {
            calls.in_flight = calls.in_flight.saturating_sub(1);
            if let Some(cost) = &line.actual_cost_usd {
                calls.exposure = &(&calls.exposure - &line.reservation_usd) + cost;
            }
        }
        let Some(slot) = slot else {
            // A command can make millions of calls, which is too many for a file each.
            let tokens = facts.usage.map(|usage| usage.tokens);
            return self.append(LedgerLine { tokens, stop_reason: facts.stop_reason, ..line });
        };
        let (version, ledger_file) = (TerminalVersion::V1, layout::ledger(self.segment));
        let terminal = json::canonical(&TerminalFile {
            version,
            ledger_file,
            index,
            request_sha256,
            slot,
            event,
            facts,
            other_keys: BTreeMap::new(),
        });
        self.append(LedgerLine { terminal_sha256: Some(Digest::of(&terminal)), ..line })?;
        self.outbox.add_terminal(layout::terminal(self.segment, index), terminal);
        Ok(())
    }

    /// Notes that an undelivered reply is about to be served, which it may be after the next commit.
    pub fn hand_over(&mut self, handover: Handover) {
        self.outbox.add_handover(&json::canonical(&handover));
    }

    /// Puts all that was reserved and settled on disk. If that fails, the new calls are never sent.
    pub fn commit(&mut self) -> Result<()> {
        let reserved = std::mem::take(&mut self.uncommitted);
        self.outbox.commit().inspect_err(|_| {
            for slot in reserved {
                self.slots.entry(slot).and_modify(|calls| calls.in_flight -= 1);
            }
        })
    }

    /// The slot's attempt is over. Its calls stay in the totals.
    pub fn forget(&mut self, slot: SlotKey) {
        let spent: Money = self.billable_calls(slot).filter_map(|call| call.cost.as_ref()).sum();
        self.dearest_attempt = spent.max(self.dearest_attempt.clone());
        self.slots.remove(&Some(slot));
    }

    /// Writes the seal. Returns the ledger's digest, and those of the segment's reply files.
    pub fn seal(&mut self) -> Result<(Digest, BTreeMap<String, Digest>)> {
        let (ledger, reply_files) = self.outbox.digests()?;
        let seal = json::canonical(&self.account.seal(ledger));
        self.writer.publish(&layout::seal(self.segment), &seal)?;
        Ok((ledger, reply_files))
    }

    fn append(&mut self, line: LedgerLine) -> Result<()> {
        let line = LedgerLine { recorded_at: Some(Time::now()), ..line };
        let bytes = line.encode();
        self.account.apply(line).map_err(|rule| anyhow!(rule))?;
        self.outbox.add_line(&bytes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::format::Stage;
    use crate::record::call::CallEnding;
    use crate::testing::{self, TestStore, answered, cents, reservation};

    fn meter(store: &TestStore, maximum: i64, slot_limit: Option<i64>) -> Meter {
        Meter::open(store.writer().into(), 1, cents(maximum), slot_limit.map(cents)).unwrap()
    }

    fn slot(number: usize) -> Option<SlotKey> {
        Some(SlotKey::new([number.to_string()]))
    }

    #[test]
    fn a_call_waits_only_while_one_in_flight_may_free_money() {
        let store = TestStore::new(1, 1);
        let mut meter = meter(&store, 100, None);
        let first = meter.reserve(slot(0), reservation(Stage::Answer, 60)).unwrap();
        assert_eq!(meter.room_for(slot(1), &cents(40)), Room::Now);
        assert_eq!(meter.room_for(slot(1), &cents(41)), Room::Later);
        meter.settle(first, answered(10)).unwrap();
        meter.forget(slot(0).unwrap());
        assert_eq!(meter.room_for(slot(1), &cents(90)), Room::Now);
        assert_eq!(meter.room_for(slot(1), &cents(91)), Room::OverAllowance);
        assert!(meter.reserve(slot(1), reservation(Stage::Answer, 91)).is_err());
    }

    #[test]
    fn a_slot_that_has_paid_keeps_room_for_its_next_call() {
        let store = TestStore::new(1, 1);
        let mut meter = meter(&store, 100, None);
        let first = meter.reserve(slot(0), reservation(Stage::Answer, 60)).unwrap();
        meter.settle(first, answered(10)).unwrap();
        assert_eq!(meter.room_for(slot(1), &cents(30)), Room::Now);
        assert_eq!(meter.room_for(slot(1), &cents(31)), Room::Later);
        assert_eq!(meter.room_for(slot(0), &cents(90)), Room::Now);
    }

    #[test]
    fn a_slots_limit_counts_its_own_holds_and_no_free_call() {
        let store = TestStore::new(1, 1);
        let mut meter = meter(&store, 1000, Some(50));
        for settlement in [Settlement::Unbilled, Settlement::Uncertain] {
            let index = meter.reserve(slot(0), reservation(Stage::Answer, 30)).unwrap();
            assert_eq!(meter.room_for(slot(0), &cents(21)), Room::Later);
            meter.settle(index, settlement(CallEnding::default())).unwrap();
        }
        assert_eq!(meter.room_for(slot(0), &cents(21)), Room::OverSlotLimit(cents(50)));
        assert_eq!(meter.room_for(slot(1), &cents(50)), Room::Now);
    }

    #[test]
    fn an_overrun_is_booked_in_full_and_stops_all_spending() {
        let store = TestStore::new(1, 1);
        let mut meter = meter(&store, 1000, None);
        let index = meter.reserve(slot(0), reservation(Stage::Answer, 10)).unwrap();
        meter.settle(index, answered(11)).unwrap();
        assert_eq!(meter.account().reported, cents(11));
        assert_eq!(meter.room_for(slot(1), &cents(1)), Room::Overrun);
        assert!(meter.settle(index, answered(1)).is_err());
    }

    #[test]
    fn a_reservation_that_was_not_written_is_not_in_flight_and_bars_the_seal() {
        let store = TestStore::new(1, 1);
        let mut meter = meter(&store, 100, None);
        meter.writer.fuse.arm(0, 50);
        meter.reserve(slot(0), reservation(Stage::Answer, 10)).unwrap();
        assert!(meter.commit().is_err());
        meter.writer.fuse.disarm();
        assert!(!meter.has_in_flight(slot(0)) && meter.seal().is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..testing::seeded() })]

        #[test]
        fn the_bill_stays_within_the_exposure_and_that_within_the_cap(
            steps in prop::collection::vec((0..3_usize, 1..60_i64, 0..5_u8), 0..60),
        ) {
            let store = TestStore::new(1, 1);
            let (mut meter, mut in_flight, mut bill) = (meter(&store, 200, Some(120)), Vec::new(), 0);
            for (number, amount, fate) in steps {
                if fate > 2 && let Ok(index) = meter.reserve(slot(number), reservation(Stage::Answer, amount)) {
                    in_flight.push((index, amount));
                } else if !in_flight.is_empty() {
                    let (index, reserved) = in_flight.swap_remove(number % in_flight.len());
                    let (cost, settlement) = match fate {
                        0 => (0, Settlement::Unbilled(CallEnding::default())),
                        1 => (reserved, Settlement::Uncertain(CallEnding::default())),
                        _ => (amount.min(reserved), answered(amount.min(reserved))),
                    };
                    bill += cost;
                    meter.settle(index, settlement).unwrap();
                }
                let exposure = meter.account().exposure();
                prop_assert!(cents(bill) <= exposure && exposure <= cents(200));
            }
        }
    }
}
