//! What a call can cost at most, and what it did cost. It is pure.
//!
//! A [`Price`] is one model's rates and limits. The [`PriceBook`] finds it, in the config's own
//! tables and in a price list, where the host picks the entry (`sellers`).
//! Wherever a rate is not known, the dearer of its neighbours stands
//! in: too much may be booked, and never too little.

mod book;
mod copies;
mod list;
mod openrouter;
mod price;
mod rate;
mod sellers;
mod table;

pub use book::{ListSource, PriceBook, table_heading};
pub use copies::*;
pub use list::PriceList;
pub use price::{CHEAP_TIER, CallBound, Price};
pub use rate::RateKind;
pub use sellers::{Market, Quirk, SELLERS, Seller};
pub use table::{ConfigAmount, PriceTable};
