//! What `recover` answers.

use schemars::JsonSchema;
use serde::Serialize;

use super::money::{SealView, SettlementView};
use super::next::NextStep;
use crate::base::{Digest, Finding, named};
use crate::format::{Disposition, SlotKey, Treatment};

/// What `recover` did, or would do.
#[derive(Serialize, JsonSchema)]
pub struct RecoveryReport {
    pub outcome: RecoveryOutcome,
    pub dry_run: bool,
    /// The recovery's folder.
    pub recovery: Option<String>,
    /// The new paths, in write order.
    pub added: Vec<String>,
    pub slots: Vec<TreatedSlot>,
    /// The segments' seals, as they are once the recovery is on record.
    pub seals: Vec<SealView>,
    /// The protocol that the recovery binds for the next segment.
    pub successor_sha256: Option<Digest>,
    /// If so, no slot can run again, whatever its treatment.
    pub is_past_deadline: bool,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

named! {
    RecoveryOutcome {
        Recorded = "recorded",
        /// An interrupted recovery was brought to its end.
        Finished = "finished",
        /// This decision is already on record.
        Repeated = "repeated",
        NothingToDo = "nothing-to-do",
        Refused = "refused",
    }
}

#[derive(Serialize, JsonSchema)]
pub struct TreatedSlot {
    pub key: SlotKey,
    pub disposition: Disposition,
    pub treatment: Treatment,
}

/// What `settle` did, or would do.
#[derive(Serialize, JsonSchema)]
pub struct SettleReport {
    pub outcome: SettleOutcome,
    pub dry_run: bool,
    /// The new path, if there is one.
    pub added: Vec<String>,
    /// The settlement that is new, or that says so already.
    pub path: Option<String>,
    /// The new settlement.
    pub settlement: Option<SettlementView>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

named! {
    SettleOutcome {
        Recorded = "recorded",
        /// It is already on record.
        Repeated = "repeated",
        Refused = "refused",
    }
}
