//! The reference collector's first two kinds of recovery, which attestor checks but never makes.

use serde_json::{Value, json};

use super::transition::opening_files;
use crate::audit::{Attempt, Audit};
use crate::base::json;
use crate::format::reference::{BoundedManifest, Claim, RepairManifest};
use crate::format::{
    Action, Artifacts, Change, ErrorClass, Failure, Generation, Outcome, SlotKey, Stage, layout,
};
use crate::recovery::addition::Addition;
use crate::recovery::stored::{Expected, StoredRecovery};
use crate::store::Stored;

pub fn listed_rows(artifacts: &Artifacts) -> usize {
    artifacts.keys().filter(|path| path.starts_with("results/")).count()
}

/// The members that `recovery/owner.json` and its assessment must have.
pub fn bounded_statements(manifest: &BoundedManifest, slots: usize) -> [Value; 2] {
    let (rows, [formation, answer]) = (listed_rows(&manifest.artifacts), &manifest.claims);
    let owner = json!({
        "assessment_sha256": manifest.assessment_sha256,
        "required_rows": slots,
        "aggregate_cap_usd": "300",
        "new_allocation_usd": "0",
        "stop_if_either_recovery_fails": true,
        "completed_rows_preserved": rows,
    });
    let assessment = json!({
        "event_chain_tip": manifest.history_sha256,
        "events_verified": manifest.history_events,
        "provider_calls_this_assessment": 0,
        "database_writes": false,
        "completed_observations_preserved": rows,
        "formation": {
            "case": formation.key.scenario(),
            "pending_bank_sha256": formation.bank_file.as_ref().and_then(|path| manifest.artifacts.get(path)),
            "sealed_bank_exists": false,
            "last_request_outcome": "uncertain_cancelled",
        },
        "reader": {
            "slot": answer.key,
            "completed_final_answers": 0,
            "followup_provider_reservation_present": false,
            "checkpoint_is_terminal_failed": true,
            "provider_journal_requests": 1,
            "completed_provider_turns": 1,
        },
    });
    [owner, assessment]
}

/// The members that `formation-repair/owner.json` and its assessment must have.
pub fn repair_statements(rows: usize) -> [Value; 2] {
    [
        json!({ "completed_observations": rows, "new_allocation_usd": "0" }),
        json!({ "completed_rows_preserved": rows, "provider_calls_this_action": 0 }),
    ]
}

pub fn bounded(
    audit: &Audit,
    recovery: &StoredRecovery,
    manifest: &BoundedManifest,
    faults: &mut Vec<String>,
) -> Expected {
    let [formation, answer] = &manifest.claims;
    let mut require = |holds: bool, fault: &str| faults.extend((!holds).then(|| fault.to_owned()));
    let message = "it names another parent archive";
    require(Some(manifest.parent_archive_sha256) == audit.plan.parent_archive, message);
    let message = "its two claims are in one scenario";
    require(formation.key.scenario() != answer.key.scenario(), message);
    let proved = |claim: &Claim| {
        let bound = audit.evidence.event(claim.failed_event).map(Stored::sha256)
            == Some(claim.failed_event_sha256);
        proved_failure(
            audit,
            recovery,
            claim.key,
            claim.failed_event,
            [&claim.ledger_file, &claim.report_file],
        )
        .filter(|(_, failure)| bound && failure.stage == claim.stage)
    };
    let cancelled = proved(formation).is_some_and(|(attempt, failure)| {
        let mut unsettled = audit
            .timeline
            .attempts
            .calls(attempt)
            .filter(|it| it.call.outcome != Outcome::Completed);
        let class = unsettled.next().and_then(|it| it.call.details.as_ref()?.error_class);
        let interrupts =
            [ErrorClass::Cancelled, ErrorClass::Timeout].map(|class| class.to_string());
        is_cancelled_preparation(
            audit,
            recovery,
            attempt,
            failure,
            Generation::Replacement,
            formation.bank_file.as_deref(),
        ) && class.is_some_and(|class| interrupts.contains(&class))
            && unsettled.next().is_none()
    });
    require(cancelled, "its first claim is not a proved, cancelled preparation");
    let rejected = proved(answer).is_some_and(|(attempt, failure)| {
        failure == Failure { stage: Stage::Answer, class: ErrorClass::Value }
            && answer.bank_file.is_none()
            && audit
                .timeline
                .attempts
                .calls(attempt)
                .map(|it| it.call.outcome)
                .eq([Outcome::Completed])
    });
    require(rejected, "its second claim is not a proved failure after one answered call");
    check_statements(
        recovery,
        "answer",
        bounded_statements(manifest, audit.plan.slots.len()),
        faults,
    );
    permits(audit, recovery, Action::BoundedReplacement, &[formation.key, answer.key])
}

pub fn repair(
    audit: &Audit,
    recovery: &StoredRecovery,
    manifest: &RepairManifest,
    faults: &mut Vec<String>,
) -> Expected {
    let rows = listed_rows(&manifest.artifacts);
    if manifest.completed_rows != rows || !(1..audit.plan.slots.len()).contains(&rows) {
        faults.push("completed_rows is not the number of rows that it lists".into());
    }
    let files = [&manifest.ledger_file, &manifest.report_file];
    let cancelled = proved_failure(audit, recovery, manifest.key, manifest.failed_event, files)
        .is_some_and(|(attempt, failure)| {
            is_cancelled_preparation(
                audit,
                recovery,
                attempt,
                failure,
                Generation::FinalReplacement,
                Some(&manifest.bank_file),
            )
        });
    if !cancelled {
        faults.push("its claim is not a proved, cancelled preparation".into());
    }
    check_statements(recovery, "exact_owner_instruction", repair_statements(rows), faults);
    permits(audit, recovery, Action::FormationRepair, &[manifest.key])
}

fn permits(audit: &Audit, recovery: &StoredRecovery, action: Action, keys: &[SlotKey]) -> Expected {
    let sha256 = recovery.manifest.sha256();
    let mut additions =
        opening_files(audit.evidence, recovery.id, &recovery.manifest.record, sha256);
    additions.extend(Addition::events(
        recovery.moment,
        keys.iter().map(|key| Change::new(*key, action).source(sha256)),
    ));
    Expected { additions, derived: Vec::new() }
}

/// The slot's last event is that failure, on a soundly sealed ledger whose report lists it.
fn proved_failure<'a>(
    audit: &'a Audit,
    recovery: &StoredRecovery,
    key: SlotKey,
    event: u32,
    [ledger_file, report_file]: [&String; 2],
) -> Option<(&'a Attempt<'a>, Failure)> {
    let attempt = audit.timeline.attempts.at(audit.plan.id(key)?, recovery.moment.events)?;
    let segment = audit.timeline.segment(attempt.segment?)?;
    let proved = attempt.end?.event == event
        && event <= recovery.moment.events
        && attempt.record.is_some()
        && segment.seal_holds
        && segment.account()?.overrun.is_none()
        && (segment.path().as_str(), segment.report?.path()) == (ledger_file, report_file);
    Some((attempt, audit.evidence.event(event)?.record.change.failure?)).filter(|_| proved)
}

fn is_cancelled_preparation(
    audit: &Audit,
    recovery: &StoredRecovery,
    attempt: &Attempt,
    failure: Failure,
    generation: Generation,
    bank_file: Option<&str>,
) -> bool {
    let (bank, artifacts) =
        (attempt.bank(audit.plan), recovery.manifest.record.binding().artifacts);
    failure.stage == Stage::Formation
        && failure.class.is_interrupt()
        && audit.plan.is_first(attempt.slot)
        && bank.generation == generation
        && bank_file == Some(&bank.pending_path())
        && artifacts.contains_key(&bank.pending_path())
        && !artifacts.contains_key(&bank.path())
}

/// The supplied files are free-form but for these members, and the owner's words under `words`.
fn check_statements(
    recovery: &StoredRecovery,
    words: &str,
    needed: [Value; 2],
    faults: &mut Vec<String>,
) {
    fn covers(given: &Value, needed: &Value) -> bool {
        match needed.as_object() {
            Some(members) => members.iter().all(|(key, value)| covers(&given[key], value)),
            None => given == needed,
        }
    }
    let files =
        [(layout::OWNER, &recovery.files.owner), (layout::ASSESSMENT, &recovery.files.assessment)];
    for ((name, file), needed) in files.into_iter().zip(needed) {
        let Some(file) = file else { continue };
        let given: Value = json::decode_saved(&file.record).unwrap_or_default();
        if !covers(&given, &needed) || (name == layout::OWNER && !given[words].is_string()) {
            faults.push(format!("{name} does not state what this recovery needs"));
        }
    }
}
