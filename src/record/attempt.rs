//! An attempt in a live segment: its start, its calls, its bank and its end.

use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use serde_json::Value;

use super::segment::{Began, LiveSegment};
use crate::base::{Digest, Label, Money, Time, json};
use crate::format::reference::ExecutionRepair;
use crate::format::{
    Action, AttemptRecord, AttemptState, BankCall, BankFile, BankName, BankVersion, Change,
    Failure, LedgerLine, Outcome, PendingHeader, PendingState, ProviderAttempt, Reserved, RowFile,
    SlotId, SlotKey, Stage, TerminalEvent, TerminalFacts, TerminalFile, TerminalVersion, Usage,
    layout,
};
use crate::rules::{BankState, Call};
use crate::store::{self, Log};

pub(super) struct LiveAttempt {
    key: SlotKey,
    started_event: u32,
    began: Began,
    worker: u32,
    bank: BankName,
    pending: Option<Log>,
    recorded: Vec<BankCall<Value>>,
    finished_bank: Option<Digest>,
    /// The indices of its calls.
    calls: Vec<u32>,
    answered: Vec<ProviderAttempt>,
}

impl LiveAttempt {
    fn record(&self, state: AttemptState) -> AttemptRecord {
        AttemptRecord {
            error_class: None,
            finished_at: Time::now(),
            key: self.key,
            reason: None,
            result_sha256: None,
            stage: None,
            started_at: self.began.0,
            state,
            wall_seconds: self.began.seconds(),
            worker: self.worker,
        }
    }

    pub fn unknown_result(&self) -> AttemptRecord {
        self.record(AttemptState::UnknownResult)
    }

    fn bank_identity(&self, plan: Digest) -> Digest {
        Digest::of(json::canonical(&(plan, self.key.scenario())))
    }
}

#[derive(Clone)]
pub struct Reservation {
    pub stage: Stage,
    pub provider: Label,
    pub model: Label,
    pub request: Digest,
    /// The most that the call can cost.
    pub amount: Money,
}

#[derive(Clone)]
pub enum Settlement {
    /// `TerminalFacts::usage` is filled in from the usage.
    Answered(Usage, TerminalFacts),
    /// It never connected, or was turned away at no cost.
    Unbilled(CallFailure),
    /// It may have been billed, so its reservation stays held.
    Uncertain(CallFailure),
}

#[derive(Clone, Default)]
pub struct CallFailure {
    /// Its class and kind, and whatever else is known of how the call ended.
    pub facts: TerminalFacts,
    pub http_status: Option<u16>,
    pub provider_code: Option<Label>,
    pub request_id: Option<String>,
}

/// A finished bank, with its replies.
pub struct FinishedBank {
    pub sha256: Digest,
    pub bank: BankFile<Value>,
}

/// How an attempt ends without a row.
#[derive(Clone, Copy)]
pub enum AttemptEnding {
    /// With a reason that holds no content, which a native report keeps.
    Failed(Failure, Option<Label>),
    /// An orderly stop came before any answer was sent.
    Released,
}

impl LiveSegment {
    fn live(&mut self, slot: SlotId) -> Result<&mut LiveAttempt> {
        self.live.get_mut(&slot).context("the slot has no live attempt")
    }

    pub fn start(&mut self, slot: SlotId, worker: u32, now: Time) -> Result<()> {
        let key = self.journal.plan.slots[slot];
        let began = Began(now, Instant::now());
        let live = LiveAttempt {
            key,
            started_event: self.journal.append(Change::new(key, Action::Started), now)?,
            began,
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

    /// The live attempt's calls that may cost something.
    pub fn billable_calls(&self, slot: SlotId) -> impl Iterator<Item = &Call> {
        let indices = self.live.get(&slot).into_iter().flat_map(|live| &live.calls);
        indices.filter_map(|index| self.account.call(*index)).filter(|call| !call.unbilled)
    }

    /// The call may be sent once this returns its index. The caller has seen that there is room.
    pub fn reserve(&mut self, slot: SlotId, call: Reservation) -> Result<u32> {
        ensure!(
            self.account.overrun.is_none() && self.account.has_room_for(&call.amount),
            "the ledger has no room for the call"
        );
        let (native, index) = (self.is_native(), self.account.next_index());
        if call.stage == Stage::Formation {
            self.begin_bank(slot)?;
            if !native {
                self.append_to_bank(
                    slot,
                    &json::journal(&Reserved {
                        request_sha256: call.request,
                        state: PendingState::Reserved,
                    }),
                )?;
            }
        }
        let live = self.live(slot)?;
        live.calls.push(index);
        let line =
            LedgerLine::reservation(index, call.provider, call.model, call.request, call.amount);
        let line = LedgerLine { slot: Some(live.key), stage: native.then_some(call.stage), ..line };
        self.append_line(line)?;
        Ok(index)
    }

    fn append_line(&mut self, line: LedgerLine) -> Result<()> {
        let line = LedgerLine { recorded_at: self.is_native().then(Time::now), ..line };
        let bytes = line.encode();
        self.account.apply(line).map_err(|rule| anyhow!(rule))?;
        self.journal.writer.append(&mut self.ledger, &bytes)
    }

    /// Writes the settlement, and then the call's terminal facts.
    pub fn settle(&mut self, slot: SlotId, index: u32, settlement: Settlement) -> Result<()> {
        let call = self.account.call(index).context("the call was never reserved")?.clone();
        let failed = |outcome, trouble: CallFailure| {
            let line = LedgerLine {
                error_class: trouble.facts.error_class,
                failure_kind: trouble.facts.failure_kind,
                http_status: trouble.http_status,
                provider_code: trouble.provider_code,
                request_id: trouble.request_id,
                ..call.line(outcome)
            };
            (line, TerminalEvent::Failed, trouble.facts)
        };
        let (line, event, facts) = match settlement {
            Settlement::Answered(usage, facts) => {
                let outcome = if usage.cost > call.reservation {
                    Outcome::Overrun
                } else {
                    Outcome::Completed
                };
                let line =
                    LedgerLine { actual_cost_usd: Some(usage.cost.clone()), ..call.line(outcome) };
                let facts = TerminalFacts {
                    usage: Some(Usage { provider: None, model: None, ..usage.clone() }),
                    ..facts
                };
                let (provider, model, request_sha256) = (call.provider, call.model, call.request);
                self.live(slot)?.answered.push(ProviderAttempt {
                    provider,
                    model,
                    completed: true,
                    request_sha256,
                    usage,
                });
                (line, TerminalEvent::Completed, facts)
            }
            Settlement::Unbilled(trouble) => {
                let (line, event, facts) = failed(Outcome::Completed, trouble);
                (
                    LedgerLine { actual_cost_usd: Some(Money::ZERO), unbilled: true, ..line },
                    event,
                    facts,
                )
            }
            Settlement::Uncertain(trouble) => failed(Outcome::Uncertain, trouble),
        };
        self.append_line(line)?;
        if !self.is_native() {
            return Ok(());
        }
        let terminal = TerminalFile {
            version: TerminalVersion::V1,
            ledger_file: layout::ledger(self.number),
            index,
            request_sha256: call.request,
            slot: self.journal.plan.slots[slot],
            event,
            facts,
        };
        self.journal
            .writer
            .publish(&layout::terminal(self.number, index), &json::canonical(&terminal))
    }

    fn begin_bank(&mut self, slot: SlotId) -> Result<()> {
        let (native, plan) = (self.is_native(), self.journal.plan.sha256);
        let live = self.live(slot)?;
        if live.pending.is_some() {
            return Ok(());
        }
        let (bank, started_event) = (live.bank, native.then_some(live.started_event));
        let header = PendingHeader {
            identity: live.bank_identity(plan),
            state: PendingState::Recording,
            started_event,
        };
        ensure!(
            !self.journal.banks.contains_key(&bank),
            "{} has been recorded before",
            bank.path()
        );
        self.journal.banks.insert(bank, (BankState::Pending { started_event }, None));
        self.live(slot)?.pending = Some(self.journal.writer.create_log(&bank.pending_path())?);
        self.append_to_bank(slot, &json::journal(&header))
    }

    fn append_to_bank(&mut self, slot: SlotId, line: &[u8]) -> Result<()> {
        let pending = self.live.get_mut(&slot).and_then(|live| live.pending.as_mut());
        self.journal.writer.append(pending.context("the attempt is not recording")?, line)
    }

    /// Adds a call that has been settled to the attempt's pending bank.
    pub fn record(&mut self, slot: SlotId, call: BankCall<Value>) -> Result<()> {
        self.append_to_bank(slot, &json::ordered(&call))?;
        self.live(slot)?.recorded.push(call);
        Ok(())
    }

    pub fn finish_bank(&mut self, slot: SlotId, state_sha256: Digest) -> Result<()> {
        // A preparation may need no call at all.
        self.begin_bank(slot)?;
        let (native, plan) = (self.is_native(), self.journal.plan.sha256);
        let live = self.live(slot)?;
        let bytes = json::ordered(&BankFile {
            version: Some(if native { BankVersion::Native } else { BankVersion::Reference }),
            identity: live.bank_identity(plan),
            started_event: native.then_some(live.started_event),
            state_sha256,
            calls: std::mem::take(&mut live.recorded),
        });
        let (bank, sha256) = (live.bank, Some(Digest::of(&bytes)));
        (live.pending, live.finished_bank) = (None, sha256);
        self.journal.writer.finish_bank(bank, &bytes)?;
        self.journal.banks.insert(bank, (BankState::Finished, sha256));
        Ok(())
    }

    /// The scenario's finished bank, if it has one.
    pub fn formed(&self, slot: SlotId) -> Result<Option<FinishedBank>> {
        let name = self.journal.history.bank(&self.journal.plan, slot);
        let Some(&(_, Some(sha256))) = self.journal.banks.get(&name) else { return Ok(None) };
        let bytes = store::read_again(self.journal.writer.store(), &name.path(), sha256)?;
        let bank =
            json::decode(&bytes).with_context(|| format!("cannot replay {}", name.path()))?;
        Ok(Some(FinishedBank { sha256, bank }))
    }

    /// The bytes of the attempt's row.
    pub fn row(
        &mut self,
        slot: SlotId,
        replayed: Option<&FinishedBank>,
        execution_repair: Option<ExecutionRepair>,
        measurement: &impl Serialize,
    ) -> Result<Vec<u8>> {
        let (native, identity) = (self.is_native(), self.journal.plan.identity);
        let live = self.live(slot)?;
        ensure!(live.pending.is_none(), "the attempt's bank is still pending");
        let usages = replayed
            .iter()
            .flat_map(|formed| &formed.bank.calls)
            .filter_map(BankCall::usage)
            .cloned();
        let bank = replayed.map(|formed| formed.sha256).or(live.finished_bank);
        let row = RowFile::new(
            identity,
            live.key,
            bank,
            usages.collect(),
            live.answered.clone(),
            Time::now(),
        );
        Ok(if native { row } else { RowFile { execution_repair, ..row.into_reference() } }
            .encode(measurement))
    }

    /// Writes the row, and then the event that completes the slot.
    pub fn complete(&mut self, slot: SlotId, row: &[u8]) -> Result<()> {
        let (key, sha256) = (self.live(slot)?.key, Digest::of(row));
        self.journal.writer.publish(&layout::row(key, sha256), row)?;
        self.journal.append(Change::new(key, Action::Completed).result(sha256), Time::now())?;
        let record = self.live.remove(&slot).map(|live| live.record(AttemptState::Completed));
        self.records
            .extend(record.map(|record| AttemptRecord { result_sha256: Some(sha256), ..record }));
        Ok(())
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
        let live = self.live.remove(&slot).context("the slot has no live attempt")?;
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
