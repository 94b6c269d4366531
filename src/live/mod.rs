//! The one owner of a live store. `run/` (one command) and `collect/` (a worker for each slot) are its two users.
//!
//! A user reads the `config`, has `open` take the store to where a segment can start, and then turns
//! a `session` until its `child` processes have ended. All of that happens on one synchronous thread,
//! which alone writes. The gateway's tasks, the children's threads and signals only send it messages.
//! Each call comes to the `desk`, which looks on the `shelf` for a kept reply, and otherwise asks the
//! `meter` for room.

mod child;
pub mod codes;
pub mod collect;
mod config;
mod desk;
mod fence;
mod meter;
mod open;
pub mod run;
mod session;
mod shelf;
#[cfg(test)]
mod simulation;
mod starving;
mod surroundings;
mod tally;
mod upstreams;

pub use fence::FenceOptions;
