//! Unfinished slots, and what to do next.

use super::StoreViews;
use crate::audit::Audit;
use crate::audit::dispositions::Unfinished;
use crate::audit::recoveries::{collector, general};
use crate::base::{count, quoted};
use crate::format::{Disposition, RecoveryId};
use crate::report::{NextStep, SlotView, SlotsReport, UnfinishedSlot, Verdict};

pub fn report(views: &StoreViews) -> SlotsReport {
    let audit = views.audit;
    let view = |slot: &Unfinished| UnfinishedSlot {
        key: audit.plan.slots[slot.slot],
        state: Some(slot.step.action),
        started_event: slot.started,
        disposition: slot.disposition,
        proof: slot.proof.clone(),
        next: advice(audit, slot.disposition).to_owned(),
    };
    SlotsReport {
        verdict: audit.verdict(),
        events: audit.evidence.events.len(),
        slots: audit.plan.slots.len(),
        rows_complete: audit.history.done(),
        unfinished: audit.unfinished.iter().map(view).collect(),
        all: Vec::new(),
        safe_sample_ids: None,
        next: next_steps(views),
        findings: audit.findings.clone(),
    }
}

pub fn matrix(audit: &Audit) -> Vec<SlotView> {
    let view = |(slot, key): (usize, _)| SlotView {
        key,
        state: audit.history.state(slot),
        attempts: audit.attempts.of(slot).len(),
        disposition: None,
    };
    let mut all: Vec<_> = audit.plan.slots.iter().copied().enumerate().map(view).collect();
    for slot in &audit.unfinished {
        all[slot.slot].disposition = Some(slot.disposition);
    }
    all
}

pub fn advice(audit: &Audit, disposition: Disposition) -> &'static str {
    match (audit.verdict(), disposition) {
        (Verdict::Running, _) => "wait: a writer holds the store, and may be running this slot",
        (Verdict::Damaged, _) => {
            "do not run it again: the store is damaged, so this proof cannot be relied on"
        }
        (_, Disposition::Unsent) => "safe to run again; `recover` permits one new attempt",
        (_, Disposition::PreparationFailed) => {
            "safe to run again; `recover` permits one new attempt, with a new bank"
        }
        (_, Disposition::ResultRetained) => {
            "do not run it again; `recover` checks the row and completes it"
        }
        (_, Disposition::ImportInterrupted) => "nothing to do; the collector resumes the import",
        (_, Disposition::Failed) => {
            "fix the cause; only the owner can have it run again, with --resend"
        }
        (_, Disposition::AnswerLost) => {
            "running it again pays for a second answer; only the owner can decide that, with --resend"
        }
        (_, Disposition::SentUnknown | Disposition::NoRecord) => {
            "check the provider's invoice; only the owner can risk paying twice, with --resend"
        }
    }
}

pub fn next_steps(views: &StoreViews) -> Vec<NextStep> {
    let audit = views.audit;
    if audit.verdict() != Verdict::Open {
        return Vec::new();
    }
    if let Some(recovery) =
        audit.recoveries.last().filter(|recovery| !recovery.unwritten.is_empty())
    {
        if recovery.id < RecoveryId::Collector {
            return vec![NextStep::note(
                "Finish the interrupted recovery with the reference collector, which began it.",
            )];
        }
        let inputs = if recovery.id.is_general() { "" } else { collector::INPUTS };
        return vec![NextStep::run(
            "Finish the recovery that was interrupted:",
            views.command("recover", inputs),
        )];
    }
    if collector::misfit(audit).is_none() {
        return vec![
            NextStep::run(
                "Draft the assessment, and fill in what only you can know:",
                views.command("assess", "> assessment.json"),
            ),
            NextStep::run(
                "Record the recovery, so that the collector can carry on:",
                views.command("recover", collector::INPUTS),
            ),
        ];
    }
    let instruction =
        format!("{}--instruction TEXT", if audit.is_native() { "" } else { "--general " });
    let mut steps = Vec::new();
    if general::is_due(audit) {
        steps.push(NextStep::run(
            "Record a recovery, with the owner's words as TEXT:",
            views.command("recover", &instruction),
        ));
    }
    let unproved: Vec<_> =
        audit.unfinished.iter().filter(|slot| slot.disposition.needs_owner()).collect();
    let mut kinds: Vec<_> =
        unproved.iter().map(|slot| format!("--resend-all {}", slot.disposition)).collect();
    kinds.sort();
    kinds.dedup();
    let which = match unproved[..] {
        [] => return steps,
        [slot] => format!("--resend {}", quoted(&audit.plan.slots[slot.slot].to_string())),
        _ => kinds.join(" "),
    };
    let is_free = |slot: &&Unfinished| {
        let attempt =
            audit.attempts.of(slot.slot).last().filter(|_| slot.disposition == Disposition::Failed);
        attempt.is_some_and(|attempt| audit.billable_calls(attempt, u32::MAX).is_empty())
    };
    let why = match unproved.iter().all(is_free) {
        true => format!(
            "Once the cause is fixed, run {} again; no billed call is repeated:",
            count(unproved.len(), "failed slot")
        ),
        false => format!(
            "If the owner accepts that it may pay twice, run {} again:",
            count(unproved.len(), "unproved slot")
        ),
    };
    steps.push(NextStep::run(why, views.command("recover", &format!("{instruction} {which}"))));
    steps
}
