//! The verdict, and what a person should still look at.

use schemars::JsonSchema;
use serde::Serialize;

use super::commands::{CommandRun, JobView};
use super::model::Dossier;
use super::money::{CallView, OpenBatch, RatesView, SealView, Subtotal, Subtotals};
use super::next::NextStep;
use super::results::ResultCheck;
use super::review::{ReviewDecision, ReviewItem, ReviewKind};
use super::slots::UnfinishedSlot;
use super::totals::MoneyTotals;
use super::verdict::{Verdict, describing_exit};
use crate::base::{Digest, Dollars, Exit, Finding, Money};
use crate::format::{Disposition, Outcome, layout};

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
    /// With `--review`. Only then is an item with no decision one that nobody has reviewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reviews: Option<ReviewCheck>,
    /// The calls of each model, with their tokens.
    pub by_model: Vec<Subtotal>,
    pub rates: Vec<RatesView>,
    /// What passes, but needs a person's eye.
    pub review: Vec<ReviewItem>,
    /// Only for a store that `attestor run` made, which has no slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<Vec<CommandRun>>,
    /// Those that the runs belong to, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<Vec<JobView>>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct AttestationCheck {
    /// No attested file changed or vanished, each new one is explained, and its claims are true.
    pub holds: bool,
    /// The principals of the allowed signer. Null if the signature failed or was not checked.
    pub signer: Option<String>,
    /// The fingerprint of the key that signed, as `ssh-keygen -l` prints it.
    pub signer_key: Option<String>,
    #[serde(flatten)]
    pub since: AddedSince,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct ReviewCheck {
    /// Those whose reviews count.
    pub reviewers: Vec<SignedBy>,
    /// What is wrong with the reviews themselves.
    pub faults: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, JsonSchema)]
pub struct SignedBy {
    /// The principals in the file of allowed signers.
    pub name: String,
    /// The key's fingerprint, as `ssh-keygen -l` prints it.
    pub key: String,
}

impl std::fmt::Display for SignedBy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (key {})", self.name, self.key)
    }
}

impl AttestationCheck {
    pub fn signed_by(&self) -> Option<SignedBy> {
        Some(SignedBy { name: self.signer.clone()?, key: self.signer_key.clone()? })
    }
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
        let mut by_model = Subtotals::default();
        let calls = dossier.records.calls().inspect(|call| {
            totals.count(call);
            by_model.add(call.model, call);
        });
        let of_slots = dossier.progress.unfinished.iter().filter_map(review_slot);
        let of_batches = dossier.spending.batches.iter().map(review_batch);
        let mut review = dossier.records.review_items();
        review.splice(..0, calls.filter_map(review_call).chain(of_batches).chain(of_slots));
        // Unlike the plain sort, this one needs no second copy of the items.
        review.sort_by_cached_key(|item| item.kind);
        let by_model = dossier.spending.by_model_or(by_model);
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
            reviews: None,
            by_model,
            rates: dossier.spending.rates.clone(),
            review,
            runs: dossier.progress.runs.clone(),
            jobs: dossier.progress.runs.as_ref().map(|_| dossier.progress.jobs.clone()),
            next: dossier.next.after_verdict.clone(),
            findings: dossier.findings.to_vec(),
        }
    }

    /// Adds the findings of a further check, which may change the verdict.
    pub fn add_findings(&mut self, mut findings: Vec<Finding>) {
        let was_intact = self.verdict.is_intact();
        findings.sort_by_key(|finding| finding.code);
        self.findings.splice(..0, findings);
        self.findings.sort_by_key(|finding| finding.severity);
        self.verdict = Verdict::of(&self.findings, self.verdict == Verdict::Running);
        if self.verdict == Verdict::Damaged && was_intact {
            self.next = vec![NextStep::note(
                "Ask the operator for the files again, exactly as they were signed.",
            )];
        }
    }

    /// For a command that writes this out. An open store is no failure there, but a check that was asked for and
    /// could not be made is never a success.
    pub fn describing_exit(&self, has_asked_for_checks: bool) -> Exit {
        match self.exit() {
            Exit::Busy if has_asked_for_checks => Exit::Busy,
            Exit::Failed => Exit::Failed,
            _ => describing_exit(&self.findings),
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
    // The batch as a whole, or its settlement, is an item.
    if call.batch.is_some() && call.outcome == Outcome::Reserved {
        return None;
    }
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

fn review_batch(batch: &OpenBatch) -> ReviewItem {
    let facts = ("batch", &batch.id, batch.lines_outstanding, &batch.held_usd);
    let detail = format!("batch {}", batch.words(Dollars::Exact));
    ReviewItem::new(ReviewKind::UncertainCall, None, layout::batches(batch.run), facts, detail)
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
