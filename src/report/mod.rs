//! Report values: what the commands answer. Each is built once, from a [`Run`](crate::run::Run) of
//! any source. Text, JSON, JUnit, HTML, SQLite and the exit code all derive from these, so they
//! cannot disagree.
//!
//! The doc comments become the descriptions in the JSON Schemas.

mod collection;
mod gates;
mod money;
mod notices;
mod recovery;
mod slots;
mod verification;
mod wrapping;

pub use collection::*;
pub use gates::*;
pub use money::*;
pub use notices::*;
pub use recovery::*;
pub use slots::*;
pub use verification::*;
pub use wrapping::*;
