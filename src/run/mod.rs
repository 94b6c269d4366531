//! The model of a run that every source of evidence comes to: a store, bare ledgers, or the logs of
//! Inspect AI. Reports, gates and attestations know only this. Start at `model.rs`.
//!
//! The doc comments of the records become the descriptions in the JSON Schemas.

mod claims;
mod commands;
mod model;
mod money;
mod next;
mod review;
mod slots;
mod verdict;

pub use claims::*;
pub use commands::*;
pub use model::*;
pub use money::*;
pub use next::*;
pub use review::*;
pub use slots::*;
pub use verdict::*;
