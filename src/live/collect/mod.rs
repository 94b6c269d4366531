//! `attestor collect`: runs a worker once for each slot, behind the gateway.
//!
//! The `scheduler` knows processes and time. `calls` knows attempts and banks.

mod attempt;
mod calls;
pub mod codes;
mod identity;
mod output;
mod plan;
mod preparation;
mod request;
mod scheduler;
mod start;
mod summary;
mod worker;

use anyhow::Result;
pub use request::CollectRequest;

#[cfg(test)]
pub use self::attempt::RunningAttempt;
pub use self::calls::SlotCalls;
use self::scheduler::Scheduler;
use self::start::CollectJob;
use crate::base::{Digests, unable};
use crate::live::desk::Desk;
use crate::live::open::Opened;
use crate::live::{fence, open};
use crate::recovery::CheckedStore;
use crate::report::CollectOutcome::{Busy, Refused};
use crate::report::{CollectReport, RecoverOptions, Stop, SuggestedCommand};
use crate::store;

pub fn collect(request: &CollectRequest) -> Result<CollectReport> {
    let job = CollectJob::read(request)?;
    let decide = |checked: &CheckedStore| start::first_step(checked, &job);
    let start = |checked: &CheckedStore, writer| job.start(checked, writer);
    let mut scheduler =
        match open::open(&request.paths(), || Ok(job.slots.bytes.clone()), decide, start)? {
            Opened::Started((session, before)) => Scheduler::new(session, &job, before),
            Opened::Stopped(report) => return Ok(*report),
            Opened::RecoveryRefused(findings) => return Ok(summary::report(Refused, findings)),
            Opened::Busy => return Ok(summary::report(Busy, vec![open::busy()])),
        };
    scheduler.run();
    let Scheduler { session, tally, mut warnings, .. } = scheduler;
    let Desk { user: SlotCalls { segment, stop, .. }, failure, .. } = session.desk;
    if failure.is_none() && stop == Some(Stop::Aborted) {
        return Ok(summary::aborted(request, tally, warnings));
    }
    warnings.extend(fence::unseen(segment.ledger.reached()));
    let closed = segment.close(failure, stop >= Some(Stop::Interrupted));
    let writer = closed.map_err(|cause| {
        let recover =
            SuggestedCommand::Recover(request.paths(), RecoverOptions::with_placeholder());
        let hint = format!("once the store can be written again, run `{recover}`");
        unable(format!("the run stopped without sealing its ledger: {cause:#}"), hint)
    })?;
    // The summary comes from the store, so it is also a check of what was written.
    let evidence = store::load_open(writer.root(), &request.paths(), Digests::Sha256)?;
    if !writer.root().is_at(&request.store) {
        let message = format!(
            "{} was moved during the run, and all was written to its new place",
            request.store
        );
        warnings.push(codes::STORE_MOVED.says(message));
    }
    Ok(summary::of(request, &CheckedStore::of(&evidence), stop, tally, warnings))
}
