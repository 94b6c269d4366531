//! What only attestor's own stores must satisfy.

use super::findings::Findings;
use super::rows::check_circumstances;
use super::timeline::Timeline;
use crate::base::codes;
use crate::format::{NativeOperator, layout};

pub fn check(timeline: &Timeline, found: &mut Findings) {
    let mut previous = None;
    for segment in &timeline.segments {
        if let Some(operator) = &segment.files.operator
            && let Some(record) = operator.record.native()
        {
            check_operator(timeline, operator.path(), record, previous.replace(record), found);
        }
    }
    super::replies::check(timeline, found);
    super::costs::check(timeline, found);
    for terminal in &timeline.evidence.terminals {
        let ledger = timeline.evidence.ledger(terminal.record.segment);
        let named = ledger
            .and_then(|it| it.record.account.call(terminal.record.index)?.terminal.as_deref());
        if named.is_some_and(|digest| *digest != terminal.sha256()) {
            let ledger = layout::ledger(terminal.record.segment);
            found.changed(terminal.path(), format!("{ledger} gives it another digest"));
        }
    }
    // The record of every answered call of a slot is written before its segment reports.
    for segment in timeline.segments.iter().filter(|segment| segment.report.is_some()) {
        for call in segment.calls().iter().filter(|it| it.slot.is_some() && it.charge().is_some()) {
            if timeline.evidence.terminal(segment.number, call.index).is_none() {
                found.missing(
                    &layout::terminal(segment.number, call.index),
                    "its call was answered",
                );
            }
        }
    }
    for attempt in timeline.attempts.all() {
        let Some(row) = timeline.row_of(attempt) else { continue };
        // A slot that began in time may finish.
        let started_at =
            timeline.evidence.event(attempt.started).map(|event| event.record.recorded_at);
        let in_time = timeline.plan.expires_at.is_none_or(|end| started_at <= Some(end));
        check_circumstances(row, None, in_time, found);
    }
}

fn check_operator(
    timeline: &Timeline,
    path: &str,
    record: &NativeOperator,
    before: Option<&NativeOperator>,
    found: &mut Findings,
) {
    let follows = timeline.evidence.history_head(record.history_events)
        == Some(record.history_sha256)
        && before.is_none_or(|before| before.history_events <= record.history_events);
    let message = "the events that it records are not this store's";
    found.require(follows, &codes::RECORD_MISMATCH, path, message);
    let pinned = record.protocol.digest() == record.protocol_sha256;
    let message = "its protocol does not match the digest that it records";
    found.require(pinned, &codes::PROTOCOL_MISMATCH, path, message);
    let explained = record.changed.is_some()
        || timeline.plan.wraps_command
        || before.is_none_or(|it| it.protocol.worker == record.protocol.worker);
    let message = "its worker changed, and no reason is given";
    found.require(explained, &codes::PROTOCOL_MISMATCH, path, message);
}
