//! The review items that only a store can have: decisions, unusual rows and stopped segments.

use std::collections::{BTreeMap, BTreeSet};

use super::rows;
use crate::base::{Money, count};
use crate::format::{Manifest, RecordedRates, Treatment, layout};
use crate::recovery::CheckedStore;
use crate::run::{Basis, ReviewItem, ReviewKind, SealState};

pub fn list(checked: &CheckedStore) -> Vec<ReviewItem> {
    let mut items = decisions(checked);
    items.extend(changed_terms(checked));

    for (slot, key) in checked.plan.slots.iter().enumerate() {
        let Some(done) = checked.history.steps(slot).last().filter(|step| step.action.is_done())
        else {
            continue;
        };
        if rows::basis(checked.attempts.of(slot).last()) == Basis::Derived {
            items.push(ReviewItem::new(
                ReviewKind::DerivedRow,
                Some(*key),
                layout::event(done.event),
                "its timing is missing",
            ));
        }
        if let Some(row) = checked.rows[slot].filter(|row| row.refused_calls > 0) {
            let detail = format!(
                "its worker was refused {}, and went on{}",
                count(row.refused_calls as usize, "call"),
                row.refusal.map_or(String::new(), |why| format!(": {why}"))
            );
            items.push(ReviewItem::new(
                ReviewKind::FallbackRow,
                Some(*key),
                layout::event(done.event),
                detail,
            ));
        }
        if let Some(bank) = checked.bank_of(slot).filter(|bank| bank.refusals > 0) {
            let detail =
                format!("its bank has {}", count(bank.refusals as usize, "token-limit refusal"));
            items.push(ReviewItem::new(
                ReviewKind::FallbackRow,
                Some(*key),
                layout::event(done.event),
                detail,
            ));
        }
    }
    for segment in checked.segments.iter().filter(|segment| segment.report.is_none()) {
        let seal = if segment.seal == SealState::Unconfirmed { ", and who sealed it" } else { "" };
        items.push(ReviewItem::new(
            ReviewKind::Unknown,
            None,
            segment.path(),
            format!(
                "why its {} stopped{seal}",
                if checked.plan.wraps_command { "run" } else { "segment" }
            ),
        ));
    }
    for segment in &checked.segments {
        if segment.report.and_then(|it| it.command.as_ref()).is_some_and(|it| it.may_have_resumed) {
            let detail = format!(
                "whether the command of run {} resumed by itself, and so counted a replayed reply twice",
                segment.number
            );
            items.push(ReviewItem::new(ReviewKind::Unknown, None, segment.path(), detail));
        }
    }

    items
}

fn decisions(checked: &CheckedStore) -> Vec<ReviewItem> {
    let mut items = Vec::new();
    for recovery in &checked.recoveries.list {
        let (path, after) = (recovery.manifest.path(), recovery.moment.events);
        let what = match &recovery.manifest.record {
            Manifest::Bounded(_) => {
                format!("after event {after}, bounded recovery of two failed slots")
            }
            Manifest::Repair(_) => {
                format!("after event {after}, formation repair, which changed the code")
            }
            Manifest::Collector(_) => {
                format!("after event {after}, collector recovery of two slots")
            }
            Manifest::General(manifest) => {
                for slot in manifest.slots.iter().filter(|slot| slot.treatment == Treatment::Resend)
                {
                    let detail = format!("resent although it was {}", slot.disposition);
                    items.push(ReviewItem::new(
                        ReviewKind::OwnerOverride,
                        Some(slot.key),
                        path,
                        detail,
                    ));
                }
                let treated =
                    manifest.slots.iter().filter(|slot| slot.treatment != Treatment::Leave).count();
                let noted: String = manifest
                    .acknowledged
                    .iter()
                    .map(|it| format!("; {} at {}", it.kind, it.path))
                    .collect();
                match checked.plan.wraps_command {
                    true => format!("recovery after run {}{noted}", manifest.ledgers),
                    false => format!(
                        "after event {after}, general recovery of {}{noted}",
                        count(treated, "slot")
                    ),
                }
            }
        };
        items.push(ReviewItem::new(ReviewKind::Recovery, None, path, what));
    }
    for raise in &checked.evidence.raises {
        let detail = format!("the allowance was raised to ${}", raise.allowance_usd);
        items.push(ReviewItem::new(ReviewKind::OwnerOverride, None, raise.path(), detail));
    }
    for operator in checked.segments.iter().filter_map(|segment| segment.files.operator.as_ref()) {
        if let Some(reason) = operator.native().and_then(|record| record.changed.as_ref()) {
            items.push(ReviewItem::new(
                ReviewKind::OwnerOverride,
                None,
                operator.path(),
                format!("the worker changed: {reason}"),
            ));
        }
    }
    items
}

/// The prices, masks and upstreams that differ from those of an earlier segment. The allowance is counted
/// at the prices, so whoever lowers them lifts the owner's cap.
fn changed_terms(checked: &CheckedStore) -> Vec<ReviewItem> {
    let (mut items, mut prices, mut upstreams) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    let mut ignored: &[String] = &[];
    for segment in &checked.segments {
        let Some(operator) = &segment.files.operator else { continue };
        let Some(protocol) = operator.native().map(|record| &record.protocol) else { continue };
        let configured =
            protocol.prices.iter().map(|(model, rates)| (model.as_str(), operator.path(), rates));
        let used = segment.ledger().into_iter().flat_map(|ledger| {
            ledger
                .record
                .account
                .rates
                .iter()
                .map(|(model, (_, rates))| (model.as_str(), ledger.path(), rates))
        });
        for (model, path, rates) in configured.chain(used) {
            if let Some(before) = prices.insert(model, rates).filter(|before| *before != rates) {
                let detail =
                    format!("the price of {model} changed: {}", differences(before, rates));
                items.push(ReviewItem::new(ReviewKind::OwnerOverride, None, path, detail));
            }
        }
        if let Some(terms) = protocol.replay.as_ref().filter(|terms| terms.ignore != ignored) {
            ignored = &terms.ignore;
            let detail = format!("replay.ignore became [{}]", ignored.join(", "));
            items.push(ReviewItem::new(ReviewKind::OwnerOverride, None, operator.path(), detail));
        }
        for (variable, url) in &protocol.upstreams {
            if let Some(before) = upstreams.insert(variable, url).filter(|before| *before != url) {
                let detail = format!("the upstream of {variable} changed from {before} to {url}");
                items.push(ReviewItem::new(
                    ReviewKind::OwnerOverride,
                    None,
                    operator.path(),
                    detail,
                ));
            }
        }
    }
    items
}

fn differences(before: &RecordedRates, after: &RecordedRates) -> String {
    let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let shown = |rate: Option<&Money>| rate.map_or("none".into(), |rate| format!("${rate}"));
    let changed = names.into_iter().filter(|name| before.get(*name) != after.get(*name));
    let changes: Vec<_> = changed
        .map(|name| {
            format!("{name} from {} to {}", shown(before.get(name)), shown(after.get(name)))
        })
        .collect();
    changes.join(", ")
}
