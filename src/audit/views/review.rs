//! The review list: what passes every check, and still needs a person's eye.

use super::{money, provenance};
use crate::audit::Audit;
use crate::base::count;
use crate::format::{Disposition, Manifest, SlotKey, Treatment, layout};
use crate::report::{Basis, ReviewItem, ReviewKind, SealState};

fn item(
    kind: ReviewKind,
    key: Option<SlotKey>,
    path: impl Into<String>,
    detail: impl Into<String>,
) -> ReviewItem {
    ReviewItem { kind, key, path: Some(path.into()), line: None, detail: detail.into() }
}

pub fn list(audit: &Audit) -> Vec<ReviewItem> {
    let mut items = decisions(audit);
    items.extend(ReviewItem::of_calls(&money::reconcile(audit)));
    for (slot, key) in audit.plan.slots.iter().enumerate() {
        let Some(done) = audit.history.steps(slot).last().filter(|step| step.action.is_done())
        else {
            continue;
        };
        if provenance::basis(audit.attempts.of(slot).last()) == Basis::Derived {
            items.push(item(
                ReviewKind::DerivedRow,
                Some(*key),
                layout::event(done.event),
                "its timing is missing",
            ));
        }
        if let Some(row) = audit.rows[slot].filter(|row| row.refused_calls > 0) {
            let detail = format!(
                "its worker was refused {}, and went on",
                count(row.refused_calls as usize, "call")
            );
            items.push(item(
                ReviewKind::FallbackRow,
                Some(*key),
                layout::event(done.event),
                detail,
            ));
        }
        if let Some(bank) = audit.bank_of(slot).filter(|bank| bank.refusals > 0) {
            let detail =
                format!("its bank has {}", count(bank.refusals as usize, "token-limit refusal"));
            items.push(item(
                ReviewKind::FallbackRow,
                Some(*key),
                layout::event(done.event),
                detail,
            ));
        }
    }
    for slot in &audit.unfinished {
        let detail = match slot.disposition {
            Disposition::SentUnknown => "whether it was answered",
            Disposition::AnswerLost => "what its answer was",
            _ => continue,
        };
        items.push(item(
            ReviewKind::Unknown,
            Some(audit.plan.slots[slot.slot]),
            layout::event(slot.step.event),
            detail,
        ));
    }
    for segment in audit.segments.iter().filter(|segment| segment.report.is_none()) {
        let seal = if segment.seal == SealState::Unconfirmed { ", and who sealed it" } else { "" };
        items.push(item(
            ReviewKind::Unknown,
            None,
            segment.path(),
            format!("why its segment stopped{seal}"),
        ));
    }
    items.sort_by_key(|item| item.kind);
    items
}

fn decisions(audit: &Audit) -> Vec<ReviewItem> {
    let mut items = Vec::new();
    for recovery in &audit.recoveries {
        let (path, after) = (recovery.manifest.path(), recovery.moment.events);
        let what = match &recovery.manifest.record {
            Manifest::Bounded(_) => "bounded recovery of two failed slots".to_owned(),
            Manifest::Repair(_) => "formation repair, which changed the code".to_owned(),
            Manifest::Collector(_) => "collector recovery of two slots".to_owned(),
            Manifest::General(manifest) => {
                for slot in manifest.slots.iter().filter(|slot| slot.treatment == Treatment::Resend)
                {
                    let detail = format!("resent although it was {}", slot.disposition);
                    items.push(item(ReviewKind::OwnerOverride, Some(slot.key), path, detail));
                }
                let treated =
                    manifest.slots.iter().filter(|slot| slot.treatment != Treatment::Leave).count();
                let noted: String = manifest
                    .acknowledged
                    .iter()
                    .map(|it| format!("; {} at {}", it.kind, it.path))
                    .collect();
                format!("general recovery of {}{noted}", count(treated, "slot"))
            }
        };
        items.push(item(ReviewKind::Recovery, None, path, format!("after event {after}, {what}")));
    }
    for raise in &audit.evidence.raises {
        let detail = format!("the allowance was raised to ${}", raise.allowance_usd);
        items.push(item(ReviewKind::OwnerOverride, None, raise.path(), detail));
    }
    for operator in audit.segments.iter().filter_map(|segment| segment.files.operator.as_ref()) {
        if let Some(reason) = operator.native().and_then(|record| record.changed.as_ref()) {
            items.push(item(
                ReviewKind::OwnerOverride,
                None,
                operator.path(),
                format!("the worker changed: {reason}"),
            ));
        }
    }
    items
}
