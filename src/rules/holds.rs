//! What a store's settlements do to its holds. Ledgers never change, so this is laid over their
//! totals. The latest settlement that names a call decides what becomes of it.

use std::collections::BTreeMap;

use crate::base::{Label, Money};
use crate::format::{HeldCall, HoldSettlement, SettlementBasis};

/// What the latest settlement says about a held call.
#[derive(Clone)]
pub struct SettledCall {
    /// The settlement's number.
    pub settlement: u32,
    /// `None` if it is still held, under its group's ceiling.
    pub cost: Option<Money>,
    reservation: Money,
    /// Its position in `ceilings`.
    group: Option<usize>,
}

#[derive(Clone, Default)]
pub struct SettledHolds {
    /// By ledger and index.
    calls: BTreeMap<(Label, u32), SettledCall>,
    ceilings: Vec<Money>,
    count: u32,
}

impl SettledHolds {
    pub fn after<'a>(settlements: impl IntoIterator<Item = &'a HoldSettlement>) -> Self {
        let mut holds = Self::default();
        settlements.into_iter().for_each(|settlement| holds.apply(&settlement.basis));
        holds
    }

    pub fn apply(&mut self, basis: &SettlementBasis) {
        self.count += 1;
        match basis {
            SettlementBasis::ByHand { call, cost_usd } => {
                self.note(call, Some(cost_usd.clone()), None)
            }
            SettlementBasis::ByStatus { calls, cost_usd, .. }
            | SettlementBasis::ByBatch { calls, cost_usd, .. } => {
                calls.iter().for_each(|call| self.note(call, Some(cost_usd.clone()), None))
            }
            SettlementBasis::ByUsage(groups) => {
                for group in groups {
                    let cost = (!group.ceiling_usd.is_positive()).then_some(Money::ZERO);
                    for call in &group.calls {
                        self.note(call, cost.clone(), Some(self.ceilings.len()));
                    }
                    self.ceilings.push(group.ceiling_usd.clone());
                }
            }
        }
    }

    fn note(&mut self, call: &HeldCall, cost: Option<Money>, group: Option<usize>) {
        let reservation = call.reservation_usd.clone();
        self.calls.insert(
            (call.ledger, call.index),
            SettledCall { settlement: self.count, cost, reservation, group },
        );
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn call(&self, ledger: Label, index: u32) -> Option<&SettledCall> {
        self.calls.get(&(ledger, index))
    }

    /// Whether the call's cost is on record, so that nothing is held for it any more.
    pub fn is_closed(&self, ledger: Label, index: u32) -> bool {
        self.call(ledger, index).is_some_and(|call| call.cost.is_some())
    }

    /// What is held for these calls now.
    pub fn held_for(&self, calls: &[HeldCall]) -> Money {
        let settled = calls.iter().filter_map(|call| self.call(call.ledger, call.index));
        &calls.iter().map(|call| &call.reservation_usd).sum::<Money>() - &self.released_by(settled)
    }

    /// A part of its group's ceiling for each call that is held under one, so that a bill adds up. The earlier calls
    /// get theirs first, since nothing shows which of them cost what.
    pub fn parts_of_ceilings(&self) -> BTreeMap<(Label, u32), Money> {
        let mut left = self.ceilings.clone();
        let part = |(id, call): (&(Label, u32), &SettledCall)| {
            let left = &mut left[call.group?];
            let part = call.reservation.clone().min(left.clone());
            *left -= &part;
            Some((*id, part))
        };
        self.calls.iter().filter_map(part).collect()
    }

    /// How much less is held in the ledgers that `counts` than their lines say.
    pub fn released(&self, counts: impl Fn(&str) -> bool) -> Money {
        self.released_by(
            self.calls.iter().filter(|((ledger, _), _)| counts(ledger)).map(|(_, call)| call),
        )
    }

    /// A call that leaves a group does not lower the group's ceiling: its cost by hand may be at
    /// other prices than the ceiling is.
    fn released_by<'a>(&self, calls: impl Iterator<Item = &'a SettledCall>) -> Money {
        let mut reserved = BTreeMap::<Option<usize>, Money>::new();
        for call in calls {
            let sum = reserved.entry(call.group).or_default();
            *sum = &*sum + &call.reservation;
        }
        let released = |(group, reserved): (Option<usize>, Money)| match group {
            Some(group) => (&reserved - &self.ceilings[group]).max(Money::ZERO),
            None => reserved,
        };
        reserved.into_iter().map(released).sum()
    }

    /// What the settled calls cost. In a ledger that `counts` leaves out, the hold stays, so only
    /// what a cost has above its hold is added.
    pub fn settled(&self, counts: impl Fn(&str) -> bool) -> Money {
        let cost = |((ledger, _), call): (&(Label, u32), &SettledCall)| {
            let cost = call.cost.clone()?;
            Some(if counts(ledger) { cost } else { (&cost - &call.reservation).max(Money::ZERO) })
        };
        self.calls.iter().filter_map(cost).sum()
    }

    /// What is left of an allowance, given what was `left` by the segments' lines alone.
    pub fn remaining(&self, left: Money) -> Money {
        let is_segments = |ledger: &str| crate::format::layout::segment_of(ledger).is_some();
        let mut own = self.clone();
        own.calls.retain(|(ledger, _), _| is_segments(ledger));
        // With nothing to add, the amount keeps its digits, which admissions hash.
        if own.is_empty() {
            left
        } else {
            &(&left + &own.released(|_| true)) - &own.settled(|_| true)
        }
    }
}
