//! Attestations: a signed inventory of the evidence, with what it showed at that time.

mod check;
mod included;
pub mod signature;
mod signers;
mod statement;

pub use check::check;
pub use included::Outside;
pub use statement::{Attestation, Statement};
