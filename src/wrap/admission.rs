//! Whether a command may be run on a store, and what must be put on record first. It is pure.

use super::codes;
use super::config::WrapConfig;
use crate::base::{Finding, Money, Time, count};
use crate::recovery::CheckedStore;

pub enum FirstStep {
    Recover,
    Raise(Money),
    Start,
}

/// What bars any run, even an offline one.
pub fn check_store(checked: &CheckedStore) -> Result<(), Vec<Finding>> {
    match checked.damage("no reply is served from a damaged store") {
        Some(damage) => Err(damage),
        None if checked.plan.wraps_command => Ok(()),
        None => Err(vec![codes::NOT_A_COMMAND_STORE.says("this store was made by a collector")]),
    }
}

pub fn decide(
    checked: &CheckedStore,
    config: &WrapConfig,
    may_resume: bool,
    now: Time,
) -> Result<FirstStep, Vec<Finding>> {
    check_store(checked)?;
    let refuse = |finding| Err(vec![finding]);
    let allowed = checked.evidence.allowance();
    let wanted = config.allowance.as_ref().unwrap_or(allowed);
    if wanted < allowed {
        return refuse(
            codes::ALLOWANCE_LOWERED
                .says(format!("the allowance is ${wanted}, and the store's is ${allowed}")),
        );
    }
    if let Some(expired) = checked.plan.expires_at.filter(|expires_at| *expires_at < now) {
        return refuse(
            codes::RUN_EXPIRED.says(format!("the store's deadline passed at {expired}")),
        );
    }
    if config.deadline_seconds.is_some()
        && config.deadline_seconds != checked.plan.limits.deadline_seconds
    {
        let finding = codes::DEADLINE_CHANGED
            .says("the config's deadline_seconds is not the one that the store was made with");
        return refuse(finding);
    }
    if checked.needs_recovery() || checked.recoveries.interrupted().is_some() {
        return if may_resume {
            Ok(FirstStep::Recover)
        } else {
            Err(why_resume_is_needed(checked))
        };
    }
    match checked.remaining() {
        _ if wanted > allowed => Ok(FirstStep::Raise(wanted.clone())),
        left if left.is_positive() => Ok(FirstStep::Start),
        _ => refuse(
            codes::ALLOWANCE_SPENT.says(format!("nothing is left of the ${allowed} allowance")),
        ),
    }
}

fn why_resume_is_needed(checked: &CheckedStore) -> Vec<Finding> {
    let last = checked.segments.last();
    let overrun = last.and_then(|segment| crate::audit::overrun(segment.ledger()?));
    let calls = last.map_or(&[][..], |segment| segment.calls());
    let message = match calls.iter().filter(|call| call.is_unresolved()).count() {
        _ if overrun.is_some() => {
            "a call of the last run cost more than its reservation".to_owned()
        }
        0 => "attestor was stopped during the last run".to_owned(),
        held => format!(
            "attestor was stopped during the last run, and {} may be paid for again",
            count(held, "unanswered call")
        ),
    };
    [codes::RESUME_NEEDED.says(message)].into_iter().chain(overrun).collect()
}
