//! Joins the records of batches to the ledgers, and checks that each line is booked once.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::findings::Findings;
use super::segments::Segment;
use crate::base::{codes, count, label};
use crate::format::{BatchRecord, CallId, CommandOutcome, Outcome, layout};
use crate::rules::{Batches, Call, LineState, RunBatches, SettledHolds};
use crate::store::Evidence;

/// One is enough to show the damage, and a batch can have 100,000 lines.
const FAULTS_MAX: usize = 10;

/// A line's outcome, in a later segment than its reservation.
#[derive(Clone, Copy)]
pub struct BookedLate<'e> {
    pub segment: u32,
    pub call: &'e Call,
}

#[derive(Default)]
pub struct StoredBatches<'e> {
    pub all: Batches,
    /// By the call that was reserved.
    pub late: HashMap<CallId, BookedLate<'e>>,
    by_run: BTreeMap<u32, RunBatches>,
    of_no_run: RunBatches,
}

impl<'e> StoredBatches<'e> {
    pub fn join(
        evidence: &'e Evidence,
        segments: &[Segment<'e>],
        holds: &SettledHolds,
        found: &mut Findings,
    ) -> Self {
        let mut batches = Self::default();
        for segment in segments {
            batches.read_records(evidence, segment, found);
            batches.read_late_outcomes(evidence, holds, segment, found);
            batches.end_lines(segment, found);
        }
        let is_settled =
            |call: &CallId| holds.is_closed(label(&layout::ledger(call.segment)), call.call);
        let outstanding = batches.all.lines().filter(|(_, line)| line.state.is_outstanding());
        let settled: Vec<_> = outstanding.map(|(call, _)| call).filter(is_settled).collect();
        for call in settled {
            batches.all.end_line(call, LineState::Failed(None, None));
        }

        for log in &evidence.batches {
            let run = log.record.segment;
            let outcome = segments.get(run as usize - 1).and_then(Segment::command_outcome);
            let has_ended_well = outcome.is_some_and(CommandOutcome::has_done_its_work);
            if has_ended_well {
                batches.all.note_good_ending(run);
            }
            batches.by_run.insert(run, batches.all.of_run(run, &log.record.lines, has_ended_well));
        }
        for batch in batches.all.list.iter().filter(|batch| batch.outstanding > 0) {
            let lines = count(batch.outstanding, "line");
            let message = format!("batch {} has {lines} outstanding", batch.submission.id);
            found.add(codes::BATCH_OUTSTANDING.at(layout::batches(batch.run), message));
        }
        batches
    }

    pub fn of_run(&self, run: u32) -> &RunBatches {
        self.by_run.get(&run).unwrap_or(&self.of_no_run)
    }

    /// A segment's call, with its late outcome if it has one.
    pub fn latest(&self, segment: u32, call: &'e Call) -> &'e Call {
        self.booked_late(segment, call).map_or(call, |late| late.call)
    }

    pub fn booked_late(&self, segment: u32, call: &Call) -> Option<BookedLate<'e>> {
        let id = Some(CallId { segment, call: call.index }).filter(|_| call.is_batch_line)?;
        self.late.get(&id).copied()
    }

    fn read_records(&mut self, evidence: &Evidence, segment: &Segment, found: &mut Findings) {
        let is_reserved = |id: CallId| {
            let call = segment.account().and_then(|account| account.call(id.call));
            call.is_some_and(|call| call.is_batch_line)
        };
        for (number, record) in (1..).zip(evidence.batch_records_of(segment.number)) {
            let lacks_reservation = matches!(record, BatchRecord::Submitted(submission)
                if submission.lines.iter().any(|line| line.bought.is_some() && !is_reserved(line.call)));
            let applied = self.all.apply(segment.number, record.clone());
            let fault =
                lacks_reservation.then_some("a batch has a line that its ledger does not reserve");
            if let Some(fault) = applied.err().or(fault) {
                found.add(
                    codes::BATCH_INVALID.at(layout::batches(segment.number), fault).line(number),
                );
            }
        }
    }

    fn read_late_outcomes(
        &mut self,
        evidence: &'e Evidence,
        holds: &SettledHolds,
        segment: &Segment<'e>,
        found: &mut Findings,
    ) {
        let mut faults = Vec::new();
        for late in segment.account().into_iter().flat_map(|account| &account.late) {
            let (origin, ledger) = (late.origin(), layout::ledger(late.reserved_in));
            let reserved =
                evidence.ledger(origin.segment).and_then(|it| it.record.account.call(origin.call));
            let reserved = reserved
                .filter(|_| origin.segment < segment.number && self.all.line(origin).is_some());
            let fault = match reserved {
                None => "which is no line of an earlier batch",
                Some(call)
                    if call.outcome != Outcome::Reserved || self.late.contains_key(&origin) =>
                {
                    "which is booked already"
                }
                Some(call) if !call.is_same_as(&late.call) => "and does not match its reservation",
                Some(_)
                    if late.call.cost.is_some() && holds.is_closed(label(&ledger), origin.call) =>
                {
                    "which is settled too"
                }
                Some(_) => {
                    self.late
                        .insert(origin, BookedLate { segment: segment.number, call: &late.call });
                    continue;
                }
            };
            let message = format!("it books call {} of {ledger}, {fault}", origin.call);
            faults.push(codes::BATCH_INVALID.at(segment.path(), message).line(late.call.last_line));
        }
        found.extend(faults.into_iter().take(FAULTS_MAX));
    }

    /// Takes in the outcomes that the segment's ledger has.
    fn end_lines(&mut self, segment: &Segment<'e>, found: &mut Findings) {
        let Some(account) = segment.account().filter(|_| !self.all.list.is_empty()) else { return };
        let replies = account.placed_replies().filter(|(_, entry)| entry.is_batch_line);
        let replies: HashMap<_, _> = replies
            .map(|(offset, entry)| (entry.origin(segment.number), (offset, &*entry.reply)))
            .collect();
        let own =
            account.calls.iter().filter(|it| it.is_batch_line && it.outcome != Outcome::Reserved);
        let own = own.map(|call| (CallId { segment: segment.number, call: call.index }, call));
        let mut faults = Vec::new();
        for (id, call) in own.chain(account.late.iter().map(|late| (late.origin(), &late.call))) {
            let kept = replies.get(&id).map(|(offset, reply)| (segment.number, *offset, **reply));
            if kept
                .is_some_and(|(.., reply)| self.all.line(id).is_none_or(|it| it.key != reply.key))
            {
                let message =
                    format!("its reply to call {} is not for that line of any batch", id.call);
                faults.push(codes::BATCH_INVALID.at(segment.path(), message).line(call.last_line));
            }
            self.all.end_line(id, LineState::after(call, kept));
        }
        found.extend(faults.into_iter().take(FAULTS_MAX));
    }
}
