//! Inspect AI runs: the `.eval` log, the sample buffer and the trace log, joined into the same
//! reports as a store's.
//!
//! `read` turns the files into `evidence` and changes none of them. `judge` is pure: it counts each
//! call once, and decides what silence proves. `views` implements `report::Examined`.

pub mod codes;
mod evidence;
mod judge;
mod names;
mod read;
mod views;

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use crate::base::{Digests, Money};
use crate::report::Examined;

/// What the user named. Where no buffer or no trace is named, Inspect's own folders are searched.
pub struct InspectFiles<'a> {
    pub logs: &'a [Utf8PathBuf],
    pub buffers: &'a [Utf8PathBuf],
    pub traces: &'a [Utf8PathBuf],
    /// The most that one call can cost.
    pub call_usd_max: Option<&'a Money>,
}

pub fn is_log(path: &Utf8Path) -> bool {
    path.extension() == Some("eval") && !path.is_dir()
}

pub fn examine<T>(
    request: &InspectFiles,
    digests: Digests,
    read: impl FnOnce(&dyn Examined) -> Result<T>,
) -> Result<T> {
    let evidence = read::load(request, digests)?;
    read(&judge::Task::of(&evidence, request.call_usd_max))
}
