//! The verdict, and what a person should still look at.

use schemars::JsonSchema;
use serde::Serialize;

use super::commands::CommandRun;
use super::model::Dossier;
use super::money::{CallView, SealView};
use super::next::NextStep;
use super::results::ResultCheck;
use super::review::{ReviewDecision, ReviewItem, ReviewKind};
use super::slots::UnfinishedSlot;
use super::totals::MoneyTotals;
use super::verdict::Verdict;
use crate::base::{Digest, Exit, Finding, Money};
use crate::format::Disposition;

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
    pub calls: usize,
    pub recoveries: usize,
    /// Parents first.
    pub seals: Vec<SealView>,
    #[serde(flatten)]
    pub totals: MoneyTotals,
    /// With `--attestation`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attestation: Option<AttestationCheck>,
    /// With `--result`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<ResultCheck>,
    /// The conditions that were asked for.
    pub gates: Vec<Gate>,
    /// What is wrong with the signed reviews themselves. It is `None` unless some were given, and only then is
    /// an item with no decision one that nobody has reviewed.
    #[serde(skip)]
    pub review_faults: Option<Vec<String>>,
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
    #[serde(flatten)]
    pub since: AddedSince,
}

/// The evidence that an attestation does not cover, because it came later.
#[derive(Default, Serialize, JsonSchema)]
pub struct AddedSince {
    pub files_since: usize,
    pub rows_since: usize,
    pub calls_since: usize,
    /// What those calls cost, and what is held for them.
    pub reported_since_usd: Money,
    pub held_since_usd: Money,
    pub settlements_since: usize,
}

/// What `review` answers.
#[derive(Serialize, JsonSchema)]
pub struct ReviewReport {
    pub verdict: Verdict,
    /// After signing, each has the decision that was made on it.
    pub items: Vec<ReviewItem>,
    /// The statement and its signature, if decisions were signed.
    pub written: Vec<String>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

/// How many of the items have this decision.
pub fn decided(items: &[ReviewItem], decision: Option<ReviewDecision>) -> usize {
    items.iter().filter(|item| item.decision == decision).count()
}

impl Verification {
    /// Without the gates and the attestation, which are asked for separately.
    pub fn of(dossier: &Dossier) -> Self {
        let mut totals = MoneyTotals::of(dossier);
        let calls = dossier.records.calls().inspect(|call| totals.count(call));
        let of_slots = dossier.progress.unfinished.iter().filter_map(review_slot);
        let mut review = dossier.records.review_items();
        review.splice(..0, calls.filter_map(review_call).chain(of_slots));
        // Unlike the plain sort, this one needs no second copy of the items.
        review.sort_by_cached_key(|item| item.kind);
        Self {
            verdict: dossier.verdict,
            files: dossier.files.len(),
            events: dossier.progress.events,
            history_sha256: dossier.progress.history_sha256,
            slots: dossier.progress.slots,
            rows_complete: dossier.progress.rows_complete,
            ledgers: dossier.spending.ledgers.len(),
            calls: dossier.spending.ledgers.iter().map(|ledger| ledger.calls).sum(),
            recoveries: dossier.progress.recoveries,
            seals: dossier.spending.ledgers.iter().map(SealView::from).collect(),
            totals,
            attestation: None,
            results: Vec::new(),
            gates: Vec::new(),
            review_faults: None,
            review,
            runs: dossier.progress.runs.clone(),
            next: dossier.next.after_verdict.clone(),
            findings: dossier.findings.to_vec(),
        }
    }

    /// Adds the findings of a further check, which may change the verdict.
    pub fn add_findings(&mut self, mut findings: Vec<Finding>) {
        findings.sort_by_key(|finding| finding.code);
        self.findings.splice(..0, findings);
        self.findings.sort_by_key(|finding| finding.severity);
        self.verdict = Verdict::of(&self.findings, self.verdict == Verdict::Running);
        if self.verdict == Verdict::Damaged {
            self.next.clear();
        }
    }

    pub fn exit(&self) -> Exit {
        let has_failed_gate = self.gates.iter().any(|gate| !gate.passed);
        match self.verdict {
            Verdict::Sound | Verdict::Open if has_failed_gate => Exit::Failed,
            verdict => verdict.exit(),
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

fn review_call(call: CallView) -> Option<ReviewItem> {
    let kind = if call.outcome.is_unresolved() {
        ReviewKind::UncertainCall
    } else {
        call.is_leftover().then_some(ReviewKind::LeftoverCharge)?
    };
    let amount = match (&call.cost_usd, &call.reservation_usd, &call.settlement) {
        (Some(cost), ..) => format!("cost ${}", cost.denoised()),
        (None, Some(held), Some(settlement)) => format!("held ${held} until {settlement}"),
        (None, Some(held), None) => format!("holds ${held}"),
        (None, None, _) => "has no known cost".to_owned(),
    };
    let model = call.model.map_or(String::new(), |model| format!(" to {model}"));
    let cause = call.error_class.as_ref().map_or(String::new(), |class| format!(", after {class}"));
    let facts =
        (call.index, call.request_sha256, call.outcome, &call.reservation_usd, &call.cost_usd);
    let item = ReviewItem::new(
        kind,
        call.key,
        call.ledger,
        facts,
        format!("call {}{model} {amount}{cause}", call.index),
    );
    Some(ReviewItem { line: call.line, ..item })
}

fn review_slot(slot: &UnfinishedSlot) -> Option<ReviewItem> {
    let unknown = match slot.disposition {
        Disposition::SentUnknown => "nothing shows whether it was answered",
        Disposition::AnswerLost => "its answer was not kept",
        Disposition::NoRecord => "nothing shows whether it sent anything",
        _ => return None,
    };
    Some(ReviewItem::new(
        ReviewKind::Unknown,
        Some(slot.key),
        &slot.proof.first()?.path,
        slot.disposition,
        unknown,
    ))
}
