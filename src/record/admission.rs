//! Beginning a store, and admitting a segment to spend what is left of its allowance.

use crate::base::Time;
use crate::base::unable;
use crate::format::Raise;
use crate::format::RaiseVersion;
use crate::store::Durability;
use crate::store::Locks;
use anyhow::{Result, ensure};
use camino::Utf8Path;

use crate::audit::Audit;
use crate::base::{Digest, Money, json};
use crate::format::{Admission, Anchor, layout};
use crate::store::{Stored, Writer};

/// Begins a store. It is one from the moment that its plan is there.
pub fn create_store(writer: &Writer, plan: &[u8]) -> Result<()> {
    writer.folder(layout::EVENTS)?;
    writer.folder(layout::RESULTS)?;
    writer.publish(layout::PLAN, plan)
}

/// Takes the store's locks, having first made it if there is none.
pub fn lock_or_create(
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
pub fn raise_allowance(
    audit: &Audit,
    writer: &Writer,
    allowance: Money,
    words: String,
) -> Result<()> {
    let raises = &audit.evidence.raises;
    let raise = Raise {
        version: RaiseVersion::V1,
        previous_sha256: raises.last().map_or(audit.plan.sha256, Stored::sha256),
        allowance_usd: allowance,
        exact_owner_instruction: words,
        first_segment: audit.now().ledgers + 1,
        recorded_at: Time::now(),
    };
    writer.publish(&layout::raise(raises.len() as u32 + 1), &json::canonical(&raise))
}

pub struct AdmittedSegment {
    pub number: u32,
    pub maximum: Money,
    pub admission_sha256: Digest,
}

/// Writes the next segment's admission, and before the first one the anchor.
pub fn admit_segment(audit: &Audit, writer: &Writer) -> Result<AdmittedSegment> {
    let (evidence, plan, number) = (audit.evidence, audit.plan, audit.now().ledgers + 1);
    // The reference collector, which the demo imitates, knows nothing of settlements.
    let settlement = evidence.settlements.last().filter(|_| audit.is_native());
    let maximum =
        if settlement.is_some() { audit.remaining() } else { audit.remaining_by_ledgers() };
    ensure!(maximum.is_positive(), "nothing is left of the allowance");
    ensure!(
        audit.segments.iter().all(|segment| segment.seal_holds),
        "an earlier ledger is not sealed"
    );
    let anchor_sha256 = match &evidence.budget.anchor {
        Some(anchor) => anchor.sha256(),
        None => {
            let anchor = json::canonical(&Anchor {
                plan_sha256: plan.sha256,
                allocation_usd: plan.allowance.clone(),
                parents: Vec::new(),
                prior_exposure_usd: plan.prior_exposure.clone(),
            });
            writer.publish(layout::ANCHOR, &anchor)?;
            Digest::of(anchor)
        }
    };
    let previous =
        audit.segments.iter().map(|it| (layout::file_name(&it.path()).to_owned(), it.sha256()));
    let admission = json::canonical(&Admission {
        anchor_sha256,
        maximum_usd: maximum.clone(),
        previous: previous.collect(),
        raise_sha256: evidence.raises.last().map(Stored::sha256),
        settlement_sha256: settlement.map(Stored::sha256),
    });
    writer.publish(&layout::admission(number), &admission)?;
    Ok(AdmittedSegment { number, maximum, admission_sha256: Digest::of(admission) })
}
