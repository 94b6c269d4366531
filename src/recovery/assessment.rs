//! Holds an operator's assessment against the evidence.

use std::fmt::Display;

use crate::audit::{Audit, Segment, Unfinished};
use crate::base::Money;
use crate::format::{Action, Assessment, Disposition, Moment, ReaderClaims};

/// The only failure of the waiting reader that the reference collector accepts.
const HALTED: &str = "ContinuationHaltedError";

/// What the evidence shows at a moment. Whatever it cannot show is `None`.
pub struct AssessmentDraft {
    pub claims: Assessment,
    /// Rows on disk that lack their event. An operator may count them as finished, or not.
    retained: usize,
}

impl AssessmentDraft {
    pub fn at(audit: &Audit, moment: Moment, unfinished: &[Unfinished]) -> Self {
        let done = |slot: &usize| audit.timeline.is_done_at(*slot, moment);
        let calls = audit.timeline.segment(moment.ledgers).map(Segment::calls);
        let (mut reader_calls, mut reply_lost) = (None, false);
        let started = unfinished.iter().filter(|slot| slot.step.action == Action::Started);
        for attempt in
            started.filter_map(|slot| audit.timeline.attempts.at(slot.slot, moment.events))
        {
            let calls = audit.timeline.billable_calls(attempt, moment.ledgers).len();
            match audit
                .timeline
                .own_bank(attempt)
                .filter(|files| files.finished.is_none())
                .and_then(|files| files.pending.as_ref())
            {
                Some(pending) if calls > 0 => reply_lost |= pending.record.costs.len() < calls,
                _ => {
                    let prepared =
                        audit.timeline.own_bank(attempt).and_then(|files| files.finished.as_ref());
                    *reader_calls.get_or_insert(0) +=
                        calls.saturating_sub(prepared.map_or(0, |bank| bank.record.costs.len()));
                }
            }
        }
        let draft = Assessment {
            original_process_gone: None,
            paid_work_active: None,
            completed_observations: Some((0..audit.plan.slots.len()).filter(done).count()),
            provider_calls_in_new_segment: calls.map(<[_]>::len),
            all_new_calls_have_completed_cost_records: calls
                .map(|calls| calls.iter().all(|call| !call.is_unresolved())),
            original_terminal_response_retained: reply_lost.then_some(false),
            new_allocation_usd: Some(Money::ZERO),
            other_incomplete_reader: Some(ReaderClaims {
                model_call_count: reader_calls,
                actual_runtime_failure_class: None,
            }),
        };
        let retained = unfinished
            .iter()
            .filter(|slot| slot.disposition == Disposition::ResultRetained)
            .count();
        Self { claims: draft, retained }
    }

    /// Each claim that the evidence contradicts, or that rules a recovery out.
    pub fn contradictions(&self, claimed: &Assessment) -> Vec<String> {
        let mut claimed = claimed.clone();
        if claimed.completed_observations
            == self.claims.completed_observations.map(|rows| rows + self.retained)
        {
            claimed.completed_observations = None;
        }
        claimed.new_allocation_usd.take_if(|amount| *amount == Money::ZERO);
        let stopped = Assessment {
            original_process_gone: Some(true),
            paid_work_active: Some(false),
            ..Assessment::default()
        };
        let mut reasons = Vec::new();
        for (expected, because) in
            [(&stopped, "a recovery needs"), (&self.claims, "the evidence shows")]
        {
            for ((key, claim), (_, fact)) in members(&claimed).into_iter().zip(members(expected)) {
                if let (Some(claim), Some(fact)) = (claim, fact)
                    && claim != fact
                {
                    reasons.push(format!("{key} is {claim}, but {because} {fact}"));
                }
            }
        }
        reasons
    }

    /// The one assessment that the reference format accepts.
    pub fn reference_claims(&self) -> Assessment {
        let reader = ReaderClaims {
            model_call_count: Some(0),
            actual_runtime_failure_class: Some(HALTED.into()),
        };
        Assessment {
            original_process_gone: Some(true),
            paid_work_active: Some(false),
            original_terminal_response_retained: Some(false),
            other_incomplete_reader: Some(reader),
            ..self.claims.clone()
        }
    }

    /// Each claim that the reference format needs, and that is missing or has another value.
    pub fn unmet_reference_claims(&self, claimed: &Assessment) -> Vec<String> {
        let needed = self.reference_claims();
        let unmet = members(claimed)
            .into_iter()
            .zip(members(&needed))
            .filter(|((_, claim), (_, need))| claim != need);
        let text = |value: Option<String>| value.unwrap_or_else(|| "null".into());
        unmet
            .map(|((key, claim), (_, need))| {
                format!("{key} is {}, but the reference format needs {}", text(claim), text(need))
            })
            .collect()
    }
}

/// Each key of an assessment, and its value as comparable text.
pub fn members(assessment: &Assessment) -> [(&'static str, Option<String>); 9] {
    fn text(value: Option<impl Display>) -> Option<String> {
        value.map(|value| value.to_string())
    }
    let reader = assessment.other_incomplete_reader.clone().unwrap_or_default();
    [
        ("original_process_gone", text(assessment.original_process_gone)),
        ("paid_work_active", text(assessment.paid_work_active)),
        ("completed_observations", text(assessment.completed_observations)),
        ("provider_calls_in_new_segment", text(assessment.provider_calls_in_new_segment)),
        (
            "all_new_calls_have_completed_cost_records",
            text(assessment.all_new_calls_have_completed_cost_records),
        ),
        (
            "original_terminal_response_retained",
            text(assessment.original_terminal_response_retained),
        ),
        ("new_allocation_usd", assessment.new_allocation_usd.as_ref().map(Money::stored)),
        ("other_incomplete_reader.model_call_count", text(reader.model_call_count)),
        (
            "other_incomplete_reader.actual_runtime_failure_class",
            reader.actual_runtime_failure_class,
        ),
    ]
}
