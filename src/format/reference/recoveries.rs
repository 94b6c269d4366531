//! The manifests of the reference collector's three kinds of recovery, and their transitions.

use serde::{Deserialize, Serialize};

use crate::base::{Digest, json, named};
use crate::format::binding::manifest;
use crate::format::event::Stage;
use crate::format::slot::SlotKey;

manifest!(BoundedManifest, BoundedVersion = "recall-bounded-recovery@1", {
    predecessor_protocol_sha256: Digest,
    parent_archive_sha256: Digest,
    owner_authorization_sha256: Digest,
    claims: [Claim; 2],
});

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    pub key: SlotKey,
    pub stage: Stage,
    pub failed_event: u32,
    pub failed_event_sha256: Digest,
    pub ledger_file: String,
    pub report_file: String,
    pub bank_file: Option<String>,
}

manifest!(RepairManifest, RepairVersion = "recall-formation-deadline-repair@1", {
    predecessor_protocol_sha256: Digest,
    owner_sha256: Digest,
    completed_rows: usize,
    key: SlotKey,
    failed_event: u32,
    ledger_file: String,
    report_file: String,
    bank_file: String,
    original_source_sha256: Digest,
    repaired_source_sha256: Digest,
});

impl RepairManifest {
    pub fn sources(&self) -> [Digest; 2] {
        [self.original_source_sha256, self.repaired_source_sha256]
    }
}

manifest!(CollectorManifest, CollectorVersion = "recall-collector-recovery@1", {
    predecessor_protocol_sha256: Digest,
    owner_sha256: Digest,
    completed_rows: usize,
    segment_first_event: u32,
    formation_key: SlotKey,
    formation_started: u32,
    reader_key: SlotKey,
    reader_started: u32,
    ledger_file: String,
    bank_file: String,
});

named! {
    TransitionVersion {
        Bounded = "recall-checkpoint-protocol-transition@1",
        Repair = "recall-formation-protocol-transition@1",
        Collector = "recall-collector-transition@1",
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Transition {
    pub version: TransitionVersion,
    pub manifest_sha256: Digest,
    pub predecessor_protocol_sha256: Digest,
    pub successor_protocol_sha256: Digest,
    pub deadline_sha256: Digest,
    pub first_segment: u32,
}

impl Transition {
    /// The bytes of this transition, to the given successor.
    pub fn to(&self, successor: Digest) -> Vec<u8> {
        json::canonical(&Self { successor_protocol_sha256: successor, ..self.clone() })
    }
}
