//! Writes a native store. Every event passes the state machine and every ledger line the
//! accounting, so a writer cannot store what `verify` would refuse.

mod admission;
mod attempt;
mod call;
mod journal;
mod meter;
mod outbox;
mod segment;

pub use admission::{
    AdmittedSegment, admit_segment, create_store, lock_or_create, raise_allowance,
};
pub use attempt::AttemptEnding;
pub use call::{CallEnding, Reservation, Settlement};
pub use journal::{FinishedBank, Journal};
pub use meter::Room;
pub use segment::{LiveSegment, Stopwatch};
