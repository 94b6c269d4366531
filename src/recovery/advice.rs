//! What an operator can do about an open store.

use super::checked::CheckedStore;
use super::reference::collector;
use crate::audit::{Audit, Unfinished};
use crate::base::{Time, count};
use crate::format::{Disposition, RecoveryId};
use crate::report::{NextStep, RecoverOptions, SuggestedCommand, Verdict};
use crate::store::StorePaths;

pub fn slot_advice(audit: &Audit, verdict: Verdict, slot: &Unfinished) -> &'static str {
    match (verdict, slot.disposition) {
        (Verdict::Running, _) => "wait, because the run is still going",
        (Verdict::Damaged, _) => {
            "do not run it again: the store is damaged, so this proof cannot be relied on"
        }
        (_, disposition)
            if disposition.is_safe_to_rerun()
                && audit.evidence.expires_at().is_some_and(|end| end < Time::now()) =>
        {
            "no answer was paid for, but the run's deadline has passed, so it cannot run again in this store"
        }
        (_, Disposition::Unsent) => "safe to run again once you record a recovery",
        (_, Disposition::PreparationFailed) => {
            "safe to run again once you record a recovery; its preparation starts afresh"
        }
        (_, Disposition::ResultRetained) => {
            "do not run it again; a recovery checks its result and marks it as done"
        }
        (_, Disposition::ImportInterrupted) => "nothing to do; the collector resumes the import",
        (_, Disposition::Failed) => {
            "fix the cause; to run it again, name it with `recover --resend`"
        }
        (_, Disposition::AnswerLost) if has_kept_its_answers(audit, slot) => {
            "to run it again, name it with `recover --resend`; with keep_replies, it pays only for new requests"
        }
        (_, Disposition::AnswerLost) => {
            "running it again pays for a second answer; to accept that, name it with `recover --resend`"
        }
        (_, Disposition::SentUnknown | Disposition::NoRecord) => {
            "check the invoice; to risk paying twice, name it with `recover --resend`"
        }
    }
}

/// Whether the segment that ran the slot kept replies, so that each answer which it got is there.
fn has_kept_its_answers(audit: &Audit, slot: &Unfinished) -> bool {
    let segment = audit
        .timeline
        .attempts
        .of(slot.slot)
        .last()
        .and_then(|it| audit.timeline.segment(it.segment?));
    segment.and_then(|it| it.native_operator()).is_some_and(|it| it.protocol.replay.is_some())
}

pub fn next_steps(checked: &CheckedStore, paths: &StorePaths) -> Vec<NextStep> {
    if checked.verdict() != Verdict::Open {
        return Vec::new();
    }
    let in_reference_format = SuggestedCommand::RecoverInReferenceFormat(paths.clone());
    if let Some(recovery) = checked.recoveries.interrupted() {
        const FINISH: &str = "Finish the recovery that was interrupted:";
        return vec![match recovery.stored.id {
            RecoveryId::Bounded | RecoveryId::Repair => NextStep::note(
                "Finish the interrupted recovery with the reference collector, which began it.",
            ),
            RecoveryId::Collector => NextStep::run(FINISH, in_reference_format),
            RecoveryId::General(_) => NextStep::run(
                FINISH,
                SuggestedCommand::Recover(paths.clone(), RecoverOptions::default()),
            ),
        }];
    }
    if collector::misfit(&checked.audit).is_none() {
        return vec![
            NextStep::run(
                "Draft your account of the stop (the assessment), and fill in what only you can know:",
                SuggestedCommand::Assess(paths.clone()),
            ),
            NextStep::run(
                format!(
                    "Then record the recovery. For the reference collector to carry on, the instruction in owner.json must be exactly: \"{}\"",
                    checked.recoveries.repair_words().unwrap_or_default()
                ),
                in_reference_format,
            ),
        ];
    }
    let options = RecoverOptions {
        general: !checked.timeline().is_native(),
        ..RecoverOptions::with_placeholder()
    };
    let record = checked.needs_recovery().then(|| {
        let command = SuggestedCommand::Recover(paths.clone(), options.clone());
        NextStep::run("Record a recovery. In place of TEXT, say what you have decided. Your words go on record:", command)
    });
    let mut steps: Vec<_> =
        record.into_iter().chain(resend(&checked.audit, paths, options)).collect();
    if checked.plan.wraps_command && !steps.is_empty() {
        steps.insert(0, NextStep::note("To go on, run your `attestor run` line again with --resume. It records the recovery, so you need the next step only to close the store."));
    }
    if !checked.timeline().is_native() && !steps.is_empty() {
        steps.push(NextStep::note("After --general, the reference collector cannot reopen the store, and `collect` does not continue it."));
    }
    steps
}

/// How to run the slots again that only the owner can decide on, if there are any.
fn resend(audit: &Audit, paths: &StorePaths, mut options: RecoverOptions) -> Option<NextStep> {
    let unproved: Vec<_> =
        audit.unfinished.iter().filter(|slot| slot.disposition.needs_owner()).collect();
    match unproved[..] {
        [] => return None,
        [slot] => options.resend.push(audit.plan.slots[slot.slot]),
        _ => options.resend_all.extend(unproved.iter().map(|slot| slot.disposition)),
    }
    options.resend_all.sort_by_key(|disposition| disposition.word());
    options.resend_all.dedup();
    let failed_for_free = |slot: &&Unfinished| {
        let attempt = audit.timeline.attempts.of(slot.slot).last();
        slot.disposition == Disposition::Failed
            && attempt.is_some_and(|it| audit.timeline.billable_calls(it, u32::MAX).is_empty())
    };
    let why = if unproved.iter().all(failed_for_free) {
        let slots = count(unproved.len(), "failed slot");
        format!("Once the cause is fixed, let {slots} run again. No billed call is repeated:")
    } else {
        let slots = count(unproved.len(), "unfinished slot");
        format!("This recovery lets {slots} run again, although you may pay twice:")
    };
    Some(NextStep::run(why, SuggestedCommand::Recover(paths.clone(), options)))
}
