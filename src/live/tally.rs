//! Counts what the ledger does not: the calls that were replayed or refused.

use crate::base::Money;
use crate::wire::HttpRefusal;

/// Further causes are only counted.
const CAUSES_MAX: usize = 10;

#[derive(Default)]
pub struct CallTally {
    pub requests: usize,
    pub replayed: usize,
    pub saved: Money,
    pub refused: usize,

    /// The calls that were answered, and whose settlements could not be written.
    pub unrecorded: usize,
    /// The first refusal of each cause, and how many calls it stands for.
    pub causes: Vec<(HttpRefusal, usize)>,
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
}

pub fn lacks_money(refusal: &HttpRefusal) -> bool {
    refusal.status == 402 && *refusal != HttpRefusal::overrun()
}
