//! The incident in the reference collector's format. One scenario's preparation is cancelled in
//! the parent run and in two segments, each time with its own recovery, and then kills the third.

use anyhow::{Context, Result};

use super::{Demo, parent_run};
use crate::audit::Audit;
use crate::audit::recoveries::{self, Addition, earlier};
use crate::base::{Digest, Time, json, label};
use crate::format::reference::{
    BoundedManifest, BoundedVersion, Claim, Deadline, DeadlineVersion, ExecutionRepair,
    ReferenceOperator, ReferenceOperatorVersion, RepairManifest, RepairVersion,
};
use crate::format::{
    Action, Change, ErrorClass, Failure, Manifest, Operator, RecoveryId, SlotId, Stage,
    TerminalFacts, layout,
};
use crate::record::{AttemptEnding, CallFailure, Journal, LiveSegment, Settlement};
use crate::recover::{self, RecoveryRequest};
use crate::store::Writer;

pub const ARMS: usize = 4;
/// The first slot of the scenario whose preparation keeps failing. All before it are imported.
pub const TROUBLED: SlotId = 102 * ARMS;
/// The two slots that the parent did not reach in the next scenario.
const INHERITED: [SlotId; 2] = [TROUBLED + ARMS + 2, TROUBLED + ARMS + 3];
const FRESH: SlotId = TROUBLED + 2 * ARMS;
const SOURCES: [&str; 2] = ["FORMATION_SECONDS = 20\n", "FORMATION_SECONDS = 600\n"];

pub fn protocol(segment: u32) -> Digest {
    Digest::of(format!("demo protocol {segment}"))
}

pub fn run_until_it_dies(demo: &mut Demo) -> Result<()> {
    let inherited = parent_run::inherit(demo)?;

    let (mut segment, _) = open(demo)?;
    cancel_preparation(demo, &mut segment)?;
    demo.invented.run(&mut segment, INHERITED[0], Some(&inherited), None)?;
    segment.start(INHERITED[1], 2, Time::now())?;
    demo.invented.call(&mut segment, INHERITED[1], Stage::Answer, false)?;
    segment.end(
        INHERITED[1],
        AttemptEnding::Failed(Failure { stage: Stage::Answer, class: ErrorClass::Value }, None),
    )?;
    segment.close(false)?;
    demo.with_store(|_, audit, writer| bounded_recovery(audit, writer))?;

    let (mut segment, _) = open(demo)?;
    cancel_preparation(demo, &mut segment)?;
    demo.invented.run(&mut segment, INHERITED[1], Some(&inherited), None)?;
    demo.invented.run(&mut segment, FRESH, None, None)?;
    segment.close(false)?;
    demo.with_store(|_, audit, writer| formation_repair(audit, writer))?;

    let (mut segment, mark) = open(demo)?;
    demo.invented.die_preparing(&mut segment, TROUBLED)?;
    demo.invented.run_all(&mut segment, FRESH + 1..FRESH + 6, mark.as_ref())?;
    segment.start(FRESH + 6, 2, Time::now())
}

pub fn run_the_rest(demo: &mut Demo) -> Result<()> {
    let (mut segment, mark) = open(demo)?;
    let slots = segment.journal.plan.slots.len();
    demo.invented.run_all(&mut segment, 0..slots, mark.as_ref())?;
    segment.close(false).map(drop)
}

/// Also returns the mark that this segment's rows must carry.
fn open(demo: &mut Demo) -> Result<(LiveSegment, Option<ExecutionRepair>)> {
    demo.with_store(|_, audit, writer| {
        let number = audit.now().ledgers + 1;
        if number == 1 {
            let (started_at, duration_seconds) = (Time::now(), Deadline::SECONDS_MAX);
            let deadline = Deadline {
                version: DeadlineVersion::V1,
                plan_sha256: audit.plan.sha256,
                protocol_sha256: protocol(1),
                started_at,
                expires_at: started_at.plus_seconds(duration_seconds),
                duration_seconds,
            };
            writer.publish(layout::DEADLINE, &json::ordered(&deadline))?;
        }
        let databases =
            |segment: u32| ["a", "b"].map(|worker| format!("scratch_{segment}{worker}"));
        let segment = LiveSegment::open(audit, writer, |opening| {
            Operator::Reference(ReferenceOperator {
                version: ReferenceOperatorVersion::V1,
                plan_sha256: opening.plan,
                protocol_sha256: protocol(number),
                budget_admission_sha256: opening.admission,
                databases: databases(number),
                forbidden_databases: (0..number).flat_map(databases).collect(),
                options_sha256: Digest::of("demo options"),
                effective_inputs_sha256: audit.plan.inputs_sha256,
            })
        })?;
        Ok((segment, audit.execution_repair().map(|(_, mark)| mark)))
    })
}

fn cancel_preparation(demo: &mut Demo, segment: &mut LiveSegment) -> Result<()> {
    demo.invented.begin_preparing(segment, TROUBLED)?;
    let index = segment.reserve(TROUBLED, demo.invented.reservation(Stage::Formation))?;
    let facts =
        TerminalFacts { error_class: Some(label("CancelledError")), ..TerminalFacts::default() };
    segment.settle(
        TROUBLED,
        index,
        Settlement::Uncertain(CallFailure { facts, ..CallFailure::default() }),
    )?;
    segment.end(
        TROUBLED,
        AttemptEnding::Failed(
            Failure { stage: Stage::Formation, class: ErrorClass::Cancelled },
            None,
        ),
    )
}

fn claim(audit: &Audit, slot: SlotId, stage: Stage) -> Result<Claim> {
    let claim = || {
        let attempt = audit.attempts.of(slot).last()?;
        let (segment, failed) =
            (audit.segment(attempt.segment?)?, audit.evidence.event(attempt.end?.event)?);
        Some(Claim {
            key: audit.plan.slots[slot],
            stage,
            failed_event: failed.index,
            failed_event_sha256: failed.sha256(),
            ledger_file: segment.path(),
            report_file: segment.report?.path().into(),
            bank_file: (stage == Stage::Formation).then(|| attempt.bank(audit.plan).pending_path()),
        })
    };
    claim().context("the slot has no reported failure")
}

fn bounded_recovery(audit: &Audit, writer: Writer) -> Result<()> {
    let events = audit.now().events;
    let mut manifest = BoundedManifest {
        version: BoundedVersion::V1,
        plan_sha256: audit.plan.sha256,
        history_events: events,
        history_sha256: audit.evidence.history_head(events).unwrap_or_default(),
        assessment_sha256: Digest::default(),
        artifacts: recoveries::artifacts_now(audit, RecoveryId::Bounded),
        predecessor_protocol_sha256: protocol(1),
        parent_archive_sha256: audit.plan.parent_archive.unwrap_or_default(),
        owner_authorization_sha256: Digest::default(),
        claims: [
            claim(audit, TROUBLED, Stage::Formation)?,
            claim(audit, INHERITED[1], Stage::Answer)?,
        ],
    };
    // The owner's file names the assessment's digest.
    let assessment =
        json::pretty(&earlier::bounded_statements(&manifest, audit.plan.slots.len())[1]);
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

fn formation_repair(audit: &Audit, writer: Writer) -> Result<()> {
    let (events, rows, claim) =
        (audit.now().events, audit.history.done(), claim(audit, TROUBLED, Stage::Formation)?);
    let [mut owner, assessment] = earlier::repair_statements(rows);
    owner["exact_owner_instruction"] = "Give the preparation more time.".into();
    let (owner, assessment) = (json::pretty(&owner), json::pretty(&assessment));
    let manifest = RepairManifest {
        version: RepairVersion::V1,
        plan_sha256: audit.plan.sha256,
        history_events: events,
        history_sha256: audit.evidence.history_head(events).unwrap_or_default(),
        assessment_sha256: Digest::of(&assessment),
        artifacts: recoveries::artifacts_now(audit, RecoveryId::Repair),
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
    record(
        audit,
        writer,
        RecoveryId::Repair,
        &Manifest::Repair(manifest),
        &files,
        &[Change::new(claim.key, Action::FormationRepair)],
    )
}

/// `files` starts with the manifest's bytes.
fn record(
    audit: &Audit,
    writer: Writer,
    id: RecoveryId,
    manifest: &Manifest,
    files: &[Vec<u8>],
    permits: &[Change],
) -> Result<()> {
    let sha256 = Digest::of(&files[0]);
    let mut additions = audit.reference_preamble(id, manifest, sha256);
    additions.extend(Addition::events(
        audit.now(),
        permits.iter().map(|permit| permit.clone().source(sha256)),
    ));
    let request = RecoveryRequest {
        successor: Some(protocol(audit.now().ledgers + 1)),
        ..RecoveryRequest::default()
    };
    let additions =
        request.fill(additions, &files.iter().collect::<Vec<_>>()).map_err(anyhow::Error::msg)?;
    recover::write(&mut Journal::resume(audit, writer), &additions)
}
