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
use super::statement::StatementType;
use super::supplied::SuppliedStatement;
use crate::base::{Digest, Time, json, named};
use crate::report::{Dossier, ReviewCheck, ReviewDecision, ReviewItem, ReviewKind, SignedBy};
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
    fn misfit(&self, dossier: &Dossier) -> Option<String> {
        let is_unchanged = |subject: &ReviewSubject| {
            dossier.file(&subject.name).is_some_and(|file| file.sha256 == subject.digest.sha256)
        };
        let is_of_run = subjects(&dossier.identity()).iter().any(|it| self.subject.contains(it));
        match self.subject.iter().find(|subject| !is_unchanged(subject)) {
            _ if !is_of_run => Some("is a review of another run".into()),
            changed => {
                changed.map(|it| format!("reviewed {}, which has since changed or gone", it.name))
            }
        }
    }

    /// For one that has no misfit.
    fn covers(&self, dossier: &Dossier) -> bool {
        let names: HashSet<_> = self.subject.iter().map(|subject| &subject.name).collect();
        self.predicate_type == ReviewPredicateType::V2
            && dossier.files.iter().all(|file| names.contains(&file.path))
    }

    /// The statement of those items that have a decision.
    pub fn of(dossier: &Dossier, items: &[ReviewItem]) -> Self {
        let decisions = items.iter().cloned().filter_map(|item| {
            let ReviewItem { id, decision, note, kind, path, detail, .. } = item;
            Some(DecidedItem { id, decision: decision?, note, kind, path, detail })
        });
        Self {
            kind: StatementType::V1,
            subject: subjects(dossier.files),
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
pub struct Attester<'a> {
    pub attestation: Option<&'a SuppliedStatement>,
    pub name: Option<&'a str>,
}

/// Marks the items with the reviewers' decisions. Returns who reviewed, and what is wrong with the reviews.
pub fn apply(
    dossier: &Dossier,
    items: &mut [ReviewItem],
    reviews: &[(SuppliedStatement, Vec<u8>)],
    reviewers: &Utf8Path,
    attester: &Attester,
) -> Result<ReviewCheck> {
    let positions: HashMap<_, _> =
        items.iter().enumerate().map(|(at, item)| (item.id.clone(), at)).collect();
    let mut faults = Vec::new();
    let mut believed_reviewers = Vec::new();
    let mut is_covered = false;
    for review in reviews {
        let (reviewer, statement) = match believe(dossier, review, reviewers, attester)? {
            Ok(believed) => believed,
            Err(fault) => {
                faults.push(fault);
                continue;
            }
        };
        if !believed_reviewers.contains(&reviewer) {
            believed_reviewers.push(reviewer.clone());
        }
        is_covered |= statement.covers(dossier);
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
                    (Some(decision), Some(reviewer.name.clone()), note);
            }
        }
    }
    if !is_covered && faults.is_empty() {
        faults.push("no review covers the evidence as it is now, so it needs a new one".into());
    }
    Ok(ReviewCheck { reviewers: believed_reviewers, faults })
}

/// The reviewer's name and statement, or why the review does not count.
fn believe(
    dossier: &Dossier,
    (review, bytes): &(SuppliedStatement, Vec<u8>),
    reviewers: &Utf8Path,
    attester: &Attester,
) -> Result<Result<(SignedBy, ReviewStatement), String>> {
    let path = &review.path;
    let reviewer = match signature::check(review, REVIEW_NAMESPACE, reviewers)? {
        Ok(reviewer) => reviewer,
        Err(finding) => {
            return Ok(Err(format!("the signature of {path} fails: {}", finding.message)));
        }
    };
    let attesters_key = attester.attestation.and_then(signature::claimed_key);
    // A pattern may stand for many people.
    let has_attesters_name =
        attester.name == Some(&reviewer.name) && !reviewer.name.contains(['*', '?']);
    if has_attesters_name || signature::claimed_key(review) == attesters_key {
        return Ok(Err(format!(
            "{path} is by whoever signed the attestation, and nobody can review their own run"
        )));
    }
    Ok(match json::decode_saved::<ReviewStatement>(bytes) {
        Ok(statement) => match statement.misfit(dossier) {
            None => Ok((reviewer, statement)),
            Some(why) => Err(format!("{path} {why}")),
        },
        Err(reason) => Err(format!("{path} is not a review: {reason}")),
    })
}
