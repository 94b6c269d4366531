//! What was spent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NextStep, Verdict};
use crate::base::{Digest, Finding, Money, Time, named};
use crate::format::{Outcome, SlotKey, Stage};

/// At the configured prices, the true bill lies between reported and reported + held.
#[derive(Serialize, JsonSchema)]
pub struct Reconciliation {
    pub verdict: Verdict,
    /// Parents first.
    pub ledgers: Vec<LedgerView>,
    /// The parent ledgers that the anchor names, whether or not they were read.
    pub parents: Vec<ParentName>,
    /// What settled calls cost. Null where the evidence has no prices.
    pub reported_usd: Option<Money>,
    /// The most that the calls of unknown outcome can have cost. Null where nothing bounds them.
    pub held_usd: Option<Money>,
    /// Reported + held + `unread_parents_usd`.
    pub exposure_usd: Option<Money>,
    /// The anchor's figure for parent ledgers that were not supplied.
    pub unread_parents_usd: Option<Money>,
    /// For the segments. Parents had allowances of their own.
    pub allowance_usd: Option<Money>,
    pub remaining_usd: Option<Money>,
    pub calls_answered: usize,
    pub calls_unknown: usize,
    /// Of the answered calls, where the evidence has them all.
    pub tokens: Option<TokenTotals>,
    /// What the calls paid for.
    pub charges: Vec<ChargeGroup>,
    /// What rows attribute to replayed banks. It was paid once, and is no part of any total.
    pub replayed_usd: Option<Money>,
    pub uncertain_calls: Vec<CallView>,
    /// Settled charges that are in no row.
    pub leftovers: Vec<CallView>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ParentName {
    pub name: String,
    pub sha256: Digest,
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct TokenTotals {
    pub input: u64,
    pub output: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct LedgerView {
    pub name: String,
    pub sha256: Digest,
    pub calls: usize,
    pub reported_usd: Option<Money>,
    pub held_usd: Option<Money>,
    /// The indices of the calls whose outcome is unknown.
    pub unresolved: Vec<u32>,
    pub seal: SealState,
    /// The length of a last line that was cut short.
    pub torn_bytes: Option<usize>,
}

named! {
    SealState {
        /// The anchor names its digest.
        Parent = "parent",
        /// The segment's own report names the ledger.
        Original = "original",
        /// A recovery wrote the seal.
        Derived = "derived",
        /// Nothing says who wrote the seal.
        Unconfirmed = "unconfirmed",
        Unsealed = "unsealed",
    }
}

named! {
    /// What a call paid for.
    Attribution {
        Row = "row",
        /// An attempt that ended without a row.
        Interrupted = "interrupted",
        /// It failed, and its attempt went on to make a row.
        Retry = "retry",
        /// Work outside this store, which the store cannot match.
        Outside = "outside",
        Unmatched = "unmatched",
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ChargeGroup {
    pub attribution: Attribution,
    pub calls: usize,
    pub reported_usd: Option<Money>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct CallView {
    pub ledger: String,
    /// Of its last record.
    pub line: Option<u32>,
    pub index: u32,
    pub key: Option<SlotKey>,
    pub stage: Option<Stage>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub request_sha256: Option<Digest>,
    /// The provider's id for a request that failed.
    pub request_id: Option<String>,
    /// If it was sent, it was sent after this time.
    pub not_before: Option<Time>,
    pub outcome: Outcome,
    pub reservation_usd: Option<Money>,
    pub cost_usd: Option<Money>,
    /// Known to be free.
    pub unbilled: bool,
    pub error_class: Option<String>,
    pub http_status: Option<u16>,
    pub provider_code: Option<String>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub attribution: Attribution,
}
