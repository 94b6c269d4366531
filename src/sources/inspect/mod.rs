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

pub use self::read::{
    TaskPart, WrittenLog, is_log, is_log_folder, logs_in_traces, logs_written_since,
};
use crate::base::{Digests, Money, count};
use crate::report::{Dossier, InspectFiles};

/// `call_usd_max` is the most that one call can cost. `may_use_cache` lets the price list that `run` fetched stand in
/// for a named one. Nothing that another machine must repeat, such as a gate, may rest on that.
pub fn examine<T>(
    named: &InspectFiles,
    call_usd_max: Option<Money>,
    may_use_cache: bool,
    digests: Digests,
    read: impl FnOnce(&Dossier) -> Result<T>,
) -> Result<T> {
    let list = named.prices.as_deref().map(crate::store::read_price_list).transpose()?;
    let cached = (may_use_cache && list.is_none()).then(crate::pricing::cached_prices).flatten();
    let note = cached.as_ref().map(|it| {
        let age = count((it.age.as_secs() / 86_400) as usize, "day");
        codes::PRICES_CACHED.says(format!(
            "where Inspect recorded no cost, the prices are from {}, which is {age} old",
            it.path.display()
        ))
    });
    let prices = judge::GivenPrices::new(call_usd_max, list.or(cached.map(|it| it.list)));
    let evidence = read::load(named, digests)?;
    let mut judged = judge::JudgedTasks::of(&evidence.tasks, &prices, evidence.findings);
    judged.findings.extend(note.filter(|_| prices.has_found_a_price()));
    read(&report::of(&judged, &evidence.files.iter().collect::<Vec<_>>(), named))
}
