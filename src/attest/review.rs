//! A review: one person's signed decisions on a run's review items, as an in-toto Statement.
//!
//! It names items by their ids, and binds every file. When the store grows, its decisions still count, beside a
//! later review that binds the new files. Version 1 bound only the plan, so it never covers the evidence.

use anyhow::Result;
use camino::Utf8Path;
use foldhash::{HashMap, HashSet};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::signature::{self, REVIEW_NAMESPACE};
use super::statement::{StatementType, SuppliedStatement};
use crate::base::{Digest, Time, count, json, named};
use crate::report::{Gate, ReviewDecision, ReviewItem, ReviewKind, Run, decided};
use crate::store::File;

named! {
    ReviewPredicateType {
        V1 = "urn:attestor:review:v1",
        V2 = "urn:attestor:review:v2",
    }
}

/// An in-toto Statement.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReviewStatement {
    #[serde(rename = "_type")]
    kind: StatementType,
    /// Every file of the evidence. In version 1, only a store's plan.
    subject: Vec<ReviewSubject>,
    #[serde(rename = "predicateType")]
    predicate_type: ReviewPredicateType,
    predicate: ReviewPredicate,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
struct ReviewSubject {
    name: Box<str>,
    digest: SubjectDigest,
}

#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
struct SubjectDigest {
    sha256: Digest,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ReviewPredicate {
    attestor_version: String,
    reviewed_at: Time,
    decisions: Vec<DecidedItem>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct DecidedItem {
    id: String,
    decision: ReviewDecision,
    note: Option<String>,
    /// This and the rest are as the reviewer was shown them.
    kind: ReviewKind,
    path: Option<String>,
    detail: String,
}

fn subjects(files: &[&File]) -> Vec<ReviewSubject> {
    let subject = |file: &&File| ReviewSubject {
        name: file.path.clone(),
        digest: SubjectDigest { sha256: file.sha256 },
    };
    files.iter().map(subject).collect()
}

impl ReviewStatement {
    /// Why it is no review of this evidence, or of an earlier part of it.
    fn misfit(&self, run: &Run) -> Option<String> {
        let is_unchanged = |subject: &ReviewSubject| {
            run.file(&subject.name).is_some_and(|file| file.sha256 == subject.digest.sha256)
        };
        let is_of_run = subjects(&run.identity()).iter().any(|it| self.subject.contains(it));
        match self.subject.iter().find(|subject| !is_unchanged(subject)) {
            _ if !is_of_run => Some("is a review of another run".into()),
            changed => {
                changed.map(|it| format!("reviewed {}, which has since changed or gone", it.name))
            }
        }
    }

    /// For one that has no misfit.
    fn covers(&self, run: &Run) -> bool {
        let names: HashSet<_> = self.subject.iter().map(|subject| &subject.name).collect();
        self.predicate_type == ReviewPredicateType::V2
            && run.files.iter().all(|file| names.contains(&file.path))
    }

    /// The statement of those items that have a decision.
    pub fn of(run: &Run, items: &[ReviewItem]) -> Self {
        let decisions = items.iter().cloned().filter_map(|item| {
            let ReviewItem { id, decision, note, kind, path, detail, .. } = item;
            Some(DecidedItem { id, decision: decision?, note, kind, path, detail })
        });
        Self {
            kind: StatementType::V1,
            subject: subjects(run.files),
            predicate_type: ReviewPredicateType::V2,
            predicate: ReviewPredicate {
                attestor_version: env!("CARGO_PKG_VERSION").into(),
                reviewed_at: Time::now(),
                decisions: decisions.collect(),
            },
        }
    }
}

/// Who signed the attestation, and so may not review.
pub struct RunOperator<'a> {
    pub attestation: Option<&'a SuppliedStatement>,
    pub name: Option<&'a str>,
}

/// Marks the items with the reviewers' decisions, and judges the gate. A review that cannot be
/// believed fails it, since that one may have held a rejection.
pub fn judge(
    run: &Run,
    items: &mut [ReviewItem],
    reviews: &[SuppliedStatement],
    reviewers: &Utf8Path,
    operator: &RunOperator,
) -> Result<Gate> {
    let positions: HashMap<_, _> =
        items.iter().enumerate().map(|(at, item)| (item.id.clone(), at)).collect();
    let (mut faults, mut is_covered) = (Vec::new(), false);
    for review in reviews {
        let (reviewer, statement) = match believe(run, review, reviewers, operator)? {
            Ok(believed) => believed,
            Err(fault) => {
                faults.push(fault);
                continue;
            }
        };
        is_covered |= statement.covers(run);
        for DecidedItem { id, decision, note, kind, path, .. } in statement.predicate.decisions {
            let Some(item) = positions.get(&id).map(|at| &mut items[*at]) else {
                // Other items can be resolved by what is added later. These two only by deleting them.
                if matches!(kind, ReviewKind::Settlement | ReviewKind::Recovery) {
                    let what = path.unwrap_or(id);
                    faults.push(format!(
                        "{what} was reviewed, and has since been removed or replaced"
                    ));
                }
                continue;
            };
            if item.decision < Some(decision) {
                (item.decision, item.reviewer, item.note) =
                    (Some(decision), Some(reviewer.clone()), note);
            }
        }
    }
    if !is_covered && faults.is_empty() {
        faults.push("no review covers the evidence as it is now, so it needs a new one".into());
    }
    let [accepted, rejected, unreviewed] =
        [Some(ReviewDecision::Accepted), Some(ReviewDecision::Rejected), None]
            .map(|it| decided(items, it));
    let passed = faults.is_empty() && accepted == items.len();
    let tally = format!(
        "of {}, {accepted} accepted, {rejected} rejected and {unreviewed} not reviewed",
        count(items.len(), "item")
    );
    faults.push(tally);
    Ok(Gate { name: "--review", passed, detail: faults.join("; ") })
}

/// The reviewer's name and statement, or why the review does not count.
fn believe(
    run: &Run,
    review: &SuppliedStatement,
    reviewers: &Utf8Path,
    operator: &RunOperator,
) -> Result<Result<(String, ReviewStatement), String>> {
    let path = &review.path;
    let reviewer = match signature::check(review, REVIEW_NAMESPACE, reviewers)? {
        Ok(reviewer) => reviewer,
        Err(finding) => {
            return Ok(Err(format!("the signature of {path} fails: {}", finding.message)));
        }
    };
    let operators_key = operator.attestation.and_then(signature::claimed_key);
    // A pattern may stand for many people.
    let has_operators_name = operator.name == Some(&reviewer) && !reviewer.contains(['*', '?']);
    if has_operators_name || signature::claimed_key(review) == operators_key {
        return Ok(Err(format!(
            "{path} is by whoever signed the attestation, and nobody can review their own run"
        )));
    }
    Ok(match json::decode_saved::<ReviewStatement>(&review.bytes) {
        Ok(statement) => match statement.misfit(run) {
            None => Ok((reviewer, statement)),
            Some(why) => Err(format!("{path} {why}")),
        },
        Err(reason) => Err(format!("{path} is not a review: {reason}")),
    })
}
