//! Decides whether a request finishes a recovery, repeats one, or begins one. It is pure.

use super::advice::{
    PARENTS_PLACEHOLDER, carry_on, has_work_left, next_steps, way_on, with_parents,
};
use super::checked::CheckedStore;
use super::outcome::{RecoveryPlan, RecoveryRefusal, treated};
use super::reference::plan::{plan_reference, refuse_strays};
use super::request::RecoveryRequest;
use super::stored::CheckedRecovery;
use super::{plan_general, typed_inputs};
use crate::audit::Segment;
use crate::base::{Code, Finding, Money, Time, codes, count};
use crate::format::{Action, RecoveryId, Treatment, layout};
use crate::report::{NextStep, RecoveryOutcome, SealState, SealView, SuggestedCommand};

pub fn plan(
    checked: &CheckedStore,
    request: &RecoveryRequest,
    now: Time,
) -> Result<RecoveryPlan, RecoveryRefusal> {
    if let Some(findings) =
        checked.damage("a recovery would put damaged evidence on record as sound")
    {
        return Err(RecoveryRefusal { findings, next: way_on(checked, &request.paths) });
    }
    if checked.lacks_parents() {
        return Err(parents_needed(checked, request));
    }
    let repeated = |it: &&CheckedRecovery| {
        it.stored.id >= RecoveryId::Collector && request.repeats(&it.stored)
    };
    // A misspelt `resend` would otherwise look like a repeat, or like a request for nothing.
    let (errors, notes): (Vec<_>, Vec<_>) =
        typed_inputs::slips(request).into_iter().partition(Finding::is_error);
    let mut plan = if let Some(recovery) = checked.recoveries.interrupted() {
        finish(checked, request, recovery)?
    } else if !errors.is_empty() {
        return Err(RecoveryRefusal { findings: errors, next: Vec::new() });
    } else if let Some(recovery) = checked.recoveries.list.iter().rfind(repeated) {
        return repeat(checked, request, recovery);
    } else {
        if !is_wanted(checked, request) {
            return Ok(nothing_to_do(checked, request));
        }
        let mut plan = if request.options.general || checked.timeline().is_native() {
            plan_general::plan(checked, request)?
        } else {
            plan_reference(checked, request)?
        };
        plan.warnings.extend(notes);
        plan.successor = request.options.successor;
        plan
    };
    if let Some(expired) = checked.passed_deadline(now) {
        let message = format!("the run's deadline passed at {expired}, so no more slots can run");
        plan.warnings.push(codes::DEADLINE_PASSED.says(message));
        plan.is_past_deadline = true;
    }
    let is_general = plan.recovery.is_some_and(RecoveryId::is_general);
    if !checked.timeline().is_native() && is_general {
        let message = "the reference collector cannot reopen the store after this, and `collect` does not continue it";
        plan.warnings.push(codes::COLLECTOR_CANNOT_REOPEN.says(message));
    }
    plan.seals = seals_after(checked, &plan);
    plan.next.push(NextStep::run(
        "Check the result:",
        SuggestedCommand::OnStore("verify", request.paths.clone()),
    ));
    let lets_slots_run =
        plan.slots.iter().any(|it| matches!(it.treatment, Treatment::Permit | Treatment::Resend));
    if lets_slots_run || has_work_left(checked) {
        plan.next.extend(carry_on(checked, &request.paths, is_general, now));
    }
    Ok(plan)
}

fn parents_needed(checked: &CheckedStore, request: &RecoveryRequest) -> RecoveryRefusal {
    let ledgers = count(checked.parent_ledgers(), "parent ledger");
    let finding = codes::PARENTS_NEEDED
        .says(format!("the store continues {ledgers}, which cannot be checked without --parents"));
    let command =
        SuggestedCommand::Recover(with_parents(checked, &request.paths), request.options.clone());
    let why = format!(
        "In place of {PARENTS_PLACEHOLDER}, name the folder with the earlier runs' ledgers:"
    );
    RecoveryRefusal::from(finding).then([NextStep::run(why, command)])
}

fn nothing_to_do(checked: &CheckedStore, request: &RecoveryRequest) -> RecoveryPlan {
    let mut plan = RecoveryPlan::new(RecoveryOutcome::NothingToDo, None, Vec::new());
    let standing = checked.recoveries.list.iter().find(|it| it.stored.id == RecoveryId::Collector);
    let has_inputs = request.options.owner.is_some() || request.options.successor.is_some();
    if let Some(recovery) = standing.filter(|_| has_inputs) {
        plan.warnings.push(codes::RECOVERY_STANDS.at(
            recovery.stored.manifest.path(),
            "this recovery was made with other inputs, and the recorded ones still apply",
        ));
    }
    if request.assessment.is_some() {
        let message = "no recovery is due, so nothing in the assessment was checked";
        plan.warnings.push(codes::KEYS_UNCHECKED.says(message));
    }
    plan.next = way_on(checked, &request.paths);
    plan
}

fn seals_after(checked: &CheckedStore, plan: &RecoveryPlan) -> Vec<SealView> {
    let view = |segment: &Segment| {
        let is_added = plan.additions.iter().any(|it| it.path == layout::seal(segment.number));
        let account = segment.account();
        SealView {
            ledger: segment.path(),
            seal: if is_added { SealState::Derived } else { segment.seal },
            reported_usd: Some(account.map_or(Money::ZERO, |it| it.reported.clone())),
            held_usd: Some(account.map_or(Money::ZERO, |it| it.held.clone())),
        }
    };
    checked.timeline().segments.iter().map(view).collect()
}

/// There is something to put on record, or the owner names slots.
fn is_wanted(checked: &CheckedStore, request: &RecoveryRequest) -> bool {
    let resends = request.owner.as_ref().map(|owner| &owner.record).is_some_and(|owner| {
        !owner.resend.is_empty()
            || checked
                .audit
                .unfinished
                .iter()
                .any(|slot| owner.resend_all.contains(&slot.disposition))
    });
    resends || checked.needs_recovery()
}

fn finish(
    checked: &CheckedStore,
    request: &RecoveryRequest,
    recovery: &CheckedRecovery,
) -> Result<RecoveryPlan, RecoveryRefusal> {
    let refuse = |code: &Code, message: String| {
        RecoveryRefusal::from(code.at(recovery.stored.manifest.path(), message))
            .then(next_steps(checked, &request.paths))
    };
    if recovery.stored.id < RecoveryId::Collector {
        let finding = codes::RECOVERY_UNFINISHED.at(
            recovery.stored.manifest.path(),
            "this recovery was interrupted, and is not of a kind that attestor makes",
        );
        return Err(finding.hint("finish it with the reference collector, which began it").into());
    }
    if recovery.stored.id == RecoveryId::Collector {
        refuse_strays(checked, request)?;
    }
    let same_successor = request
        .options
        .successor
        .zip(recovery.stored.files.successor())
        .is_none_or(|(given, bound)| given == bound);
    if !request.agrees_with(&recovery.stored.manifest.record) || !same_successor {
        return Err(refuse(
            &codes::RECOVERY_UNFINISHED,
            "this recovery was interrupted, and had other inputs".into(),
        ));
    }
    let additions = request.fill(recovery.unwritten.clone(), None).map_err(|path| {
        refuse(
            &codes::DECISION_NEEDED,
            format!("writing {path} needs the inputs that this recovery was begun with"),
        )
    })?;
    let slots = treated(&recovery.stored.manifest.record);
    Ok(RecoveryPlan {
        slots,
        successor: recovery.stored.files.successor().or(request.options.successor),
        ..RecoveryPlan::new(RecoveryOutcome::Finished, Some(recovery.stored.id), additions)
    })
}

fn repeat(
    checked: &CheckedStore,
    request: &RecoveryRequest,
    recovery: &CheckedRecovery,
) -> Result<RecoveryPlan, RecoveryRefusal> {
    let later_events = checked.evidence.events.iter().skip(recovery.stored.moment.events as usize);
    let failed = later_events
        .filter(|event| event.record.change.action == Action::Failed)
        .map(|event| event.path().to_owned());
    // A segment that reported, yet left an attempt open, has stopped too.
    let later = checked
        .timeline()
        .attempts
        .all()
        .iter()
        .filter(|attempt| attempt.started > recovery.stored.moment.events);
    let open =
        later.filter(|attempt| attempt.end.is_none()).map(|attempt| layout::event(attempt.started));
    let stopped = checked
        .timeline()
        .segments
        .iter()
        .skip(recovery.stored.moment.ledgers as usize)
        .filter(|segment| segment.report.is_none());
    let for_another_reason =
        checked.needs_recovery().then(|| layout::ledger(checked.timeline().now().ledgers));
    if let Some(path) = failed
        .chain(stopped.map(|segment| segment.path()))
        .chain(open)
        .chain(for_another_reason)
        .next()
    {
        let message = format!(
            "this decision was used in {}, and a later run has since failed, stopped or overrun",
            recovery.stored.id.folder()
        );
        return Err(RecoveryRefusal::from(codes::DECISION_CONSUMED.at(path, message))
            .then(next_steps(checked, &request.paths)));
    }
    let mut plan =
        RecoveryPlan::new(RecoveryOutcome::Repeated, Some(recovery.stored.id), Vec::new());
    plan.successor = recovery.stored.files.successor();
    plan.next = way_on(checked, &request.paths);
    if request.options.successor.is_some()
        && request.options.successor != recovery.stored.files.successor()
    {
        plan.warnings.push(
            codes::SUCCESSOR_IGNORED
                .at(recovery.stored.manifest.path(), "it was recorded with another successor"),
        );
    }
    Ok(plan)
}
