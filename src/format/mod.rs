//! Bytes to typed records and back. Nothing here does I/O.
//!
//! A store is in one of two dialects (see [`plan::Dialect`]). Both decode into the same records.

pub mod bank;
pub mod budget;
pub mod decision;
pub mod event;
pub mod layout;
pub mod ledger;
pub mod manifest;
pub mod operator;
pub mod parent;
pub mod plan;
pub mod row;
pub mod segment;
pub mod slot;
pub mod terminal;
pub mod usage;

pub use bank::*;
pub use budget::*;
pub use decision::*;
pub use event::*;
pub use layout::*;
pub use ledger::*;
pub use manifest::*;
pub use operator::*;
pub use parent::*;
pub use plan::*;
pub use row::*;
pub use segment::*;
pub use slot::*;
pub use terminal::*;
pub use usage::*;
