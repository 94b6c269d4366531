//! An attempt in a live segment: its start, its calls, its bank and its end.
//!
//! A bank or a row that showed a call which the ledger lacks would be damage, so the ledger is
//! committed before either is written.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::journal::FinishedBank;
use super::segment::{LiveAttempt, LiveSegment, Stopwatch};
use crate::base::{Digest, Label, Time, json};
use crate::format::{
    Action, AttemptRecord, AttemptState, BankCall, BankFile, BankVersion, Change, Failure,
    PendingHeader, PendingState, ProviderAttempt, RowFile, SlotId, SlotKey, Stage,
};
use crate::rules::{BankState, Booking, Call, Reservation};

/// How an attempt ends without a row.
#[derive(Clone, Copy)]
pub enum AttemptEnding {
    /// With a reason that holds no content, which the segment's report keeps.
    Failed(Failure, Option<Label>),
    /// An orderly stop came before any answer was sent.
    Released,
}

impl LiveSegment {
    fn live(&mut self, slot: SlotId) -> Result<&mut LiveAttempt> {
        self.live.get_mut(&slot).context("the slot has no live attempt")
    }

    pub fn key(&self, slot: SlotId) -> SlotKey {
        self.journal.plan.slots[slot]
    }

    pub fn start(&mut self, slot: SlotId, worker: u32, now: Time) -> Result<()> {
        let (key, stopwatch) = (self.key(slot), Stopwatch::start(now));
        let live = LiveAttempt {
            key,
            started_event: self.journal.append(Change::new(key, Action::Started), now)?,
            stopwatch,
            worker,
            bank: self.journal.history.bank(&self.journal.plan, slot),
            pending: None,
            recorded: Vec::new(),
            finished_bank: None,
            calls: Vec::new(),
            answered: Vec::new(),
        };
        self.live.insert(slot, live);
        Ok(())
    }

    /// Returns the call's index. It may be sent after the ledger's next commit. The calls of a wrapped
    /// command belong to no slot.
    pub fn reserve(&mut self, slot: Option<SlotId>, call: Reservation) -> Result<u32> {
        let Some(slot) = slot else { return self.ledger.reserve(None, call) };
        let key = self.live(slot)?.key;
        if call.stage == Stage::Formation {
            self.begin_bank(slot)?;
        }
        let index = self.ledger.reserve(Some(key), call)?;
        self.live(slot)?.calls.push(index);
        Ok(index)
    }

    pub fn book(&mut self, slot: Option<SlotId>, index: u32, booking: Booking) -> Result<()> {
        if let (Some(slot), Booking::Answered(usage, _)) = (slot, &booking)
            && let Some(call) = self.ledger.account().call(index)
        {
            let answered = ProviderAttempt::answered(
                call.names.provider,
                call.names.model,
                call.request,
                usage.clone(),
            );
            self.live(slot)?.answered.push(answered);
        }
        self.ledger.book(index, booking)
    }

    fn begin_bank(&mut self, slot: SlotId) -> Result<()> {
        let live = self.live(slot)?;
        if live.pending.is_some() {
            return Ok(());
        }
        let (bank, started_event) = (live.bank, Some(live.started_event));
        ensure!(
            !self.journal.banks.contains_key(&bank),
            "{} has been recorded before",
            bank.path()
        );
        self.journal.banks.insert(bank, (BankState::Pending { started_event }, None));
        self.live(slot)?.pending = Some(self.journal.writer.create_log(&bank.pending_path())?);
        let identity = self.journal.bank_identity(slot);
        let header = PendingHeader { identity, state: PendingState::Recording, started_event };
        self.append_to_bank(slot, &json::journal(&header))
    }

    fn append_to_bank(&mut self, slot: SlotId, line: &[u8]) -> Result<()> {
        let pending = self.live.get_mut(&slot).and_then(|live| live.pending.as_mut());
        self.journal.writer.append(pending.context("the attempt is not recording")?, line)
    }

    /// Adds a call that has been booked to the attempt's pending bank.
    pub fn record(&mut self, slot: SlotId, call: BankCall<Value>) -> Result<()> {
        self.ledger.commit()?;
        self.append_to_bank(slot, &json::ordered(&call))?;
        self.live(slot)?.recorded.push(call);
        Ok(())
    }

    pub fn finish_bank(&mut self, slot: SlotId, state_sha256: Digest) -> Result<()> {
        self.ledger.commit()?;
        // A preparation may need no call at all.
        self.begin_bank(slot)?;
        let identity = self.journal.bank_identity(slot);
        let live = self.live(slot)?;
        let bytes = json::ordered(&BankFile {
            version: Some(BankVersion::Native),
            identity,
            started_event: Some(live.started_event),
            state_sha256,
            calls: std::mem::take(&mut live.recorded),
        });
        let (bank, sha256) = (live.bank, Some(Digest::of(&bytes)));
        (live.pending, live.finished_bank) = (None, sha256);
        self.journal.writer.finish_bank(bank, &bytes)?;
        self.journal.banks.insert(bank, (BankState::Finished, sha256));
        Ok(())
    }

    /// The part of the attempt's row that is evidence about the run.
    pub fn row(&mut self, slot: SlotId, replayed: Option<&FinishedBank>) -> Result<RowFile> {
        let identity = self.journal.plan.identity;
        let live = self.live(slot)?;
        ensure!(live.pending.is_none(), "the attempt's bank is still pending");
        let usages = replayed.map_or(Vec::new(), |finished| finished.bank.usages());
        let bank = replayed.map(|finished| finished.sha256).or(live.finished_bank);
        Ok(RowFile::new(identity, live.key, bank, usages, live.answered.clone(), Time::now()))
    }

    pub fn complete(&mut self, slot: SlotId, row: &[u8]) -> Result<()> {
        self.ledger.commit()?;
        let result_sha256 = Some(self.journal.complete(slot, row)?);
        let record = self.remove(slot)?.record(AttemptState::Completed);
        self.records.push(AttemptRecord { result_sha256, ..record });
        Ok(())
    }

    fn remove(&mut self, slot: SlotId) -> Result<LiveAttempt> {
        self.live.remove(&slot).context("the slot has no live attempt")
    }

    /// The live attempt's calls that may cost something.
    pub fn billable_calls(&self, slot: SlotId) -> impl Iterator<Item = &Call> {
        let indices = self.live.get(&slot).into_iter().flat_map(|live| &live.calls);
        indices.filter_map(|index| self.ledger.account().call(*index)).filter(|call| !call.unbilled)
    }

    pub fn has_sent_an_answer(&self, slot: SlotId) -> bool {
        self.billable_calls(slot).any(|call| call.stage == Some(Stage::Answer))
    }

    /// No answer was sent, and every call's outcome is known.
    pub fn may_release(&self, slot: SlotId) -> bool {
        !self.has_sent_an_answer(slot) && !self.billable_calls(slot).any(Call::is_unresolved)
    }

    pub fn end(&mut self, slot: SlotId, ending: AttemptEnding) -> Result<()> {
        ensure!(
            matches!(ending, AttemptEnding::Failed(..)) || self.may_release(slot),
            "the attempt cannot be released"
        );
        let live = self.remove(slot)?;
        let (change, record) = match ending {
            AttemptEnding::Released => {
                (Change::new(live.key, Action::Released), live.record(AttemptState::Released))
            }
            AttemptEnding::Failed(failure, reason) => (
                Change::new(live.key, Action::Failed).failure(failure),
                AttemptRecord {
                    stage: Some(failure.stage),
                    reason,
                    error_class: Some(failure.class),
                    ..live.record(AttemptState::Failed)
                },
            ),
        };
        self.deferred.push(change);
        self.records.push(record);
        Ok(())
    }
}
