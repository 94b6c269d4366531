//! What the reference collector requires of a row.

use crate::audit::findings::Findings;
use crate::audit::rows::check_circumstances;
use crate::audit::timeline::Timeline;
use crate::base::codes;
use crate::format::Manifest;
use crate::format::reference::ExecutionRepair;
use crate::store::Evidence;

const CALLS: std::ops::RangeInclusive<usize> = 1..=130;

/// The mark of rows that were finished after the formation repair, and the last event before it.
pub fn execution_repair(evidence: &Evidence) -> Option<(u32, ExecutionRepair)> {
    evidence.manifests().find_map(|(_, stored)| {
        let Manifest::Repair(manifest) = &stored.record else { return None };
        let mark =
            ExecutionRepair::new(evidence.plan.identity, stored.sha256(), manifest.sources());
        Some((manifest.history_events, mark))
    })
}

pub fn check(timeline: &Timeline, found: &mut Findings) {
    let (repair, deadline) = (execution_repair(timeline.evidence), &timeline.evidence.deadline);
    for attempt in timeline.attempts.all() {
        let Some(row) = timeline.row_of(attempt) else { continue };
        let sent = CALLS.contains(&row.record.charges.len()) && row.record.bank.is_some();
        let message = "a row has a bank, and from 1 to 130 calls";
        found.require(sent, &codes::ROW_INVALID, row.path(), message);
        let last_event = attempt.end.map_or(attempt.started, |end| end.event);
        let mark = repair.as_ref().filter(|(events, _)| last_event > *events).map(|(_, mark)| mark);
        let in_time = deadline.iter().all(|it| {
            (it.record.started_at..=it.record.expires_at).contains(&row.record.observed_at)
        });
        check_circumstances(row, mark, in_time, found);
    }
}
