//! Writes a native store. Every event passes the state machine and every ledger line the
//! accounting, so a writer cannot store what `verify` would refuse.

mod admission;
mod attempt;
mod journal;
mod ledger;
mod segment;

pub use admission::{AdmittedSegment, admit_segment, create_store};
pub use attempt::AttemptEnding;
pub use journal::{FinishedBank, Journal};
#[cfg(test)]
pub use ledger::LiveLedger;
#[cfg(feature = "collect")]
pub use ledger::StoreLost;
pub use segment::{LiveSegment, Stopwatch};
