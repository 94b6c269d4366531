//! Slots, their events and their rows, as any source of evidence gives them.

use schemars::JsonSchema;
use serde::Serialize;

use super::next::NextStep;
use crate::base::{Digest, Finding, Money, Time, named};
use crate::format::{Action, Disposition, SlotKey};

#[derive(Clone, Serialize, JsonSchema)]
pub struct UnfinishedSlot {
    pub key: SlotKey,
    /// Its last event. Null if it has none.
    pub state: Option<Action>,
    /// Its latest start.
    pub started_event: Option<u32>,
    pub disposition: Disposition,
    /// The live writer is running it, so the disposition says only what a stop now would leave.
    pub running: bool,
    pub proof: Vec<Proof>,
    /// What can be done about it.
    pub next: String,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Proof {
    pub path: String,
    pub line: Option<u32>,
    pub fact: String,
}

impl Proof {
    /// Lines are counted from 1, so line 0 is none.
    pub fn new(path: impl Into<String>, line: Option<u32>, fact: impl Into<String>) -> Self {
        Self { path: path.into(), line: line.filter(|line| *line > 0), fact: fact.into() }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct SlotView {
    pub key: SlotKey,
    /// Its last event. Null if it has none.
    pub state: Option<Action>,
    pub attempts: usize,
    /// Null unless it is unfinished.
    pub disposition: Option<Disposition>,
}

/// One slot's whole story.
#[derive(Serialize, JsonSchema)]
pub struct Explanation {
    pub key: SlotKey,
    pub state: Option<Action>,
    pub disposition: Option<Disposition>,
    /// The live writer is running it, so the disposition says only what a stop now would leave.
    pub running: bool,
    /// The rule that gave the disposition.
    pub rule: Option<String>,
    pub proof: Vec<Proof>,
    pub next: Option<String>,
    pub story: Vec<Episode>,
    /// What to do about the evidence as a whole.
    pub next_steps: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct Episode {
    pub kind: EpisodeKind,
    #[serde(flatten)]
    pub proof: Proof,
}

named! {
    EpisodeKind {
        Event = "event",
        Call = "call",
        Terminal = "terminal",
        Bank = "bank",
        Row = "row",
        Report = "report",
    }
}

#[derive(Serialize, JsonSchema)]
pub struct EventView {
    pub index: u32,
    pub sha256: Option<Digest>,
    pub recorded_at: Option<Time>,
    pub key: SlotKey,
    pub action: Action,
    pub error_class: Option<String>,
    pub source_sha256: Option<Digest>,
}

#[derive(Serialize, JsonSchema)]
pub struct RowView {
    pub key: SlotKey,
    pub result_sha256: Digest,
    /// The file that holds its bytes.
    pub path: String,
    pub basis: Basis,
    /// The original or derived report that covers it.
    pub report: Option<String>,
    /// As its segment measured it. It is never worked out from timestamps.
    pub wall_seconds: Option<f64>,
    /// All the slot's events.
    pub events: Vec<u32>,
    pub bank_sha256: Option<Digest>,
    pub bank: Option<String>,
    pub replayed_calls: usize,
    /// Its bank holds a token-limit refusal, so it was formed by a fallback. Null if the bank was not read.
    pub fallback: Option<bool>,
    pub ledger: Option<String>,
    /// The indices of its calls in that ledger.
    pub calls: Vec<u32>,
    /// What its own calls cost.
    pub cost_usd: Option<Money>,
    pub protocol_sha256: Option<Digest>,
    pub earlier_attempts: Vec<EarlierAttempt>,
}

named! {
    /// What vouches for a row.
    Basis {
        /// It came from the parent run.
        Import = "import",
        /// Its segment's own report.
        Report = "report",
        /// Only its events, bytes and ledger lines.
        Derived = "derived",
    }
}

#[derive(Serialize, JsonSchema)]
pub struct EarlierAttempt {
    pub started_event: u32,
    /// The permit that allowed the next one. `owner_resend` is a decision, not a proof.
    pub permit: Option<Action>,
    pub calls: usize,
    pub reported_usd: Money,
    pub held_usd: Money,
}
