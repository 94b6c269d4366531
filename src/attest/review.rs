//! A review: one person's signed decisions on a run's review items, as an in-toto Statement.
//!
//! It names items by their ids, and the run by its plan. So it still counts when the store has
//! grown, and an item that appeared since is simply not in it.

use anyhow::Result;
use camino::Utf8Path;
use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::signature::{self, REVIEW_NAMESPACE};
use super::statement::{StatementType, SuppliedStatement};
use crate::base::{Digest, Time, count, json, version};
use crate::report::{Gate, ReviewDecision, ReviewItem, ReviewKind, Run, decided};

version!(ReviewPredicateType = "urn:attestor:review:v1");

/// An in-toto Statement.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReviewStatement {
    #[serde(rename = "_type")]
    kind: StatementType,
    /// A store's plan, or all the files of other evidence.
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

fn subjects(run: &Run) -> Vec<ReviewSubject> {
    let files = run.identity().into_iter();
    files
        .map(|file| ReviewSubject {
            name: file.path.clone(),
            digest: SubjectDigest { sha256: file.sha256 },
        })
        .collect()
}

impl ReviewStatement {
    /// The statement of those items that have a decision.
    pub fn of(run: &Run, items: &[ReviewItem]) -> Self {
        let decisions = items.iter().cloned().filter_map(|item| {
            let ReviewItem { id, decision, note, kind, path, detail, .. } = item;
            Some(DecidedItem { id, decision: decision?, note, kind, path, detail })
        });
        Self {
            kind: StatementType::V1,
            subject: subjects(run),
            predicate_type: ReviewPredicateType::V1,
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
    let mut faults = Vec::new();
    for review in reviews {
        let (reviewer, statement) = match believe(run, review, reviewers, operator)? {
            Ok(believed) => believed,
            Err(fault) => {
                faults.push(fault);
                continue;
            }
        };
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
        Ok(statement) if statement.subject == subjects(run) => Ok((reviewer, statement)),
        Ok(_) => Err(format!("{path} is a review of another run")),
        Err(reason) => Err(format!("{path} is not a review: {reason}")),
    })
}
