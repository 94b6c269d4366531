//! A live segment of a native store: its opening and its closing. `attempt.rs` has what happens in
//! between.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;
use serde_json::Value;

use super::admission::{AdmittedSegment, admit_segment};
use super::journal::Journal;
use super::ledger::LiveLedger;
use crate::audit::Audit;
use crate::base::{Digest, Time, json};
use crate::format::{
    AttemptRecord, AttemptState, BankCall, BankName, Change, CleanupFailure, CleanupVersion,
    CommandOutcome, NativeOperator, NativeOperatorVersion, ProviderAttempt, ReportState,
    ReportVersion, SegmentReport, SegmentSetup, SlotId, SlotKey, Unsealed, UnsealedVersion, layout,
};
use crate::store::{Log, Writer};

/// The error class of a write that failed.
const STORAGE_ERROR: &str = "OSError";

/// When something began, by the calendar and by a clock that cannot be set.
#[derive(Clone, Copy)]
pub struct Stopwatch {
    pub started_at: Time,
    clock: Instant,
}

impl Stopwatch {
    pub fn start(started_at: Time) -> Self {
        Self { started_at, clock: Instant::now() }
    }

    pub fn seconds(self) -> f64 {
        self.clock.elapsed().as_millis() as f64 / 1000.0
    }

    /// A report's entry for an attempt that this has timed, and that ends now.
    pub fn record(self, key: SlotKey, worker: u32, state: AttemptState) -> AttemptRecord {
        AttemptRecord {
            error_class: None,
            finished_at: Time::now(),
            key,
            reason: None,
            result_sha256: None,
            stage: None,
            started_at: self.started_at,
            state,
            wall_seconds: self.seconds(),
            worker,
        }
    }
}

pub(super) struct LiveAttempt {
    pub key: SlotKey,
    pub started_event: u32,
    pub stopwatch: Stopwatch,
    pub worker: u32,
    pub bank: BankName,
    pub pending: Option<Log>,
    pub recorded: Vec<BankCall<Value>>,
    pub finished_bank: Option<Digest>,
    /// The indices of its calls.
    pub calls: Vec<u32>,
    pub answered: Vec<ProviderAttempt>,
}

impl LiveAttempt {
    pub fn record(&self, state: AttemptState) -> AttemptRecord {
        self.stopwatch.record(self.key, self.worker, state)
    }
}

/// Dropping it without closing leaves what a killed process leaves.
pub struct LiveSegment {
    pub journal: Journal,
    pub ledger: LiveLedger,
    pub number: u32,
    pub operator_sha256: Digest,
    pub(super) live: HashMap<SlotId, LiveAttempt>,
    pub(super) records: Vec<AttemptRecord>,
    /// Failures and releases name the ledger's digest, so they wait for the seal.
    pub(super) deferred: Vec<Change>,
    /// For the report of a wrapped command's run.
    pub command: Option<CommandOutcome>,
    stopwatch: Stopwatch,
}

impl LiveSegment {
    /// Writes the admission, the empty ledger and the operator record. `changed` is why the worker
    /// differs from the last segment's.
    pub fn open(
        audit: &Audit,
        writer: Writer,
        protocol: SegmentSetup,
        changed: Option<String>,
    ) -> Result<Self> {
        let AdmittedSegment { number, maximum, admission_sha256 } = admit_segment(audit, &writer)?;
        let journal = Journal::resume(audit, writer);

        let ledger = LiveLedger::open(journal.writer.clone(), number, maximum)?;
        let operator = NativeOperator {
            version: NativeOperatorVersion::V1,
            plan_sha256: audit.plan.sha256,
            protocol_sha256: protocol.digest(),
            budget_admission_sha256: admission_sha256,
            history_events: journal.events,
            history_sha256: journal.head,
            started_at: Time::now(),
            protocol,
            changed,
        };
        let operator = json::canonical(&operator);
        journal.writer.publish(&layout::operator(number), &operator)?;
        Ok(Self {
            journal,
            ledger,
            number,
            operator_sha256: Digest::of(operator),
            live: HashMap::default(),
            records: Vec::new(),
            deferred: Vec::new(),
            command: None,
            stopwatch: Stopwatch::start(Time::now()),
        })
    }

    pub fn is_past_deadline(&self, now: Time) -> bool {
        self.journal.plan.expires_at.is_some_and(|expires_at| now > expires_at)
    }

    /// Writes the seal, the deferred events and the report. Every attempt must have ended. After a
    /// `failure` of the store it only leaves a note, and returns that failure.
    pub fn close(
        mut self,
        failure: Option<anyhow::Error>,
        interrupted: bool,
    ) -> Result<Rc<Writer>> {
        if let Err(lost) = self.ledger.check_in_place() {
            return Err(lost.context(match self.ledger.rescue() {
                Ok(folder) => {
                    format!(
                        "this run's ledger and replies were copied to {}, for this reason",
                        folder.display()
                    )
                }
                Err(cause) => {
                    format!("this run's ledger and replies could not be copied elsewhere ({cause})")
                }
            }));
        }
        let sealed = match failure {
            Some(cause) => Err(cause),
            None if self.live.is_empty() => self.ledger.seal(),
            None => Err(anyhow::anyhow!("an attempt is still running")),
        };
        let (ledger, reply_files) = match sealed {
            Ok(digests) => digests,
            Err(error) => return Err(self.abandon(error, interrupted)),
        };
        let Err(error) = self.report(ledger, reply_files, interrupted) else {
            return Ok(self.journal.writer);
        };
        let record = CleanupFailure {
            version: CleanupVersion::V1,
            ledger_file: layout::ledger(self.number),
            primary_error_class: None,
            cleanup_error_classes: vec![STORAGE_ERROR.into()],
        };
        Err(self.leave_note(layout::CLEANUP_FAILURES, &record, error))
    }

    /// Ends a segment that cannot be sealed. Its attempts' facts are kept, but no seal is claimed
    /// and no retry is granted. Returns the cause.
    fn abandon(mut self, cause: anyhow::Error, interrupted: bool) -> anyhow::Error {
        let mut attempts = std::mem::take(&mut self.records);
        attempts.extend(self.live.values().map(|live| live.record(AttemptState::UnknownResult)));
        let record = Unsealed {
            version: UnsealedVersion::V1,
            plan_sha256: self.journal.plan.sha256,
            state: "unsealed".into(),
            seal_error_class: STORAGE_ERROR.into(),
            interrupted,
            started_at: self.stopwatch.started_at,
            finished_at: Time::now(),
            wall_seconds: self.stopwatch.seconds(),
            attempts,
        };
        self.leave_note(layout::UNSEALED, &record, cause)
    }

    /// A second failure, while noting the first, must not hide it.
    fn leave_note(
        &self,
        folder: &str,
        record: &impl Serialize,
        cause: anyhow::Error,
    ) -> anyhow::Error {
        let bytes = json::canonical(record);
        match self.journal.writer.publish(&layout::addressed(folder, Digest::of(&bytes)), &bytes) {
            Ok(()) => cause,
            Err(second) => anyhow::anyhow!("{cause:#} (and then: {second:#})"),
        }
    }

    fn report(
        &mut self,
        ledger: Digest,
        reply_files: BTreeMap<String, Digest>,
        interrupted: bool,
    ) -> Result<()> {
        for change in std::mem::take(&mut self.deferred) {
            self.journal.append(change.ledger(ledger), Time::now())?;
        }
        let records = std::mem::take(&mut self.records);
        self.journal.publish_report(SegmentReport {
            command: self.command.take(),
            reply_files,
            history_events: Some(self.journal.events),
            history_sha256: Some(self.journal.head),
            interrupted,
            ledger_file: Some(layout::ledger(self.number)),
            ..self.journal.report(records, ledger, self.stopwatch)
        })
    }
}

impl Journal {
    /// The members of a segment's report that both dialects have.
    pub fn report(
        &self,
        attempts: Vec<AttemptRecord>,
        ledger: Digest,
        stopwatch: Stopwatch,
    ) -> SegmentReport {
        let (plan, done) = (&self.plan, self.history.done());
        SegmentReport {
            attempts,
            command: None,
            reply_files: BTreeMap::new(),
            completed_slots: done,
            finished_at: Time::now(),
            history_events: None,
            history_sha256: None,
            interrupted: false,
            ledger_file: None,
            ledger_sha256: ledger,
            measurement_identity_sha256: plan.identity,
            plan_sha256: plan.sha256,
            required_slots: plan.slots.len(),
            started_at: stopwatch.started_at,
            state: ReportState::Incomplete,
            version: ReportVersion::Native,
            wall_seconds: stopwatch.seconds(),
        }
    }

    pub fn publish_report(&self, report: SegmentReport) -> Result<()> {
        let bytes = json::presorted(&SegmentReport { state: report.due_state(), ..report });
        self.writer.publish(&layout::addressed(layout::REPORTS, Digest::of(&bytes)), &bytes)
    }
}
