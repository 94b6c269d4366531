//! The incident in a native store of any size: a quarter is done when the collector dies.

use anyhow::Result;

use super::incident::Incident;
use super::invented::{self, Invented, InventedCall};
use crate::base::{Digest, Money, Time, json, label, progress_bar};
use crate::format::{Dialect, Limits, NativePlan, SegmentSetup, SlotId, Stage, TerminalFacts};
use crate::record::{LiveSegment, create_store};
use crate::rules::{Booking, CallEnding};

const ARMS: [&str; 4] = ["baseline", "sparse", "dense", "hybrid"];

fn open(incident: &mut Incident) -> Result<LiveSegment> {
    let protocol = SegmentSetup { collector_version: "demo".into(), ..SegmentSetup::default() };
    incident.with_store(|audit, writer| LiveSegment::open(&audit.audit, writer, protocol, None))
}

pub fn run_until_it_dies(incident: &mut Incident, scenarios: usize) -> Result<()> {
    let plan = NativePlan {
        version: Dialect::Native,
        created_at: Time::now(),
        scenarios: (0..scenarios).map(invented::scenario).collect(),
        arms: ARMS.map(String::from).into(),
        inputs_sha256: Digest::of("demo inputs"),
        allowance_usd: Money::new(scenarios as i64 + 1, 0),
        limits: Limits::default(),
    };
    create_store(&incident.writer()?, &json::canonical(&plan))?;
    let mut segment = open(incident)?;
    let reader = scenarios / 4 * ARMS.len() + 2;
    run_all(&mut incident.invented, &mut segment, 0..reader)?;
    if scenarios > 1
        && let [banked @ .., last] = &incident.invented.preparation(true)[..]
    {
        // Its last call is paid for and cut short, and the collector dies before it is banked.
        prepare(&mut segment, reader + 2, banked)?;
        send(&mut segment, reader + 2, last)?;
    }
    segment.start(reader, 2, Time::now())
}

pub fn run_the_rest(incident: &mut Incident) -> Result<()> {
    let mut segment = open(incident)?;
    let slots = segment.journal.plan.slots.len();
    run_all(&mut incident.invented, &mut segment, 0..slots)?;
    segment.close(None, false).map(drop)
}

fn send(segment: &mut LiveSegment, slot: SlotId, call: &InventedCall) -> Result<()> {
    let index = segment.reserve(Some(slot), call.reservation.clone())?;
    let stop_reason = Some(label(if call.cut { "max_tokens" } else { "end_turn" }));
    let facts = TerminalFacts {
        stop_reason,
        turn_stop_reason: stop_reason,
        internal_retry_count: Some(0),
        tool_calls: Some(0),
        assistant_parts: Some(vec![label("text")]),
        ..TerminalFacts::default()
    };
    segment.book(
        Some(slot),
        index,
        Booking::Answered(call.usage.clone(), CallEnding { facts, ..CallEnding::default() }),
    )?;
    segment.ledger.commit()
}

/// Starts the slot, and sends and banks these calls.
fn prepare(segment: &mut LiveSegment, slot: SlotId, calls: &[InventedCall]) -> Result<()> {
    segment.start(slot, 1, Time::now())?;
    for call in calls {
        send(segment, slot, call)?;
        segment.record(slot, call.banked.clone())?;
    }
    Ok(())
}

/// Runs each of these slots that may start. A preparation that had died before is cut short
/// again, and now leaves a refusal in its bank.
fn run_all(
    invented: &mut Invented,
    segment: &mut LiveSegment,
    slots: std::ops::Range<SlotId>,
) -> Result<()> {
    for slot in progress_bar("generating", slots.len()).wrap_iter(slots) {
        if !segment.journal.may_start(slot) {
            continue;
        }
        let replayed = segment.journal.finished_bank(slot)?;
        if replayed.is_some() {
            segment.start(slot, 2, Time::now())?;
        } else {
            let died_before = segment.journal.history.state(slot).is_some();
            prepare(segment, slot, &invented.preparation(died_before))?;
            segment.finish_bank(slot, invented.digest())?;
        }
        send(segment, slot, &invented.call(Stage::Answer, false))?;
        let row = invented.row(&segment.row(slot, replayed.as_ref())?);
        segment.complete(slot, &row)?;
    }
    Ok(())
}
