//! What an operator can do next with a store that is dead, recovered or damaged.

use super::checked::CheckedStore;
use super::reference::collector;
use crate::audit::{Audit, Unfinished};
use crate::base::{Time, count};
use crate::format::{Disposition, RecoveryId};
use crate::report::{Approvals, NextStep, RecoverOptions, SuggestedCommand, Verdict};
use crate::store::StorePaths;

/// It stands for the folder of the parent ledgers, in a command that must not run without them.
pub const PARENTS_PLACEHOLDER: &str = "PARENTS_DIR";

pub fn slot_advice(audit: &Audit, verdict: Verdict, slot: &Unfinished) -> &'static str {
    let is_past_deadline = audit.evidence.expires_at().is_some_and(|end| end < Time::now());
    match (verdict, slot.disposition) {
        (Verdict::Running, _) => "wait, because the run is still going",
        (Verdict::Damaged, _) => {
            "do not run it again: the store is damaged, so this proof cannot be relied on"
        }
        (_, disposition) if disposition.is_safe_to_rerun() && is_past_deadline => {
            "no answer was paid for, but the run's deadline has passed, so it cannot run again in this store"
        }
        (_, disposition) if disposition.needs_owner() && is_past_deadline => {
            "the run's deadline has passed, so it cannot run again in this store"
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

/// The paths for a command that records something, which needs the parents if the store has any.
pub fn with_parents(checked: &CheckedStore, paths: &StorePaths) -> StorePaths {
    let mut paths = paths.clone();
    if checked.lacks_parents() {
        paths.parents.push(PARENTS_PLACEHOLDER.into());
    }
    paths
}

/// The next steps for a store in any state.
pub fn way_on(checked: &CheckedStore, paths: &StorePaths) -> Vec<NextStep> {
    let now = Time::now();
    match checked.verdict() {
        Verdict::Running => Vec::new(),
        Verdict::Damaged => vec![NextStep::run(
            "Restore each bad file from a copy of the store. With no copy, docs/recovering.md says what you can still do. This names them all:",
            SuggestedCommand::VerifyInFull(paths.clone()),
        )],
        Verdict::Open => {
            let too_late = checked.passed_deadline(now).map(too_late);
            too_late
                .into_iter()
                .chain(next_steps(checked, paths))
                .chain(open_batches(checked, paths))
                .collect()
        }
        Verdict::Sound if has_work_left(checked) => {
            let has_general = checked.recoveries.list.iter().any(|it| it.stored.id.is_general());
            carry_on(checked, paths, has_general, now).into_iter().collect()
        }
        Verdict::Sound => Vec::new(),
    }
}

fn open_batches(checked: &CheckedStore, paths: &StorePaths) -> Vec<NextStep> {
    let Some(batch) = checked.timeline().batches.all.list.iter().find(|it| it.outstanding > 0)
    else {
        return Vec::new();
    };
    let settle = SuggestedCommand::SettleBatch(paths.clone(), batch.submission.id.clone());
    vec![
        NextStep::note(
            "To book a batch's results, run the command that fetches them under `attestor run`, on this store. Any run that calls the same provider books them too.",
        ),
        NextStep::run("Only if they will never be fetched, record what each line cost:", settle),
    ]
}

/// Whether some slot has not been started or has a permit, or the last run of a wrapped command died.
pub fn has_work_left(checked: &CheckedStore) -> bool {
    let timeline = checked.timeline();
    if checked.plan.wraps_command {
        return timeline.segments.last().is_some_and(|it| it.command_outcome().is_none());
    }
    timeline.history.done() + checked.audit.unfinished.len() < checked.plan.slots.len()
}

/// How to run the work that is left, once nothing is left to recover. `None` if no program can.
pub fn carry_on(
    checked: &CheckedStore,
    paths: &StorePaths,
    has_general_recovery: bool,
    now: Time,
) -> Option<NextStep> {
    if let Some(expired) = checked.passed_deadline(now) {
        return Some(too_late(expired));
    }
    if checked.plan.wraps_command {
        return Some(NextStep::note("To go on, run your `attestor run` line again."));
    }
    if !checked.timeline().is_native() {
        let note = NextStep::note("To go on, start the reference collector on this store again.");
        return (!has_general_recovery).then_some(note);
    }
    let command = SuggestedCommand::Collect {
        store: paths.store.clone(),
        config: "CONFIG".into(),
        approvals: Approvals::default(),
        worker: None,
    };
    Some(NextStep::run("To go on, collect again, with your own config and worker:", command))
}

fn too_late(deadline: Time) -> NextStep {
    NextStep::note(format!(
        "The deadline passed at {}, so nothing more can run in this store. The rest needs a new one.",
        deadline.with_digits(0)
    ))
}

/// The recoveries that an open store is waiting for.
pub fn next_steps(checked: &CheckedStore, paths: &StorePaths) -> Vec<NextStep> {
    if checked.verdict() != Verdict::Open {
        return Vec::new();
    }
    let paths = &with_parents(checked, paths);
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
    let mut steps = Vec::from_iter(record);
    if checked.passed_deadline(Time::now()).is_none() {
        steps.extend(resend(&checked.audit, paths, options));
    }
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
        format!(
            "Once the cause is fixed, let {slots} run again. No billed call is repeated. Put your decision in place of TEXT:"
        )
    } else {
        let slots = count(unproved.len(), "unfinished slot");
        format!(
            "This recovery lets {slots} run again, although you may pay twice. Put your decision in place of TEXT:"
        )
    };
    Some(NextStep::run(why, SuggestedCommand::Recover(paths.clone(), options)))
}
