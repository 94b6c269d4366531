//! A checked store as a run.

mod added_since;
mod banks;
mod calls;
mod commands;
mod fence;
mod reruns;
mod review;
mod rows;
mod story;
mod whole;

pub use banks::banks_report;
pub use calls::settlement_view;
pub use whole::store_dossier;
