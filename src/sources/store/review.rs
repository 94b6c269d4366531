//! The review items that only a store can have: decisions, unusual rows and stopped segments.
//!
//! The facts of an item start with a word for its topic, and hold the digest of the file that it is
//! about. So an edit to that file makes it another item, which nobody has reviewed.

use std::collections::{BTreeMap, BTreeSet};

use super::{calls, fence, reruns, rows};
use crate::audit::Segment;
use crate::base::{Money, count};
use crate::format::{Manifest, RecordedRates, SlotId, Treatment, layout};
use crate::pricing::Seller;
use crate::recovery::CheckedStore;
use crate::report::ReviewKind::{
    DerivedRow, FallbackRow, OwnerOverride, Recovery, Settlement, Unknown,
};
use crate::report::{Basis, ReviewItem, SealState};

pub fn list(checked: &CheckedStore) -> Vec<ReviewItem> {
    let mut items = recoveries(checked);
    items.extend(other_decisions(checked));
    items.extend(changed_terms(checked));
    items.extend(fence::review_items(&checked.audit));
    items.extend(reruns::review_items(&checked.audit));
    items.extend((0..checked.plan.slots.len()).flat_map(|slot| of_row(checked, slot)));
    items.extend(checked.timeline().segments.iter().filter_map(of_segment));
    items
}

fn of_row(checked: &CheckedStore, slot: SlotId) -> Vec<ReviewItem> {
    let done = checked.timeline().history.steps(slot).last().filter(|step| step.action.is_done());
    let Some(done) = done else { return Vec::new() };
    let (key, row, mut items) =
        (checked.plan.slots[slot], checked.timeline().rows[slot], Vec::new());
    let mut add = |kind, topic: &str, detail: String| {
        let facts = (topic, row.map(|row| row.sha256()));
        items.push(ReviewItem::new(kind, Some(key), layout::event(done.event), facts, detail));
    };
    if rows::basis(checked.timeline().attempts.of(slot).last()) == Basis::Derived {
        add(DerivedRow, "derived", "its timing is missing".into());
    }
    if let Some(row) = row.filter(|row| row.record.refused_calls > 0) {
        let why = row.record.refusal.map_or(String::new(), |why| format!(": {why}"));
        let calls = count(row.record.refused_calls as usize, "call");
        add(FallbackRow, "refused", format!("its worker was refused {calls}, and went on{why}"));
    }
    if let Some(bank) = checked.timeline().bank_of(slot).filter(|bank| bank.record.refusals > 0) {
        let refusals = count(bank.record.refusals as usize, "token-limit refusal");
        add(FallbackRow, "token-limit", format!("its preparation had {refusals}"));
    }
    items
}

fn of_segment(segment: &Segment) -> Option<ReviewItem> {
    let (topic, detail) = match segment.report {
        None => {
            let seal =
                if segment.seal == SealState::Unconfirmed { ", or who sealed it" } else { "" };
            ("stopped", format!("nothing records why this run stopped{seal}"))
        }
        Some(report) if report.record.command.as_ref()?.may_have_resumed => {
            let run = segment.number;
            (
                "resumed",
                format!(
                    "the command of run {run} may have resumed by itself, and so counted a replayed reply twice"
                ),
            )
        }
        Some(_) => return None,
    };
    Some(ReviewItem::new(Unknown, None, segment.path(), (topic, segment.sha256()), detail))
}

fn recoveries(checked: &CheckedStore) -> Vec<ReviewItem> {
    let mut items = Vec::new();
    for recovery in &checked.recoveries.list {
        let (path, sha256) = (recovery.stored.manifest.path(), recovery.stored.manifest.sha256());
        let (words, after) = (recovery.stored.owner_words(), recovery.stored.moment.events);
        let what = match &recovery.stored.manifest.record {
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
                    items.push(
                        ReviewItem::new(
                            OwnerOverride,
                            Some(slot.key),
                            path,
                            ("resend", sha256),
                            detail,
                        )
                        .with_words(words.clone()),
                    );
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
                        "after event {after}, recovery of {}{noted}",
                        count(treated, "slot")
                    ),
                }
            }
        };
        // A reference recovery names its successor in a file of its own.
        let facts = ("recovery", sha256, recovery.stored.files.successor());
        items.push(ReviewItem::new(Recovery, None, path, facts, what).with_words(words));
    }
    items
}

fn other_decisions(checked: &CheckedStore) -> Vec<ReviewItem> {
    let mut items = Vec::new();
    for raise in &checked.evidence.raises {
        let detail = format!("the allowance was raised to ${}", raise.record.allowance_usd);
        let item =
            ReviewItem::new(OwnerOverride, None, raise.path(), ("raise", raise.sha256()), detail);
        items.push(item.with_words(Some(&raise.record.exact_owner_instruction)));
    }
    for operator in
        checked.timeline().segments.iter().filter_map(|segment| segment.files.operator.as_ref())
    {
        if let Some(reason) = operator.record.native().and_then(|record| record.changed.as_ref()) {
            let detail = format!("the worker changed: {reason}");
            items.push(ReviewItem::new(
                OwnerOverride,
                None,
                operator.path(),
                ("worker", operator.sha256()),
                detail,
            ));
        }
    }
    for settlement in &checked.evidence.settlements {
        let view = calls::settlement_view(settlement.path(), &settlement.record);
        let item = ReviewItem::new(
            Settlement,
            None,
            view.path,
            ("settlement", settlement.sha256()),
            view.detail,
        );
        items.push(item.with_words(Some(view.owner_words)));
    }
    items
}

/// The prices, masks and upstreams that differ from those of an earlier segment. The allowance is
/// counted at the prices, so whoever lowers them lifts the owner's cap.
fn changed_terms(checked: &CheckedStore) -> Vec<ReviewItem> {
    let (mut items, mut prices, mut upstreams) = (Vec::new(), BTreeMap::new(), BTreeMap::new());
    let mut ignored: &[String] = &[];
    for segment in &checked.timeline().segments {
        let Some(operator) = &segment.files.operator else { continue };
        let Some(protocol) = operator.record.native().map(|record| &record.protocol) else {
            continue;
        };
        let configured = protocol
            .prices
            .iter()
            .map(|(model, rates)| (model.as_str(), (None, false), operator.path(), rates));
        let used = segment.ledger().into_iter().flat_map(|ledger| {
            ledger
                .record
                .account
                .rates
                .iter()
                .filter_map(|(key, all)| Some((key, all.first()?)))
                .map(|((model, host), from)| {
                    (
                        model.as_str(),
                        (host.and_then(|it| Seller::at(&it).and(*host)), from.are_batch_rates),
                        ledger.path(),
                        &from.rates,
                    )
                })
        });
        // Each seller has its own price for a model, and another in a batch.
        for (model, seller, path, rates) in configured.chain(used) {
            if let Some(before) =
                prices.insert((model, seller), rates).filter(|before| *before != rates)
            {
                let detail =
                    format!("the price of {model} changed: {}", differences(before, rates));
                items.push(ReviewItem::new(
                    OwnerOverride,
                    None,
                    path,
                    ("price", model, before, rates),
                    detail,
                ));
            }
        }
        if let Some(terms) = protocol.replay.as_ref().filter(|terms| terms.ignore != ignored) {
            ignored = &terms.ignore;
            let detail = format!("replay.ignore became [{}]", ignored.join(", "));
            items.push(ReviewItem::new(
                OwnerOverride,
                None,
                operator.path(),
                ("ignore", ignored),
                detail,
            ));
        }
        for (variable, url) in &protocol.upstreams {
            if let Some(before) = upstreams.insert(variable, url).filter(|before| *before != url) {
                let detail = format!("the upstream of {variable} changed from {before} to {url}");
                let facts = ("upstream", variable, before, url);
                items.push(ReviewItem::new(OwnerOverride, None, operator.path(), facts, detail));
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
