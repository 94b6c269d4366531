//! The rules that writers and the audit share. Whatever attestor writes has passed
//! through the same code that later judges it.

pub mod account;
mod booking;
pub mod disposition;
pub mod history;
mod holds;

pub use account::{Account, Call};
pub use booking::{CallEnding, Reservation, Settlement, is_free_status};
pub use history::{BankState, History, Step};
pub use holds::SettledHolds;
