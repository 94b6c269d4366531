//! The verdict, and what a person should still look at.

use crate::run::CommandRun;
use schemars::JsonSchema;
use serde::Serialize;

use crate::base::{Digest, Exit, Finding};
use crate::format::Disposition;
use crate::run::{NextStep, ReviewItem, ReviewKind, Run, RunCall, UnfinishedSlot, Verdict};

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
    /// Only for a store that `attestor run` made, which has no slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<Vec<CommandRun>>,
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
    /// Without the gates and the attestation, which are asked for separately.
    pub fn of(run: &Run) -> Self {
        let mut review: Vec<_> = run.records.calls().filter_map(review_call).collect();
        review.extend(run.progress.unfinished.iter().filter_map(review_slot));
        review.extend(run.review.iter().cloned());
        review.sort_by_key(|item| item.kind);
        Self {
            verdict: run.verdict,
            files: run.files.len(),
            events: run.progress.events,
            history_sha256: run.progress.history_sha256,
            slots: run.progress.slots,
            rows_complete: run.progress.rows_complete,
            ledgers: run.spending.ledgers.len(),
            recoveries: run.progress.recoveries,
            attestation: None,
            gates: Vec::new(),
            review,
            runs: run.progress.runs.clone(),
            next: run.next.after_verdict.clone(),
            findings: run.findings.to_vec(),
        }
    }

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

fn review_call(call: RunCall) -> Option<ReviewItem> {
    let kind = if call.outcome.is_unresolved() {
        ReviewKind::UncertainCall
    } else {
        call.is_leftover().then_some(ReviewKind::LeftoverCharge)?
    };
    let amount = match (&call.cost_usd, &call.reservation_usd) {
        (Some(cost), _) => format!("cost ${cost}"),
        (None, Some(held)) => format!("holds ${held}"),
        (None, None) => "has no known cost".to_owned(),
    };
    let item =
        ReviewItem::new(kind, call.key, call.ledger, format!("call {} {amount}", call.index));
    Some(ReviewItem { line: call.line, ..item })
}

fn review_slot(slot: &UnfinishedSlot) -> Option<ReviewItem> {
    let unknown = match slot.disposition {
        Disposition::SentUnknown => "whether it was answered",
        Disposition::AnswerLost => "what its answer was",
        Disposition::NoRecord => "whether it sent anything",
        _ => return None,
    };
    Some(ReviewItem::new(ReviewKind::Unknown, Some(slot.key), &slot.proof.first()?.path, unknown))
}
