//! The deadline and the operator records: each segment ran under the protocol then in force, and on
//! scratch databases that nothing had used.

use crate::audit::findings::Findings;
use crate::audit::segments::Segment;
use crate::audit::timeline::Timeline;
use crate::base::{Digest, codes};
use crate::format::reference::{Deadline, ReferenceOperator};
use crate::format::{Manifest, Operator, RecoveryId, layout};
use crate::store::Evidence;

pub fn check(timeline: &Timeline, found: &mut Findings) {
    let (evidence, plan) = (timeline.evidence, timeline.plan);
    if let Some(deadline) = &evidence.deadline {
        let coherent = deadline.record.plan_sha256 == plan.sha256
            && (1..=Deadline::SECONDS_MAX).contains(&deadline.record.duration_seconds)
            && deadline.record.started_at.plus_seconds(deadline.record.duration_seconds)
                == deadline.record.expires_at;
        let message = "its plan, start, duration and end do not agree";
        found.require(coherent, &codes::RECORD_MISMATCH, deadline.path(), message);
    }
    let mut previous = None;
    for segment in &timeline.segments {
        if let Some(operator) = &segment.files.operator
            && let Operator::Reference(record) = &operator.record
        {
            check_protocol(timeline, segment, record, found);
            check_databases(operator.path(), record, previous.replace(record), found);
        }
    }
}

/// The protocol in force after the recoveries that `came_before` picks.
pub fn protocol_after(
    evidence: &Evidence,
    came_before: impl Fn(RecoveryId, &Manifest) -> bool,
) -> Option<Digest> {
    let earlier = evidence.manifests().filter(|(id, manifest)| came_before(*id, &manifest.record));
    let latest = earlier.filter_map(|(id, _)| evidence.recoveries.get(&id)?.successor()).last();
    latest.or(evidence.deadline.as_ref().map(|deadline| deadline.record.protocol_sha256))
}

fn check_protocol(
    timeline: &Timeline,
    segment: &Segment,
    record: &ReferenceOperator,
    found: &mut Findings,
) {
    if timeline.evidence.deadline.is_none() {
        return found.missing(layout::DEADLINE, "a segment ran, so the run had a deadline");
    }
    let admitted = protocol_after(timeline.evidence, |_, it| it.last_ledger() < segment.number);
    let message = "it ran under another protocol than the deadline file and the recoveries allow";
    let path = layout::operator(segment.number);
    found.require(
        admitted == Some(record.protocol_sha256),
        &codes::PROTOCOL_MISMATCH,
        &path,
        message,
    );
}

fn check_databases(
    path: &str,
    record: &ReferenceOperator,
    before: Option<&ReferenceOperator>,
    found: &mut Findings,
) {
    let forbidden = &record.forbidden_databases;
    let used: Vec<_> = match before {
        Some(before) => before.forbidden_databases.iter().chain(&before.databases).collect(),
        None => forbidden.iter().collect(),
    };
    let distinct: foldhash::HashSet<_> = forbidden.iter().collect();
    let listed = forbidden.iter().eq(used.iter().copied())
        && forbidden.len() >= 2
        && distinct.len() == forbidden.len();
    let message = "forbidden_databases is not the list of those used before";
    found.require(listed, &codes::RECORD_MISMATCH, path, message);
    let [first, second] = &record.databases;
    for database in [first, second] {
        if used.contains(&database) || first == second {
            found.add(
                codes::DATABASE_REUSED
                    .at(path, format!("scratch database {database} is used twice")),
            );
        }
    }
    let same_inputs = before
        .is_none_or(|before| before.effective_inputs_sha256 == record.effective_inputs_sha256);
    let message = "its inputs differ from the previous segment's";
    found.require(same_inputs, &codes::RECORD_MISMATCH, path, message);
}
