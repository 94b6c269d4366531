//! Serving a reply that was paid for, instead of buying it again.
//!
//! `key.rs` says when two requests are the same. `shelf.rs` says which kept replies a run may have,
//! and gives each out once.

mod key;
mod shelf;

pub use key::KeyMaker;
pub use shelf::{KeptFrame, Lookup, ReplyClaim, Shelf, ShelfRule, ShelvedReply};
