//! What a run of `collect` did, and the banks that runs leave.

use schemars::JsonSchema;
use serde::Serialize;

use super::next::NextStep;
use super::verdict::Verdict;
use crate::base::{Digest, Exit, Finding, Money, Severity, named};
use crate::format::SlotKey;

#[derive(Serialize, JsonSchema)]
pub struct CollectReport {
    pub outcome: CollectOutcome,
    /// Why slots that could have been started were not.
    pub stopped_by: Option<Stop>,
    /// This run's attempts.
    pub segment: SegmentTally,
    /// The whole store afterwards. Null if it was not read.
    pub store: Option<StoreTotals>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

impl CollectReport {
    pub fn exit(&self) -> Exit {
        let worst = self.findings.iter().map(|finding| finding.severity).min();
        match self.outcome {
            CollectOutcome::Busy => Exit::Busy,
            _ if worst == Some(Severity::Error) => Exit::Failed,
            _ if self.stopped_by >= Some(Stop::Interrupted) => Exit::Interrupted,
            CollectOutcome::Complete if worst != Some(Severity::Open) => Exit::Done,
            _ => Exit::Unsettled,
        }
    }
}

named! {
    CollectOutcome {
        /// Every slot is done.
        Complete = "complete",
        Incomplete = "incomplete",
        Refused = "refused",
        Busy = "busy",
    }
}

named! {
    /// Of two reasons, the later one here is the one that is reported.
    Stop {
        Limit = "limit",
        Failures = "failures",
        WorkerChanged = "worker-changed",
        Allowance = "allowance",
        Deadline = "deadline",
        Overrun = "overrun",
        Interrupted = "interrupted",
        /// A second Ctrl-C. The ledger is not sealed.
        Aborted = "aborted",
    }
}

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct SegmentTally {
    pub started: usize,
    pub completed: usize,
    pub failed: usize,
    /// Stopped before any answer was sent. They run again without an owner's decision.
    pub released: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct StoreTotals {
    pub slots: usize,
    pub rows_complete: usize,
    pub unfinished: usize,
    pub reported_usd: Money,
    pub held_usd: Money,
    /// What the owner has settled held calls at.
    pub settled_usd: Money,
    pub remaining_usd: Money,
}

#[derive(Serialize, JsonSchema)]
pub struct BanksReport {
    pub verdict: Verdict,
    pub banks: Vec<BankView>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct BankView {
    pub path: String,
    pub sha256: Digest,
    pub scenario: String,
    pub state: BankStanding,
    /// 1 or 2. A pending bank has none.
    pub version: Option<u8>,
    /// Refusals included.
    pub calls: usize,
    pub refusals: u32,
    /// What recording it cost. Replays are free.
    pub cost_usd: Money,
    /// The rows that were formed from it.
    pub rows: Vec<SlotKey>,
}

named! {
    BankStanding {
        Finished = "finished",
        Pending = "pending",
    }
}
