//! Views of report values. Nothing here judges; it only shows.

mod closing;
mod collection;
mod commands;
pub mod html;
pub mod junit;
mod matrix;
mod money;
mod notices;
mod page;
mod parts;
mod print;
pub mod schema;
mod slots;
pub mod sqlite;
mod verification;
pub mod wrapping;

pub use page::{Page, Table, Tone, stdout};
pub use parts::text_or;
pub use print::{View, failure, print};
