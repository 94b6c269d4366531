//! A judged task as a run.

mod money;
mod next;
mod slots;

use super::judge::Task;
use crate::run::{
    Explanation, NextStep, NextSteps, ReviewItem, ReviewKind, Run, RunCall, RunEvent, RunProgress,
    RunRecords, RunRow, RunSlot,
};
use crate::store::File;

pub fn of<'a>(task: &'a Task, files: &'a [&'a File]) -> Run<'a> {
    let keep_then = |step: Option<NextStep>| next::keep(task).into_iter().chain(step).collect();
    let only_buffered = task
        .slots
        .iter()
        .filter_map(|slot| Some((slot.key, slot.row().filter(|row| row.buffered)?)));
    let review = only_buffered.map(|(key, row)| {
        ReviewItem::new(ReviewKind::DerivedRow, Some(key), row.witness, (), "it is in no log")
    });
    Run {
        verdict: task.verdict(),
        findings: &task.findings,
        files,
        progress: RunProgress {
            runs: None,
            events: task.steps.len(),
            slots: task.slots.len(),
            rows_complete: task.slots.iter().filter(|slot| slot.row().is_some()).count(),
            unfinished: task.slots.iter().filter_map(|it| slots::unfinished(task, it)).collect(),
            safe_sample_ids: Some(task.safe_sample_ids.iter().map(|id| (*id).into()).collect()),
            ..RunProgress::default()
        },
        spending: money::spending(task),
        review: review.collect(),
        next: NextSteps {
            after_totals: keep_then(next::slots(task)),
            after_slots: keep_then(next::rerun(task)),
            after_verdict: keep_then(next::slots(task)),
        },
        records: task,
    }
}

impl RunRecords for Task<'_> {
    fn slots(&self) -> Vec<RunSlot> {
        let slots = self.slots.iter().map(|slot| RunSlot {
            key: slot.key,
            state: slot.state(),
            attempts: slot.attempts.len(),
            disposition: self.ruling(slot).disposition(),
        });
        slots.collect()
    }

    fn explain(&self, position: usize) -> Option<Explanation> {
        Some(slots::explain(self, self.slots.get(position)?))
    }

    fn calls(&self) -> Box<dyn Iterator<Item = RunCall> + '_> {
        Box::new(self.calls.iter().map(|call| money::call(self, call)))
    }

    fn events(&self) -> Vec<RunEvent> {
        let events = (0..).zip(&self.steps).map(|(index, step)| RunEvent {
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

    fn rows(&self) -> Vec<RunRow> {
        self.slots.iter().filter_map(|slot| slots::row(self, slot)).collect()
    }
}
