//! Whose each bank is, and whether each row formed from the bank that it names.

use super::Audit;
use super::attempts::Attempt;
use super::findings::Findings;
use crate::base::{Digest, codes, count};
use crate::format::{Bank, BankName, Irregularity, Row, SlotId, layout};
use crate::store::{BankFiles, Stored};

impl<'e> Audit<'e> {
    /// The files at the attempt's bank path, if that attempt recorded them. A native bank says
    /// whose it is. Any other belongs to the first attempt that started under its path.
    pub fn own_bank(&self, attempt: &Attempt) -> Option<&'e BankFiles> {
        let name = attempt.bank(self.plan);
        let files = self.evidence.banks.get(&name)?;
        let owner = files.iter().find_map(|bank| bank.started_event).or_else(|| {
            let family = self.plan.family(attempt.slot).flat_map(|slot| self.attempts.of(slot));
            family.filter(|other| other.bank(self.plan) == name).map(|other| other.started).min()
        });
        (owner == Some(attempt.started)).then_some(files)
    }

    /// The finished bank that a slot's row names, in the store or among the parents.
    pub fn bank_of(&self, slot: SlotId) -> Option<&'e Stored<Bank>> {
        let named = self.rows[slot]?.bank?;
        let own = self
            .attempts
            .of(slot)
            .last()
            .and_then(|attempt| self.finished_bank(attempt.bank(self.plan)));
        own.filter(|bank| bank.sha256() == named)
            .or_else(|| self.evidence.parents.as_ref()?.banks.get(&named))
    }

    /// Whether the slot's row was formed after a token-limit refusal. `None` if its bank was not read.
    pub fn is_fallback(&self, slot: SlotId) -> Option<bool> {
        if self.rows[slot]?.bank.is_none() {
            Some(false)
        } else {
            Some(self.bank_of(slot)?.refusals > 0)
        }
    }

    pub fn finished_bank(&self, name: BankName) -> Option<&'e Stored<Bank>> {
        self.evidence.banks.get(&name)?.finished.as_deref()
    }
}

pub fn check(audit: &Audit, found: &mut Findings) {
    let attempts = audit.attempts.all().iter();
    let owned: foldhash::HashSet<_> = attempts
        .filter(|attempt| audit.own_bank(attempt).is_some())
        .map(|attempt| attempt.bank(audit.plan))
        .collect();
    for (name, files) in &audit.evidence.banks {
        for bank in files.iter().filter(|_| !owned.contains(name)) {
            found
                .add(codes::FILE_UNEXPECTED.at(bank.path(), "no attempt recorded under this path"));
        }
        if files.torn && !audit.evidence.is_acknowledged(Irregularity::TornBank, &name.path()) {
            found.add(
                codes::BANK_TORN
                    .at(name.path(), "it was cut short, so the bank counts as still pending"),
            );
        }
    }
    let mut unread = foldhash::HashSet::default();
    for (slot, row) in audit.rows.iter().enumerate().filter_map(|(slot, row)| Some((slot, (*row)?)))
    {
        let attempt = audit.attempts.of(slot).last();
        match (audit.bank_of(slot), row.bank) {
            (Some(bank), _) => attempt
                .into_iter()
                .for_each(|attempt| check_replay(audit, attempt, row, bank, found)),
            (None, Some(named)) if is_elsewhere(audit, slot, named, found) => {
                _ = unread.insert(named)
            }
            (None, Some(_)) => (),
            (None, None) => {
                let unprepared = row.replayed_calls == 0
                    && attempt.is_none_or(|it| audit.own_bank(it).is_none());
                found.require(
                    unprepared,
                    &codes::ROW_INVALID,
                    row.path(),
                    "it was prepared, yet names no bank",
                );
            }
        }
    }
    if !unread.is_empty() {
        let message = format!(
            "rows were not compared with {}, which were not supplied",
            count(unread.len(), "parent bank")
        );
        found.add(codes::NOT_CHECKED.says(message));
    }
}

fn check_replay(
    audit: &Audit,
    attempt: &Attempt,
    row: &Stored<Row>,
    bank: &Stored<Bank>,
    found: &mut Findings,
) {
    let recorded = row.replayed_calls == 0 && audit.own_bank(attempt).is_some();
    let replayed = row.replayed_calls == bank.costs.len()
        && row.replayed_fingerprint == bank.usage_fingerprint;
    let message = "it neither recorded its bank nor replayed the bank's usage";
    found.require(recorded || replayed, &codes::ROW_INVALID, row.path(), message);
}

/// For a bank that was not found: whether it is a parent's that was not supplied. If it should
/// have been found, the file is named.
fn is_elsewhere(audit: &Audit, slot: SlotId, named: Digest, found: &mut Findings) -> bool {
    let why =
        || format!("the row of {} formed from a bank with another digest", audit.plan.slots[slot]);
    if let Some(attempt) = audit.attempts.of(slot).last() {
        let name = attempt.bank(audit.plan);
        if audit.finished_bank(name).is_some() {
            found.changed(&name.path(), why());
            return false;
        }
        let citing = || {
            audit
                .plan
                .family(slot)
                .filter_map(|it| Some((it, audit.rows[it].filter(|row| row.bank == Some(named))?)))
        };
        let inherited = citing().any(|(sibling, _)| audit.attempts.of(sibling).is_empty());
        if audit.is_native() || (!inherited && citing().any(|(_, row)| row.replayed_calls == 0)) {
            found.missing(
                &name.path(),
                format!("the row of {} formed from it", audit.plan.slots[slot]),
            );
            return false;
        }
    }
    let scenario = audit.plan.scenarios[audit.plan.scenario_of(slot)];
    let first = BankName { scenario, generation: Default::default() }.path();
    let namesake = audit
        .evidence
        .parents
        .as_ref()
        .and_then(|parents| parents.namesake(layout::file_name(&first)));
    if let Some(file) = namesake {
        found.changed(file.path(), why());
    }
    namesake.is_none()
}
