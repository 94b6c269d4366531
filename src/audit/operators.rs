//! Operator segments and the deadline: each segment ran under the protocol then in force, and on
//! scratch databases that nothing had used.

use super::Audit;
use super::findings::Findings;
use super::segments::Segment;
use crate::base::codes;
use crate::format::reference::{Deadline, ReferenceOperator};
use crate::format::{NativeOperator, Operator, layout};

pub fn check(audit: &Audit, found: &mut Findings) {
    let (evidence, plan) = (audit.evidence, audit.plan);
    if let Some(deadline) = &evidence.deadline {
        let coherent = deadline.plan_sha256 == plan.sha256
            && (1..=Deadline::SECONDS_MAX).contains(&deadline.duration_seconds)
            && deadline.started_at.plus_seconds(deadline.duration_seconds) == deadline.expires_at;
        found.require(
            coherent,
            &codes::RECORD_MISMATCH,
            deadline.path(),
            "its plan, start, duration and end do not agree",
        );
    }
    let (mut native, mut reference) = (None, None);
    for segment in &audit.segments {
        let Some(operator) = &segment.files.operator else { continue };
        let named = match &operator.record {
            Operator::Native(record) => {
                check_native(audit, operator.path(), record, native.replace(record), found);
                (record.plan_sha256, record.budget_admission_sha256)
            }
            Operator::Reference(record) => {
                check_protocol(audit, segment, record, found);
                check_databases(operator.path(), record, reference.replace(record), found);
                (record.plan_sha256, record.budget_admission_sha256)
            }
        };
        let admission =
            segment.files.admission.as_ref().map_or(named.1, |admission| admission.sha256());
        let message = "it does not name the digests of the plan and of its admission";
        found.require(
            named == (plan.sha256, admission),
            &codes::RECORD_MISMATCH,
            operator.path(),
            message,
        );
    }
}

fn check_native(
    audit: &Audit,
    path: &str,
    record: &NativeOperator,
    before: Option<&NativeOperator>,
    found: &mut Findings,
) {
    let follows = audit.evidence.history_head(record.history_events) == Some(record.history_sha256)
        && before.is_none_or(|before| before.history_events <= record.history_events);
    found.require(
        follows,
        &codes::RECORD_MISMATCH,
        path,
        "the history that it found is not this store's",
    );
    let pinned = record.protocol.digest() == record.protocol_sha256;
    found.require(
        pinned,
        &codes::PROTOCOL_MISMATCH,
        path,
        "its protocol does not have the digest that it names",
    );
    let explained = record.changed.is_some()
        || before.is_none_or(|it| it.protocol.worker == record.protocol.worker);
    found.require(
        explained,
        &codes::PROTOCOL_MISMATCH,
        path,
        "its worker changed, and no reason is given",
    );
}

fn check_protocol(
    audit: &Audit,
    segment: &Segment,
    record: &ReferenceOperator,
    found: &mut Findings,
) {
    if audit.evidence.deadline.is_none() {
        return found.missing(layout::DEADLINE, "a segment ran, so the run had a deadline");
    }
    let admitted = audit.protocol_before(|recovery| recovery.moment.ledgers < segment.number);
    let message =
        "it does not carry the protocol that the deadline and the transitions put in force";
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
    found.require(
        listed,
        &codes::RECORD_MISMATCH,
        path,
        "forbidden_databases is not the list of those used before",
    );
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
    found.require(
        same_inputs,
        &codes::RECORD_MISMATCH,
        path,
        "its inputs differ from the previous segment's",
    );
}
