//! Finds each slot's row, and checks what a row says about the run that made it.

use super::findings::Findings;
use super::timeline::Timeline;
use crate::base::codes;
use crate::format::reference::ExecutionRepair;
use crate::format::{Action, AttemptState, Row, layout};
use crate::rules::History;
use crate::store::{Evidence, Stored};

pub fn find<'e>(
    evidence: &'e Evidence,
    history: &History,
    found: &mut Findings,
) -> Vec<Option<&'e Stored<Row>>> {
    let plan = &evidence.plan;
    let announced = |slot| evidence.event(history.steps(slot).last()?.event)?.record.change.result;
    let mut rows = vec![None; plan.slots.len()];
    let mut on_disk: Vec<_> = evidence.rows.iter().collect();
    on_disk.sort_unstable_by_key(|row| row.sha256());
    for row in on_disk {
        let expected = plan.id(row.record.slot).filter(|&slot| match history.state(slot) {
            Some(Action::Started) => rows[slot].is_none(),
            _ => announced(slot) == Some(row.sha256()),
        });
        match expected {
            Some(slot) => rows[slot] = Some(row),
            None => {
                let message = format!("no event accounts for this row of {}", row.record.slot);
                found.add(codes::FILE_UNEXPECTED.at(row.path(), message));
            }
        }
    }
    for (slot, key) in plan.slots.iter().enumerate().filter(|(slot, _)| rows[*slot].is_none()) {
        if let Some(row) =
            announced(slot).filter(|_| history.state(slot).is_some_and(Action::is_done))
        {
            found.missing(&layout::row(*key, row), format!("the history has this row of {key}"));
        }
    }
    rows
}

pub fn check(timeline: &Timeline, found: &mut Findings) {
    for row in timeline.rows.iter().flatten() {
        let ours = *row.record.identity == timeline.plan.identity;
        let message = "it names another measurement identity";
        found.require(ours, &codes::ROW_INVALID, row.path(), message);
    }

    for attempt in timeline.attempts.all() {
        let retained =
            attempt.record.filter(|record| record.state == AttemptState::RetainedUnvalidated);
        if let Some(kept) = retained
            .and_then(|record| record.result_sha256)
            .filter(|kept| timeline.row_of(attempt).map(Stored::sha256) != Some(*kept))
        {
            found.missing(
                &layout::row(timeline.plan.slots[attempt.slot], kept),
                "its segment report says that it was kept",
            );
        }
        if let Some(row) = timeline.row_of(attempt)
            && let Some(inconsistency) = row.record.inconsistency
        {
            found.add(codes::ROW_INVALID.at(row.path(), inconsistency));
        }
    }
}

/// `mark` is that of the repaired code which the row ran under, if any.
pub fn check_circumstances(
    row: &Stored<Row>,
    mark: Option<&ExecutionRepair>,
    in_time: bool,
    found: &mut Findings,
) {
    let message = "execution_repair is not that of the code which it ran under";
    found.require(
        row.record.execution_repair.as_deref() == mark,
        &codes::ROW_INVALID,
        row.path(),
        message,
    );
    let message = "it was collected outside the deadline";
    found.require(in_time, &codes::ROW_OUTSIDE_DEADLINE, row.path(), message);
}
