//! The report that a recovery writes for a segment which left none.

use crate::audit::{Attempt, Audit, Segment};
use crate::format::{
    Action, DerivedAttempt, DerivedReport, DerivedState, DerivedVersion, Moment, RecoveryId,
};
use crate::store::Stored;

/// A report in a segment's place, and the attempts that it lists, by their `started` events.
pub struct Derived {
    pub segment: u32,
    pub started: Vec<u32>,
}

impl Derived {
    /// Also returns the content of the report's file.
    pub fn of(
        audit: &Audit,
        id: RecoveryId,
        moment: Moment,
        segment: &Segment,
        mut attempts: Vec<&Attempt>,
    ) -> (Self, DerivedReport) {
        attempts.sort_by_key(|attempt| attempt.started);
        let entry = |attempt: &&Attempt| {
            let end = attempt.end.filter(|end| end.event <= moment.events);
            let result_sha256 = audit.timeline.row_of(attempt).map(Stored::sha256);
            let state = match end.map(|end| end.action) {
                Some(Action::Completed) => DerivedState::Completed,
                Some(Action::Failed) => DerivedState::Failed,
                Some(Action::Released) => DerivedState::Released,
                None if result_sha256.is_some() => DerivedState::Retained,
                _ => DerivedState::Unresolved,
            };
            let completed = end.filter(|_| state == DerivedState::Completed);
            DerivedAttempt {
                key: audit.plan.slots[attempt.slot],
                state,
                started_event: attempt.started,
                wall_seconds: (),
                completed_event: completed.map(|end| end.event),
                // Taken from the event, so that a lost row does not also discredit the report.
                result_sha256: completed
                    .and_then(|end| audit.evidence.event(end.event)?.record.change.result)
                    .or(result_sha256),
            }
        };
        let general = id.is_general();
        let report = DerivedReport {
            version: if general { DerivedVersion::General } else { DerivedVersion::Reference },
            derived_from_durable_events: true,
            plan_sha256: audit.plan.sha256,
            measurement_identity_sha256: audit.plan.identity,
            ledger_file: general.then(|| segment.path()),
            ledger_sha256: segment.sha256(),
            attempts: attempts.iter().map(entry).collect(),
        };
        let started = attempts.iter().map(|attempt| attempt.started).collect();
        (Self { segment: segment.number, started }, report)
    }
}
