//! [`Timeline`]: the records of a store, joined to one another. It says which attempt ran in which
//! segment, and which calls, bank and row are each attempt's. Whether to believe it is judged later.

use super::attempts::{Attempt, Attempts, CallRef};
use super::batches::StoredBatches;
use super::segments::Segment;
use crate::base::{Money, label};
use crate::format::{Action, Bank, BankName, CallId, Dialect, Moment, Plan, Row, SlotId, layout};
use crate::rules::{Call, History, SettledHolds, account};
use crate::store::{BankFiles, Evidence, File, Stored};

pub struct Timeline<'e> {
    pub evidence: &'e Evidence,
    pub plan: &'e Plan,
    /// By path.
    pub files: Vec<&'e File>,
    pub history: History,
    /// Segment 1 comes first.
    pub segments: Vec<Segment<'e>>,
    pub attempts: Attempts<'e>,
    /// The row on disk of each slot that is done or may have one.
    pub rows: Vec<Option<&'e Stored<Row>>>,
    /// As the settlements state it. `settlements/` derives each afresh.
    pub holds: SettledHolds,
    pub batches: StoredBatches<'e>,
}

impl<'e> Timeline<'e> {
    pub fn now(&self) -> Moment {
        Moment { events: self.evidence.history_events(), ledgers: self.evidence.last_segment() }
    }

    pub fn is_native(&self) -> bool {
        self.plan.dialect == Dialect::Native
    }

    pub fn file(&self, path: &str) -> Option<&'e File> {
        self.files.binary_search_by(|file| (*file.path).cmp(path)).ok().map(|at| self.files[at])
    }

    pub fn segment(&self, number: u32) -> Option<&Segment<'e>> {
        self.segments.get((number as usize).checked_sub(1)?)
    }

    /// What is left of the allowance. Only a native store may spend what settlements have freed.
    pub fn remaining(&self) -> Money {
        let left = self.remaining_by_ledgers();
        if self.is_native() { self.holds.remaining(left) } else { left }
    }

    /// What the segments' calls of unknown outcome are still held at.
    pub fn held(&self) -> Money {
        let sealed: Money = self.segments.iter().filter_map(|it| Some(&it.account()?.held)).sum();
        let settled = self.holds.released(|ledger| layout::segment_of(ledger).is_some());
        &(&sealed - &settled) - &self.released_late()
    }

    /// How much less is held than the ledgers say, because later ledgers have the outcomes.
    pub fn released_late(&self) -> Money {
        self.segments.iter().filter_map(|it| Some(&it.account()?.released)).sum()
    }

    /// The segment's calls of unknown outcome that no late outcome and no settlement has closed.
    pub fn held_calls(&self, segment: &Segment<'e>) -> impl Iterator<Item = &'e Call> {
        let (number, ledger) = (segment.number, label(&segment.path()));
        let latest = segment.calls().iter().map(move |call| self.batches.latest(number, call));
        latest.filter(move |it| it.is_unresolved() && !self.holds.is_closed(ledger, it.index))
    }

    /// By its own ledger, a later one or a settlement. `None` while it is held.
    pub fn cost_of(&self, id: CallId) -> Option<&Money> {
        let call = self.segment(id.segment)?.account()?.call(id.call)?;
        let settled =
            || self.holds.call(label(&layout::ledger(id.segment)), id.call)?.cost.as_ref();
        self.batches.latest(id.segment, call).cost.as_ref().or_else(settled)
    }

    pub fn remaining_by_ledgers(&self) -> Money {
        account::remaining(
            self.evidence.allowance(),
            self.segments.iter().filter_map(Segment::account),
        )
    }

    /// The row that this attempt made. A row bars any permit, so only a slot's last can have one.
    pub fn row_of(&self, attempt: &Attempt) -> Option<&'e Stored<Row>> {
        self.rows[attempt.slot]
            .filter(|_| attempt.end.is_none_or(|end| end.action == Action::Completed))
    }

    /// The files at the attempt's bank path, if that attempt recorded them. A native bank says
    /// whose it is. Any other belongs to the first attempt that started under its path.
    pub fn own_bank(&self, attempt: &Attempt) -> Option<&'e BankFiles> {
        let name = attempt.bank(self.plan);
        let files = self.evidence.banks.get(&name)?;
        let owner = files.iter().find_map(|bank| bank.record.started_event).or_else(|| {
            let family = self.plan.family(attempt.slot).flat_map(|slot| self.attempts.of(slot));
            family.filter(|other| other.bank(self.plan) == name).map(|other| other.started).min()
        });
        (owner == Some(attempt.started)).then_some(files)
    }

    /// The finished bank that a slot's row names, in the store or among the parents.
    pub fn bank_of(&self, slot: SlotId) -> Option<&'e Stored<Bank>> {
        let named = self.rows[slot]?.record.bank?;
        let own = self
            .attempts
            .of(slot)
            .last()
            .and_then(|attempt| self.finished_bank(attempt.bank(self.plan)));
        own.filter(|bank| bank.sha256() == named)
            .or_else(|| self.evidence.parents.as_ref()?.banks.get(&named))
    }

    /// Whether the slot's row was formed after a token-limit refusal. `None` if its bank was not read.
    pub fn is_fallback(&self, slot: SlotId) -> Option<bool> {
        if self.rows[slot]?.record.bank.is_none() {
            Some(false)
        } else {
            Some(self.bank_of(slot)?.record.refusals > 0)
        }
    }

    pub fn finished_bank(&self, name: BankName) -> Option<&'e Stored<Bank>> {
        self.evidence.banks.get(&name)?.finished.as_deref()
    }

    /// The attempt's calls in the first `ledgers` ledgers. One that is known to be free is none.
    pub fn billable_calls(&self, attempt: &Attempt, ledgers: u32) -> Vec<CallRef<'e>> {
        self.attempts
            .calls(attempt)
            .filter(|call| call.segment <= ledgers && !call.call.unbilled)
            .collect()
    }

    /// Whether a live writer is still at work on this segment.
    pub fn is_live(&self, segment: u32) -> bool {
        self.evidence.running
            && self.segment(segment).is_some_and(|it| it.may_have_crashed(self.evidence))
    }

    /// Whether a live writer is running the slot's latest attempt.
    pub fn is_running(&self, slot: SlotId) -> bool {
        let attempt = self.attempts.of(slot).last().filter(|attempt| attempt.end.is_none());
        attempt.and_then(|attempt| attempt.segment).is_some_and(|segment| self.is_live(segment))
    }

    pub fn is_done_at(&self, slot: SlotId, moment: Moment) -> bool {
        self.history.step_at(slot, moment.events).is_some_and(|step| step.action.is_done())
    }

    pub fn attempts_until(&self, moment: Moment) -> impl Iterator<Item = &Attempt<'e>> {
        self.attempts.all().iter().filter(move |attempt| attempt.started <= moment.events)
    }
}
