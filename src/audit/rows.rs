//! Finds each slot's row, and checks what a row says about the run that made it.

use super::Audit;
use super::attempts::Attempt;
use super::findings::Findings;
use crate::base::codes;
use crate::format::reference::ExecutionRepair;
use crate::format::{Action, AttemptState, Manifest, Row, layout};
use crate::rules::History;
use crate::store::{Evidence, Stored};

const REFERENCE_CALLS: std::ops::RangeInclusive<usize> = 1..=130;

pub fn find<'e>(
    evidence: &'e Evidence,
    history: &History,
    found: &mut Findings,
) -> Vec<Option<&'e Stored<Row>>> {
    let plan = &evidence.plan;
    let announced = |slot| evidence.event(history.steps(slot).last()?.event)?.change.result;
    let mut rows = vec![None; plan.slots.len()];
    let mut on_disk: Vec<_> = evidence.rows.iter().collect();
    on_disk.sort_unstable_by_key(|row| row.sha256());
    for row in on_disk {
        let expected = plan.id(row.slot).filter(|&slot| match history.state(slot) {
            Some(Action::Started) => rows[slot].is_none(),
            _ => announced(slot) == Some(row.sha256()),
        });
        match expected {
            Some(slot) => rows[slot] = Some(row),
            None => {
                let message = format!("no event accounts for this row of {}", row.slot);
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

impl<'e> Audit<'e> {
    /// The row that this attempt made. A row bars any permit, so only a slot's last can have one.
    pub fn row_of(&self, attempt: &Attempt) -> Option<&'e Stored<Row>> {
        self.rows[attempt.slot]
            .filter(|_| attempt.end.is_none_or(|end| end.action == Action::Completed))
    }

    /// The mark of rows that were finished after the formation repair, and the last event before it.
    pub fn execution_repair(&self) -> Option<(u32, ExecutionRepair)> {
        self.evidence.manifests().find_map(|(_, stored)| match &stored.record {
            Manifest::Repair(manifest) => {
                let mark =
                    ExecutionRepair::new(self.plan.identity, stored.sha256(), manifest.sources());
                Some((manifest.history_events, mark))
            }
            _ => None,
        })
    }
}

pub fn check(audit: &Audit, found: &mut Findings) {
    let evidence = audit.evidence;
    for row in audit.rows.iter().flatten() {
        let ours = row.identity == audit.plan.identity;
        found.require(
            ours,
            &codes::ROW_INVALID,
            row.path(),
            "it names another measurement identity",
        );
    }
    let repair = audit.execution_repair();
    for attempt in audit.attempts.all() {
        let retained =
            attempt.record.filter(|record| record.state == AttemptState::RetainedUnvalidated);
        if let Some(kept) = retained
            .and_then(|record| record.result_sha256)
            .filter(|kept| audit.row_of(attempt).map(Stored::sha256) != Some(*kept))
        {
            found.missing(
                &layout::row(audit.plan.slots[attempt.slot], kept),
                "its segment's report says that it was kept",
            );
        }
        let started_at = evidence.event(attempt.started).map(|event| event.recorded_at);
        let Some(row) = audit.row_of(attempt) else { continue };
        let mut require =
            |holds, message: &str| found.require(holds, &codes::ROW_INVALID, row.path(), message);
        require(row.inconsistency.is_none(), row.inconsistency.unwrap_or_default());
        let sent = REFERENCE_CALLS.contains(&row.charges.len()) && row.bank.is_some();
        require(audit.is_native() || sent, "a row has a bank, and from 1 to 130 calls");
        let final_event = attempt.end.map_or(attempt.started, |end| end.event);
        let mark =
            repair.as_ref().filter(|(events, _)| final_event > *events).map(|(_, mark)| mark);
        require(
            row.execution_repair.as_deref() == mark,
            "execution_repair is not that of the code which it ran under",
        );
        // `collect` lets a slot that began in time finish.
        let in_time = match &evidence.deadline {
            Some(deadline) => {
                (deadline.started_at..=deadline.expires_at).contains(&row.observed_at)
            }
            None => audit.plan.expires_at.is_none_or(|expires_at| started_at <= Some(expires_at)),
        };
        found.require(
            in_time,
            &codes::ROW_OUTSIDE_DEADLINE,
            row.path(),
            "it was collected outside the deadline",
        );
    }
}
