//! What the evidence proves about an unfinished slot. The first rule that matches wins, and
//! silence counts as proof only in a ledger that is valid.

use super::attempts::{Attempt, CallRef};
use super::charges::pair_off;
use super::findings::Findings;
use super::{Audit, Moment};
use crate::base::{codes, count};
use crate::format::{Action, Disposition, SlotId, Stage, layout};
use crate::report::Proof;
use crate::rules::Step;

pub struct Unfinished {
    pub slot: SlotId,
    /// Its last event.
    pub step: Step,
    /// Its latest start.
    pub started: Option<u32>,
    pub disposition: Disposition,
    pub proof: Vec<Proof>,
}

fn proof(path: impl Into<String>, line: u32, fact: impl Into<String>) -> Proof {
    Proof { path: path.into(), line: Some(line).filter(|line| *line > 0), fact: fact.into() }
}

impl Audit<'_> {
    pub fn unfinished_at(&self, moment: Moment) -> Vec<Unfinished> {
        let mut all: Vec<_> =
            (0..self.plan.slots.len()).filter_map(|slot| self.unfinished(slot, moment)).collect();
        all.sort_by_key(|slot| slot.step.event);
        all
    }

    fn unfinished(&self, slot: SlotId, moment: Moment) -> Option<Unfinished> {
        let step =
            self.history.step_at(slot, moment.events).filter(|step| step.action.is_unfinished())?;
        let attempt = self.attempts.at(slot, moment.events);
        let failure = self.evidence.event(step.event).and_then(|event| event.change.failure);
        let (fact, (disposition, mut proofs)) = match (failure, attempt) {
            (Some(failure), _) => {
                let fact =
                    format!("`{}` with {} at stage {}", step.action, failure.class, failure.stage);
                (
                    fact,
                    (Disposition::Failed, attempt.map_or(Vec::new(), |it| self.circumstances(it))),
                )
            }
            (None, Some(attempt)) if step.action == Action::Started => {
                ("`started` is its last event".into(), self.judge(attempt, moment.ledgers))
            }
            _ => (
                "`importing` is its last event".into(),
                (Disposition::ImportInterrupted, Vec::new()),
            ),
        };
        proofs.insert(0, proof(layout::event(step.event), 1, fact));
        Some(Unfinished {
            slot,
            step,
            started: attempt.map(|it| it.started),
            disposition,
            proof: proofs,
        })
    }

    /// The attempt's calls in the first `ledgers` ledgers. One that is known to be free is none.
    pub fn billable_calls(&self, attempt: &Attempt, ledgers: u32) -> Vec<CallRef<'_>> {
        self.attempts
            .calls(attempt)
            .filter(|call| call.segment <= ledgers && !call.call.unbilled)
            .collect()
    }

    fn circumstances(&self, attempt: &Attempt) -> Vec<Proof> {
        let report = attempt.segment.and_then(|number| self.segment(number)?.report);
        let reason = report.zip(attempt.record.and_then(|record| record.reason));
        let reason = reason.map(|(report, reason)| proof(report.path(), 1, reason.as_str()));
        self.billable_calls(attempt, u32::MAX).iter().map(cite).chain(reason).collect()
    }

    /// Judges an attempt that no event of its own has ended, on the first `ledgers` ledgers.
    fn judge(&self, attempt: &Attempt, ledgers: u32) -> (Disposition, Vec<Proof>) {
        if let Some(row) = self.row_of(attempt) {
            return (Disposition::ResultRetained, vec![proof(row.path(), 1, "its row is on disk")]);
        }
        let calls = self.billable_calls(attempt, ledgers);
        let mut doubts: Vec<_> =
            calls.iter().filter(|call| call.call.is_unresolved()).map(cite).collect();
        doubts.extend(self.doubted_ledgers(attempt, ledgers));
        if !doubts.is_empty() {
            return (Disposition::SentUnknown, doubts);
        }
        if calls.is_empty() {
            let account = attempt.segment.and_then(|number| self.segment(number)?.account());
            let (lines, others) =
                account.map_or((0, 0), |account| (account.lines, account.calls.len()));
            let fact = format!(
                "it has no billable call among the {} here, or in any ledger open for it",
                count(others, "call")
            );
            return (
                Disposition::Unsent,
                vec![proof(layout::ledger(attempt.segment.unwrap_or(ledgers)), lines, fact)],
            );
        }
        let (disposition, bank) = self.judge_settled(attempt, &calls);
        (disposition, calls.iter().map(cite).chain(bank).collect())
    }

    /// The ledgers whose silence about this attempt proves nothing.
    fn doubted_ledgers(&self, attempt: &Attempt, ledgers: u32) -> Vec<Proof> {
        let open = self
            .segments
            .iter()
            .filter(|it| it.number <= ledgers && attempt.ledgers.contains(&it.number));
        let mut doubts: Vec<_> = open
            .filter_map(|segment| match segment.slotless {
                // A native store says which segment ran each attempt, and an unopened one ran none.
                _ if segment.unopened && self.is_native() => None,
                _ if segment.unopened || segment.ledger().is_none() => {
                    Some(proof(segment.path(), 0, "this ledger is missing"))
                }
                _ if !segment.valid => {
                    Some(proof(segment.path(), 0, "this ledger is invalid, so it may lack a call"))
                }
                Some(line) => Some(proof(
                    segment.path(),
                    line,
                    "this call names no slot, so it may be this one's",
                )),
                None => None,
            })
            .collect();
        if attempt.segment.is_none() {
            doubts.push(proof(
                layout::event(attempt.started),
                1,
                "the ledger of the segment that started it is missing",
            ));
        }
        doubts
    }

    /// Every call has settled. Were they all the preparation's?
    fn judge_settled(&self, attempt: &Attempt, calls: &[CallRef]) -> (Disposition, Option<Proof>) {
        let files = self.own_bank(attempt);
        let finished = files.and_then(|files| files.finished.as_deref());
        let pending = files.and_then(|files| files.pending.as_deref());
        // Native lines say what each call was for. Others can only be matched by cost and count.
        let staged = calls.iter().map(|call| call.call.stage).collect::<Option<Vec<_>>>();
        let prepared_only = staged.map(|stages| !stages.contains(&Stage::Answer));
        let all = count(calls.len(), "call");
        match (finished, pending) {
            (Some(bank), _) => {
                let costs = calls.iter().filter_map(|call| Some((call.call.cost.clone()?, ())));
                let same = bank.costs.len() == calls.len()
                    && pair_off(bank.costs.clone(), costs.collect()).1 == 0;
                if prepared_only.unwrap_or(same) {
                    (
                        Disposition::Unsent,
                        Some(proof(
                            bank.path(),
                            1,
                            format!("its finished bank accounts for its {all}"),
                        )),
                    )
                } else {
                    let fact = format!(
                        "its finished bank accounts for only {} of its {all}",
                        bank.costs.len()
                    );
                    (Disposition::AnswerLost, Some(proof(bank.path(), 1, fact)))
                }
            }
            (None, Some(bank))
                if prepared_only.unwrap_or(bank.reserved as usize >= calls.len()) =>
            {
                let fact = format!("its bank was never finished, and its {all} went to prepare it");
                (Disposition::PreparationFailed, Some(proof(bank.path(), bank.lines, fact)))
            }
            (None, Some(bank)) => {
                let fact = format!("its pending bank reserves only {} of its {all}", bank.reserved);
                (Disposition::AnswerLost, Some(proof(bank.path(), bank.lines, fact)))
            }
            (None, None) => (Disposition::AnswerLost, None),
        }
    }
}

fn cite(&CallRef { segment, call, .. }: &CallRef) -> Proof {
    let stage = call.stage.map_or(String::new(), |stage| format!("{stage} "));
    let fact = match &call.cost {
        Some(cost) => format!("{stage}call {} settled at ${cost}", call.index),
        None => format!(
            "{stage}call {} is `{}`: it may have been billed, up to ${}",
            call.index, call.outcome, call.reservation
        ),
    };
    proof(layout::ledger(segment), call.last_line, fact)
}

/// A release is the collector's own word that nothing was at stake, so it is proved afresh.
pub fn check_releases(audit: &Audit, found: &mut Findings) {
    for attempt in audit.attempts.all() {
        if let Some(end) = attempt.end.filter(|end| end.action == Action::Released) {
            let (disposition, _) = audit.judge(attempt, *attempt.ledgers.end());
            if !disposition.is_safe_to_rerun() {
                let message = format!(
                    "{} was released, but the evidence makes it {disposition}",
                    audit.plan.slots[attempt.slot]
                );
                found.add(codes::EVENT_ILLEGAL.at(layout::event(end.event), message));
            }
        }
    }
}
