//! The one owner of a live store. `run/` (one command) and `collect/` (a worker for each slot) are its two users.
//!
//! Each of them reads the `config`, has `open` take the store to where a segment can start, and then takes
//! events from a `session` until its `child` processes have ended. All of that happens on one synchronous
//! thread, which alone writes. The gateway's tasks, the children's threads and signals only send it messages.
//!
//! A call comes to its user's `calls.rs`, which hands it to the `desk`. That looks on the `shelf` for a kept
//! reply. With none, the call waits in the `queue` until the `meter` has room for it, and so has the
//! store's `share` of any budget.

mod child;
pub mod codes;
pub mod collect;
mod config;
mod desk;
mod fence;
mod meter;
mod open;
mod processes;
mod queue;
pub mod run;
mod scratch;
mod session;
mod share;
mod shelf;
#[cfg(test)]
mod simulation;
mod surroundings;
mod syscalls;
mod upstreams;

pub use fence::FenceOptions;
