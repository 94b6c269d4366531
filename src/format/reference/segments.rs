//! What the reference collector records about its segments: who ran each, until when, and under
//! which code.

use serde::{Deserialize, Serialize};

use crate::base::{Digest, Time, json, version};

version!(ReferenceOperatorVersion = "recall-checkpoint-worker-admission@1");

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReferenceOperator {
    pub version: ReferenceOperatorVersion,
    pub plan_sha256: Digest,
    pub protocol_sha256: Digest,
    pub budget_admission_sha256: Digest,
    pub databases: [String; 2],
    pub forbidden_databases: Vec<String>,
    pub options_sha256: Digest,
    pub effective_inputs_sha256: Digest,
}

version!(DeadlineVersion = "recall-continuation-deadline@1");

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deadline {
    pub version: DeadlineVersion,
    pub plan_sha256: Digest,
    pub protocol_sha256: Digest,
    pub started_at: Time,
    pub expires_at: Time,
    pub duration_seconds: u32,
}

impl Deadline {
    pub const SECONDS_MAX: u32 = 7 * 24 * 3600;
}

version!(ExecutionRepairVersion = "recall-formation-execution-repair@1");

/// Marks a row that was collected under the formation repair's changed code.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExecutionRepair {
    version: ExecutionRepairVersion,
    base_identity_sha256: Digest,
    repair_manifest_sha256: Digest,
    original_source_sha256: Digest,
    repaired_source_sha256: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    execution_identity_sha256: Option<Digest>,
}

impl ExecutionRepair {
    pub fn new(identity: Digest, manifest: Digest, [original, repaired]: [Digest; 2]) -> Self {
        let five = Self {
            version: ExecutionRepairVersion::V1,
            base_identity_sha256: identity,
            repair_manifest_sha256: manifest,
            original_source_sha256: original,
            repaired_source_sha256: repaired,
            execution_identity_sha256: None,
        };
        Self { execution_identity_sha256: Some(Digest::of(json::canonical(&five))), ..five }
    }
}
