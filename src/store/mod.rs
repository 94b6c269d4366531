//! The only code that touches a store: a loader that reads each file once, locks, and a writer
//! that can only add.

mod budget_file;
mod evidence;
mod folder;
#[cfg(test)]
pub mod fuse;
mod glance;
mod ledger;
mod load;
mod loader;
mod lock;
mod parents;
mod read;
mod records;
mod replies;
mod write;

pub use budget_file::*;
pub use evidence::{Evidence, listed_from};
pub use folder::{Folder, file_digest, hash_file, read_price_list, read_supplied, too_large};
pub use glance::*;
pub use ledger::read_bare as read_bare_ledger;
pub use load::{StorePaths, load, load_locked, load_open, load_plan, read_again};
pub use lock::{Locks, is_held};
pub use records::*;
pub use replies::read_frame;
pub use write::{Durability, Log, Writer};
