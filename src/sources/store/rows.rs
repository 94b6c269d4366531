//! Where each row came from.

use crate::audit::Attempt;
use crate::format::{SlotId, layout};
use crate::recovery::CheckedStore;
use crate::report::{Attribution, Basis, EarlierAttempt, RowView};

pub fn basis(attempt: Option<&Attempt>) -> Basis {
    match attempt.map(Attempt::completion) {
        None => Basis::Import,
        Some(Some(_)) => Basis::Report,
        Some(None) => Basis::Derived,
    }
}

/// The path of the original or derived report that lists the attempt.
pub fn report(checked: &CheckedStore, attempt: &Attempt) -> Option<String> {
    let segment = checked.timeline().segment(attempt.segment?)?;
    match checked.recoveries.reporter_of(attempt) {
        Some(recovery) => Some(recovery.derived_report(segment.number)),
        None => attempt.record.and(segment.report).map(|report| report.path().to_owned()),
    }
}

pub fn row(checked: &CheckedStore, slot: SlotId) -> Option<RowView> {
    let (key, steps) = (checked.plan.slots[slot], checked.timeline().history.steps(slot));
    let done = steps.last().filter(|step| step.action.is_done())?;
    let result_sha256 = checked.evidence.event(done.event)?.record.change.result?;
    let (attempt, earlier) = checked.timeline().attempts.of(slot).split_last().unzip();
    let (row, bank) = (checked.timeline().rows[slot], checked.timeline().bank_of(slot));
    let segment = attempt.and_then(|attempt| checked.timeline().segment(attempt.segment?));
    let (ledger, calls) = match attempt {
        Some(attempt) => {
            let attributions = &checked.audit.attributions;
            let calls = checked.timeline().attempts.calls(attempt);
            let own = calls.filter(|it| {
                attributions[it.segment as usize - 1][it.position as usize] == Attribution::Row
            });
            (segment.map(|segment| segment.path()), own.map(|it| it.call.index).collect())
        }
        None => imported_calls(checked, slot)
            .map_or((None, Vec::new()), |(ledger, calls)| (Some(ledger), calls)),
    };
    Some(RowView {
        key,
        result_sha256,
        path: row.map_or_else(|| layout::row(key, result_sha256), |row| row.path().to_owned()),
        basis: basis(attempt),
        report: attempt
            .filter(|attempt| checked.recoveries.is_reported(attempt))
            .and_then(|attempt| report(checked, attempt)),
        wall_seconds: attempt.and_then(Attempt::completion).map(|record| record.wall_seconds),
        events: steps.iter().map(|step| step.event).collect(),
        bank_sha256: row.and_then(|row| row.record.bank),
        bank: bank.map(|bank| bank.path().to_owned()),
        replayed_calls: row.map_or(0, |row| row.record.replayed_calls),
        fallback: checked.timeline().is_fallback(slot),
        ledger,
        calls,
        cost_usd: row.map(|row| row.record.cost()),
        protocol_sha256: segment
            .and_then(|segment| Some(segment.files.operator.as_ref()?.record.protocol())),
        earlier_attempts: earlier
            .unwrap_or_default()
            .iter()
            .map(|attempt| earlier_attempt(checked, attempt))
            .collect(),
    })
}

/// The parent ledger that paid for an imported row, and the row's calls in it.
pub fn imported_calls(checked: &CheckedStore, slot: SlotId) -> Option<(String, Vec<u32>)> {
    let (position, calls) = checked.audit.imported.get(&slot)?;
    let mut calls = calls.clone();
    calls.sort_unstable();
    Some((
        checked.evidence.budget.anchor.as_ref()?.record.parents.get(*position)?.name.clone(),
        calls,
    ))
}

fn earlier_attempt(checked: &CheckedStore, attempt: &Attempt) -> EarlierAttempt {
    let calls = || checked.timeline().attempts.calls(attempt).map(|it| it.call);
    let mut later = checked
        .timeline()
        .history
        .steps(attempt.slot)
        .iter()
        .filter(|step| step.event > attempt.started);
    EarlierAttempt {
        started_event: attempt.started,
        permit: later.find(|step| step.action.is_permit()).map(|step| step.action),
        calls: calls().count(),
        reported_usd: calls().filter_map(|call| call.cost.as_ref()).sum(),
        held_usd: calls().filter(|call| call.is_unresolved()).map(|call| &call.reservation).sum(),
    }
}
