//! Conditions that a CI job can put on the evidence. Limits are exact, and inclusive.

use anyhow::Result;

use super::verification::{Gate, Verification};
use super::{Examined, Verdict};
use crate::base::{Money, unable};

pub struct Gates {
    pub require_complete: bool,
    pub max_exposure: Option<Money>,
    pub max_held: Option<Money>,
}

impl Gates {
    pub fn judge(&self, examined: &dyn Examined, verification: &Verification) -> Result<Vec<Gate>> {
        let mut gates = Vec::new();
        if self.require_complete {
            let Verification { rows_complete, slots, .. } = verification;
            let detail = format!("{rows_complete} of {slots} slots are done");
            gates.push(Gate {
                name: "--require-complete",
                passed: rows_complete == slots && *slots > 0,
                detail,
            });
        }
        if self.max_exposure.is_none() && self.max_held.is_none() {
            return Ok(gates);
        }
        let money = examined.reconciliation();
        // The anchor has only the parents' sum, not how much of it is held.
        let held = money.held_usd.filter(|_| money.unread_parents_usd.is_none());
        for (name, what, limit, amount) in [
            ("--max-exposure", "exposure", &self.max_exposure, money.exposure_usd),
            ("--max-held", "held", &self.max_held, held),
        ] {
            let Some(limit) = limit else { continue };
            gates.push(match amount {
                Some(amount) => Gate { name, passed: amount <= *limit, detail: format!("{what} is ${amount}, and the limit is ${limit}") },
                None if verification.verdict == Verdict::Damaged => Gate { name, passed: false, detail: format!("{what} is not known") },
                None => {
                    let hint = "supply a store's parent ledgers with --parents DIR, or bound an Inspect AI call with --max-call-usd";
                    return Err(unable(format!("{name} cannot be judged: part of the amount is not known"), hint));
                }
            });
        }
        Ok(gates)
    }
}
