//! Counts what the ledger does not: the calls that were replayed or refused.

use super::codes;
use crate::base::{Finding, Money, count};
use crate::gateway::HttpRefusal;

/// Further causes are only counted.
const CAUSES_MAX: usize = 10;

#[derive(Default)]
pub struct CallTally {
    pub requests: usize,
    pub replayed: usize,
    pub saved: Money,
    pub refused: usize,
    /// attestor got a signal while the command ran.
    pub was_interrupted: bool,
    /// The first refusal of each cause, and how many calls it stands for.
    causes: Vec<(HttpRefusal, usize)>,
}

impl CallTally {
    pub fn replay(&mut self, cost: &Money) {
        self.replayed += 1;
        self.saved = &self.saved + cost;
    }

    /// Counts a refusal, and hands it back.
    pub fn refuse(&mut self, refusal: HttpRefusal) -> HttpRefusal {
        self.refused += 1;
        // Each call that does not fit the allowance names another amount, for the same cause.
        let is_same = |known: &HttpRefusal| {
            *known == refusal || (lacks_money(known) && lacks_money(&refusal))
        };
        match self.causes.iter().position(|(known, _)| is_same(known)) {
            Some(position) => self.causes[position].1 += 1,
            None if self.causes.len() < CAUSES_MAX => self.causes.push((refusal.clone(), 1)),
            None => (),
        }
        refusal
    }

    /// One finding for each cause. An overrun and a failure of the store have findings of their own.
    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        self.causes.iter().filter_map(|(refusal, calls)| {
            let code = match refusal {
                it if [HttpRefusal::overrun(), HttpRefusal::stopping()].contains(it) => {
                    return None;
                }
                it if *it == HttpRefusal::offline() => &codes::REPLY_NOT_KEPT,
                it if *it == HttpRefusal::expired() => &codes::RUN_EXPIRED,
                it if lacks_money(it) => &codes::ALLOWANCE_SPENT,
                _ => &codes::REQUEST_REFUSED,
            };
            Some(code.says(format!("{} refused: {}", count(*calls, "call"), refusal.message)))
        })
    }
}

fn lacks_money(refusal: &HttpRefusal) -> bool {
    refusal.status == 402 && *refusal != HttpRefusal::overrun()
}
