//! The sources of evidence. Each reads and judges its own files, and gives a
//! [`Dossier`](crate::report::Run). A new source needs a module here, and a case in `cli/target.rs`.

pub mod inspect;
pub mod ledgers;
pub mod misnamed;
pub mod store;
