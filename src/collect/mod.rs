//! Collects evidence: runs a worker once for each slot, behind a metering gateway.
//!
//! One synchronous thread, the keeper, owns the ledger and the events. The gateway's async tasks
//! and the workers' threads only send it messages.

mod admission;
mod attempt;
mod calls;
pub mod codes;
mod config;
mod gateway;
mod identity;
mod keeper;
mod message;
mod preparation;
mod price;
mod protocol;
mod refusal;
mod relay;
mod route;
mod summary;
mod worker;

use anyhow::Result;
use camino::Utf8PathBuf;

use self::admission::Decision;
use self::config::Config;
use self::gateway::Gateway;
use self::keeper::Keeper;
use self::worker::Launcher;
use crate::audit::Audit;
use crate::audit::views::StoreViews;
use crate::base::{Digests, Time, json, quoted, unable};
use crate::format::layout;
use crate::record::{self, LiveSegment};
use crate::report::{CollectReport, Stop};
use crate::store::{self, Durability, Locks, StorePaths, Writer};

pub struct CollectRequest {
    pub store: Utf8PathBuf,
    pub config: Utf8PathBuf,
    pub worker: Vec<String>,
    pub limit: Option<usize>,
    pub changed: Option<String>,
    pub raise: Option<String>,
}

impl CollectRequest {
    fn source(&self) -> StorePaths {
        StorePaths { store: self.store.clone(), parents: Vec::new() }
    }

    fn views<'a>(&self, audit: &'a Audit) -> StoreViews<'a> {
        StoreViews { audit, arguments: quoted(self.store.as_str()) }
    }

    /// The command that continues the run. Only the worker's program and files are spelled out,
    /// because any other argument may be a credential.
    fn command(&self, options: &str) -> String {
        let harmless = self.worker.iter().skip(1).all(|word| std::path::Path::new(word).is_file());
        let words: Vec<_> = self.worker.iter().map(|word| quoted(word)).collect();
        let worker = if harmless { words.join(" ") } else { "WORKER...".into() };
        format!(
            "attestor collect {} --config {}{options} -- {worker}",
            quoted(self.store.as_str()),
            quoted(self.config.as_str())
        )
    }
}

pub fn collect(request: &CollectRequest) -> Result<CollectReport> {
    let config = Config::read(&request.config)?;
    let (protocol, watched) = identity::pin(&config, &request.worker)?;
    let mut locks = create_if_new(request, &config)?;
    loop {
        let Some(held) = locks else { return Ok(summary::busy()) };
        let evidence = store::load_locked(&request.source(), Digests::Sha256)?;
        let audit = Audit::of(&evidence);
        locks = match admission::decide(&audit, &config, &protocol.worker, request, Time::now()) {
            Decision::Refuse(findings, next) => {
                return Ok(summary::refused(&audit, findings, next));
            }
            Decision::Idle(stop) => {
                return Ok(summary::of(request, &audit, stop, Default::default(), Vec::new()));
            }
            // A copy had lost its lock files, so someone else may have written since the audit.
            _ if !held.are_all_held() => held.all()?,
            Decision::Raise(raise) => {
                let writer = Writer::new(held, Durability::Synced);
                writer.publish(
                    &layout::raise(evidence.raises.len() as u32 + 1),
                    &json::canonical(&raise),
                )?;
                Some(writer.into_locks())
            }
            Decision::Run(changed) => {
                let (messages, inbox) = std::sync::mpsc::channel();
                let gateway = Gateway::start(&config, &messages)?;
                let writer = Writer::new(held, Durability::Synced);
                let segment =
                    LiveSegment::open(&audit, writer, |opening| opening.native(protocol, changed))?;
                let launcher = Launcher {
                    command: &request.worker,
                    watched,
                    gateway: gateway.address,
                    keeper: messages,
                };
                let keeper =
                    Keeper::new(segment, &config, launcher, request.limit, summary::totals(&audit));
                // A long run has no use for all that was read.
                drop(audit);
                drop(evidence);
                return run(request, keeper, &inbox);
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
    if store.exists() && !walkdir::WalkDir::new(store).into_iter().all(unused) && !has_plan() {
        return Err(unable(
            format!("{store} is neither a store nor an empty folder"),
            "name a new folder for the store",
        ));
    }
    let Some(writer) = Writer::open(store, Durability::Synced)? else { return Ok(None) };
    if !has_plan() {
        record::create(&writer, &config.plan_bytes)?;
    }
    Ok(Some(writer.into_locks()))
}

fn run(
    request: &CollectRequest,
    mut keeper: Keeper,
    inbox: &std::sync::mpsc::Receiver<message::Message>,
) -> Result<CollectReport> {
    keeper.run(inbox);
    let Keeper { segment, stop, storage_failure, tally, warnings, .. } = keeper;
    let interrupted = stop >= Some(Stop::Interrupted);
    let closed = match storage_failure {
        Some(cause) => Err(segment.abandon(cause, interrupted)),
        None if stop == Some(Stop::Aborted) => {
            return Ok(summary::aborted(request, tally, warnings));
        }
        None => segment.close(interrupted),
    };
    let _writer = closed.map_err(|cause| {
        let hint = format!(
            "once the store can be written again, run `attestor recover {} --instruction TEXT`",
            quoted(request.store.as_str())
        );
        unable(format!("the run stopped without closing its books: {cause:#}"), hint)
    })?;
    // The summary comes from the store, so it is also a check of what was written.
    let evidence = store::load_locked(&request.source(), Digests::Sha256)?;
    Ok(summary::of(request, &Audit::of(&evidence), stop, tally, warnings))
}
