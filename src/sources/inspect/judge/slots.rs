//! Each slot's attempts. Several witnesses may record one attempt.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};

use super::evals::Eval;
use crate::base::Time;
use crate::format::{Action, SlotKey};
use crate::sources::inspect::evidence::{Progress, Record, TaskEvidence};

pub struct Slot<'a> {
    pub key: SlotKey,
    pub records: Vec<Record<'a>>,
    /// The best record of each attempt, oldest first.
    pub attempts: Vec<Record<'a>>,
    /// Positions in `Task::steps`.
    pub steps: Vec<u32>,
    /// Positions in `Task::calls`.
    pub calls: Range<usize>,
}

impl<'a> Slot<'a> {
    pub fn current(&self) -> Option<Record<'a>> {
        self.attempts.last().copied()
    }

    pub fn row(&self) -> Option<Record<'a>> {
        self.current().filter(|record| record.sample.progress == Progress::Finished)
    }

    pub fn state(&self) -> Option<Action> {
        // A trace can show the calls of an attempt whose records are gone.
        let begun = !self.attempts.is_empty() || !self.calls.is_empty();
        self.current().and_then(ending).or(begun.then_some(Action::Started))
    }
}

/// The start or the end of an attempt.
pub struct SampleStep<'a> {
    pub key: SlotKey,
    pub record: Record<'a>,
    pub action: Action,
    pub at: Option<Time>,
}

fn ending(record: Record) -> Option<Action> {
    match record.sample.progress {
        Progress::Running => None,
        Progress::Abandoned | Progress::Failed => Some(Action::Failed),
        Progress::Finished => Some(Action::Completed),
    }
}

/// The planned slots, and then any that a task added while it ran.
pub fn of<'a>(evidence: &'a TaskEvidence, evals: &[Eval]) -> Vec<Slot<'a>> {
    let planned = evidence.logs.iter().flat_map(|log| {
        let epochs = move |id| (1..=log.record.spec.epochs).map(move |epoch| (id, epoch));
        log.record.spec.sample_ids.iter().flat_map(epochs)
    });
    let planned = planned.map(|(id, epoch)| SlotKey::new([id.clone(), epoch.to_string()]));
    let recorded = evidence.records().map(|record| record.sample.key);
    let traced = evals.iter().flat_map(|eval| &eval.sends).filter_map(|send| send.key);
    let mut records = HashMap::<_, Vec<_>>::default();
    for record in evidence.records() {
        records.entry(record.sample.key).or_default().push(record);
    }
    // `samples` numbers the samples in the order in which they first appear.
    let (mut slots, mut seen, mut samples) = (Vec::new(), HashSet::default(), HashMap::default());
    for key in planned.chain(recorded).chain(traced).filter(|key| seen.insert(*key)) {
        let records = records.remove(&key).unwrap_or_default();
        let attempts = attempts(&records);
        slots.push(Slot { key, records, attempts, steps: Vec::new(), calls: 0..0 });
        let next = samples.len();
        samples.entry(key.scenario()).or_insert(next);
    }
    slots.sort_by_cached_key(|slot| {
        let epoch = slot.key.parts().next_back().and_then(|epoch| epoch.parse::<u32>().ok());
        (samples.get(slot.key.scenario()).copied(), epoch)
    });
    slots
}

fn attempts<'a>(records: &[Record<'a>]) -> Vec<Record<'a>> {
    // A real end beats the buffer's "running", which beats the error that a recovery made up.
    let worth = |record: &Record| match record.sample.progress {
        Progress::Abandoned => (0, !record.buffered),
        Progress::Running => (1, !record.buffered),
        Progress::Failed | Progress::Finished => (2, !record.buffered),
    };
    let (mut attempts, mut positions) = (Vec::<Record>::new(), BTreeMap::new());
    for record in records {
        let identity = (&record.sample.uuid, record.sample.started_at);
        let position = *positions.entry(identity).or_insert(attempts.len());
        match attempts.get_mut(position) {
            Some(known) if worth(record) >= worth(known) => *known = *record,
            Some(_) => (),
            None => attempts.push(*record),
        }
    }
    let time = |record: &Record| record.sample.started_at.or(record.sample.completed_at);
    if attempts.iter().all(|record| time(record).is_some()) {
        attempts.sort_by_key(time);
    } else {
        // Older releases give a sample no times. A retry's attempt still follows the crashed run's.
        attempts.sort_by_key(|record| (record.run_created.is_none(), record.run_created));
    }
    attempts
}

/// Numbers the steps of all slots.
pub fn steps<'a>(slots: &mut [Slot<'a>]) -> Vec<SampleStep<'a>> {
    let mut steps = Vec::new();
    for (position, slot) in slots.iter().enumerate() {
        // A step with no time stays behind the one before it.
        let mut order = None;
        for &record in &slot.attempts {
            let start = (Action::Started, record.sample.started_at);
            let end = ending(record).map(|action| (action, record.sample.completed_at));
            for (action, at) in [start].into_iter().chain(end) {
                order = order.max(at);
                steps.push((order, position, SampleStep { key: slot.key, record, action, at }));
            }
        }
    }
    steps.sort_by_key(|(order, ..)| *order);
    for (index, (_, position, _)) in (0..).zip(&steps) {
        slots[*position].steps.push(index);
    }
    steps.into_iter().map(|(.., step)| step).collect()
}
