//! What any source of evidence comes to, and the answers that are built from it.
//!
//! A store, bare ledgers and the logs of Inspect AI all become one model, [`Dossier`]. Start at
//! `model.rs`. Each command's answer is built from that once. Text, JSON, JUnit, HTML, SQLite and the
//! exit code all derive from the answer, so they cannot disagree.
//!
//! The doc comments of the records become the descriptions in the JSON Schemas.

mod blind_spots;
mod claims;
mod collection;
mod commands;
mod gates;
mod model;
mod money;
mod next;
mod notices;
mod progress;
mod reconciliation;
mod recovery;
mod results;
mod review;
mod slots;
mod status;
mod totals;
mod verdict;
mod verification;

pub use blind_spots::*;
pub use claims::*;
pub use collection::*;
pub use commands::*;
pub use gates::*;
pub use model::*;
pub use money::*;
pub use next::*;
pub use notices::*;
pub use progress::*;
pub use reconciliation::*;
pub use recovery::*;
pub use results::*;
pub use review::*;
pub use slots::*;
pub use status::*;
pub use totals::*;
pub use verdict::*;
pub use verification::*;
