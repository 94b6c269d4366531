//! Attestations: a signed inventory of the evidence, with what it showed at that time. And
//! reviews: signed decisions on the items that need a person.

mod check;
mod included;
pub mod review;
mod sifted;
pub mod signature;
mod signers;
mod statement;
mod supplied;
mod verify;

pub use included::Outside;
pub use statement::Statement;
pub use verify::AuditFiles;
