//! The verdict, and what a person should still look at.

use schemars::JsonSchema;
use serde::Serialize;

use super::{NextStep, Verdict};
use crate::base::{Digest, Exit, Finding, named};
use crate::format::{Disposition, SlotKey, Treatment};

#[derive(Serialize, JsonSchema)]
pub struct Verification {
    pub verdict: Verdict,
    pub files: usize,
    pub events: usize,
    /// The digest of the last event, or of the plan if there is none.
    pub history_sha256: Option<Digest>,
    pub slots: usize,
    pub rows_complete: usize,
    pub ledgers: usize,
    pub recoveries: usize,
    /// With `--attestation`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attestation: Option<AttestationCheck>,
    /// The conditions that were asked for.
    pub gates: Vec<Gate>,
    /// What passes, but needs a person's eye.
    pub review: Vec<ReviewItem>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct AttestationCheck {
    /// No attested file changed or vanished, each new one is explained, and its claims are true.
    pub holds: bool,
    /// The principals of the allowed signer. Null if the signature failed or was not checked.
    pub signer: Option<String>,
}

impl Verification {
    /// Adds the findings of a further check, which may change the verdict.
    pub fn add_findings(&mut self, mut findings: Vec<Finding>) {
        findings.sort_by_key(|finding| finding.code);
        self.findings.splice(..0, findings);
        self.findings.sort_by_key(|finding| finding.severity);
        if self.findings.iter().any(Finding::is_error) {
            self.verdict = Verdict::Damaged;
            self.next.clear();
        }
    }

    pub fn exit(&self) -> Exit {
        match self.verdict {
            Verdict::Running => Exit::Busy,
            Verdict::Damaged => Exit::Failed,
            _ if self.gates.iter().any(|gate| !gate.passed) => Exit::Failed,
            Verdict::Open => Exit::Unsettled,
            Verdict::Sound => Exit::Done,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Gate {
    /// The option that asked for it.
    pub name: &'static str,
    pub passed: bool,
    pub detail: String,
}

#[derive(Serialize, JsonSchema)]
pub struct ReviewItem {
    pub kind: ReviewKind,
    pub key: Option<SlotKey>,
    pub path: Option<String>,
    pub line: Option<u32>,
    pub detail: String,
}

named! {
    ReviewKind {
        Recovery = "recovery",
        /// A resend, a raised allowance or a changed worker.
        OwnerOverride = "owner-override",
        UncertainCall = "uncertain-call",
        LeftoverCharge = "leftover-charge",
        DerivedRow = "derived-row",
        FallbackRow = "fallback-row",
        Unknown = "unknown",
    }
}

impl ReviewKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::Recovery => "Recoveries",
            Self::OwnerOverride => "Owner overrides",
            Self::UncertainCall => "Uncertain calls",
            Self::LeftoverCharge => "Leftover charges",
            Self::DerivedRow => "Derived rows",
            Self::FallbackRow => "Rows formed by a fallback",
            Self::Unknown => "What remains unknown",
        }
    }
}

impl ReviewItem {
    /// The uncertain calls and leftover charges of a reconciliation.
    pub fn of_calls(money: &super::Reconciliation) -> impl Iterator<Item = Self> {
        let uncertain = money.uncertain_calls.iter().map(|call| (ReviewKind::UncertainCall, call));
        let leftovers = money.leftovers.iter().map(|call| (ReviewKind::LeftoverCharge, call));
        uncertain.chain(leftovers).map(|(kind, call)| {
            let amount = match (&call.cost_usd, &call.reservation_usd) {
                (Some(cost), _) => format!("cost ${cost}"),
                (None, Some(held)) => format!("holds ${held}"),
                (None, None) => "has no known cost".to_owned(),
            };
            let detail = format!("call {} {amount}", call.index);
            Self { kind, key: call.key, path: Some(call.ledger.clone()), line: call.line, detail }
        })
    }
}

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
