//! What a segment says about itself when it ends, and what a recovery says in its place.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::event::{ErrorClass, Stage};
use super::replies::CommandOutcome;
use super::slot::SlotKey;
use crate::base::{Digest, Label, Time, named, version};

named! {
    ReportVersion {
        Reference = "recall-continuation-segment@1",
        Native = "attestor-segment-report@1",
    }
}

named! {
    ReportState {
        Collected = "collected",
        Incomplete = "incomplete",
    }
}

// The fields of this record and the next are in alphabetical order, so that a report on many
// slots is written with sorted keys without first being copied.
#[derive(Clone, Serialize, Deserialize)]
pub struct SegmentReport {
    pub attempts: Vec<AttemptRecord>,
    /// Only in a store that wraps a command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandOutcome>,
    pub completed_slots: usize,
    #[serde(serialize_with = "Time::with_numeric_offset")]
    pub finished_at: Time,
    /// A native report also binds the history as the segment left it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_events: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_sha256: Option<Digest>,
    pub interrupted: bool,
    /// Native reports name their ledger outright, since all empty ledgers share a digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger_file: Option<String>,
    pub ledger_sha256: Digest,
    pub measurement_identity_sha256: Digest,
    pub plan_sha256: Digest,
    /// The digests of the segment's replies, handovers, hosts, notes and batches, by path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reply_files: BTreeMap<String, Digest>,
    pub required_slots: usize,
    #[serde(serialize_with = "Time::with_numeric_offset")]
    pub started_at: Time,
    pub state: ReportState,
    pub version: ReportVersion,
    pub wall_seconds: f64,
}

impl SegmentReport {
    /// The state that its other fields give.
    pub fn due_state(&self) -> ReportState {
        let all_done = self.completed_slots == self.required_slots;
        match self
            .command
            .as_ref()
            .map_or(all_done, |it| it.exit_code == Some(0) && it.refused_calls == 0)
        {
            true => ReportState::Collected,
            false => ReportState::Incomplete,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AttemptRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_class: Option<ErrorClass>,
    #[serde(serialize_with = "Time::with_numeric_offset")]
    pub finished_at: Time,
    pub key: SlotKey,
    /// Why it failed, in a native report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_sha256: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(serialize_with = "Time::with_numeric_offset")]
    pub started_at: Time,
    pub state: AttemptState,
    pub wall_seconds: f64,
    pub worker: u32,
}

named! {
    AttemptState {
        Completed = "completed",
        /// Never started: there is no event.
        Refused = "refused",
        Failed = "failed",
        RetainedUnvalidated = "retained_unvalidated",
        UnknownResult = "unknown_result",
        Released = "released",
    }
}

version!(UnsealedVersion = "recall-continuation-unsealed@1");

/// Takes the report's place when sealing fails. It claims no seal and grants no retry.
#[derive(Serialize, Deserialize)]
pub struct Unsealed {
    pub version: UnsealedVersion,
    pub plan_sha256: Digest,
    pub state: String,
    pub seal_error_class: String,
    pub interrupted: bool,
    #[serde(serialize_with = "Time::with_numeric_offset")]
    pub started_at: Time,
    #[serde(serialize_with = "Time::with_numeric_offset")]
    pub finished_at: Time,
    pub wall_seconds: f64,
    pub attempts: Vec<AttemptRecord>,
}

version!(CleanupVersion = "recall-checkpoint-cleanup-failure@1");

#[derive(Clone, Serialize, Deserialize)]
pub struct CleanupFailure {
    pub version: CleanupVersion,
    pub ledger_file: String,
    pub primary_error_class: Option<String>,
    pub cleanup_error_classes: Vec<String>,
}

named! {
    DerivedVersion {
        Reference = "recall-continuation-reconciled@1",
        General = "attestor-derived-report@1",
    }
}

/// A recovery's report on a segment that left none. It is only ever written: the audit derives it
/// afresh and compares digests. The fields here and in its attempts are in sorted order, so that a
/// long report is encoded without a copy.
#[derive(Clone, Serialize)]
pub struct DerivedReport {
    pub attempts: Vec<DerivedAttempt>,
    pub derived_from_durable_events: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ledger_file: Option<String>,
    pub ledger_sha256: Digest,
    pub measurement_identity_sha256: Digest,
    pub plan_sha256: Digest,
    pub version: DerivedVersion,
}

#[derive(Clone, Serialize)]
pub struct DerivedAttempt {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_event: Option<u32>,
    pub key: SlotKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_sha256: Option<Digest>,
    pub started_event: u32,
    pub state: DerivedState,
    /// Always null: a difference of timestamps is not a measured time.
    pub wall_seconds: (),
}

named! {
    DerivedState {
        Completed = "completed",
        /// The row was on disk, and the recovery adds its event.
        Retained = "retained",
        Failed = "failed",
        Released = "released",
        Unresolved = "unresolved",
    }
}
