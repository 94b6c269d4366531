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

pub use request::CollectRequest;

use anyhow::Result;

use self::admission::NextMove;
use self::config::Config;
use self::dispatcher::Dispatcher;
use self::scheduler::Scheduler;
use self::worker::{Launcher, Notice};
use crate::base::{Digests, Time, json, unable};
use crate::format::layout;
use crate::gateway::{Gateway, Mailbox, descriptor_limit};
use crate::record::{LiveSegment, create_store};
use crate::recovery::CheckedStore;
use crate::report::{CollectReport, Stop};
use crate::run::{RecoverOptions, SuggestedCommand};
use crate::store::{self, Durability, Locks, Writer};

pub fn collect(request: &CollectRequest) -> Result<CollectReport> {
    let mut config = Config::read(&request.config)?;
    let (protocol, watched) = identity::pin(&config, &request.worker)?;
    let descriptors = worker::make_room(&mut config.workers, descriptor_limit());
    let mut locks = create_if_new(request, &config)?;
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
            NextMove::Raise(raise) => {
                let writer = Writer::new(held, Durability::Synced)?;
                writer.publish(
                    &layout::raise(evidence.raises.len() as u32 + 1),
                    &json::canonical(&raise),
                )?;
                Some(writer.into_locks())
            }
            NextMove::Run(changed) => {
                let (sender, inbox) = std::sync::mpsc::channel();
                let scheduler = sender.clone();
                let mailbox: Mailbox = std::sync::Arc::new(move |message| {
                    sender.send(Notice::Gateway(message)).is_ok()
                });
                let gateway = Gateway::start(
                    &config.upstreams,
                    config.prices.clone(),
                    descriptors,
                    &mailbox,
                )?;
                let writer = Writer::new(held, Durability::Synced)?;
                let dispatcher = Dispatcher::new(
                    LiveSegment::open(&checked, writer, protocol, changed)?,
                    mailbox,
                    gateway.calls_at_once,
                );
                let launcher = Launcher {
                    command: &request.worker,
                    watched,
                    gateway: gateway.address,
                    upstreams: &config.upstreams,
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

/// Takes the store's locks, having first made it if there is none.
fn create_if_new(request: &CollectRequest, config: &Config) -> Result<Option<Locks>> {
    let store = &request.store;
    let has_plan = || store.join(layout::PLAN).symlink_metadata().is_ok();
    if has_plan() {
        return Locks::existing(store);
    }
    // A creation that was cut short has left only empty folders and dot files.
    let unused = |entry: Result<walkdir::DirEntry, walkdir::Error>| {
        entry.is_ok_and(|entry| {
            entry.file_type().is_dir() || entry.file_name().as_encoded_bytes().starts_with(b".")
        })
    };
    let is_unused =
        store.is_dir() && walkdir::WalkDir::new(store).min_depth(1).into_iter().all(unused);
    if store.exists() && !is_unused && !has_plan() {
        return Err(unable(
            format!("{store} is neither a store nor an empty folder"),
            "name a new folder for the store",
        ));
    }
    let Some(writer) = Writer::open(store, Durability::Synced)? else { return Ok(None) };
    if !has_plan() {
        create_store(&writer, &config.plan_bytes)?;
    }
    Ok(Some(writer.into_locks()))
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
        unable(format!("the run stopped without closing its books: {cause:#}"), hint)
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
