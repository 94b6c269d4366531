//! What `recover` answers.

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::{Finding, named};
use crate::format::{Disposition, SlotKey, Treatment};
use crate::run::NextStep;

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
