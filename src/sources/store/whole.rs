//! Puts the parts of a store's run together.

use super::{added_since, calls, commands, review, rows, story};
use crate::audit::settlements;
use crate::format::SlotId;
use crate::recovery::{CheckedStore, next_steps, slot_advice};
use crate::report::{
    Explanation, LookBack, NextStep, NextSteps, ReviewItem, Run, RunCall, RunEvent, RunProgress,
    RunRecords, RunRow, RunSlot, SuggestedCommand, UnfinishedSlot, Verdict,
};
use crate::store::{HoldsFiles, StorePaths};

/// `paths` are the store's as the user gave them, for the commands that are suggested.
pub fn store_run<'a>(checked: &'a CheckedStore, paths: &StorePaths) -> Run<'a> {
    let (evidence, verdict) = (checked.evidence, checked.verdict());
    let unfinished = checked.unfinished.iter().map(|slot| UnfinishedSlot {
        key: checked.plan.slots[slot.slot],
        state: Some(slot.step.action),
        started_event: slot.started,
        disposition: slot.disposition,
        running: checked.is_running(slot.slot),
        proof: slot.proof.clone(),
        next: slot_advice(checked, verdict, slot).to_owned(),
    });
    let steps = next_steps(checked, paths);
    Run {
        verdict,
        findings: &checked.findings,
        files: &checked.files,
        progress: RunProgress {
            events: evidence.events.len(),
            history_sha256: evidence.history_head(evidence.history_events()),
            slots: checked.plan.slots.len(),
            rows_complete: checked.history.done(),
            recoveries: checked.recoveries.list.len(),
            unfinished: unfinished.collect(),
            safe_sample_ids: None,
            runs: checked.plan.wraps_command.then(|| commands::runs(checked)),
        },
        spending: calls::spending(checked),
        next: NextSteps {
            after_totals: settling(checked, paths).into_iter().collect(),
            after_slots: steps.clone(),
            after_verdict: steps,
        },
        records: checked,
    }
}

fn settling(checked: &CheckedStore, paths: &StorePaths) -> Option<NextStep> {
    let is_sealed =
        |call: &RunCall| settlements::held_call(checked, call.ledger, call.index).is_ok();
    let call = calls::all(checked).filter(RunCall::is_held).find(is_sealed)?;
    let (paths, ledger) = (paths.clone(), call.ledger.to_owned());
    let command = SuggestedCommand::SettleByHand {
        paths,
        ledger,
        call: call.index,
        cost: "USD".into(),
        instruction: "TEXT".into(),
    };
    (checked.verdict() <= Verdict::Open).then(|| {
        NextStep::run(
            "Once the invoice shows what a held call cost, record that. For example:",
            command,
        )
    })
}

impl RunRecords for CheckedStore<'_> {
    fn calls(&self) -> Box<dyn Iterator<Item = RunCall> + '_> {
        Box::new(calls::all(self))
    }

    fn slots(&self) -> Vec<RunSlot> {
        let slots = self.plan.slots.iter().enumerate().map(|(slot, &key)| RunSlot {
            key,
            state: self.history.state(slot),
            attempts: self.attempts.of(slot).len(),
            disposition: None,
        });
        let mut slots: Vec<_> = slots.collect();
        for unfinished in &self.unfinished {
            slots[unfinished.slot].disposition = Some(unfinished.disposition);
        }
        slots
    }

    fn events(&self) -> Vec<RunEvent> {
        let events = self.evidence.events.iter().map(|event| RunEvent {
            index: event.index,
            sha256: Some(event.sha256()),
            recorded_at: Some(event.recorded_at),
            key: event.change.key,
            action: event.change.action,
            error_class: event.change.failure.map(|failure| failure.class.to_string()),
            source_sha256: event.change.source.as_deref().copied(),
        });
        events.collect()
    }

    fn rows(&self) -> Vec<RunRow> {
        (0..self.plan.slots.len()).filter_map(|slot| rows::row(self, slot)).collect()
    }

    fn review_items(&self) -> Vec<ReviewItem> {
        review::list(self)
    }

    fn explain(&self, slot: SlotId) -> Option<Explanation> {
        Some(story::explain(self, slot))
    }

    fn look_back(&self, existed: &dyn Fn(&str) -> bool) -> Option<LookBack> {
        let mut evidence = self.evidence.clone();
        evidence.keep(existed);
        let then = CheckedStore::of(&evidence);
        let claims = store_run(&then, &StorePaths::default()).claims();
        Some(LookBack { claims, explained: added_since::files(self, then.now()) })
    }
}
