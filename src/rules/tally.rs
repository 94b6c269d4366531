//! A ledger's running totals, for `status`. Unlike an `Account` it checks nothing, and it remembers only the calls in
//! flight, so it can be saved and carried on from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::Money;
use crate::format::{LedgerLine, Outcome};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LedgerTally {
    /// How much of the ledger has been counted.
    pub bytes: u64,
    pub reported_usd: Money,
    /// With the calls in flight, and less the holds of earlier ledgers that this one has ended.
    pub held_usd: Money,
    /// The calls that were answered.
    pub bought: usize,
    /// What each call with no outcome yet has reserved, by its index. The lines of batches are left out.
    pub in_flight: BTreeMap<u32, Money>,
}

impl LedgerTally {
    pub fn add(&mut self, line: &LedgerLine, bytes: usize) {
        self.bytes += bytes as u64;
        if line.outcome == Outcome::Reserved {
            self.held_usd += &line.reservation_usd;
            if !line.batch_line {
                self.in_flight.insert(line.index, line.reservation_usd.clone());
            }
            return;
        }
        if let Some(cost) = &line.actual_cost_usd {
            self.held_usd -= &line.reservation_usd;
            self.reported_usd += cost;
        }
        if line.reserved_in.is_none() {
            self.in_flight.remove(&line.index);
            self.bought += usize::from(line.actual_cost_usd.is_some() && !line.unbilled);
        }
    }
}

/// What a run notes for `status`, a few times a second.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StatusNote {
    pub ledger: LedgerTally,
    pub replayed: usize,
    pub waiting: usize,
    pub refused: usize,
}
