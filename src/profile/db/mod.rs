//! The SQLite file. Each command works in one transaction: a `Reader` sees one state and cannot
//! change it, and an `Editor` that is dropped without `commit` leaves the file as it was.

mod connection;
mod ingest;
mod read;
mod write;

pub use connection::*;
