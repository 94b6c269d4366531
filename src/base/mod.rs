//! What every part shares: money, time, digests, JSON, findings and exit codes.

pub mod codes;
mod digest;
mod dollars;
mod exit;
mod finding;
pub mod json;
mod money;
mod names;
pub mod outfile;
mod scan;
mod time;
mod words;

pub use digest::{Digest, Digests, Hasher};
pub use dollars::{DollarColumns, Dollars, Meant};
pub use exit::{Exit, Unable, unable};
pub(crate) use finding::catalogue;
pub use finding::{Code, Finding, Severity, place};
pub use json::Malformed;
pub use money::Money;
pub use names::{Label, label, text_of};
pub(crate) use names::{json_text, named, version};
pub use outfile::OutFile;
pub use time::Time;
pub use words::{count, expected_value, number_ranges, progress_bar, quoted};
