//! The store's banks, and the parents' banks that its rows use.

use crate::format::Bank;
use crate::recovery::{CheckedStore, way_on};
use crate::report::{BankStanding, BankView, BanksReport};
use crate::store::StorePaths;
use crate::store::Stored;

pub fn banks_report(checked: &CheckedStore, paths: &StorePaths) -> BanksReport {
    let mut banks = Vec::new();
    for first in (0..checked.plan.slots.len()).step_by(checked.plan.arms) {
        let family = checked.plan.family(first);
        let attempts = family.clone().flat_map(|slot| checked.timeline().attempts.of(slot));
        let recorded = attempts
            .filter_map(|attempt| checked.timeline().own_bank(attempt))
            .flat_map(|files| files.iter());
        let mut own: Vec<&Stored<Bank>> = Vec::new();
        for bank in
            recorded.chain(family.clone().filter_map(|slot| checked.timeline().bank_of(slot)))
        {
            if own.iter().all(|known| known.path() != bank.path()) {
                own.push(bank);
            }
        }
        banks.extend(own.into_iter().map(|bank| {
            let users = family.clone().filter(|slot| {
                checked.timeline().bank_of(*slot).is_some_and(|used| used.path() == bank.path())
            });
            BankView {
                path: bank.path().to_owned(),
                sha256: bank.sha256(),
                scenario: checked.plan.slots[first].scenario().to_owned(),
                state: if bank.record.version.is_some() {
                    BankStanding::Finished
                } else {
                    BankStanding::Pending
                },
                version: bank.record.version,
                calls: bank.record.costs.len(),
                refusals: bank.record.refusals,
                cost_usd: bank.record.costs.iter().sum(),
                rows: users.map(|slot| checked.plan.slots[slot]).collect(),
            }
        }));
    }
    BanksReport {
        verdict: checked.verdict(),
        banks,
        next: way_on(checked, paths),
        findings: checked.findings.clone(),
    }
}
