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
mod scheduler;
mod start;
mod summary;
mod worker;

use anyhow::Result;
use camino::Utf8PathBuf;

#[cfg(test)]
pub use self::attempt::RunningAttempt;
pub use self::calls::SlotCalls;
use self::scheduler::Scheduler;
use self::start::CollectSetup;
use crate::base::{Digests, unable};
use crate::live::desk::Desk;
use crate::live::fence::FenceOptions;
use crate::live::open::Opened;
use crate::live::{fence, open};
use crate::recovery::CheckedStore;
use crate::report::CollectOutcome::{Busy, Refused};
use crate::report::{Approvals, CollectReport, RecoverOptions, Stop, SuggestedCommand};
use crate::store::{self, StorePaths};

/// What the user asked `collect` to do.
pub struct CollectRequest {
    pub store: Utf8PathBuf,
    pub config: Utf8PathBuf,
    pub worker: Vec<String>,
    pub limit: Option<usize>,
    pub changed: Option<String>,
    pub raise: Option<String>,
    pub fence: FenceOptions,
}

impl CollectRequest {
    pub fn paths(&self) -> StorePaths {
        StorePaths::without_parents(&self.store)
    }

    /// The command that continues the run. The worker is spelled out only if all its arguments are
    /// files, because any other may be a credential.
    pub fn command(&self, approvals: Approvals) -> SuggestedCommand {
        let harmless = self.worker.iter().skip(1).all(|word| std::path::Path::new(word).is_file());
        let (store, config) = (self.store.clone(), self.config.clone());
        SuggestedCommand::Collect {
            store,
            config,
            approvals,
            worker: harmless.then(|| self.worker.clone()),
        }
    }
}

pub fn collect(request: &CollectRequest) -> Result<CollectReport> {
    let setup = CollectSetup::read(request)?;
    let decide = |checked: &CheckedStore| start::first_step(checked, &setup);
    let start = |checked: &CheckedStore, writer| setup.start(checked, writer);
    let mut scheduler =
        match open::open(&request.paths(), || Ok(setup.slots.bytes.clone()), decide, start)? {
            Opened::Started((session, calls, before)) => {
                Scheduler::new(session, calls, &setup, before)
            }
            Opened::Stopped(report) => return Ok(*report),
            Opened::RecoveryRefused(findings) => return Ok(summary::report(Refused, findings)),
            Opened::Busy => return Ok(summary::report(Busy, vec![open::busy()])),
        };
    scheduler.run();
    let Scheduler { calls, tally, mut warnings, .. } = scheduler;
    let SlotCalls { desk: Desk { failure, .. }, segment, stop, .. } = calls;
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
