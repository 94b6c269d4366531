//! Bytes to typed records and back. Nothing here does I/O.
//!
//! A store is in one of two dialects (see [`Dialect`]). Most records are the same in both. Those
//! that only one has are in `native` and `reference`.

pub mod bank;
mod batches;
mod binding;
pub mod budget;
mod decision;
mod event;
mod fence;
mod general;
mod host_pattern;
mod jobs;
pub mod layout;
mod ledger;
mod manifest;
mod native;
mod operator;
mod plan;
pub mod reference;
mod replies;
mod row;
mod segment;
mod settlement;
mod shared_budget;
mod slot;
mod terminal;
mod usage;
mod usage_report;

pub use bank::*;
pub use batches::*;
pub use binding::*;
pub use budget::*;
pub use decision::*;
pub use event::*;
pub use fence::*;
pub use general::*;
pub use host_pattern::*;
pub use jobs::*;
pub use layout::{BankName, FILE_BYTES_MAX, Generation, RecoveryId};
pub use ledger::*;
pub use manifest::*;
pub use native::*;
pub use operator::*;
pub use plan::*;
pub use replies::*;
pub use row::*;
pub use segment::*;
pub use settlement::*;
pub use shared_budget::*;
pub use slot::*;
pub use terminal::*;
pub use usage::*;
pub use usage_report::*;
