//! Whether a store may be continued with this config and this worker. It is pure.

use super::codes;
use super::config::Config;
use super::request::CollectRequest;
use crate::base::{Finding, Time};
use crate::format::WorkerIdentity;
use crate::recovery::{CheckedStore, next_steps};
use crate::report::Stop;
use crate::run::{Approvals, NextStep};

pub enum NextMove {
    Refuse(Vec<Finding>, Vec<NextStep>),
    /// No slot can be started, so no segment is opened.
    Idle(Option<Stop>),
    /// The owner's raise goes on record first, in these words.
    Raise(String),
    /// With the reason why the worker has changed, if it has.
    Run(Option<String>),
}

pub fn decide(
    checked: &CheckedStore,
    config: &Config,
    worker: &WorkerIdentity,
    request: &CollectRequest,
    now: Time,
) -> NextMove {
    let refuse = |finding| NextMove::Refuse(vec![finding], Vec::new());
    if let Some(findings) = checked.damage("nothing is collected into a damaged store") {
        return NextMove::Refuse(findings, Vec::new());
    }
    if !checked.is_native() {
        return refuse(codes::NOT_NATIVE.says("this store was made by the reference collector"));
    }
    if checked.plan.wraps_command {
        let finding =
            codes::PLAN_CHANGED.says("this store was made by `attestor run`, and has no slots");
        return refuse(
            finding.hint("continue it with `attestor run`, or collect into a new store"),
        );
    }
    if checked.needs_recovery() || checked.recoveries.interrupted().is_some() {
        let finding = codes::RECOVERY_NEEDED.says("the last run did not end cleanly");
        return NextMove::Refuse(vec![finding], next_steps(checked, &request.paths()));
    }
    if let Some(difference) = difference(checked, config) {
        return refuse(codes::PLAN_CHANGED.says(format!(
            "the config's {difference} differ from those that the store was made with"
        )));
    }
    let startable = |slot| {
        checked.history.may_start(
            checked.plan,
            slot,
            checked.evidence.bank_state(checked.history.bank(checked.plan, slot)),
        )
    };
    if !(0..checked.plan.slots.len()).any(startable) {
        return NextMove::Idle(None);
    }
    if let Some(expired) = checked.evidence.expires_at().filter(|expires_at| *expires_at < now) {
        return refuse(
            codes::DEADLINE_OVER.says(format!("the run's deadline passed at {expired}")),
        );
    }

    let (mut findings, mut approvals) = (Vec::new(), Approvals::default());
    let change = worker_change(checked, worker);
    if let Some(change) = change.as_ref().filter(|_| request.changed.is_none()) {
        findings.push(
            codes::WORKER_CHANGED
                .says(format!("the worker has changed since the last run: {change}")),
        );
        approvals.changed_worker = true;
    }
    let (wanted, allowed) = (config.allowance(), checked.evidence.allowance());
    if wanted < allowed || (wanted > allowed && request.raise.is_none()) {
        findings.push(
            codes::ALLOWANCE_CHANGED
                .says(format!("the config allows ${wanted}, and the store ${allowed}")),
        );
        approvals.raised_allowance = true;
    }
    if !findings.is_empty() {
        let next = (wanted >= allowed)
            .then(|| NextStep::run("If that is intended:", request.command(approvals)));
        return NextMove::Refuse(findings, next.into_iter().collect());
    }
    match &request.raise {
        Some(instruction) if wanted > allowed => NextMove::Raise(instruction.clone()),
        _ if !checked.remaining().is_positive() => NextMove::Idle(Some(Stop::Allowance)),
        _ => NextMove::Run(change.and(request.changed.clone())),
    }
}

fn difference(checked: &CheckedStore, config: &Config) -> Option<&'static str> {
    let (stored, wanted) = (checked.plan, &config.plan);
    let parts = [
        (stored.slots == wanted.slots, "scenarios and arms"),
        (stored.inputs_sha256 == wanted.inputs_sha256, "scenario inputs"),
        (stored.limits == wanted.limits, "deadline and per-slot limits"),
    ];
    parts.into_iter().find(|(same, _)| !same).map(|(_, name)| name)
}

/// How the worker differs from the last segment's.
fn worker_change(checked: &CheckedStore, worker: &WorkerIdentity) -> Option<String> {
    let last = &checked.segments.iter().rev().find_map(|it| it.native_operator())?.protocol.worker;
    let mut names = worker.files.keys().chain(last.files.keys());
    match names.find(|name| worker.files.get(*name) != last.files.get(*name)) {
        _ if last.command_sha256 != worker.command_sha256 => Some("its command differs".into()),
        file => file.map(|file| format!("{file} differs")),
    }
}
