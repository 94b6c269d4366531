//! Puts the parts of a store's run together.

use super::{added_since, calls, commands, review, rows, story};
use crate::audit::settlements;
use crate::format::SlotId;
use crate::recovery::{CheckedStore, slot_advice, way_on};
use crate::report::{
    CallView, Dossier, DossierLists, EventView, Explanation, LookBack, NextStep, NextSteps,
    ReviewItem, RowView, SealState, SlotProgress, SlotView, SuggestedCommand, UnfinishedSlot,
    Verdict,
};
use crate::store::{HoldsFiles, StorePaths};

const RESTORE: &str = "Restore each bad file from a copy of the store. With no copy, docs/recovering.md says what you can still do.";

/// `paths` are the store's as the user gave them, for the commands that are suggested.
pub fn store_dossier<'a>(checked: &'a CheckedStore, paths: &StorePaths) -> Dossier<'a> {
    let (runs, jobs) =
        checked.plan.wraps_command.then(|| commands::runs_and_jobs(&checked.audit)).unzip();
    let (evidence, verdict) = (checked.evidence, checked.verdict());
    let unfinished = checked.audit.unfinished.iter().map(|slot| UnfinishedSlot {
        key: checked.plan.slots[slot.slot],
        state: Some(slot.step.action),
        started_event: slot.started,
        disposition: slot.disposition,
        running: checked.timeline().is_running(slot.slot),
        proof: slot.proof.clone(),
        next: slot_advice(&checked.audit, verdict, slot).to_owned(),
    });
    let steps = way_on(checked, paths);
    Dossier {
        verdict,
        findings: &checked.findings,
        files: &checked.timeline().files,
        progress: SlotProgress {
            events: evidence.events.len(),
            history_sha256: evidence.history_head(evidence.history_events()),
            slots: checked.plan.slots.len(),
            rows_complete: checked.timeline().history.done(),
            recoveries: checked.recoveries.list.len(),
            unfinished: unfinished.collect(),
            safe_sample_ids: None,
            runs,
            jobs: jobs.unwrap_or_default(),
        },
        spending: calls::spending(&checked.audit),
        next: NextSteps {
            after_totals: after_totals(checked, paths, &steps),
            after_slots: steps.clone(),
            after_verdict: if verdict == Verdict::Damaged {
                vec![NextStep::note(RESTORE)]
            } else {
                steps
            },
        },
        records: checked,
    }
}

fn after_totals(checked: &CheckedStore, paths: &StorePaths, way_on: &[NextStep]) -> Vec<NextStep> {
    let mut steps = Vec::from_iter(settling(checked, paths));
    let last = checked.timeline().segments.last();
    let has_died = checked.verdict() == Verdict::Open
        && last.is_some_and(|segment| segment.seal == SealState::Unsealed);
    if has_died && !checked.plan.wraps_command {
        steps.push(NextStep::run(
            "The last run died before it could seal its ledger. See what finished, and what is safe to run again:",
            SuggestedCommand::OnStore("slots", paths.clone()),
        ));
        return steps;
    }
    if has_died {
        steps.push(NextStep::note("The last run died before it could seal its ledger."));
    }
    steps.extend_from_slice(way_on);
    steps
}

fn settling(checked: &CheckedStore, paths: &StorePaths) -> Option<NextStep> {
    let is_sealed = |call: &CallView| {
        settlements::held_call(checked.timeline(), call.ledger, call.index).is_ok()
    };
    let call = calls::all(&checked.audit).filter(CallView::is_held).find(is_sealed)?;
    let (paths, ledger) = (paths.clone(), call.ledger.to_owned());
    let command = SuggestedCommand::SettleByHand {
        paths,
        ledger,
        call: call.index,
        cost: "USD".into(),
        instruction: "TEXT".into(),
    };
    (checked.verdict().is_intact()).then(|| {
        NextStep::run(
            "Once the invoice shows what a held call cost, record that. For example:",
            command,
        )
    })
}

impl DossierLists for CheckedStore<'_> {
    fn calls(&self) -> Box<dyn Iterator<Item = CallView> + '_> {
        Box::new(calls::all(&self.audit))
    }

    fn slots(&self) -> Vec<SlotView> {
        let slots = self.plan.slots.iter().enumerate().map(|(slot, &key)| SlotView {
            key,
            state: self.timeline().history.state(slot),
            attempts: self.timeline().attempts.of(slot).len(),
            disposition: None,
        });
        let mut slots: Vec<_> = slots.collect();
        for unfinished in &self.audit.unfinished {
            slots[unfinished.slot].disposition = Some(unfinished.disposition);
        }
        slots
    }

    fn events(&self) -> Vec<EventView> {
        let events = self.evidence.events.iter().map(|event| EventView {
            index: event.record.index,
            sha256: Some(event.sha256()),
            recorded_at: Some(event.record.recorded_at),
            key: event.record.change.key,
            action: event.record.change.action,
            error_class: event.record.change.failure.map(|failure| failure.class.to_string()),
            source_sha256: event.record.change.source.as_deref().copied(),
        });
        events.collect()
    }

    fn rows(&self) -> Vec<RowView> {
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
        let claims = store_dossier(&then, &StorePaths::default()).claims();
        Some(LookBack { claims, explained: added_since::files(self, then.timeline().now()) })
    }
}
