//! Whose each bank is, and whether each row formed from the bank that it names.

use super::attempts::Attempt;
use super::findings::Findings;
use super::reference::banks::{misnamed_parent_bank, was_recorded_here};
use super::timeline::Timeline;
use crate::base::{Digest, codes, count};
use crate::format::{Bank, Irregularity, Row, SlotId};
use crate::store::Stored;

pub fn check(timeline: &Timeline, found: &mut Findings) {
    let attempts = timeline.attempts.all().iter();
    let owned: foldhash::HashSet<_> = attempts
        .filter(|attempt| timeline.own_bank(attempt).is_some())
        .map(|attempt| attempt.bank(timeline.plan))
        .collect();
    for (name, files) in &timeline.evidence.banks {
        for bank in files.iter().filter(|_| !owned.contains(name)) {
            found.add(
                codes::FILE_UNEXPECTED.at(bank.path(), "no attempt can have written this bank"),
            );
        }
        if files.torn && !timeline.evidence.is_acknowledged(Irregularity::TornBank, &name.path()) {
            found.add(
                codes::BANK_TORN
                    .at(name.path(), "it was cut short, so the bank counts as still pending"),
            );
        }
    }
    let mut unread = foldhash::HashSet::default();
    for (slot, row) in
        timeline.rows.iter().enumerate().filter_map(|(slot, row)| Some((slot, (*row)?)))
    {
        let attempt = timeline.attempts.of(slot).last();
        match (timeline.bank_of(slot), row.record.bank) {
            (Some(bank), _) => {
                if let Some(attempt) = attempt {
                    check_replay(timeline, attempt, row, bank, found);
                }
            }
            (None, Some(named)) if is_elsewhere(timeline, slot, named, found) => {
                _ = unread.insert(named)
            }
            (None, Some(_)) => (),
            (None, None) => {
                let unprepared = row.record.replayed_calls == 0
                    && attempt.is_none_or(|it| timeline.own_bank(it).is_none());
                let message = "its slot had a preparation, but it names no bank";
                found.require(unprepared, &codes::ROW_INVALID, row.path(), message);
            }
        }
    }
    if !unread.is_empty() {
        let message = format!(
            "without --parents, rows were not compared with {}",
            count(unread.len(), "parent bank")
        );
        found.add(codes::NOT_CHECKED.says(message));
    }
}

fn check_replay(
    timeline: &Timeline,
    attempt: &Attempt,
    row: &Stored<Row>,
    bank: &Stored<Bank>,
    found: &mut Findings,
) {
    let recorded = row.record.replayed_calls == 0 && timeline.own_bank(attempt).is_some();
    let replayed = row.record.replayed_calls == bank.record.costs.len()
        && row.record.replayed_fingerprint == bank.record.usage_fingerprint;
    let message = "its calls show that it neither made its bank nor replayed it";
    found.require(recorded || replayed, &codes::ROW_INVALID, row.path(), message);
}

/// For a bank that was not found: whether it is a parent's that was not supplied. If it should
/// have been found, the file is named.
fn is_elsewhere(timeline: &Timeline, slot: SlotId, named: Digest, found: &mut Findings) -> bool {
    let why =
        || format!("the row of {} used a bank with another digest", timeline.plan.slots[slot]);
    if let Some(attempt) = timeline.attempts.of(slot).last() {
        let name = attempt.bank(timeline.plan);
        if timeline.finished_bank(name).is_some() {
            found.changed(&name.path(), why());
            return false;
        }
        if timeline.is_native() || was_recorded_here(timeline, slot, named) {
            found.missing(
                &name.path(),
                format!("the row of {} used this bank", timeline.plan.slots[slot]),
            );
            return false;
        }
    }
    let namesake = misnamed_parent_bank(timeline, slot);
    if let Some(file) = namesake {
        found.changed(file.path(), why());
    }
    namesake.is_none()
}
