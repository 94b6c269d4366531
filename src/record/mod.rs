//! Writes a run. Every event passes the state machine and every ledger line the accounting, so a
//! writer cannot store what `verify` would refuse. `collect`, `recover`, `demo` and the simulation
//! all write through here.

mod attempt;
mod journal;
mod segment;
#[cfg(test)]
mod simulation;

use anyhow::Result;
pub use attempt::{AttemptEnding, CallFailure, FinishedBank, Reservation, Settlement};
pub use journal::Journal;
pub use segment::LiveSegment;

use crate::format::layout;
use crate::store::Writer;

/// Begins a store. It is one from the moment that its plan is there.
pub fn create(writer: &Writer, plan: &[u8]) -> Result<()> {
    writer.folder(layout::EVENTS)?;
    writer.folder(layout::RESULTS)?;
    writer.publish(layout::PLAN, plan)
}
