//! The store's banks, and the parents' banks that its rows use.

use crate::audit::Audit;
use crate::format::Bank;
use crate::report::{BankStanding, BankView, BanksReport};
use crate::store::Stored;

pub fn report(audit: &Audit) -> BanksReport {
    let mut banks = Vec::new();
    for first in (0..audit.plan.slots.len()).step_by(audit.plan.arms) {
        let family = audit.plan.family(first);
        let attempts = family.clone().flat_map(|slot| audit.attempts.of(slot));
        let recorded =
            attempts.filter_map(|attempt| audit.own_bank(attempt)).flat_map(|files| files.iter());
        let mut own: Vec<&Stored<Bank>> = Vec::new();
        for bank in recorded.chain(family.clone().filter_map(|slot| audit.bank_of(slot))) {
            if own.iter().all(|known| known.path() != bank.path()) {
                own.push(bank);
            }
        }
        banks.extend(own.into_iter().map(|bank| {
            let users = family
                .clone()
                .filter(|slot| audit.bank_of(*slot).is_some_and(|used| used.path() == bank.path()));
            BankView {
                path: bank.path().to_owned(),
                sha256: bank.sha256(),
                scenario: audit.plan.slots[first].scenario().to_owned(),
                state: if bank.version.is_some() {
                    BankStanding::Finished
                } else {
                    BankStanding::Pending
                },
                version: bank.version,
                calls: bank.costs.len(),
                refusals: bank.refusals,
                cost_usd: bank.costs.iter().sum(),
                rows: users.map(|slot| audit.plan.slots[slot]).collect(),
            }
        }));
    }
    BanksReport { verdict: audit.verdict(), banks, findings: audit.findings.clone() }
}
