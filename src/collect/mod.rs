//! Collects evidence: runs a worker once for each slot, behind the gateway.
//!
//! One synchronous thread writes the store. It runs the `scheduler`, which knows processes and time.
//! Under that is the `dispatcher`, which knows calls and banks, and under that the meter, which knows
//! only money. The gateway's tasks and the workers' threads do nothing but send it messages.

mod admission;
mod attempt;
pub mod codes;
mod config;
mod dispatcher;
mod identity;
mod output;
mod preparation;
mod request;
mod scheduler;
mod summary;
mod worker;

use crate::format::ReplayChoice;
use crate::gateway::Shelf;
use crate::gateway::ShelfRule;
use crate::record::{lock_or_create, raise_allowance};
use crate::store::Folder;
pub use request::CollectRequest;

use anyhow::Result;

use self::admission::NextMove;
use self::config::Config;
use self::dispatcher::Dispatcher;
use self::scheduler::Scheduler;
use self::worker::{Launcher, Notice};
use crate::base::{Digests, Time, unable};
use crate::gateway::{Gateway, Mailbox, descriptor_limit};
use crate::record::LiveSegment;
use crate::recovery::CheckedStore;
use crate::report::{CollectReport, Stop};
use crate::run::{RecoverOptions, SuggestedCommand};
use crate::store::{self, Durability, Writer};

pub fn collect(request: &CollectRequest) -> Result<CollectReport> {
    let mut config = Config::read(&request.config)?;
    let (protocol, watched) = identity::pin(&config, &request.worker)?;
    let descriptors = worker::make_room(&mut config.workers, descriptor_limit());
    let mut locks = lock_or_create(&request.store, || Ok(config.plan_bytes.clone()))?;
    loop {
        let Some(held) = locks else { return Ok(summary::busy()) };
        let evidence = store::load_locked(&request.paths(), Digests::Sha256)?;
        let checked = CheckedStore::of(&evidence);
        locks = match admission::decide(&checked, &config, &protocol.worker, request, Time::now()) {
            NextMove::Refuse(findings, next) => {
                return Ok(summary::refused(&checked, findings, next));
            }
            NextMove::Idle(stop) => {
                return Ok(summary::of(request, &checked, stop, Default::default(), Vec::new()));
            }
            // A copy had lost its lock files, so someone else may have written since the audit.
            _ if !held.are_all_held() => held.all()?,
            NextMove::Raise(words) => {
                let writer = Writer::new(held, Durability::Synced)?;
                raise_allowance(&checked, &writer, config.allowance().clone(), words)?;
                Some(writer.into_locks())
            }
            NextMove::Run(changed) => {
                let (sender, inbox) = std::sync::mpsc::channel();
                let scheduler = sender.clone();
                let mailbox: Mailbox = std::sync::Arc::new(move |message| {
                    sender.send(Notice::Gateway(message)).is_ok()
                });
                let gateway = Gateway::start(&config.gateway, &checked, descriptors, &mailbox)?;
                let root = Folder::root(&request.store)?;
                let shelf = config.gateway.replay.as_ref().map(|terms| {
                    Shelf::stock(
                        &checked,
                        root,
                        &ShelfRule { command: None, choice: ReplayChoice::All, retraced: None },
                        terms,
                    )
                });
                let writer = Writer::new(held, Durability::Synced)?;
                let dispatcher = Dispatcher::new(
                    LiveSegment::open(&checked, writer, protocol, changed)?,
                    shelf,
                    mailbox,
                    gateway.calls_at_once,
                );
                let launcher = Launcher {
                    command: &request.worker,
                    watched,
                    gateway: gateway.address,
                    upstreams: &config.gateway.upstreams,
                    scheduler,
                };
                let scheduler = Scheduler::new(
                    dispatcher,
                    &config,
                    launcher,
                    request.limit,
                    summary::totals(&checked),
                );
                // A long run has no use for all that was read.
                drop(checked);
                drop(evidence);
                return run(request, scheduler, &inbox);
            }
        };
    }
}

fn run(
    request: &CollectRequest,
    mut scheduler: Scheduler,
    inbox: &std::sync::mpsc::Receiver<Notice>,
) -> Result<CollectReport> {
    scheduler.run(inbox);
    let Scheduler { dispatcher, tally, mut warnings, .. } = scheduler;
    let Dispatcher { segment, stop, storage_failure, .. } = dispatcher;
    let interrupted = stop >= Some(Stop::Interrupted);
    let closed = match storage_failure {
        Some(cause) => Err(segment.abandon(cause, interrupted)),
        None if stop == Some(Stop::Aborted) => {
            return Ok(summary::aborted(request, tally, warnings));
        }
        None => segment.close(interrupted),
    };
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
