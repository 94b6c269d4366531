//! Takes a store from its folder to where a segment can start.
//!
//! A run may first have to record a recovery, or a raise of the allowance. Each step that adds to the
//! store is followed by a fresh look at it, so no decision rests on what attestor only meant to write.

use anyhow::Result;
use camino::Utf8Path;

use crate::audit::Audit;
use crate::base::{Digests, Exit, Finding, Money, Time, codes, json, unable};
use crate::format::{Raise, RaiseVersion, layout};
use crate::record::create_store;
use crate::recovery::{self, CheckedStore, RecoveryRequest};
use crate::render::{Tone, say};
use crate::report::RecoverOptions;
use crate::store::{self, Durability, Locks, StorePaths, Stored, Writer};

pub enum FirstStep {
    /// With the owner's words for it.
    Recover(String),
    Raise(Money, String),
    Start,
}

pub enum Opened<T, R> {
    Started(T),
    /// `decide` gave this report.
    Stopped(R),
    Busy,
    RecoveryRefused(Vec<Finding>),
}

/// `plan` is asked only for a new store.
pub fn open<T, R>(
    paths: &StorePaths,
    plan: impl FnOnce() -> Result<Vec<u8>>,
    decide: impl Fn(&CheckedStore) -> Result<FirstStep, R>,
    start: impl FnOnce(&CheckedStore, Writer) -> Result<T>,
) -> Result<Opened<T, R>> {
    let mut locks = lock_or_create(&paths.store, plan)?;
    while let Some(held) = locks {
        let evidence = store::load_locked(paths, Digests::Sha256)?;
        let checked = CheckedStore::of(&evidence);
        locks = match decide(&checked) {
            Err(report) => return Ok(Opened::Stopped(report)),
            // A copy had lost its lock files, so someone else may have written since the audit.
            _ if !held.are_all_held() => held.all()?,
            Ok(FirstStep::Recover(words)) => {
                // A recovery that was interrupted has its own words already.
                let instruction = checked.recoveries.interrupted().is_none().then_some(words);
                let options = RecoverOptions { instruction, ..RecoverOptions::default() };
                let decision = RecoveryRequest::read(paths.clone(), options)?;
                drop((checked, held));
                drop(evidence);
                let (report, exit) = recovery::recover(&decision)?;
                if exit != Exit::Done || report.added.is_empty() {
                    return Ok(Opened::RecoveryRefused(report.findings));
                }
                let folder = paths.store.join(report.recovery.unwrap_or_default());
                say(Tone::Plain, &format!("recorded a recovery in {folder}"));
                Locks::existing(&paths.store)?
            }
            Ok(FirstStep::Raise(allowance, words)) => {
                let before = evidence.allowance();
                say(Tone::Plain, &format!("raising the allowance from ${before} to ${allowance}"));
                let writer = Writer::new(held, Durability::Synced)?;
                raise_allowance(&checked.audit, &writer, allowance, words)?;
                Some(writer.into_locks())
            }
            Ok(FirstStep::Start) => {
                return start(&checked, Writer::new(held, Durability::Synced)?)
                    .map(Opened::Started);
            }
        };
    }
    Ok(Opened::Busy)
}

pub fn busy() -> Finding {
    codes::STORE_BUSY.says("another process is writing to the store")
}

/// Whether the last run, or the last recovery, did not end cleanly.
pub fn needs_recovery(checked: &CheckedStore) -> bool {
    checked.needs_recovery() || checked.recoveries.interrupted().is_some()
}

/// Takes the store's locks, having first made it if there is none.
fn lock_or_create(
    store: &Utf8Path,
    plan: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Option<Locks>> {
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
    let plan = plan()?;
    let Some(writer) = Writer::open(store, Durability::Synced)? else { return Ok(None) };
    if !has_plan() {
        create_store(&writer, &plan)?;
    }
    Ok(Some(writer.into_locks()))
}

/// Puts the owner's higher allowance on record, for the next segment.
fn raise_allowance(audit: &Audit, writer: &Writer, allowance: Money, words: String) -> Result<()> {
    let raises = &audit.evidence.raises;
    let raise = Raise {
        version: RaiseVersion::V1,
        previous_sha256: raises.last().map_or(audit.plan.sha256, Stored::sha256),
        allowance_usd: allowance,
        exact_owner_instruction: words,
        first_segment: audit.timeline.now().ledgers + 1,
        recorded_at: Time::now(),
    };
    writer.publish(&layout::raise(raises.len() as u32 + 1), &json::canonical(&raise))
}
