//! Imitates the reference collector, for which attestor has no live writer. Nothing is at stake,
//! so a ledger or a bank is written in one piece when it ends.

use anyhow::{Result, anyhow};

use crate::audit::Audit;
use crate::audit::reference::execution_repair;
use crate::base::{Digest, Money, Time, json, label};
use crate::demo::invented::{Invented, InventedCall};
use crate::format::reference::{
    Deadline, DeadlineVersion, ExecutionRepair, ReferenceOperator, ReferenceOperatorVersion,
};
use crate::format::{
    Action, AttemptRecord, AttemptState, BankFile, BankVersion, Change, ErrorClass, Failure,
    LedgerLine, Outcome, PendingHeader, PendingState, ProviderAttempt, ReportVersion, Reserved,
    RowFile, SegmentReport, SlotId, SlotKey, Stage, layout,
};
use crate::record::{AdmittedSegment, FinishedBank, Journal, Stopwatch, admit_segment};
use crate::rules::{Account, BankState, Reservation};
use crate::store::Writer;

#[derive(Default)]
pub struct ImitatedLedger {
    pub account: Account,
    pub bytes: Vec<u8>,
}

impl ImitatedLedger {
    /// Books a call that was answered and cost `usd`. With no cost, it was cancelled.
    fn book(&mut self, key: Option<SlotKey>, call: &Reservation, usd: Option<Money>) -> Result<()> {
        let (index, amount) = (self.account.next_index(), call.amount.clone());
        let line = LedgerLine::reservation(index, call.provider, call.model, call.request, amount);
        let reserved = LedgerLine { slot: key, ..line };
        let (outcome, error_class) = match usd {
            Some(_) => (Outcome::Completed, None),
            None => (Outcome::Uncertain, Some(label("CancelledError"))),
        };
        let settled = LedgerLine { outcome, error_class, actual_cost_usd: usd, ..reserved.clone() };
        for line in [reserved, settled] {
            self.bytes.extend(line.encode());
            self.account.apply(line).map_err(|rule| anyhow!(rule))?;
        }
        Ok(())
    }

    /// Books a parent run's call, which names no slot.
    pub fn invent(&mut self, invented: &mut Invented, answered: bool) -> Result<ProviderAttempt> {
        let (call, usage) = (invented.reservation(Stage::Answer), invented.usage(false));
        self.book(None, &call, answered.then(|| usage.cost.clone()))?;
        Ok(ProviderAttempt::answered(call.provider, call.model, call.request, usage))
    }
}

pub fn protocol(segment: u32) -> Digest {
    Digest::of(format!("demo protocol {segment}"))
}

pub struct ImitatedSegment {
    pub journal: Journal,
    number: u32,
    ledger: ImitatedLedger,
    /// What this segment's rows must carry.
    mark: Option<ExecutionRepair>,
    stopwatch: Stopwatch,
    records: Vec<AttemptRecord>,
    failures: Vec<Change>,
}

impl ImitatedSegment {
    pub fn open(audit: &Audit, writer: Writer) -> Result<Self> {
        let AdmittedSegment { number, admission_sha256, .. } = admit_segment(audit, &writer)?;
        let (plan_sha256, started_at) = (audit.plan.sha256, Time::now());
        if number == 1 {
            let deadline = Deadline {
                version: DeadlineVersion::V1,
                plan_sha256,
                protocol_sha256: protocol(1),
                started_at,
                expires_at: started_at.plus_seconds(Deadline::SECONDS_MAX),
                duration_seconds: Deadline::SECONDS_MAX,
            };
            writer.publish(layout::DEADLINE, &json::ordered(&deadline))?;
        }
        let databases =
            |segment: u32| ["a", "b"].map(|worker| format!("scratch_{segment}{worker}"));
        let operator = ReferenceOperator {
            version: ReferenceOperatorVersion::V1,
            plan_sha256,
            protocol_sha256: protocol(number),
            budget_admission_sha256: admission_sha256,
            databases: databases(number),
            forbidden_databases: (0..number).flat_map(databases).collect(),
            options_sha256: Digest::of("demo options"),
            effective_inputs_sha256: audit.plan.inputs_sha256,
        };
        writer.publish(&layout::operator(number), &json::canonical(&operator))?;
        Ok(Self {
            journal: Journal::resume(audit, writer),
            number,
            ledger: ImitatedLedger::default(),
            mark: execution_repair(audit.evidence).map(|(_, mark)| mark),
            stopwatch: Stopwatch::start(started_at),
            records: Vec::new(),
            failures: Vec::new(),
        })
    }

    pub fn start(&mut self, slot: SlotId) -> Result<Stopwatch> {
        let (key, now) = (self.journal.plan.slots[slot], Time::now());
        self.journal.append(Change::new(key, Action::Started), now).map(|_| Stopwatch::start(now))
    }

    pub fn send(&mut self, slot: SlotId, call: &InventedCall) -> Result<ProviderAttempt> {
        let InventedCall { reservation: sent, usage, .. } = call;
        self.ledger.book(Some(self.journal.plan.slots[slot]), sent, Some(usage.cost.clone()))?;
        Ok(ProviderAttempt::answered(sent.provider, sent.model, sent.request, usage.clone()))
    }

    /// Banks the `answered` calls, and leaves the bank pending at `last`, which has that cost or
    /// else was cancelled.
    pub fn prepare_in_part(
        &mut self,
        slot: SlotId,
        answered: &[InventedCall],
        last: &Reservation,
        cost: Option<Money>,
    ) -> Result<()> {
        let reserved = |call: &Reservation| {
            json::journal(&Reserved { request_sha256: call.request, state: PendingState::Reserved })
        };
        let identity = self.journal.bank_identity(slot);
        let header =
            PendingHeader { identity, state: PendingState::Recording, started_event: None };
        let mut lines = vec![json::journal(&header)];
        for call in answered {
            self.send(slot, call)?;
            lines.extend([reserved(&call.reservation), json::ordered(&call.banked)]);
        }
        lines.push(reserved(last));
        self.ledger.book(Some(self.journal.plan.slots[slot]), last, cost)?;
        let name = self.journal.history.bank(&self.journal.plan, slot);
        self.journal.banks.insert(name, (BankState::Pending { started_event: None }, None));
        self.journal.writer.publish(&name.pending_path(), &lines.concat())
    }

    /// Runs a slot to its row, if it may start. A preparation that had died before is cut short
    /// again, and now leaves a refusal in its bank.
    pub fn run(
        &mut self,
        invented: &mut Invented,
        slot: SlotId,
        inherited: Option<&FinishedBank>,
    ) -> Result<()> {
        if !self.journal.may_start(slot) {
            return Ok(());
        }
        let own = self.journal.finished_bank(slot)?;
        let died_before = self.journal.history.state(slot).is_some();
        let stopwatch = self.start(slot)?;
        let mut sent = Vec::new();
        let (bank, replayed) = match inherited.or(own.as_ref()) {
            Some(finished) => (finished.sha256, finished.bank.usages()),
            None => {
                let calls = invented.preparation(died_before);
                sent = calls.iter().map(|call| self.send(slot, call)).collect::<Result<_>>()?;
                (self.save_bank(slot, calls, invented.digest())?, Vec::new())
            }
        };
        sent.push(self.send(slot, &invented.call(Stage::Answer, false))?);
        let (identity, key) = (self.journal.plan.identity, self.journal.plan.slots[slot]);
        let worker = if replayed.is_empty() { 1 } else { 2 };
        let row = RowFile::new(identity, key, Some(bank), replayed, sent, Time::now());
        let row = RowFile { execution_repair: self.mark.clone(), ..row.into_reference() };
        let result_sha256 = Some(self.journal.complete(slot, &invented.row(&row))?);
        let record = stopwatch.record(key, worker, AttemptState::Completed);
        self.records.push(AttemptRecord { result_sha256, ..record });
        Ok(())
    }

    fn save_bank(
        &mut self,
        slot: SlotId,
        calls: Vec<InventedCall>,
        state_sha256: Digest,
    ) -> Result<Digest> {
        let bytes = json::ordered(&BankFile {
            version: Some(BankVersion::Reference),
            identity: self.journal.bank_identity(slot),
            started_event: None,
            state_sha256,
            calls: calls.into_iter().map(|call| call.banked).collect(),
        });
        let name = self.journal.history.bank(&self.journal.plan, slot);
        let sha256 = Digest::of(&bytes);
        self.journal.banks.insert(name, (BankState::Finished, Some(sha256)));
        self.journal.writer.publish(&name.path(), &bytes).map(|()| sha256)
    }

    pub fn fail(&mut self, slot: SlotId, stopwatch: Stopwatch, stage: Stage, class: ErrorClass) {
        let key = self.journal.plan.slots[slot];
        let record = stopwatch.record(key, 1, AttemptState::Failed);
        self.records.push(AttemptRecord { stage: Some(stage), error_class: Some(class), ..record });
        self.failures.push(Change::new(key, Action::Failed).failure(Failure { stage, class }));
    }

    /// All that a segment leaves when it is killed.
    pub fn write_ledger(&self) -> Result<()> {
        self.journal.writer.publish(&layout::ledger(self.number), &self.ledger.bytes)
    }

    pub fn close(mut self) -> Result<()> {
        self.write_ledger()?;
        let ledger = Digest::of(&self.ledger.bytes);
        let seal = json::canonical(&self.ledger.account.seal(ledger));
        self.journal.writer.publish(&layout::seal(self.number), &seal)?;
        for failure in self.failures {
            self.journal.append(failure.ledger(ledger), Time::now())?;
        }
        let report = self.journal.report(self.records, ledger, self.stopwatch);
        self.journal.publish_report(SegmentReport { version: ReportVersion::Reference, ..report })
    }
}
