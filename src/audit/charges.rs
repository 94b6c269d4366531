//! Matches calls with their witnesses, both ways. A row, bank or terminal record that shows a call
//! which the ledger lacks makes that ledger invalid; a call that nothing accounts for is a leftover.

use super::Audit;
use super::attempts::{Attempt, CallRef};
use super::findings::Findings;
use super::segments::Segment;
use crate::base::{codes, count};
use crate::format::{Action, Outcome, Terminal, TerminalEvent, layout};
use crate::report::Attribution;
use crate::store::Stored;

/// What each call paid for, by ledger and position.
#[derive(Default)]
pub struct Attributions {
    pub segments: Vec<Vec<Attribution>>,
    /// For each imported slot, the parent ledger (by position in the anchor) and its calls there.
    pub imported: foldhash::HashMap<usize, (usize, Vec<u32>)>,
}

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
struct Shortfall<'e> {
    witness: &'e str,
    shows: String,
    segments: Vec<u32>,
}

pub fn cross_examine(audit: &mut Audit, found: &mut Findings) {
    let blank = |segment: &Segment| {
        vec![Attribution::Unmatched; segment.account().map_or(0, |it| it.calls.len())]
    };
    let mut attributions: Vec<_> = audit.segments.iter().map(blank).collect();
    let mut shortfalls = terminals(audit, found);
    for attempt in audit.attempts.all() {
        let mut attribute = |call: CallRef, to| {
            attributions[call.segment as usize - 1][call.position as usize] = to
        };
        shortfalls.extend(row(audit, attempt, &mut attribute));
        shortfalls.extend(banks(audit, attempt));
    }
    for Shortfall { witness, shows, segments } in shortfalls {
        for number in segments {
            let path = layout::ledger(number);
            let Some(segment) = audit
                .segments
                .get_mut((number as usize).wrapping_sub(1))
                .filter(|it| it.ledger().is_some())
            else {
                found.missing(&path, format!("{witness} shows {shows} in it"));
                continue;
            };
            segment.valid = false;
            found.add(
                codes::LEDGER_LACKS_CALL
                    .at(&path, format!("it lacks {shows} that {witness} shows")),
            );
            if segment.seal_holds {
                found.add(
                    codes::WITNESS_UNMATCHED
                        .at(witness, format!("it shows {shows} that {path} lacks")),
                );
            }
        }
    }
    for (segment, attributions) in audit.segments.iter().zip(&attributions) {
        for (call, attribution) in
            segment.account().iter().flat_map(|it| &it.calls).zip(attributions)
        {
            if let Some(key) = call.slot.filter(|_| *attribution == Attribution::Unmatched) {
                let message = format!(
                    "call {} of {key} is in no row, and no attempt was interrupted here",
                    call.index
                );
                found.add(
                    codes::CHARGE_UNMATCHED.at(segment.path(), message).line(call.reserved_line),
                );
            }
        }
    }
    audit.attributions.segments = attributions;
}

fn row<'e>(
    audit: &Audit<'e>,
    attempt: &Attempt,
    attribute: &mut impl FnMut(CallRef, Attribution),
) -> Option<Shortfall<'e>> {
    let completed = attempt.end.is_some_and(|end| end.action == Action::Completed);
    let row = audit.row_of(attempt);
    let here = |call: &CallRef| Some(call.segment) == attempt.segment;
    // A row that only a recovery completed says nothing about what else its attempt did.
    let by_collector = completed && {
        let end = attempt.end.and_then(|end| audit.evidence.event(end.event));
        end.is_some_and(|event| event.change.source.is_none())
    };
    for call in audit.attempts.calls(attempt) {
        match row {
            _ if audit.is_native() && !here(&call) => (),
            _ if !by_collector => attribute(call, Attribution::Interrupted),
            // The row has its own finding, and cannot say which calls were its.
            None => attribute(call, Attribution::Row),
            Some(_) if audit.is_native() && call.call.charge().is_none() => {
                attribute(call, Attribution::Retry)
            }
            Some(_) => (),
        }
    }
    let row = row?;
    let settled = audit
        .attempts
        .calls(attempt)
        .filter(here)
        .filter_map(|call| Some((call.call.charge()?, call)));
    let (paired, short) = pair_off(row.charges.to_vec(), settled.collect());
    paired.into_iter().for_each(|call| attribute(call, Attribution::Row));
    (short > 0).then(|| Shortfall {
        witness: row.path(),
        shows: count(short, "call"),
        segments: blamed(audit, attempt),
    })
}

fn banks<'e>(audit: &Audit<'e>, attempt: &Attempt) -> Vec<Shortfall<'e>> {
    let mut shortfalls = Vec::new();
    for bank in audit.own_bank(attempt).into_iter().flat_map(|files| files.iter()) {
        let settled =
            audit.attempts.calls(attempt).filter_map(|call| Some((call.call.charge()?.cost, ())));
        let (_, short) = pair_off(bank.costs.clone(), settled.collect());
        if short > 0 {
            shortfalls.push(Shortfall {
                witness: bank.path(),
                shows: count(short, "call"),
                segments: blamed(audit, attempt),
            });
        }
    }
    shortfalls
}

/// The ledger that ended the attempt, or else each of its ledgers that has no report.
fn blamed(audit: &Audit, attempt: &Attempt) -> Vec<u32> {
    let ended = attempt.end.is_some() || attempt.record.is_some() || audit.is_native();
    let unreported =
        |number: &u32| audit.segment(*number).is_some_and(|segment| segment.report.is_none());
    match attempt.segment {
        Some(segment) if ended => vec![segment],
        home => attempt
            .ledgers
            .clone()
            .filter(|number| unreported(number) || Some(*number) == home)
            .collect(),
    }
}

fn terminals<'e>(audit: &Audit<'e>, found: &mut Findings) -> Vec<Shortfall<'e>> {
    let evidence = audit.evidence;
    // `collect` writes the record of every answered call before it reports.
    for segment in
        audit.segments.iter().filter(|segment| audit.is_native() && segment.report.is_some())
    {
        for call in
            segment.account().iter().flat_map(|it| &it.calls).filter(|call| call.charge().is_some())
        {
            if evidence.terminal(segment.number, call.index).is_none() {
                found.missing(
                    &layout::terminal(segment.number, call.index),
                    "its call was answered",
                );
            }
        }
    }
    let unmatched = evidence.terminals.iter().filter(|terminal| {
        let call = evidence
            .ledger(terminal.segment)
            .and_then(|ledger| ledger.account.call(terminal.index));
        !call.is_some_and(|call| {
            let ended = match terminal.event {
                TerminalEvent::Completed => {
                    call.outcome != Outcome::Reserved
                        && (call.cost.is_none() || call.cost == terminal.cost)
                }
                TerminalEvent::Failed => call.outcome != Outcome::Reserved,
            };
            ended && (call.request, call.slot) == (terminal.request, Some(terminal.slot))
        })
    });
    let shortfall = |terminal: &'e Stored<Terminal>| Shortfall {
        witness: terminal.path(),
        shows: format!("a settlement of call {}", terminal.index),
        segments: vec![terminal.segment],
    };
    unmatched.map(shortfall).collect()
}
