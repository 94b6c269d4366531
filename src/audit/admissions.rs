//! The chain of money: each admission follows from the anchor, the raises of the allowance, the
//! settlements, and the ledgers before it.

use std::collections::BTreeMap;

use super::findings::Findings;
use super::segments::Segment;
use crate::base::{Money, codes};
use crate::format::{Dialect, layout};
use crate::rules::account;
use crate::store::{Evidence, Stored};

pub fn check(evidence: &Evidence, segments: &[Segment], found: &mut Findings) {
    let plan = &evidence.plan;
    if let Some(anchor) = &evidence.budget.anchor {
        let ours = anchor.record.plan_sha256 == plan.sha256
            && anchor.record.allocation_usd == plan.allowance
            && anchor.record.prior_exposure_usd == plan.prior_exposure;
        let message = "it does not match this plan and its amounts";
        found.require(ours, &codes::RECORD_MISMATCH, anchor.path(), message);
    } else if !segments.is_empty() {
        found.missing(
            layout::ANCHOR,
            "a run was started, so this record of the allowance must have existed",
        );
    }
    check_raises(evidence, found);
    let mut previous = BTreeMap::new();
    // What the earlier ledgers leave of `allowance` when taken from it one by one, and their sum.
    let (mut allowance, mut left, mut exposure) =
        (&plan.allowance, plan.allowance.clone(), Money::ZERO);
    for (before, segment) in segments.iter().enumerate() {
        let path = layout::admission(segment.number);
        if let Some(admission) = &segment.files.admission {
            let raise =
                evidence.raises.iter().rfind(|raise| raise.record.first_segment <= segment.number);
            if let Some(raise) = raise.filter(|raise| raise.record.allowance_usd != *allowance) {
                allowance = &raise.record.allowance_usd;
                left = account::remaining(
                    allowance,
                    segments[..before].iter().filter_map(Segment::account),
                );
            }
            // The format does not say whether to subtract one by one; past 28 digits that shows.
            let left_at_once = allowance - &exposure;
            // The reference collector knows nothing of settlements.
            let counted = if plan.dialect == Dialect::Native { segment.number } else { 0 };
            let settled = evidence.holds_before(counted);
            let [left, left_at_once] =
                [left.clone(), left_at_once].map(|left| settled.remaining(left));
            let settlement =
                evidence.settlements.iter().rfind(|it| it.record.first_segment <= counted);
            let mut require = |holds, message: &str| {
                found.require(holds, &codes::ADMISSION_MISMATCH, &path, message)
            };
            let anchored = evidence
                .budget
                .anchor
                .as_ref()
                .is_none_or(|anchor| anchor.sha256() == admission.record.anchor_sha256);
            require(anchored, "it does not record the digest of budget/anchor.json");
            let message = "it does not record the digests of the earlier ledgers";
            let binds_earlier = match admission.record.previous_admission_sha256 {
                None => admission.record.previous == previous,
                Some(digest) => before.checked_sub(1).is_some_and(|last| {
                    let (last, name) = (&segments[last], segments[last].path());
                    plan.dialect == Dialect::Native
                        && admission.record.previous
                            == [(layout::file_name(&name).to_owned(), last.sha256())].into()
                        && last.files.admission.iter().all(|it| it.sha256() == digest)
                }),
            };
            require(binds_earlier, message);
            let message = "it does not refer to the latest raise of the allowance";
            require(admission.record.raise_sha256 == raise.map(Stored::sha256), message);
            let message = "it does not refer to the latest settlement";
            require(admission.record.settlement_sha256 == settlement.map(Stored::sha256), message);
            let maximum = &admission.record.maximum_usd;
            let granted = left.is_positive()
                && [&left, &left_at_once].iter().any(|it| it.stored() == maximum.stored());
            require(
                granted,
                &format!("its maximum is {maximum}, but {left} was left of the allowance"),
            );
            if !anchored {
                found.changed(layout::ANCHOR, format!("its digest is not the one in {path}"));
            }
        } else {
            found.missing(&path, "its segment or a later one ran, so this file must have existed");
        }
        if let Some(operator) = &segment.files.operator {
            let (named_plan, named_admission) = operator.record.plan_and_admission();
            let holds = named_plan == plan.sha256
                && segment.files.admission.iter().all(|it| it.sha256() == named_admission);
            let message = "it does not record the digests of the plan and of its admission";
            found.require(holds, &codes::RECORD_MISMATCH, operator.path(), message);
        }
        if let Some(account) = segment.account() {
            (left, exposure) = (&left - &account.exposure(), &exposure + &account.exposure());
        }
        previous.insert(layout::file_name(&segment.path()).to_owned(), segment.sha256());
    }
}

fn check_raises(evidence: &Evidence, found: &mut Findings) {
    let (mut previous, mut allowance, mut first_segment) =
        (evidence.plan.sha256, &evidence.plan.allowance, 1);
    for (number, raise) in (1..).zip(&evidence.raises) {
        if raise.path() != layout::raise(number) {
            found.missing(&layout::raise(number), "a later raise exists");
        }
        let follows = raise.record.previous_sha256 == previous
            && raise.record.allowance_usd > *allowance
            && (first_segment..=evidence.last_segment() + 1).contains(&raise.record.first_segment);
        let message = "it does not follow from the allowance before it";
        found.require(follows, &codes::RECORD_MISMATCH, raise.path(), message);
        (previous, allowance, first_segment) =
            (raise.sha256(), &raise.record.allowance_usd, raise.record.first_segment);
    }
}
