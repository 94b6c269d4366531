//! Recoveries: checking the stored ones, and planning and applying a new one.
//!
//! Nothing in a manifest is taken on trust. `check.rs` derives each stored recovery afresh from
//! the evidence of its moment, with the same functions that plan a new one. Those functions are in
//! one file for each manifest version, and what they derive never changes once it is released.
//!
//! Start at `checked.rs` for reading, and at `apply.rs` for writing. `settle.rs` records the other
//! kind of decision that closes the books: what a held call cost.

mod addition;
mod advice;
mod apply;
pub mod assessment;
mod binding;
mod check;
mod checked;
mod derived;
mod general_v1;
mod outcome;
mod plan;
mod plan_general;
pub mod reference;
mod request;
pub mod settle;
mod stored;
mod typed_inputs;

pub use addition::Addition;
pub use advice::{next_steps, slot_advice, way_on};
#[cfg(test)]
pub use apply::recover_with;
pub use apply::{recover, write_additions};
pub use assessment::AssessmentDraft;
pub use binding::artifacts_now;
pub use checked::CheckedStore;
pub use outcome::RecoveryRefusal;
pub use request::{RecoveryRequest, spoken_decision};
