//! Decides whether a ledger can be trusted to hold every call of its segment. Each "unsent" rests
//! on that, because it is proved by a ledger's silence. Nothing else decides it.
//!
//! A ledger is trusted if all of these hold:
//! - it is there, and each line keeps the accounting rules and has its dialect's fields;
//! - its seal, if it has one, names its digest;
//! - a last line that was cut short is explained by a crash;
//! - no row, bank or terminal record shows a call that it lacks;
//! - each of its calls names a slot.

use std::collections::BTreeSet;

use super::charges::MissingCall;
use super::findings::Findings;
use super::segments::Segment;
use super::timeline::Timeline;
use crate::base::codes;
use crate::format::{Dialect, Irregularity, layout};
use crate::report::Proof;
use crate::rules::Call;
use crate::store::{Ledger, Stored};

/// For each segment, why its ledger's silence proves nothing, if it does not.
pub struct LedgerTrust(Vec<Option<Proof>>);

impl LedgerTrust {
    pub fn judge(timeline: &Timeline, shortfalls: &[MissingCall], found: &mut Findings) -> Self {
        let contradicted = report_shortfalls(timeline, shortfalls, found);
        let doubts = timeline
            .segments
            .iter()
            .map(|segment| doubt(timeline, segment, contradicted.contains(&segment.number), found));
        Self(doubts.collect())
    }

    pub fn doubt(&self, segment: u32) -> Option<&Proof> {
        self.0.get(segment as usize - 1)?.as_ref()
    }
}

fn doubt(
    timeline: &Timeline,
    segment: &Segment,
    contradicted: bool,
    found: &mut Findings,
) -> Option<Proof> {
    let path = segment.path();
    let is_valid = segment.ledger().is_some_and(|ledger| {
        // Not `&&`: each of these reports its own fault.
        let well_formed = has_dialects_lines(timeline, segment, found)
            & ends_properly(timeline, segment, ledger, found);
        let is_the_sealed_one = segment
            .files
            .seal
            .as_ref()
            .is_none_or(|seal| seal.record.journal_sha256 == ledger.sha256());
        ledger.record.lawful && well_formed && is_the_sealed_one && !contradicted
    });
    match segment.calls().iter().find(|call| call.slot.is_none()) {
        // A native store says which segment ran each attempt, and an unopened one ran none.
        _ if segment.unopened && timeline.is_native() => None,
        _ if segment.unopened || segment.ledger().is_none() => {
            Some(Proof::new(path, None, "this ledger is missing"))
        }
        _ if !is_valid => {
            Some(Proof::new(path, None, "this ledger is invalid, so it may lack a call"))
        }
        Some(call) => Some(Proof::new(
            path,
            Some(call.reserved_line),
            "this call names no slot, so it may be this one's",
        )),
        None => None,
    }
}

fn has_dialects_lines(timeline: &Timeline, segment: &Segment, found: &mut Findings) -> bool {
    let fits = |call: &Call| match timeline.plan.dialect {
        Dialect::Native => {
            call.stage.is_some()
                && call.reserved_at.is_some()
                && call.slot.is_none() == timeline.plan.wraps_command
        }
        Dialect::Reference => call.stage.is_none() && call.reserved_at.is_none() && !call.unbilled,
    };
    if let Some(call) = segment.calls().iter().find(|call| !fits(call)) {
        let message = "its fields are not those of this store's ledger lines";
        found.add(codes::LEDGER_INVALID.at(segment.path(), message).line(call.reserved_line));
        return false;
    }
    if !timeline.plan.wraps_command
        && let Some(call) = segment.calls().iter().find(|call| call.slot.is_none())
    {
        let finding = codes::CALL_WITHOUT_SLOT.at(segment.path(), "a call names no slot");
        found.add(finding.line(call.reserved_line));
    }
    true
}

fn ends_properly(
    timeline: &Timeline,
    segment: &Segment,
    ledger: &Stored<Ledger>,
    found: &mut Findings,
) -> bool {
    let is_proper = ledger.record.torn_bytes.is_none()
        || segment.may_have_crashed(timeline.evidence)
        || timeline.evidence.is_acknowledged(Irregularity::TornTail, ledger.path());
    if !is_proper {
        let message = "it is sealed, yet its last line is cut short";
        found.add(
            codes::LEDGER_INVALID.at(ledger.path(), message).line(ledger.record.account.lines + 1),
        );
    }
    is_proper
}

/// Returns the segments whose ledgers lack a call.
fn report_shortfalls(
    timeline: &Timeline,
    shortfalls: &[MissingCall],
    found: &mut Findings,
) -> BTreeSet<u32> {
    let mut contradicted = BTreeSet::new();
    for MissingCall { witness, shows, segments } in shortfalls {
        for &number in segments {
            let path = layout::ledger(number);
            let Some(segment) = timeline.segment(number).filter(|it| it.ledger().is_some()) else {
                found.missing(
                    &path,
                    format!("{witness} shows {shows}, so this ledger must have existed"),
                );
                continue;
            };
            contradicted.insert(number);
            let message = format!("it lacks {shows} that {witness} shows");
            found.add(codes::LEDGER_LACKS_CALL.at(&path, message));
            if segment.seal_holds {
                let message = format!("it shows {shows} that {path} lacks");
                found.add(codes::WITNESS_UNMATCHED.at(*witness, message));
            }
        }
    }
    contradicted
}
