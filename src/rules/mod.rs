//! The rules that writers and the audit share. Whatever attestor writes has passed
//! through the same code that later judges it.

pub mod account;
mod batches;
mod booking;
pub mod disposition;
pub mod history;
mod holds;
mod jobs;
mod shared_budget;
mod tally;

pub use account::{Account, Call, ReplyEntry};
#[cfg(feature = "collect")]
pub use batches::KeptLine;
pub use batches::{Batch, Batches, LineState, RunBatches};
pub use booking::{Booking, CANCELLED, CallEnding, Reservation, is_free_status, is_rejection};
pub use history::{BankState, History, Step};
pub use holds::SettledHolds;
#[cfg(feature = "collect")]
pub use jobs::{CommandLine, JobProgress, JobQuestion, JobWish, JudgedRun, Restart, RunStart};
pub use jobs::{Jobs, RunRecord, Shortfall};
#[cfg(feature = "collect")]
pub use shared_budget::BudgetRoom;
pub use tally::{LedgerTally, StatusNote};
