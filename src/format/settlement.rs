//! A settlement: the owner's record of what held calls really cost.

use serde::{Deserialize, Serialize};

use super::general::Embedded;
use crate::base::json::{self, require};
use crate::base::{Digest, Label, Malformed, Money, Time, named};

named! {
    SettlementVersion {
        V1 = "attestor-settlement@1",
        /// It adds the basis `by_status`.
        V2 = "attestor-settlement@2",
        /// It adds the basis `by_batch`.
        V3 = "attestor-settlement@3",
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HoldSettlement {
    pub version: SettlementVersion,
    /// The settlement before this one, or else the plan.
    pub previous_sha256: Digest,
    /// The first segment that may spend what it frees.
    pub first_segment: u32,
    pub recorded_at: Time,
    pub exact_owner_instruction: String,
    /// The pages of the usage report, or the file that was given with a cost.
    pub evidence_base64: Vec<Embedded>,
    pub basis: SettlementBasis,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are the stored names")]
pub enum SettlementBasis {
    /// A decision, not a proof. It supersedes whatever was settled about the call before.
    ByHand {
        call: HeldCall,
        cost_usd: Money,
    },
    /// The same decision for each of these calls, which all ended in one HTTP status.
    ByStatus {
        status: u16,
        calls: Vec<HeldCall>,
        cost_usd: Money,
    },
    /// The same decision for each of these lines, which were outstanding in the batch with this id.
    ByBatch {
        id: String,
        calls: Vec<HeldCall>,
        cost_usd: Money,
    },
    ByUsage(Vec<HoldGroup>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HeldCall {
    /// A segment's ledger by its path, or a parent's by its name in the anchor.
    pub ledger: Label,
    pub ledger_sha256: Digest,
    pub index: u32,
    pub reservation_usd: Money,
}

/// One model's held calls, and the most that a usage report lets them have cost together.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HoldGroup {
    pub model: Label,
    pub calls: Vec<HeldCall>,
    /// The part of the report that was used.
    pub from: Time,
    pub until: Time,
    /// What the report shows there beyond the answered calls.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub ceiling_usd: Money,
}

/// Nothing binds the newest settlement, so its file names its own digest.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SettlementFile<T> {
    settlement: T,
    settlement_sha256: Digest,
}

impl HoldSettlement {
    pub fn encode(&self) -> Vec<u8> {
        let settlement_sha256 = Digest::of(json::canonical(self));
        json::canonical(&SettlementFile { settlement: self, settlement_sha256 })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let file: SettlementFile<Self> = json::decode(bytes)?;
        require(
            file.settlement.encode() == bytes,
            "its content does not match the digest that it records",
        )?;
        Ok(file.settlement)
    }

    pub fn calls(&self) -> Vec<&HeldCall> {
        match &self.basis {
            SettlementBasis::ByHand { call, .. } => vec![call],
            SettlementBasis::ByStatus { calls, .. } | SettlementBasis::ByBatch { calls, .. } => {
                calls.iter().collect()
            }
            SettlementBasis::ByUsage(groups) => {
                groups.iter().flat_map(|group| &group.calls).collect()
            }
        }
    }
}
