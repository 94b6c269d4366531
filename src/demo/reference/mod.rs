//! The incident in the reference collector's format. One scenario's preparation is cancelled in
//! the parent run and in two segments, each time with its own recovery, and then kills the third.

mod collector;
mod parent_run;
mod recoveries;

use anyhow::Result;
pub use collector::protocol;

use self::collector::ImitatedSegment;
use self::parent_run::{ARMS, INHERITED, TROUBLED};
use super::incident::Incident;
use super::invented::{Invented, PREPARATION_CALLS};
use crate::base::progress_bar;
use crate::format::{ErrorClass, SlotId, Stage};

const FRESH: SlotId = TROUBLED + 2 * ARMS;

fn open(incident: &Incident) -> Result<ImitatedSegment> {
    incident.with_store(|audit, writer| ImitatedSegment::open(&audit.audit, writer))
}

pub fn run_until_it_dies(incident: &mut Incident) -> Result<()> {
    let inherited = parent_run::inherit(incident)?;

    let mut first = open(incident)?;
    cancel_preparation(&mut incident.invented, &mut first)?;
    first.run(&mut incident.invented, INHERITED[0], Some(&inherited))?;
    let stopwatch = first.start(INHERITED[1])?;
    first.send(INHERITED[1], &incident.invented.call(Stage::Answer, false))?;
    first.fail(INHERITED[1], stopwatch, Stage::Answer, ErrorClass::Value);
    first.close()?;
    incident.with_store(recoveries::bounded_recovery)?;

    let mut second = open(incident)?;
    cancel_preparation(&mut incident.invented, &mut second)?;
    second.run(&mut incident.invented, INHERITED[1], Some(&inherited))?;
    second.run(&mut incident.invented, FRESH, None)?;
    second.close()?;
    incident.with_store(recoveries::formation_repair)?;

    // The preparation's last call is paid for and cut short, and is never banked.
    let mut third = open(incident)?;
    third.start(TROUBLED)?;
    if let [banked @ .., last] = &incident.invented.preparation(true)[..] {
        let cost = Some(last.usage.cost.clone());
        third.prepare_in_part(TROUBLED, banked, &last.reservation, cost)?;
    }
    (FRESH + 1..FRESH + 6).try_for_each(|slot| third.run(&mut incident.invented, slot, None))?;
    third.start(FRESH + 6)?;
    third.write_ledger()
}

pub fn run_the_rest(incident: &mut Incident) -> Result<()> {
    let mut segment = open(incident)?;
    let slots = segment.journal.plan.slots.len();
    for slot in progress_bar("generating", slots).wrap_iter(0..slots) {
        segment.run(&mut incident.invented, slot, None)?;
    }
    segment.close()
}

fn cancel_preparation(invented: &mut Invented, segment: &mut ImitatedSegment) -> Result<()> {
    let stopwatch = segment.start(TROUBLED)?;
    let banked: Vec<_> =
        (1..PREPARATION_CALLS).map(|_| invented.call(Stage::Formation, false)).collect();
    segment.prepare_in_part(TROUBLED, &banked, &invented.reservation(Stage::Formation), None)?;
    segment.fail(TROUBLED, stopwatch, Stage::Formation, ErrorClass::Cancelled);
    Ok(())
}
