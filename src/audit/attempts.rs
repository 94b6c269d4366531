//! Attempts: each `started` event, the ledgers that can hold its calls, and the segment that ran it.
//!
//! A ledger line names a slot, not an attempt. So each slot's events are walked in order, with a
//! count of the ledgers that are *closed* for it. A failure or a release closes the ledger that it
//! names, and a permit closes all that its recovery saw. An attempt's calls are its slot's lines in
//! the ledgers that were still open when it started, up to the one that closes it.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::findings::Findings;
use super::reference::placement::Clues;
use super::segments::Segment;
use crate::base::codes;
use crate::format::{
    Action, AttemptRecord, AttemptState, BankName, Change, Dialect, Generation, Moment, Plan,
    SlotId, SlotKey, layout,
};
use crate::rules::{Call, History, Step};
use crate::store::Evidence;

pub struct Attempt<'e> {
    pub slot: SlotId,
    pub started: u32,
    generation: Generation,
    /// The slot's next event.
    pub end: Option<Step>,
    /// The ledgers that no failure or permit of this slot had closed, up to the one that closes it.
    pub ledgers: RangeInclusive<u32>,
    /// The segment that ran it. None is damage.
    pub segment: Option<u32>,
    /// Its entry in that segment's own report.
    pub record: Option<&'e AttemptRecord>,
}

impl Attempt<'_> {
    pub fn bank(&self, plan: &Plan) -> BankName {
        BankName {
            scenario: plan.scenarios[plan.scenario_of(self.slot)],
            generation: self.generation,
        }
    }

    /// The segment's own record, if that vouches for a row.
    pub fn completion(&self) -> Option<&AttemptRecord> {
        self.record.filter(|record| record.state == AttemptState::Completed)
    }
}

/// A call in a segment's ledger.
#[derive(Clone, Copy)]
pub struct CallRef<'e> {
    pub segment: u32,
    pub position: u32,
    pub call: &'e Call,
}

pub struct Attempts<'e> {
    /// By slot, then in order.
    list: Vec<Attempt<'e>>,
    /// Where each slot's attempts start in `list`, and where the last slot's end.
    starts: Vec<usize>,
    /// Each slot's calls, in order.
    calls: Vec<Vec<CallRef<'e>>>,
}

type Records<'e> = HashMap<(u32, SlotKey), &'e AttemptRecord>;

impl<'e> Attempts<'e> {
    pub fn place(
        evidence: &'e Evidence,
        history: &History,
        segments: &[Segment<'e>],
        found: &mut Findings,
    ) -> Self {
        let plan = &evidence.plan;
        let mut calls = vec![Vec::new(); plan.slots.len()];
        for segment in segments {
            for (position, call) in (0..).zip(segment.calls()) {
                if let Some(slot) = call.slot.and_then(|key| plan.id(key)) {
                    // Most slots have one call, and a list that grows would make room for four.
                    let room = usize::from(calls[slot].is_empty());
                    calls[slot].reserve_exact(room);
                    calls[slot].push(CallRef { segment: segment.number, position, call });
                }
            }
        }
        let moments =
            evidence.manifests().map(|(_, manifest)| Moment::of(&manifest.record)).collect();
        let mut placer = Placer {
            evidence,
            segments,
            moments,
            records: records(history, segments, found),
            found,
        };
        let (mut list, mut starts) = (Vec::with_capacity(history.starts()), vec![0]);
        for (slot, calls) in calls.iter().enumerate() {
            placer.slot(slot, history.steps(slot), calls, &mut list);
            starts.push(list.len());
        }
        let mut unclaimed: Vec<_> = placer.records.into_keys().collect();
        unclaimed.sort();
        for (number, key) in unclaimed {
            if let Some(report) = segments[number as usize - 1].report {
                let message = format!("it lists an attempt at {key} that no event shows");
                found.add(codes::REPORT_MISMATCH.at(report.path(), message));
            }
        }
        Self { list, starts, calls }
    }

    pub fn all(&self) -> &[Attempt<'e>] {
        &self.list
    }

    pub fn of(&self, slot: SlotId) -> &[Attempt<'e>] {
        &self.list[self.starts[slot]..self.starts[slot + 1]]
    }

    /// The slot's latest attempt in the first `events` events.
    pub fn at(&self, slot: SlotId, events: u32) -> Option<&Attempt<'e>> {
        self.of(slot).iter().rfind(|attempt| attempt.started <= events)
    }

    pub fn calls(&self, attempt: &Attempt) -> impl Iterator<Item = CallRef<'e>> + Clone {
        let ledgers = attempt.ledgers.clone();
        self.calls[attempt.slot].iter().copied().filter(move |call| ledgers.contains(&call.segment))
    }
}

fn records<'e>(history: &History, segments: &[Segment<'e>], found: &mut Findings) -> Records<'e> {
    let (mut records, done) = (Records::default(), history.done());
    for (segment, report) in
        segments.iter().filter_map(|segment| Some((segment.number, segment.undoubted_report()?)))
    {
        records.reserve(report.record.attempts.len());
        let counted = report.record.completed_slots <= done;
        let message = "it counts more finished slots than the events show";
        found.require(counted, &codes::REPORT_MISMATCH, report.path(), message);
        for record in
            report.record.attempts.iter().filter(|record| record.state != AttemptState::Refused)
        {
            if records.insert((segment, record.key), record).is_some() {
                found.add(
                    codes::REPORT_MISMATCH
                        .at(report.path(), format!("it lists {} twice", record.key)),
                );
            }
        }
    }
    records
}

struct Placer<'a, 'e, 'f> {
    evidence: &'e Evidence,
    segments: &'a [Segment<'e>],
    /// When each recovery was made.
    moments: Vec<Moment>,
    /// The reports' entries that no attempt has claimed yet.
    records: Records<'e>,
    found: &'a mut Findings<'f>,
}

impl<'e> Placer<'_, 'e, '_> {
    fn slot(
        &mut self,
        slot: SlotId,
        steps: &[Step],
        calls: &[CallRef],
        list: &mut Vec<Attempt<'e>>,
    ) {
        let (evidence, mut closed) = (self.evidence, 0);
        let change = |step: &Step| evidence.event(step.event).map(|event| &event.record.change);
        let permit_closes = |step: &Step| {
            let source = change(step)?.source.as_deref().filter(|_| step.action.is_permit())?;
            let (_, manifest) =
                evidence.manifests().find(|(_, manifest)| manifest.sha256() == *source)?;
            Some(manifest.record.last_ledger())
        };
        for (position, step) in steps.iter().enumerate() {
            closed = closed.max(permit_closes(step).unwrap_or(0));
            if step.action != Action::Started {
                continue;
            }
            let end = steps.get(position + 1).copied();
            let last = end
                .as_ref()
                .and_then(permit_closes)
                .unwrap_or(u32::MAX)
                .min(evidence.last_segment());
            let mut attempt = Attempt {
                slot,
                started: step.event,
                generation: step.generation,
                end,
                ledgers: closed + 1..=last,
                segment: None,
                record: None,
            };
            let ending = end.as_ref().and_then(change);
            attempt.segment = self.home(&attempt, ending, calls);
            if self.check(&mut attempt, ending)
                && let Some(segment) = attempt.segment
            {
                attempt.ledgers = closed + 1..=segment;
                closed = segment;
            }
            list.push(attempt);
        }
    }

    /// The segment that ran the attempt.
    fn home(&self, attempt: &Attempt, ending: Option<&Change>, calls: &[CallRef]) -> Option<u32> {
        // A recovery ends the segments that it names: nothing started in them afterwards.
        let earlier = self.moments.iter().filter(|moment| moment.events < attempt.started);
        let ended = earlier.map(|moment| moment.ledgers).max().unwrap_or(0);
        let open = || {
            self.segments
                .iter()
                .filter(|it| it.number > ended && attempt.ledgers.contains(&it.number))
        };
        let segment = match self.evidence.plan.dialect {
            Dialect::Native => open().rfind(|segment| {
                let operator = segment.files.operator.as_ref().and_then(|it| it.record.native());
                operator.is_some_and(|operator| operator.history_events < attempt.started)
            }),
            Dialect::Reference => {
                let key = self.evidence.plan.slots[attempt.slot];
                let clues = Clues {
                    named_ledger: ending.and_then(|change| change.ledger.as_deref().copied()),
                    is_reported_by: &|segment| self.records.contains_key(&(segment, key)),
                    has_call_in: &|segment| calls.iter().any(|call| call.segment == segment),
                };
                clues.likeliest(open())
            }
        };
        segment.map(|segment| segment.number)
    }

    /// Holds the attempt against its segment. Says whether its ending closes that segment's ledger.
    fn check(&mut self, attempt: &mut Attempt<'e>, ending: Option<&Change>) -> bool {
        let key = self.evidence.plan.slots[attempt.slot];
        let event = || layout::event(attempt.end.map_or(attempt.started, |end| end.event));
        let Some(segment) = attempt.segment.map(|number| &self.segments[number as usize - 1])
        else {
            let message = format!("this attempt at {key} fits into no segment");
            self.found.add(codes::REPORT_MISMATCH.at(event(), message));
            return false;
        };
        attempt.record = self.records.remove(&(segment.number, key));
        let why = || format!("{key} was started in segment {}", segment.number);
        if segment.unopened {
            self.found.missing(&segment.path(), why());
        }
        if segment.files.operator.is_none() {
            self.found.missing(&layout::operator(segment.number), why());
        }
        if let Some(report) = segment.undoubted_report() {
            if attempt.record.is_none() {
                attempt.segment = None;
            }
            if !attempt.record.is_some_and(|record| agrees(record, ending)) {
                let message = format!("it disagrees with {} about the attempt at {key}", event());
                self.found.add(codes::REPORT_MISMATCH.at(report.path(), message));
            }
        }
        let Some(named) = ending.and_then(|change| change.ledger.as_deref()) else { return false };
        if segment.files.seal.is_none() {
            self.found.missing(
                &layout::seal(segment.number),
                format!("{} was written after it", event()),
            );
        }
        let message = "it does not record the digest of its segment's ledger";
        self.found.require(*named == segment.sha256(), &codes::RECORD_MISMATCH, &event(), message)
    }
}

fn agrees(record: &AttemptRecord, ending: Option<&Change>) -> bool {
    let action = ending.map(|change| change.action);
    match record.state {
        AttemptState::Completed => {
            action == Some(Action::Completed)
                && ending.and_then(|change| change.result) == record.result_sha256
        }
        AttemptState::Failed => {
            let failure = ending.and_then(|change| change.failure);
            failure.is_some_and(|it| {
                (Some(it.stage), Some(it.class)) == (record.stage, record.error_class)
            })
        }
        AttemptState::Released => action == Some(Action::Released),
        // These leave the slot started, for a recovery to deal with.
        _ => !matches!(action, Some(Action::Failed | Action::Released)),
    }
}
