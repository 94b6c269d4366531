//! Inspect AI runs: the `.eval` log, the sample buffer and the trace log, joined into one run.
//!
//! `read` turns the files into `evidence` and changes none of them. `judge` is pure: it counts each
//! call once, and decides what silence proves. `run` gives the result as a [`Run`].

pub mod codes;
mod evidence;
mod judge;
mod names;
mod read;
mod run;

use anyhow::Result;
use camino::Utf8Path;

use crate::base::{Digests, Money};
use crate::run::{InspectFiles, Run};

pub fn is_log(path: &Utf8Path) -> bool {
    path.extension() == Some("eval") && !path.is_dir()
}

/// `call_usd_max` is the most that one call can cost.
pub fn examine<T>(
    files: &InspectFiles,
    call_usd_max: Option<&Money>,
    digests: Digests,
    read: impl FnOnce(&Run) -> Result<T>,
) -> Result<T> {
    let evidence = read::load(files, digests)?;
    read(&run::of(&judge::Task::of(&evidence, call_usd_max), &evidence.files()))
}
