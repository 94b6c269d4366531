//! The records that only attestor's own stores have: what ran a segment, and raises of the allowance.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::fence::FenceTerms;
use super::jobs::JobTerms;
use super::replies::ReplayTerms;
use super::shared_budget::BudgetTerms;
use super::usage::RecordedRates;
use crate::base::{Digest, Money, Time, json, version};

version!(NativeOperatorVersion = "attestor-segment@1");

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
    pub protocol: SegmentSetup,
    /// Why the worker differs from the previous segment's.
    pub changed: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SegmentSetup {
    pub collector_version: String,
    pub collector_sha256: Digest,
    pub worker: WorkerIdentity,
    /// Dollars for a million tokens, by model and then by the price's name in the config.
    pub prices: BTreeMap<String, RecordedRates>,
    /// The price list. A ledger records the rates that were taken from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prices_file_sha256: Option<Digest>,
    /// Where each of the worker's variables leads, without anything that could be a credential.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub upstreams: BTreeMap<String, String>,
    /// Only a segment that keeps replies has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<ReplayTerms>,
    /// Releases up to 0.2.0 had none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<FenceTerms>,
    /// Only a wrapped command's run has one, since release 0.4.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobTerms>,
    /// No call is sent once the store's spend and holds have reached this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop_at_usd: Option<Money>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetTerms>,
}

impl SegmentSetup {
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

version!(RaiseVersion = "attestor-allowance-raise@1");

/// The owner's decision to allow more money.
#[derive(Clone, Serialize, Deserialize)]
pub struct Raise {
    pub version: RaiseVersion,
    /// The raise before this one, or else the plan.
    pub previous_sha256: Digest,
    pub allowance_usd: Money,
    pub exact_owner_instruction: String,
    pub first_segment: u32,
    pub recorded_at: Time,
}
