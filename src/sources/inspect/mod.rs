//! Inspect AI runs: logs, sample buffers and trace logs, joined into one run.
//!
//! `read` turns the files into `evidence` and changes none of them. `judge` is pure: it counts each
//! call once, and decides what silence proves. `report` gives the result as a [`Dossier`].

pub mod codes;
mod evidence;
mod judge;
mod names;
mod read;
mod report;

use anyhow::Result;

pub use self::read::{WrittenLog, is_log, is_log_folder, logs_in_traces, logs_written_since};
use crate::base::{Digests, Money};
use crate::report::{Dossier, InspectFiles};

/// `call_usd_max` is the most that one call can cost.
pub fn examine<T>(
    named: &InspectFiles,
    call_usd_max: Option<Money>,
    digests: Digests,
    read: impl FnOnce(&Dossier) -> Result<T>,
) -> Result<T> {
    let list = named.prices.as_deref().map(crate::store::read_price_list).transpose()?;
    let prices = judge::GivenPrices::new(call_usd_max, list);
    let evidence = read::load(named, digests)?;
    let judged = judge::JudgedTasks::of(&evidence.tasks, &prices, evidence.findings);
    read(&report::of(&judged, &evidence.files.iter().collect::<Vec<_>>(), named))
}
