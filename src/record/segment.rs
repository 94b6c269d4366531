//! A live segment's opening and closing. `attempt.rs` has what happens in between.

use std::time::Instant;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use serde::Serialize;

use super::attempt::LiveAttempt;
use super::journal::Journal;
use crate::audit::Audit;
use crate::base::{Digest, Time, json};
use crate::format::{
    Admission, Anchor, AttemptRecord, Change, CleanupFailure, CleanupVersion, Dialect,
    NativeOperator, NativeOperatorVersion, Operator, ReportState, ReportVersion, SegmentProtocol,
    SegmentReport, SlotId, Unsealed, UnsealedVersion, layout,
};
use crate::rules::Account;
use crate::store::{Log, Stored, Writer};

/// The error class of a write that failed.
const STORAGE_ERROR: &str = "OSError";

/// What a new operator segment must name.
pub struct Opening {
    pub plan: Digest,
    pub admission: Digest,
    history_events: u32,
    history: Digest,
}

impl Opening {
    pub fn native(self, protocol: SegmentProtocol, changed: Option<String>) -> Operator {
        Operator::Native(NativeOperator {
            version: NativeOperatorVersion::V1,
            plan_sha256: self.plan,
            protocol_sha256: protocol.digest(),
            budget_admission_sha256: self.admission,
            history_events: self.history_events,
            history_sha256: self.history,
            started_at: Time::now(),
            protocol,
            changed,
        })
    }
}

/// When something began, by the calendar and by a clock that cannot be set.
#[derive(Clone, Copy)]
pub(super) struct Began(pub Time, pub Instant);

impl Began {
    pub fn seconds(self) -> f64 {
        self.1.elapsed().as_millis() as f64 / 1000.0
    }
}

/// Dropping it without closing leaves what a killed process leaves.
pub struct LiveSegment {
    pub journal: Journal,
    pub account: Account,
    pub(super) number: u32,
    pub(super) ledger: Log,
    pub(super) live: HashMap<SlotId, LiveAttempt>,
    pub(super) records: Vec<AttemptRecord>,
    /// Failures and releases name the ledger's digest, so they wait for the seal.
    pub(super) deferred: Vec<Change>,
    began: Began,
}

impl LiveSegment {
    /// Writes the admission, the empty ledger and the operator segment.
    pub fn open(
        audit: &Audit,
        writer: Writer,
        operator: impl FnOnce(Opening) -> Operator,
    ) -> Result<Self> {
        let (evidence, plan, number) = (audit.evidence, audit.plan, audit.now().ledgers + 1);
        let maximum = audit.remaining();
        ensure!(maximum.is_positive(), "nothing is left of the allowance");
        ensure!(
            audit.segments.iter().all(|segment| segment.seal_holds),
            "an earlier ledger is not sealed"
        );
        let anchor_sha256 = match &evidence.budget.anchor {
            Some(anchor) => anchor.sha256(),
            None => {
                let anchor = json::canonical(&Anchor {
                    plan_sha256: plan.sha256,
                    allocation_usd: plan.allowance.clone(),
                    parents: Vec::new(),
                    prior_exposure_usd: plan.prior_exposure.clone(),
                });
                writer.publish(layout::ANCHOR, &anchor)?;
                Digest::of(anchor)
            }
        };
        let previous =
            audit.segments.iter().map(|it| (layout::file_name(&it.path()).to_owned(), it.sha256()));
        let admission = json::canonical(&Admission {
            anchor_sha256,
            maximum_usd: maximum.clone(),
            previous: previous.collect(),
            raise_sha256: evidence.raises.last().map(Stored::sha256),
        });
        writer.publish(&layout::admission(number), &admission)?;
        let ledger = writer.create_log(&layout::ledger(number))?;
        let journal = Journal::resume(audit, writer);
        let opening = Opening {
            plan: plan.sha256,
            admission: Digest::of(admission),
            history_events: journal.events,
            history: journal.head,
        };
        journal.writer.publish(
            &layout::operator(number),
            &match operator(opening) {
                Operator::Native(it) => json::canonical(&it),
                Operator::Reference(it) => json::canonical(&it),
            },
        )?;
        Ok(Self {
            journal,
            account: Account::under(Some(maximum)),
            number,
            ledger,
            live: HashMap::default(),
            records: Vec::new(),
            deferred: Vec::new(),
            began: Began(Time::now(), Instant::now()),
        })
    }

    pub(super) fn is_native(&self) -> bool {
        self.journal.plan.dialect == Dialect::Native
    }

    /// Writes the seal, the deferred events and the report. Every attempt must have ended.
    pub fn close(mut self, interrupted: bool) -> Result<Writer> {
        let seal = || {
            ensure!(self.live.is_empty(), "an attempt is still running");
            let ledger = self.ledger.sha256()?;
            self.journal.writer.publish(
                &layout::seal(self.number),
                &json::canonical(&self.account.seal(ledger)),
            )?;
            Ok(ledger)
        };
        let ledger = match seal() {
            Ok(ledger) => ledger,
            Err(error) => return Err(self.abandon(error, interrupted)),
        };
        let Err(error) = self.report(ledger, interrupted) else { return Ok(self.journal.writer) };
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
    pub fn abandon(mut self, cause: anyhow::Error, interrupted: bool) -> anyhow::Error {
        let mut attempts = std::mem::take(&mut self.records);
        attempts.extend(self.live.values().map(LiveAttempt::unknown_result));
        let record = Unsealed {
            version: UnsealedVersion::V1,
            plan_sha256: self.journal.plan.sha256,
            state: "unsealed".into(),
            seal_error_class: STORAGE_ERROR.into(),
            interrupted,
            started_at: self.began.0,
            finished_at: Time::now(),
            wall_seconds: self.began.seconds(),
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

    fn report(&mut self, ledger: Digest, interrupted: bool) -> Result<()> {
        for change in std::mem::take(&mut self.deferred) {
            self.journal.append(change.ledger(ledger), Time::now())?;
        }
        let (plan, done, native) =
            (&self.journal.plan, self.journal.history.done(), self.is_native());
        let report = json::presorted(&SegmentReport {
            attempts: std::mem::take(&mut self.records),
            completed_slots: done,
            finished_at: Time::now(),
            history_events: native.then_some(self.journal.events),
            history_sha256: native.then_some(self.journal.head),
            interrupted,
            ledger_file: native.then(|| layout::ledger(self.number)),
            ledger_sha256: ledger,
            measurement_identity_sha256: plan.identity,
            plan_sha256: plan.sha256,
            required_slots: plan.slots.len(),
            started_at: self.began.0,
            state: if done == plan.slots.len() {
                ReportState::Collected
            } else {
                ReportState::Incomplete
            },
            version: if native { ReportVersion::Native } else { ReportVersion::Reference },
            wall_seconds: self.began.seconds(),
        });
        self.journal
            .writer
            .publish(&layout::addressed(layout::REPORTS, Digest::of(&report)), &report)
    }
}
