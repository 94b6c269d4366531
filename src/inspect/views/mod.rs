//! Turns a judged task into report values.

mod money;
mod next;
mod slots;

use super::judge::Task;
use crate::format::{Disposition, SlotKey};
use crate::report::{
    Basis, CallView, EventView, Examined, Explanation, Reconciliation, ReviewItem, ReviewKind,
    RowView, SlotView, SlotsReport, Verification,
};
use crate::store::File;

impl Examined for Task<'_> {
    fn reconciliation(&self) -> Reconciliation {
        money::reconcile(self)
    }

    fn slots(&self) -> SlotsReport {
        SlotsReport {
            verdict: self.verdict(),
            events: self.steps.len(),
            slots: self.slots.len(),
            rows_complete: rows_complete(self),
            unfinished: self.slots.iter().filter_map(|it| slots::unfinished(self, it)).collect(),
            all: Vec::new(),
            safe_sample_ids: Some(self.safe_sample_ids.iter().map(|id| (*id).into()).collect()),
            next: next::keep(self).into_iter().chain(next::rerun(self)).collect(),
            findings: self.findings.clone(),
        }
    }

    fn matrix(&self) -> Vec<SlotView> {
        let slots = self.slots.iter().map(|slot| SlotView {
            key: slot.key,
            state: slot.state(),
            attempts: slot.attempts.len(),
            disposition: self.ruling(slot).disposition(),
        });
        slots.collect()
    }

    fn explanation(&self, slot: &str) -> anyhow::Result<Explanation> {
        let keys: Vec<_> = self.slots.iter().map(|slot| slot.key).collect();
        let key = SlotKey::find(slot, &keys)?;
        let position = keys.iter().position(|other| *other == key).unwrap_or_default();
        Ok(slots::explain(self, &self.slots[position]))
    }

    fn verification(&self) -> Verification {
        let money = money::reconcile(self);
        Verification {
            verdict: self.verdict(),
            files: self.files().len(),
            events: self.steps.len(),
            history_sha256: None,
            slots: self.slots.len(),
            rows_complete: rows_complete(self),
            ledgers: money.ledgers.len(),
            recoveries: 0,
            attestation: None,
            gates: Vec::new(),
            review: review(self, &money),
            next: money.next,
            findings: money.findings,
        }
    }

    fn calls(&self) -> Vec<CallView> {
        self.calls.iter().map(|call| money::call(self, call)).collect()
    }

    fn events(&self) -> Vec<EventView> {
        let events = (0..).zip(&self.steps).map(|(index, step)| EventView {
            index,
            sha256: None,
            recorded_at: step.at,
            key: step.record.sample.key,
            action: step.action,
            error_class: None,
            source_sha256: None,
        });
        events.collect()
    }

    fn rows(&self) -> Vec<RowView> {
        self.slots.iter().filter_map(|slot| slots::row(self, slot)).collect()
    }

    fn files(&self) -> Vec<&File> {
        self.evidence.files()
    }
}

fn rows_complete(task: &Task) -> usize {
    task.slots.iter().filter(|slot| slot.row().is_some()).count()
}

fn review(task: &Task, money: &Reconciliation) -> Vec<ReviewItem> {
    let item = |kind, key, path: &str, detail: &str| ReviewItem {
        kind,
        key: Some(key),
        path: Some(path.into()),
        line: None,
        detail: detail.into(),
    };
    let mut items: Vec<_> = ReviewItem::of_calls(money).collect();
    for row in task.rows().iter().filter(|row| row.basis == Basis::Derived) {
        items.push(item(ReviewKind::DerivedRow, row.key, &row.path, "it is in no log"));
    }
    for slot in &task.slots {
        let detail = match task.ruling(slot).disposition() {
            Some(Disposition::SentUnknown) => "whether it was answered",
            Some(Disposition::AnswerLost) => "what its result would have been",
            Some(Disposition::NoRecord) => "whether it sent anything",
            _ => continue,
        };
        let path = slot.current().map_or(task.newest_log(), |record| record.witness);
        items.push(item(ReviewKind::Unknown, slot.key, path, detail));
    }
    items.sort_by_key(|item| item.kind);
    items
}
