//! Views of report values. Nothing here judges; it only shows.

pub mod bill;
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
mod provenance;
mod recovery;
mod screen;
mod slots;
pub mod sqlite;
mod status;
mod table;
mod text;
mod verification;
pub mod wrapping;

pub use page::{Page, Tone, stdout};
pub use parts::text_or;
pub use print::{View, failure, print_json, say};
pub use table::Table;
