//! `attestor run`: runs one command, unchanged, behind the gateway, and keeps its replies.
//!
//! The store has the ledgers, seals and recoveries of `collect`, and no slots. Each run of a command
//! is one segment.

mod batches;
mod budget;
mod calls;
pub mod codes;
mod command;
mod drift;
mod files;
mod free_replies;
mod harness;
mod inspect_logs;
mod notes;
mod offline;
mod pilot;
mod progress;
mod questions;
mod rebuying;
mod request;
mod signals;
mod start;
mod summary;
mod verdict;
mod waiting;

use anyhow::Result;
pub use offline::offline;
pub use request::RunRequest;

#[cfg(test)]
pub use self::batches::BatchBooks;
#[cfg(test)]
pub use self::calls::CommandCalls;
#[cfg(test)]
pub use self::rebuying::Rebuying;
use self::start::RunSetup;
use crate::live::open::{self, Opened};
use crate::recovery::CheckedStore;
use crate::report::RunSummary;

const ONE_RUN_AT_A_TIME: &str = "wait until it has ended; to run both at once under one cap, give each its own store and the same --budget";

pub fn online(request: &RunRequest) -> Result<RunSummary> {
    let setup = RunSetup::read(request)?;
    request.find_program()?;
    // No store is made for a run that cannot start.
    let budget_amount = match request.budget.as_deref().map(budget::amount_of).transpose() {
        Ok(amount) => amount,
        Err(finding) => return Ok(summary::refused(vec![finding])),
    };
    let decide = |checked: &CheckedStore| start::first_step(checked, &setup);
    let start = |checked: &CheckedStore, writer| setup.start(checked, writer);
    Ok(match open::open(&request.paths(), || setup.plan(budget_amount), decide, start)? {
        Opened::Started((session, opening)) => {
            summary::run_and_close(request, &setup.settings, session, Some(opening))
        }
        Opened::Stopped(summary) => *summary,
        Opened::RecoveryRefused(findings) => summary::refused(findings),
        Opened::Busy => summary::refused(vec![open::busy().hint(ONE_RUN_AT_A_TIME)]),
    })
}
