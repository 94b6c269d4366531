//! The two recoveries that the reference collector made before the incident.

use anyhow::{Context, Result};

use super::collector::protocol;
use super::parent_run::{INHERITED, TROUBLED};
use crate::base::{Digest, json};
use crate::demo::incident::OWNER_WORDS;
use crate::format::reference::{
    BoundedManifest, BoundedVersion, Claim, RepairManifest, RepairVersion,
};
use crate::format::{Action, Change, Manifest, RecoveryId, SlotId, Stage};
use crate::record::Journal;
use crate::recovery::reference::earlier;
use crate::recovery::reference::transition::opening_files;
use crate::recovery::{Addition, CheckedStore, artifacts_now, write_additions};
use crate::store::Writer;

const NO_FAILURE: &str = "the slot has no reported failure";
const SOURCES: [&str; 2] = ["FORMATION_SECONDS = 20\n", "FORMATION_SECONDS = 600\n"];

/// The claim for the slot's last attempt, if its failure was reported.
fn claim(audit: &CheckedStore, slot: SlotId, stage: Stage) -> Option<Claim> {
    let attempt = audit.timeline().attempts.of(slot).last()?;
    let segment = audit.timeline().segment(attempt.segment?)?;
    let failed = audit.evidence.event(attempt.end?.event)?;
    Some(Claim {
        key: audit.plan.slots[slot],
        stage,
        failed_event: failed.record.index,
        failed_event_sha256: failed.sha256(),
        ledger_file: segment.path(),
        report_file: segment.report?.path().into(),
        bank_file: (stage == Stage::Formation).then(|| attempt.bank(audit.plan).pending_path()),
    })
}

pub fn bounded_recovery(audit: &CheckedStore, writer: Writer) -> Result<()> {
    let events = audit.timeline().now().events;
    let mut manifest = BoundedManifest {
        version: BoundedVersion::V1,
        plan_sha256: audit.plan.sha256,
        history_events: events,
        history_sha256: audit.evidence.history_head(events).unwrap_or_default(),
        assessment_sha256: Digest::default(),
        artifacts: artifacts_now(&audit.audit, &audit.recoveries, RecoveryId::Bounded),
        predecessor_protocol_sha256: protocol(1),
        parent_archive_sha256: audit.plan.parent_archive.unwrap_or_default(),
        owner_authorization_sha256: Digest::default(),
        claims: [
            claim(audit, TROUBLED, Stage::Formation).context(NO_FAILURE)?,
            claim(audit, INHERITED[1], Stage::Answer).context(NO_FAILURE)?,
        ],
    };
    // The owner's file names the assessment's digest.
    let [_, assessment] = earlier::bounded_statements(&manifest, audit.plan.slots.len());
    let assessment = json::pretty(&assessment);
    manifest.assessment_sha256 = Digest::of(&assessment);
    let [mut owner, _] = earlier::bounded_statements(&manifest, audit.plan.slots.len());
    owner["answer"] = "Try both slots one more time.".into();
    let owner = json::pretty(&owner);
    manifest.owner_authorization_sha256 = Digest::of(&owner);
    let files = [json::canonical(&manifest), owner, assessment];
    let permits = [TROUBLED, INHERITED[1]]
        .map(|slot| Change::new(audit.plan.slots[slot], Action::BoundedReplacement));
    record(audit, writer, RecoveryId::Bounded, &Manifest::Bounded(manifest), &files, &permits)
}

pub fn formation_repair(audit: &CheckedStore, writer: Writer) -> Result<()> {
    let (events, rows) = (audit.timeline().now().events, audit.timeline().history.done());
    let claim = claim(audit, TROUBLED, Stage::Formation).context(NO_FAILURE)?;
    let [mut owner, assessment] = earlier::repair_statements(rows);
    owner["exact_owner_instruction"] = OWNER_WORDS.into();
    let (owner, assessment) = (json::pretty(&owner), json::pretty(&assessment));
    let manifest = RepairManifest {
        version: RepairVersion::V1,
        plan_sha256: audit.plan.sha256,
        history_events: events,
        history_sha256: audit.evidence.history_head(events).unwrap_or_default(),
        assessment_sha256: Digest::of(&assessment),
        artifacts: artifacts_now(&audit.audit, &audit.recoveries, RecoveryId::Repair),
        predecessor_protocol_sha256: protocol(2),
        owner_sha256: Digest::of(&owner),
        completed_rows: rows,
        key: claim.key,
        failed_event: claim.failed_event,
        ledger_file: claim.ledger_file,
        report_file: claim.report_file,
        bank_file: claim.bank_file.unwrap_or_default(),
        original_source_sha256: Digest::of(SOURCES[0]),
        repaired_source_sha256: Digest::of(SOURCES[1]),
    };
    let files =
        [json::canonical(&manifest), owner, assessment, SOURCES[0].into(), SOURCES[1].into()];
    let permits = [Change::new(claim.key, Action::FormationRepair)];
    record(audit, writer, RecoveryId::Repair, &Manifest::Repair(manifest), &files, &permits)
}

/// `files` starts with the manifest's bytes.
fn record(
    audit: &CheckedStore,
    writer: Writer,
    id: RecoveryId,
    manifest: &Manifest,
    files: &[Vec<u8>],
    permits: &[Change],
) -> Result<()> {
    let sha256 = Digest::of(&files[0]);
    let mut additions = opening_files(audit.evidence, id, manifest, sha256);
    let permits = permits.iter().map(|permit| permit.clone().source(sha256));
    additions.extend(Addition::events(audit.timeline().now(), permits));
    let successor = Some(protocol(audit.timeline().now().ledgers + 1));
    let files: Vec<_> = files.iter().collect();
    let additions = Addition::fill(additions, &files, successor).map_err(anyhow::Error::msg)?;
    write_additions(&mut Journal::resume(&audit.audit, writer), &additions)
}
