//! What `collect` says at the end, and which command comes next.

use super::CollectRequest;
use crate::audit::Segment;
use crate::base::Finding;
use crate::recovery::{CheckedStore, next_steps};
use crate::report::{
    Approvals, CollectOutcome, CollectReport, NextStep, SegmentTally, Stop, StoreTotals,
    SuggestedCommand,
};

pub fn totals(checked: &CheckedStore) -> StoreTotals {
    let accounts = || checked.timeline().segments.iter().filter_map(Segment::account);
    StoreTotals {
        slots: checked.plan.slots.len(),
        rows_complete: checked.timeline().history.done(),
        unfinished: checked.audit.unfinished.len(),
        reported_usd: accounts().map(|account| &account.reported).sum(),
        held_usd: checked.timeline().held(),
        settled_usd: checked.timeline().holds.settled(|_| true),
        remaining_usd: checked.timeline().remaining(),
    }
}

pub fn report(outcome: CollectOutcome, findings: Vec<Finding>) -> CollectReport {
    CollectReport {
        outcome,
        stopped_by: None,
        segment: SegmentTally::default(),
        store: None,
        next: Vec::new(),
        findings,
    }
}

pub fn refused(
    checked: &CheckedStore,
    findings: Vec<Finding>,
    next: Vec<NextStep>,
) -> CollectReport {
    CollectReport {
        store: Some(totals(checked)),
        next,
        ..report(CollectOutcome::Refused, findings)
    }
}

pub fn aborted(
    request: &CollectRequest,
    segment: SegmentTally,
    warnings: Vec<Finding>,
) -> CollectReport {
    let slots = SuggestedCommand::OnStore("slots", request.paths());
    let next = vec![NextStep::run(
        "The run did not end cleanly. See which slots are safe to run again:",
        slots,
    )];
    CollectReport {
        stopped_by: Some(Stop::Aborted),
        segment,
        next,
        ..report(CollectOutcome::Incomplete, warnings)
    }
}

pub fn of(
    request: &CollectRequest,
    checked: &CheckedStore,
    stopped_by: Option<Stop>,
    segment: SegmentTally,
    mut findings: Vec<Finding>,
) -> CollectReport {
    findings.extend(checked.findings.iter().cloned());
    findings.sort_by_key(|finding| (finding.severity, finding.code));
    let store = totals(checked);
    let complete = store.rows_complete == store.slots;
    let mut next = next_steps(checked, &request.paths());
    if complete {
        next.push(NextStep::run(
            "Get the results:",
            SuggestedCommand::OnStore("outputs", request.paths()),
        ));
    } else if stopped_by == Some(Stop::Allowance) {
        let why = format!(
            "To go on, raise allowance_usd in {}, and give the owner's words:",
            request.config
        );
        next.push(NextStep::run(
            why,
            request.command(Approvals { raised_allowance: true, ..Approvals::default() }),
        ));
    } else if stopped_by != Some(Stop::Deadline) {
        let why = if next.is_empty() && !checked.needs_recovery() {
            "Continue:"
        } else {
            "Then continue:"
        };
        let changed_worker = stopped_by == Some(Stop::WorkerChanged);
        next.push(NextStep::run(
            why,
            request.command(Approvals { changed_worker, ..Approvals::default() }),
        ));
    }
    let outcome = if complete { CollectOutcome::Complete } else { CollectOutcome::Incomplete };
    CollectReport { stopped_by, segment, store: Some(store), next, ..report(outcome, findings) }
}
