//! Whether a store may be continued with this config and this worker. It is pure.

use super::config::Config;
use super::{CollectRequest, codes};
use crate::audit::Audit;
use crate::audit::recoveries::general;
use crate::base::{Finding, Time};
use crate::format::{Raise, RaiseVersion, WorkerIdentity};
use crate::report::{NextStep, Stop, Verdict};

pub enum Decision {
    Refuse(Vec<Finding>, Vec<NextStep>),
    /// No slot can be started, so no segment is opened.
    Idle(Option<Stop>),
    /// The owner's raise goes on record first.
    Raise(Raise),
    /// With the reason why the worker has changed, if it has.
    Run(Option<String>),
}

pub fn decide(
    audit: &Audit,
    config: &Config,
    worker: &WorkerIdentity,
    request: &CollectRequest,
    now: Time,
) -> Decision {
    let refuse = |finding| Decision::Refuse(vec![finding], Vec::new());
    if audit.verdict() == Verdict::Damaged {
        let damage = audit.findings.iter().filter(|finding| finding.is_error()).cloned();
        let refusal =
            crate::base::codes::STORE_DAMAGED.says("nothing is collected into a damaged store");
        return Decision::Refuse([refusal].into_iter().chain(damage).collect(), Vec::new());
    }
    if !audit.is_native() {
        return refuse(codes::NOT_NATIVE.says("this store was made by the reference collector"));
    }
    if general::is_due(audit)
        || audit.recoveries.iter().any(|recovery| !recovery.unwritten.is_empty())
    {
        let finding =
            codes::RECOVERY_NEEDED.says("the last run left something that is not on record yet");
        return Decision::Refuse(vec![finding], request.views(audit).next_steps());
    }
    if let Some(difference) = difference(audit, config) {
        return refuse(codes::PLAN_CHANGED.says(format!(
            "the config's {difference} are not those that the store was begun with"
        )));
    }
    let startable = |slot| {
        audit.history.may_start(
            audit.plan,
            slot,
            audit.evidence.bank_state(audit.history.bank(audit.plan, slot)),
        )
    };
    if !(0..audit.plan.slots.len()).any(startable) {
        return Decision::Idle(None);
    }
    if let Some(expired) = audit.evidence.expires_at().filter(|expires_at| *expires_at < now) {
        return refuse(
            codes::DEADLINE_OVER.says(format!("the run's deadline passed at {expired}")),
        );
    }

    let (mut findings, mut options) = (Vec::new(), String::new());
    let change = worker_change(audit, worker);
    if let Some(change) = change.as_ref().filter(|_| request.changed.is_none()) {
        findings.push(
            codes::WORKER_CHANGED.says(format!("the worker is not the last segment's: {change}")),
        );
        options += " --changed REASON";
    }
    let (wanted, allowed) = (config.allowance(), audit.evidence.allowance());
    if wanted < allowed || (wanted > allowed && request.raise.is_none()) {
        findings.push(
            codes::ALLOWANCE_CHANGED
                .says(format!("the config allows ${wanted}, and the store ${allowed}")),
        );
        options += " --raise-allowance INSTRUCTION";
    }
    if !findings.is_empty() {
        let next = (wanted >= allowed)
            .then(|| NextStep::run("If that is intended:", request.command(&options)));
        return Decision::Refuse(findings, next.into_iter().collect());
    }
    match &request.raise {
        Some(instruction) if wanted > allowed => Decision::Raise(Raise {
            version: RaiseVersion::V1,
            previous_sha256: audit
                .evidence
                .raises
                .last()
                .map_or(audit.plan.sha256, |raise| raise.sha256()),
            allowance_usd: wanted.clone(),
            exact_owner_instruction: instruction.clone(),
            first_segment: audit.now().ledgers + 1,
            recorded_at: now,
        }),
        _ if !audit.remaining().is_positive() => Decision::Idle(Some(Stop::Allowance)),
        _ => Decision::Run(change.and(request.changed.clone())),
    }
}

fn difference(audit: &Audit, config: &Config) -> Option<&'static str> {
    let (stored, wanted) = (audit.plan, &config.plan);
    let parts = [
        (stored.slots == wanted.slots, "scenarios and arms"),
        (stored.inputs_sha256 == wanted.inputs_sha256, "scenario inputs"),
        (stored.limits == wanted.limits, "deadline and per-slot limits"),
    ];
    parts.into_iter().find(|(same, _)| !same).map(|(_, name)| name)
}

/// How the worker differs from the last segment's.
fn worker_change(audit: &Audit, worker: &WorkerIdentity) -> Option<String> {
    let last = &audit
        .segments
        .iter()
        .rev()
        .find_map(|it| it.files.operator.as_ref()?.native())?
        .protocol
        .worker;
    let mut names = worker.files.keys().chain(last.files.keys());
    match names.find(|name| worker.files.get(*name) != last.files.get(*name)) {
        _ if last.command_sha256 != worker.command_sha256 => Some("its command differs".into()),
        file => file.map(|file| format!("{file} differs")),
    }
}
