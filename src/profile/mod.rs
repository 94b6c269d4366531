//! Profile facts: what a person confirmed about themselves, derived from an event log, and the
//! guard that keeps a paid round from running with nobody to profile.
//!
//! Start at `jobs`, which has a function for each command. `export` reads the source system's
//! tables and `db` stores them. `gate`, `facts`, `context`, `audit` and `decide` hold the rules
//! and do no I/O. `text` shows their reports.

pub mod audit;
mod audit_text;
pub mod codes;
pub mod context;
mod db;
pub mod decide;
pub mod events;
mod export;
pub mod facts;
pub mod gate;
pub mod jobs;
pub mod members;
pub mod refusal;
mod rows;
mod text;
pub mod values;
