//! The records that only the reference collector writes.

mod parent;
mod recoveries;
mod segments;

pub use parent::*;
pub use recoveries::*;
pub use segments::*;
