//! Decides whether a request finishes a recovery, repeats one, or begins one. It is pure.

use super::general::plan_general;
use super::outcome::{RecoveryPlan, RecoveryRefusal, treated, usual_steps};
use super::reference::{plan_reference, refuse_strays};
use super::request::RecoveryRequest;
use crate::audit::Audit;
use crate::audit::recoveries::{Recovery, general};
use crate::base::{Code, Time, codes};
use crate::format::{Action, RecoveryId, layout};
use crate::report::{NextStep, RecoveryOutcome, Verdict};

pub fn plan(
    audit: &Audit,
    request: &RecoveryRequest,
    now: Time,
) -> Result<RecoveryPlan, RecoveryRefusal> {
    if audit.verdict() == Verdict::Damaged {
        let mut refusal = RecoveryRefusal::from(
            codes::STORE_DAMAGED.says("a recovery would put damaged evidence on record as sound"),
        );
        refusal
            .findings
            .extend(audit.findings.iter().filter(|finding| finding.is_error()).cloned());
        return Err(refusal);
    }
    let repeated = |it: &&Recovery| {
        it.id >= RecoveryId::Collector
            && request.owner.is_some()
            && request.agrees_with(it.manifest)
    };
    let mut plan =
        if let Some(recovery) = audit.recoveries.last().filter(|it| !it.unwritten.is_empty()) {
            finish(audit, request, recovery)?
        } else if let Some(recovery) = audit.recoveries.iter().rfind(repeated) {
            return repeat(audit, request, recovery);
        } else if !is_wanted(audit, request) {
            return Ok(RecoveryPlan {
                next: usual_steps(audit, request),
                ..RecoveryPlan::new(RecoveryOutcome::NothingToDo, None, Vec::new())
            });
        } else if request.general || audit.is_native() {
            plan_general(audit, request)?
        } else {
            plan_reference(audit, request)?
        };
    if let Some(expired) = audit.evidence.expires_at().filter(|expires_at| *expires_at < now) {
        let message =
            format!("the run's deadline passed at {expired}, so no successor can add a row");
        plan.warnings.push(codes::DEADLINE_PASSED.says(message));
    }
    if !audit.is_native() && plan.recovery.is_some_and(RecoveryId::is_general) {
        let message = "the reference collector cannot reopen the store after this, and `collect` does not continue it";
        plan.warnings.push(codes::COLLECTOR_CANNOT_REOPEN.says(message));
    }
    plan.next
        .push(NextStep::run("Check the result:", format!("attestor verify {}", request.arguments)));
    Ok(plan)
}

/// There is something to put on record, or the owner names slots.
fn is_wanted(audit: &Audit, request: &RecoveryRequest) -> bool {
    let resends = request.owner.as_ref().map(|owner| &owner.record).is_some_and(|owner| {
        !owner.resend.is_empty()
            || audit.unfinished.iter().any(|slot| owner.resend_all.contains(&slot.disposition))
    });
    resends || general::is_due(audit)
}

fn finish(
    audit: &Audit,
    request: &RecoveryRequest,
    recovery: &Recovery,
) -> Result<RecoveryPlan, RecoveryRefusal> {
    let refuse = |code: &Code, message: String| {
        RecoveryRefusal::from(code.at(recovery.manifest.path(), message))
            .then(usual_steps(audit, request))
    };
    if recovery.id < RecoveryId::Collector {
        let finding = codes::RECOVERY_UNFINISHED.at(
            recovery.manifest.path(),
            "this recovery was interrupted, and is not of a kind that attestor makes",
        );
        return Err(finding.hint("finish it with the reference collector, which began it").into());
    }
    if recovery.id == RecoveryId::Collector {
        refuse_strays(audit, request)?;
    }
    let same_successor =
        request.successor.zip(recovery.successor()).is_none_or(|(given, bound)| given == bound);
    if !request.agrees_with(recovery.manifest) || !same_successor {
        return Err(refuse(
            &codes::RECOVERY_UNFINISHED,
            "this recovery was interrupted, and had other inputs".into(),
        ));
    }
    let additions = request.fill(recovery.unwritten.clone(), &[]).map_err(|path| {
        refuse(
            &codes::DECISION_NEEDED,
            format!("writing {path} needs the inputs that this recovery was begun with"),
        )
    })?;
    let slots = treated(&recovery.manifest.record);
    Ok(RecoveryPlan {
        slots,
        ..RecoveryPlan::new(RecoveryOutcome::Finished, Some(recovery.id), additions)
    })
}

fn repeat(
    audit: &Audit,
    request: &RecoveryRequest,
    recovery: &Recovery,
) -> Result<RecoveryPlan, RecoveryRefusal> {
    let later_events = audit.evidence.events.iter().skip(recovery.moment.events as usize);
    let failed = later_events
        .filter(|event| event.change.action == Action::Failed)
        .map(|event| event.path().to_owned());
    // A segment that reported, yet left an attempt open, has stopped too.
    let later =
        audit.attempts.all().iter().filter(|attempt| attempt.started > recovery.moment.events);
    let open =
        later.filter(|attempt| attempt.end.is_none()).map(|attempt| layout::event(attempt.started));
    let stopped = audit
        .segments
        .iter()
        .skip(recovery.moment.ledgers as usize)
        .filter(|segment| segment.report.is_none());
    if let Some(path) = failed.chain(stopped.map(|segment| segment.path())).chain(open).next() {
        let message = format!(
            "this decision was used in {}, and a successor has since failed or stopped",
            recovery.id.folder()
        );
        return Err(RecoveryRefusal::from(codes::DECISION_CONSUMED.at(path, message))
            .then(usual_steps(audit, request)));
    }
    let mut plan = RecoveryPlan::new(RecoveryOutcome::Repeated, Some(recovery.id), Vec::new());
    if request.successor.is_some() && request.successor != recovery.successor() {
        plan.warnings.push(
            codes::SUCCESSOR_IGNORED
                .at(recovery.manifest.path(), "it was recorded with another successor"),
        );
    }
    Ok(plan)
}
