//! Matches calls with their witnesses, both ways. A witness is a row, a bank or a terminal record.
//!
//! Each attempt's row lists its charges, and its bank lists its costs. Each is paired off with one
//! of that attempt's settled calls. A witness with something left over is a *shortfall*: the ledger
//! lacks a call. A call that is left over belongs to an interrupted attempt, or else is damage.

use super::attempts::{Attempt, CallRef};
use super::findings::Findings;
use super::segments::Segment;
use super::timeline::Timeline;
use crate::base::{codes, count};
use crate::format::{Action, Outcome, Terminal, TerminalEvent, tokens_checksum};
use crate::report::Attribution;
use crate::store::{Evidence, Stored};

/// Pairs each wanted key with an equal one that is had. Returns the values of those, and how many
/// wanted keys were left over.
pub fn pair_off<K: Ord, V>(mut wanted: Vec<K>, mut had: Vec<(K, V)>) -> (Vec<V>, usize) {
    wanted.sort_unstable();
    had.sort_by(|a, b| a.0.cmp(&b.0));
    let mut had = had.into_iter().peekable();
    let pair = |key: &K| {
        while had.next_if(|(other, _)| other < key).is_some() {}
        had.next_if(|(other, _)| other == key).map(|(_, value)| value)
    };
    let paired: Vec<_> = wanted.iter().filter_map(pair).collect();
    let short = wanted.len() - paired.len();
    (paired, short)
}

/// A witness, what it shows, and the segments whose ledgers should have shown it too.
pub struct MissingCall<'e> {
    pub witness: &'e str,
    pub shows: String,
    pub segments: Vec<u32>,
}

/// Returns what each call paid for, by segment and position, and the calls that ledgers lack.
pub fn attribute<'e>(
    timeline: &Timeline<'e>,
    found: &mut Findings,
) -> (Vec<Vec<Attribution>>, Vec<MissingCall<'e>>) {
    let at_first =
        if timeline.plan.wraps_command { Attribution::Command } else { Attribution::Unmatched };
    let blank = |segment: &Segment| vec![at_first; segment.calls().len()];
    let mut attributions: Vec<_> = timeline.segments.iter().map(blank).collect();
    let mut shortfalls = terminals(timeline.evidence);
    for attempt in timeline.attempts.all() {
        let mut attribute = |call: CallRef, to| {
            attributions[call.segment as usize - 1][call.position as usize] = to
        };
        shortfalls.extend(row(timeline, attempt, &mut attribute));
        shortfalls.extend(banks(timeline, attempt));
        check_tokens(timeline, attempt, found);
    }
    for (segment, attributions) in timeline.segments.iter().zip(&attributions) {
        for (call, attribution) in segment.calls().iter().zip(attributions) {
            if let Some(key) = call.slot.filter(|_| *attribution == Attribution::Unmatched) {
                let message = format!(
                    "call {} of {key} is in no result, and no interrupted attempt explains it",
                    call.index
                );
                found.add(
                    codes::CHARGE_UNMATCHED.at(segment.path(), message).line(call.reserved_line),
                );
            }
        }
    }
    (attributions, shortfalls)
}

fn row<'e>(
    timeline: &Timeline<'e>,
    attempt: &Attempt,
    attribute: &mut impl FnMut(CallRef, Attribution),
) -> Option<MissingCall<'e>> {
    let completed = attempt.end.is_some_and(|end| end.action == Action::Completed);
    let row = timeline.row_of(attempt);
    let here = |call: &CallRef| Some(call.segment) == attempt.segment;
    // A row that only a recovery completed says nothing about what else its attempt did.
    let by_collector = completed && {
        let end = attempt.end.and_then(|end| timeline.evidence.event(end.event));
        end.is_some_and(|event| event.record.change.source.is_none())
    };
    for call in timeline.attempts.calls(attempt) {
        match row {
            _ if timeline.is_native() && !here(&call) => (),
            _ if !by_collector => attribute(call, Attribution::Interrupted),
            // The row has its own finding, and cannot say which calls were its.
            None => attribute(call, Attribution::Row),
            Some(_) if timeline.is_native() && call.call.charge().is_none() => {
                attribute(call, Attribution::Retry)
            }
            Some(_) => (),
        }
    }
    let row = row?;
    let settled = timeline
        .attempts
        .calls(attempt)
        .filter(here)
        .filter_map(|call| Some((call.call.charge()?, call)));
    let (paired, short) = pair_off(row.record.charges.to_vec(), settled.collect());
    paired.into_iter().for_each(|call| attribute(call, Attribution::Row));
    (short > 0).then(|| MissingCall {
        witness: row.path(),
        shows: count(short, "call"),
        segments: ledgers_to_blame(timeline, attempt),
    })
}

/// A row and the terminal records of its calls state the same tokens.
fn check_tokens(timeline: &Timeline, attempt: &Attempt, found: &mut Findings) {
    let Some(row) = timeline.row_of(attempt) else { return };
    let answered = timeline
        .attempts
        .calls(attempt)
        .filter(|it| Some(it.segment) == attempt.segment && it.call.charge().is_some());
    let terminals: Option<Vec<_>> =
        answered.map(|it| timeline.evidence.terminal(it.segment, it.call.index)).collect();
    // Older segments have no terminal records.
    let Some(terminals) = terminals.filter(|all| all.len() == row.record.charges.len()) else {
        return;
    };
    if tokens_checksum(terminals.iter().map(|it| it.record.tokens)) != row.record.tokens_checksum {
        for terminal in &terminals {
            let message = format!(
                "the terminal records of this attempt give other token counts than {}",
                row.path()
            );
            found.add(codes::RECORD_MISMATCH.at(terminal.path(), message));
        }
    }
}

fn banks<'e>(timeline: &Timeline<'e>, attempt: &Attempt) -> Vec<MissingCall<'e>> {
    let mut shortfalls = Vec::new();
    for bank in timeline.own_bank(attempt).into_iter().flat_map(|files| files.iter()) {
        let settled = timeline
            .attempts
            .calls(attempt)
            .filter_map(|call| Some((call.call.charge()?.cost, ())));
        let (_, short) = pair_off(bank.record.costs.clone(), settled.collect());
        if short > 0 {
            shortfalls.push(MissingCall {
                witness: bank.path(),
                shows: count(short, "call"),
                segments: ledgers_to_blame(timeline, attempt),
            });
        }
    }
    shortfalls
}

/// The ledger that ended the attempt, or else each of its ledgers that has no report.
fn ledgers_to_blame(timeline: &Timeline, attempt: &Attempt) -> Vec<u32> {
    let ended = attempt.end.is_some() || attempt.record.is_some() || timeline.is_native();
    let unreported =
        |number: &u32| timeline.segment(*number).is_some_and(|segment| segment.report.is_none());
    match attempt.segment {
        Some(segment) if ended => vec![segment],
        home => attempt
            .ledgers
            .clone()
            .filter(|number| unreported(number) || Some(*number) == home)
            .collect(),
    }
}

fn terminals<'e>(evidence: &'e Evidence) -> Vec<MissingCall<'e>> {
    let unmatched = evidence.terminals.iter().filter(|terminal| {
        let call = evidence
            .ledger(terminal.record.segment)
            .and_then(|ledger| ledger.record.account.call(terminal.record.index));
        !call.is_some_and(|call| {
            let ended = match terminal.record.event {
                TerminalEvent::Completed => {
                    call.outcome != Outcome::Reserved
                        && (call.cost.is_none() || call.cost == terminal.record.cost)
                }
                TerminalEvent::Failed => call.outcome != Outcome::Reserved,
            };
            ended
                && (call.request, call.slot)
                    == (terminal.record.request, Some(terminal.record.slot))
        })
    });
    let shortfall = |terminal: &'e Stored<Terminal>| MissingCall {
        witness: terminal.path(),
        shows: format!("the outcome of call {}", terminal.record.index),
        segments: vec![terminal.record.segment],
    };
    unmatched.map(shortfall).collect()
}
