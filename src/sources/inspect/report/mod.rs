//! The judged tasks as one run.

mod money;
mod next;
mod slots;

use super::judge::{JudgedTasks, Slot, Task};
use crate::report::{
    CallView, Dossier, DossierLists, EventView, Explanation, InspectFiles, ReviewItem, ReviewKind,
    RowView, SlotProgress, SlotView,
};
use crate::store::File;

pub fn of<'a>(judged: &'a JudgedTasks, files: &'a [&'a File], named: &InspectFiles) -> Dossier<'a> {
    let tasks = || judged.tasks.iter();
    let planned = |task: &Task| task.slots.len().saturating_add(task.unlisted_slots());
    let safe_ids = tasks().flat_map(|task| &task.safe_sample_ids);
    Dossier {
        verdict: judged.verdict(),
        findings: &judged.findings,
        files,
        progress: SlotProgress {
            runs: None,
            events: tasks().map(|task| task.steps.len()).sum(),
            slots: tasks().map(planned).fold(0, usize::saturating_add),
            rows_complete: judged.all_slots().filter(|(_, slot)| slot.row().is_some()).count(),
            unfinished: judged
                .all_slots()
                .filter_map(|(task, slot)| slots::unfinished(task, slot))
                .collect(),
            safe_sample_ids: Some(safe_ids.map(|id| (*id).into()).collect()),
            ..SlotProgress::default()
        },
        spending: money::spending(judged),
        next: next::steps(judged, named),
        records: judged,
    }
}

impl<'a> JudgedTasks<'a> {
    fn all_slots(&self) -> impl Iterator<Item = (&Task<'a>, &Slot<'a>)> {
        self.tasks.iter().flat_map(|task| task.slots.iter().map(move |slot| (task, slot)))
    }
}

impl DossierLists for JudgedTasks<'_> {
    fn review_items(&self) -> Vec<ReviewItem> {
        let only_buffered = self
            .all_slots()
            .filter_map(|(_, slot)| Some((slot.key, slot.row().filter(|row| row.buffered)?)));
        let items = only_buffered.map(|(key, row)| {
            ReviewItem::new(ReviewKind::DerivedRow, Some(key), row.witness, (), "it is in no log")
        });
        items.collect()
    }

    fn slots(&self) -> Vec<SlotView> {
        let slots = self.all_slots().map(|(task, slot)| SlotView {
            key: slot.key,
            state: slot.state(),
            attempts: slot.attempts.len(),
            disposition: task.ruling(slot).disposition(),
        });
        slots.collect()
    }

    fn explain(&self, position: usize) -> Option<Explanation> {
        let (task, slot) = self.all_slots().nth(position)?;
        Some(slots::explain(task, slot))
    }

    fn calls(&self) -> Box<dyn Iterator<Item = CallView> + '_> {
        let tasks = self.tasks.iter();
        Box::new(tasks.flat_map(|task| task.calls.iter().map(move |call| money::call(task, call))))
    }

    fn events(&self) -> Vec<EventView> {
        let steps = self.tasks.iter().flat_map(|task| &task.steps);
        let events = (0..).zip(steps).map(|(index, step)| EventView {
            index,
            sha256: None,
            recorded_at: step.at,
            key: step.key,
            action: step.action,
            error_class: None,
            source_sha256: None,
        });
        events.collect()
    }

    fn rows(&self) -> Vec<RowView> {
        self.all_slots().filter_map(|(task, slot)| slots::row(task, slot)).collect()
    }
}
