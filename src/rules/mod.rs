//! The rules that writers and the audit share. Whatever attestor writes has passed
//! through the same code that later judges it.

pub mod account;
mod booking;
pub mod disposition;
mod finish;
pub mod history;
mod holds;

pub use account::{Account, Call};
pub use booking::{Booking, CANCELLED, CallEnding, Reservation, is_free_status, is_rejection};
pub use finish::Shortfall;
pub use history::{BankState, History, Step};
pub use holds::SettledHolds;
