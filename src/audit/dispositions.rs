//! Gives each unfinished slot its disposition and the proof of it.
//!
//! A slot that failed, or was being imported, is judged by its last event. For one that is still
//! `started`, this file gathers the facts of its latest attempt, a rule from
//! `rules/disposition.rs` judges them, and the proof cites the facts that the rule went by.

use super::attempts::{Attempt, CallRef};
use super::findings::Findings;
use super::reference::banks::accounts_for_calls;
use super::timeline::Timeline;
use super::trust::LedgerTrust;
use crate::base::{codes, count};
use crate::format::{Action, Dialect, Disposition, Failure, Moment, SlotId, Stage, layout};
use crate::report::Proof;
use crate::rules::disposition::{self, AttemptFacts, DispositionRule};
use crate::rules::{BankState, Step};
use crate::store::BankFiles;

pub struct Unfinished {
    pub slot: SlotId,
    /// Its last event.
    pub step: Step,
    /// Its latest start.
    pub started: Option<u32>,
    pub disposition: Disposition,
    pub proof: Vec<Proof>,
}

/// The slots that were unfinished at that moment, in the order in which they stopped.
pub fn at(
    timeline: &Timeline,
    trust: &LedgerTrust,
    moment: Moment,
    rule: DispositionRule,
) -> Vec<Unfinished> {
    let unfinished = |slot| {
        let step = timeline
            .history
            .step_at(slot, moment.events)
            .filter(|step| step.action.is_unfinished())?;
        let attempt = timeline.attempts.at(slot, moment.events);
        let failure =
            timeline.evidence.event(step.event).and_then(|event| event.record.change.failure);
        let (last_event, disposition, mut proof) = match (failure, attempt) {
            (Some(failure), _) => (
                format!("`{}` {}", step.action, describe_failure(failure, attempt)),
                Disposition::Failed,
                attempt.map_or(Vec::new(), |attempt| circumstances(timeline, attempt)),
            ),
            (None, Some(attempt)) if step.action == Action::Started => {
                let (disposition, proof) = judge(timeline, trust, attempt, moment.ledgers, rule);
                ("`started` is its last event".into(), disposition, proof)
            }
            _ => {
                ("`importing` is its last event".into(), Disposition::ImportInterrupted, Vec::new())
            }
        };
        proof.insert(0, Proof::new(layout::event(step.event), Some(1), last_event));
        Some(Unfinished { slot, step, started: attempt.map(|it| it.started), disposition, proof })
    };
    let mut all: Vec<_> = (0..timeline.plan.slots.len()).filter_map(unfinished).collect();
    all.sort_by_key(|slot| slot.step.event);
    all
}

/// A release is the collector's own claim that nothing was at stake, so it is proved afresh.
pub fn check_releases(timeline: &Timeline, trust: &LedgerTrust, found: &mut Findings) {
    for attempt in timeline.attempts.all() {
        let Some(end) = attempt.end.filter(|end| end.action == Action::Released) else { continue };
        let (disposition, _) =
            judge(timeline, trust, attempt, *attempt.ledgers.end(), disposition::v1);
        if !disposition.is_safe_to_rerun() {
            let key = timeline.plan.slots[attempt.slot];
            let message = format!("{key} was released, but the evidence makes it {disposition}");
            found.add(codes::EVENT_ILLEGAL.at(layout::event(end.event), message));
        }
    }
}

/// The event's class comes from a short fixed list, so the report's reason says more where there is one.
pub fn describe_failure(Failure { class, stage }: Failure, attempt: Option<&Attempt>) -> String {
    match attempt.and_then(|attempt| attempt.record?.reason) {
        Some(reason) => format!("at stage {stage}: {reason}"),
        None => format!("with {class} at stage {stage}"),
    }
}

/// The calls of an attempt that failed.
fn circumstances(timeline: &Timeline, attempt: &Attempt) -> Vec<Proof> {
    timeline.billable_calls(attempt, u32::MAX).iter().map(cite).collect()
}

/// Judges an attempt that no event of its own has ended, on the first `ledgers` ledgers.
fn judge(
    timeline: &Timeline,
    trust: &LedgerTrust,
    attempt: &Attempt,
    ledgers: u32,
    rule: DispositionRule,
) -> (Disposition, Vec<Proof>) {
    let (row, bank) = (timeline.row_of(attempt), timeline.own_bank(attempt));
    let calls = timeline.billable_calls(attempt, ledgers);
    let unresolved: Vec<_> = calls.iter().filter(|it| it.call.is_unresolved()).map(cite).collect();
    let doubted = doubted_ledgers(trust, attempt, ledgers);
    let disposition = rule(&AttemptFacts {
        has_row: row.is_some(),
        has_unresolved_call: !unresolved.is_empty(),
        has_doubted_ledger: !doubted.is_empty(),
        has_calls: !calls.is_empty(),
        own_bank: bank.map_or(BankState::Absent, BankFiles::state),
        only_prepared: match timeline.plan.dialect {
            Dialect::Native => calls.iter().all(|it| it.call.stage == Some(Stage::Formation)),
            Dialect::Reference => bank.is_some_and(|bank| accounts_for_calls(bank, &calls)),
        },
    });
    let proof = match row {
        Some(row) => vec![Proof::new(row.path(), Some(1), "its result is on disk")],
        None if disposition == Disposition::SentUnknown => [unresolved, doubted].concat(),
        None if calls.is_empty() => vec![cite_silence(timeline, attempt, ledgers)],
        None => {
            let bank = bank.and_then(|bank| cite_bank(bank, disposition, calls.len()));
            calls.iter().map(cite).chain(bank).collect()
        }
    };
    (disposition, proof)
}

/// The ledgers whose silence about this attempt proves nothing.
fn doubted_ledgers(trust: &LedgerTrust, attempt: &Attempt, ledgers: u32) -> Vec<Proof> {
    let open = attempt.ledgers.clone().filter(|number| *number <= ledgers);
    let mut doubts: Vec<_> = open.filter_map(|number| trust.doubt(number).cloned()).collect();
    if attempt.segment.is_none() {
        let fact = "the ledger of the segment that started it is missing";
        doubts.push(Proof::new(layout::event(attempt.started), Some(1), fact));
    }
    doubts
}

fn cite_silence(timeline: &Timeline, attempt: &Attempt, ledgers: u32) -> Proof {
    let account = attempt.segment.and_then(|number| timeline.segment(number)?.account());
    let (lines, others) = account.map_or((0, 0), |account| (account.lines, account.calls.len()));
    let fact = format!(
        "this ledger lists {}, and none is a billable call of this attempt",
        count(others, "call")
    );
    Proof::new(layout::ledger(attempt.segment.unwrap_or(ledgers)), Some(lines), fact)
}

fn cite_bank(files: &BankFiles, disposition: Disposition, calls: usize) -> Option<Proof> {
    let (bank, all) = (files.iter().next()?, count(calls, "call"));
    let (line, fact) = match (files.state(), disposition.is_safe_to_rerun()) {
        (BankState::Finished, true) => (
            1,
            format!("its {all} went into a preparation that finished, so no answer was asked for"),
        ),
        (BankState::Finished, false) => (
            1,
            format!(
                "only {} of its {all} went into its preparation, so it may have paid for an answer",
                bank.record.costs.len()
            ),
        ),
        (_, true) => (
            bank.record.lines,
            format!(
                "its {all} went into a preparation that never finished, so no answer was asked for"
            ),
        ),
        (_, false) if bank.record.reserved == 0 => (
            bank.record.lines,
            format!("its preparation never finished, and does not account for all of its {all}"),
        ),
        (_, false) => (
            bank.record.lines,
            format!(
                "its unfinished preparation accounts for only {} of its {all}",
                bank.record.reserved
            ),
        ),
    };
    Some(Proof::new(bank.path(), Some(line), fact))
}

fn cite(&CallRef { segment, call, .. }: &CallRef) -> Proof {
    let stage = call.stage.map_or(String::new(), |stage| format!("{} ", stage.noun()));
    let fact = match &call.cost {
        Some(cost) => format!("{stage}call {} cost ${cost}", call.index),
        None => format!(
            "the ledger has no cost for {stage}call {}, which may have been billed, up to ${}",
            call.index, call.reservation
        ),
    };
    Proof::new(layout::ledger(segment), Some(call.last_line), fact)
}
