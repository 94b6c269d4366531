//! A checked store as a run.

mod added_since;
mod banks;
mod calls;
mod commands;
mod fence;
#[cfg(feature = "collect")]
mod kept_replies;
mod origins;
mod reruns;
mod review;
mod row_outputs;
mod rows;
mod story;
mod whole;

pub use banks::banks_report;
pub use calls::settlement_view;
#[cfg(feature = "collect")]
pub use kept_replies::kept_replies;
pub use origins::result_origins;
pub use row_outputs::row_outputs;
pub use whole::store_dossier;
