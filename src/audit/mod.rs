//! Judges [`Evidence`](crate::store::Evidence). It is pure, and damage is a result: every check
//! runs, and each fault becomes a finding. Start reading at `passes.rs`.
//!
//! What only one dialect needs is in `native.rs` and `reference/`. Recoveries are checked on top of
//! the audit, in `recovery/`.

mod admissions;
mod attempts;
mod banks;
mod batches;
mod charges;
mod costs;
mod dispositions;
mod events;
mod findings;
mod jobs;
mod native;
mod passes;
pub mod reference;
mod replies;
mod rows;
mod segments;
pub mod settlements;
#[cfg(test)]
mod tests;
mod timeline;
mod trust;

pub use attempts::Attempt;
pub use dispositions::{Unfinished, describe_failure};
pub use findings::Findings;
pub use passes::Audit;
pub use segments::{Segment, overrun, overrun_in, repeated_ledgers, torn_tail};
pub use timeline::Timeline;
