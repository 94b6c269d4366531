//! Who ran a segment and under which protocol, and the reference collector's deadline.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::plan::Dialect;
use crate::base::{Digest, Malformed, Money, Time, json, named};

named! {
    ReferenceOperatorVersion {
        V1 = "recall-checkpoint-worker-admission@1",
    }
}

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

named! {
    NativeOperatorVersion {
        V1 = "attestor-segment@1",
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NativeOperator {
    pub version: NativeOperatorVersion,
    pub plan_sha256: Digest,
    /// The digest of `protocol`.
    pub protocol_sha256: Digest,
    pub budget_admission_sha256: Digest,
    /// The history that the segment found.
    pub history_events: u32,
    pub history_sha256: Digest,
    pub started_at: Time,
    pub protocol: SegmentProtocol,
    /// Why the worker differs from the previous segment's.
    pub changed: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SegmentProtocol {
    pub collector_version: String,
    pub collector_sha256: Digest,
    pub worker: WorkerIdentity,
    /// Dollars for a million tokens, by model and then by the price's name in the config.
    pub prices: BTreeMap<String, BTreeMap<String, Money>>,
}

impl SegmentProtocol {
    pub fn digest(&self) -> Digest {
        Digest::of(json::canonical(self))
    }
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WorkerIdentity {
    /// Only the digest is kept, because a command line may hold a credential.
    pub command_sha256: Digest,
    pub files: BTreeMap<String, Digest>,
}

#[derive(Clone)]
pub enum Operator {
    Reference(ReferenceOperator),
    Native(NativeOperator),
}

impl Operator {
    pub fn decode(bytes: &[u8], dialect: Dialect) -> Result<Self, Malformed> {
        match dialect {
            Dialect::Reference => json::decode(bytes).map(Self::Reference),
            Dialect::Native => json::decode(bytes).map(Self::Native),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Reference(record) => json::canonical(record),
            Self::Native(record) => json::canonical(record),
        }
    }

    pub fn protocol(&self) -> Digest {
        match self {
            Self::Reference(record) => record.protocol_sha256,
            Self::Native(record) => record.protocol_sha256,
        }
    }

    pub fn native(&self) -> Option<&NativeOperator> {
        match self {
            Self::Reference(_) => None,
            Self::Native(record) => Some(record),
        }
    }
}

named! {
    DeadlineVersion {
        V1 = "recall-continuation-deadline@1",
    }
}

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
