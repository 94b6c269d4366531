//! What `collect` says at the end, and which command comes next.

use super::CollectRequest;
use crate::audit::recoveries::general;
use crate::audit::{Audit, Segment};
use crate::base::{Finding, Money, quoted};
use crate::report::{CollectOutcome, CollectReport, NextStep, SegmentTally, Stop, StoreTotals};

/// Reported and held.
pub fn totals(audit: &Audit) -> [Money; 2] {
    let accounts = || audit.segments.iter().filter_map(Segment::account);
    [
        accounts().map(|account| &account.reported).sum(),
        accounts().map(|account| &account.held).sum(),
    ]
}

fn standing(audit: &Audit) -> StoreTotals {
    let [reported_usd, held_usd] = totals(audit);
    StoreTotals {
        slots: audit.plan.slots.len(),
        rows_complete: audit.history.done(),
        unfinished: audit.unfinished.len(),
        reported_usd,
        held_usd,
        remaining_usd: audit.remaining(),
    }
}

fn report(outcome: CollectOutcome, findings: Vec<Finding>) -> CollectReport {
    CollectReport {
        outcome,
        stopped_by: None,
        segment: SegmentTally::default(),
        store: None,
        next: Vec::new(),
        findings,
    }
}

pub fn busy() -> CollectReport {
    report(
        CollectOutcome::Busy,
        vec![crate::base::codes::STORE_BUSY.says("another writer holds the store")],
    )
}

pub fn refused(audit: &Audit, findings: Vec<Finding>, next: Vec<NextStep>) -> CollectReport {
    CollectReport {
        store: Some(standing(audit)),
        next,
        ..report(CollectOutcome::Refused, findings)
    }
}

pub fn aborted(
    request: &CollectRequest,
    segment: SegmentTally,
    warnings: Vec<Finding>,
) -> CollectReport {
    let slots = format!("attestor slots {}", quoted(request.store.as_str()));
    let next = vec![NextStep::run(
        "The ledger is unsealed, as after a crash. See what a recovery can prove:",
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
    audit: &Audit,
    stopped_by: Option<Stop>,
    segment: SegmentTally,
    mut findings: Vec<Finding>,
) -> CollectReport {
    findings.extend(audit.findings.iter().cloned());
    findings.sort_by_key(|finding| (finding.severity, finding.code));
    let (store, views) = (standing(audit), request.views(audit));
    let complete = store.rows_complete == store.slots;
    let mut next = views.next_steps();
    if complete {
        next.push(NextStep::run(
            "Get the results:",
            format!("attestor outputs {}", views.arguments),
        ));
    } else if stopped_by == Some(Stop::Allowance) {
        let why = format!(
            "To go on, raise allowance_usd in {}, and give the owner's words:",
            request.config
        );
        next.push(NextStep::run(why, request.command(" --raise-allowance INSTRUCTION")));
    } else if stopped_by != Some(Stop::Deadline) {
        let why =
            if next.is_empty() && !general::is_due(audit) { "Continue:" } else { "Then continue:" };
        let options =
            if stopped_by == Some(Stop::WorkerChanged) { " --changed REASON" } else { "" };
        next.push(NextStep::run(why, request.command(options)));
    }
    let outcome = if complete { CollectOutcome::Complete } else { CollectOutcome::Incomplete };
    CollectReport { stopped_by, segment, store: Some(store), next, ..report(outcome, findings) }
}
