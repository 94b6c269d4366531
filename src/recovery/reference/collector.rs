//! The reference collector's third kind of recovery, for one shape of incident: a segment that
//! stopped with a failed preparation and a reader that had sent nothing.

use super::earlier::listed_rows;
use super::transition::opening_files;
use crate::audit::{Attempt, Audit};
use crate::base::{Digest, Money, count, json};
use crate::format::reference::{CollectorManifest, CollectorVersion};
use crate::format::{
    Action, Artifacts, Change, Disposition, Generation, Manifest, Moment, Outcome, OwnerDecision,
    RecoveryId, layout,
};
use crate::recovery::addition::{Addition, Content};
use crate::recovery::assessment::AssessmentDraft;
use crate::recovery::derived::Derived;
use crate::recovery::stored::{Expected, StoredRecovery};
use crate::rules::disposition;

const ID: RecoveryId = RecoveryId::Collector;
const SCENARIOS: usize = 400;
const PARENTS: usize = 8;
const CAP: Money = Money::new(300, 0);

/// Why the store's present incident cannot be recovered in this format, if it cannot.
pub fn misfit(audit: &Audit) -> Option<String> {
    let fits = || {
        require(!audit.timeline.is_native(), "this store was made by `collect`")?;
        let message = "that format can be used only once, and before any other";
        require(audit.evidence.manifests().all(|(id, _)| id < ID), message)?;
        let parents =
            audit.evidence.budget.anchor.as_ref().map_or(0, |anchor| anchor.record.parents.len());
        let capped = &audit.plan.prior_exposure + &audit.plan.allowance <= CAP;
        let standard = (audit.plan.scenarios.len(), parents, capped) == (SCENARIOS, PARENTS, true);
        require(
            standard,
            "that format needs 400 scenarios, eight parent ledgers and at most $300 in all",
        )?;
        manifest(audit, audit.timeline.now(), Artifacts::new(), Default::default())
    };
    fits().err()
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

fn attempts_in<'a>(audit: &'a Audit, moment: Moment) -> impl Iterator<Item = &'a Attempt<'a>> {
    audit
        .timeline
        .attempts_until(moment)
        .filter(move |attempt| attempt.segment == Some(moment.ledgers))
}

/// The manifest that the evidence at that moment gives, or how the incident differs from the shape.
pub fn manifest(
    audit: &Audit,
    moment: Moment,
    artifacts: Artifacts,
    [owner, assessment]: [Digest; 2],
) -> Result<CollectorManifest, String> {
    let repair = audit.evidence.manifests().find_map(|(id, stored)| match &stored.record {
        Manifest::Repair(manifest) => {
            Some((manifest, audit.evidence.recoveries.get(&id)?.successor()?))
        }
        _ => None,
    });
    let (repair, predecessor) =
        repair.ok_or("the store has had no formation repair, which that format must follow")?;
    let segment = audit.timeline.segment(moment.ledgers).filter(|segment| segment.report.is_none());
    let (segment, ledger) = segment
        .and_then(|it| Some((it, it.ledger()?)))
        .ok_or("the last segment ended normally, with a segment report")?;
    require(ledger.record.torn_bytes.is_none(), "the last line of the last ledger is cut short")?;
    let settled = ledger.record.account.calls.iter().all(|call| call.outcome == Outcome::Completed);
    require(
        settled,
        "the last ledger has a call of unknown outcome, or one that cost more than its reservation",
    )?;

    let first =
        attempts_in(audit, moment).map(|attempt| attempt.started).min().unwrap_or(moment.events);
    let mut events = (first..=moment.events)
        .map(|index| audit.evidence.event(index).map(|event| event.record.change.action));
    require(
        events.all(|action| matches!(action, Some(Action::Started | Action::Completed))),
        "the last segment has other events than starts and completions",
    )?;
    let unfinished = audit.unfinished_at(moment, disposition::v1);
    let having = |disposition| {
        unfinished.iter().find(|slot| slot.disposition == disposition && slot.step.event >= first)
    };
    let (Some(formation), Some(reader), 2) =
        (having(Disposition::PreparationFailed), having(Disposition::Unsent), unfinished.len())
    else {
        let mut kinds: Vec<_> =
            unfinished.iter().map(|slot| slot.disposition.to_string()).collect();
        kinds.sort();
        kinds.dedup();
        let (slots, kinds) = (count(unfinished.len(), "unfinished slot"), kinds.join(", "));
        return Err(format!(
            "it needs one preparation-failed and one unsent slot, and there are {slots} ({kinds})"
        ));
    };
    let (formation_key, reader_key) =
        (audit.plan.slots[formation.slot], audit.plan.slots[reader.slot]);
    let attempt = audit.timeline.attempts.at(formation.slot, moment.events);
    let torn = attempt
        .and_then(|attempt| audit.timeline.own_bank(attempt))
        .is_some_and(|files| files.torn);
    require(!torn, "the failed preparation left a torn bank")?;
    let bank = attempt.map(|attempt| attempt.bank(audit.plan));
    let bank = bank.filter(|bank| {
        formation_key == repair.key && bank.generation == Generation::DeadlineRepair
    });
    let bank =
        bank.ok_or("the failed preparation is not the one that the formation repair permitted")?;
    let message = "both unfinished slots are in one scenario";
    require(formation_key.scenario() != reader_key.scenario(), message)?;
    let message = "the unsent slot has calls in the ledger";
    require(ledger.record.account.calls.iter().all(|call| call.slot != Some(reader_key)), message)?;
    let has_row = |slot| audit.timeline.is_done_at(slot, moment);
    let message = "the failed preparation's scenario has a row";
    require(!audit.plan.family(formation.slot).any(has_row), message)?;
    Ok(CollectorManifest {
        version: CollectorVersion::V1,
        plan_sha256: audit.plan.sha256,
        history_events: moment.events,
        history_sha256: audit.evidence.history_head(moment.events).unwrap_or_default(),
        assessment_sha256: assessment,
        completed_rows: listed_rows(&artifacts),
        artifacts,
        predecessor_protocol_sha256: predecessor,
        owner_sha256: owner,
        segment_first_event: first,
        formation_key,
        formation_started: formation.step.event,
        reader_key,
        reader_started: reader.step.event,
        ledger_file: segment.path(),
        bank_file: bank.pending_path(),
    })
}

/// What the recovery with this manifest adds, in write order.
pub fn additions(audit: &Audit, manifest: &Manifest, sha256: Digest) -> Vec<Addition> {
    planned(audit, manifest, sha256).additions
}

fn planned(audit: &Audit, manifest: &Manifest, sha256: Digest) -> Expected {
    let moment = Moment::of(manifest);
    let (Manifest::Collector(own), Some(segment)) =
        (manifest, audit.timeline.segment(moment.ledgers))
    else {
        return Expected::default();
    };
    let (derived, content) =
        Derived::of(audit, ID, moment, segment, attempts_in(audit, moment).collect());
    let mut additions = opening_files(audit.evidence, ID, manifest, sha256);
    additions.push(Addition::new(ID.derived_report(moment.ledgers), Content::Report(content)));
    let permit = |key| Change::new(key, Action::CollectorRepair).source(sha256);
    additions.extend(Addition::events(moment, [own.formation_key, own.reader_key].map(permit)));
    if manifest.derives_seal(moment.ledgers) {
        additions.push(Addition::new(
            layout::seal(moment.ledgers),
            Content::Bytes(segment.seal_bytes()),
        ));
    }
    Expected { additions, derived: vec![derived] }
}

/// What the owner's file must say for this format, beyond being an owner's file.
pub fn check_owner(owner: &OwnerDecision) -> Result<(), String> {
    require(
        owner.new_allocation_usd.stored() == "0",
        "the reference format needs new_allocation_usd to be \"0\"",
    )?;
    require(
        owner.resend.is_empty() && owner.resend_all.is_empty(),
        "the reference format cannot record a resend",
    )
}

pub fn expected(
    audit: &Audit,
    recovery: &StoredRecovery,
    stored: &CollectorManifest,
    faults: &mut Vec<String>,
) -> Expected {
    match manifest(
        audit,
        recovery.moment,
        stored.artifacts.clone(),
        recovery.manifest.record.supplied(),
    ) {
        Ok(derived) if json::canonical(&derived) == json::canonical(stored) => (),
        Ok(_) => faults.push("its account of the stop does not match the evidence".into()),
        Err(reason) => faults.push(format!("the incident did not fit its format: {reason}")),
    }
    if let Some(file) = &recovery.files.owner {
        let owner =
            json::decode_saved::<OwnerDecision>(&file.record).map_err(|reason| reason.to_string());
        faults.extend(
            owner
                .and_then(|owner| check_owner(&owner))
                .err()
                .map(|reason| format!("owner.json: {reason}")),
        );
    }
    if let Some(file) = &recovery.files.assessment {
        let draft = AssessmentDraft::at(
            audit,
            recovery.moment,
            &audit.unfinished_at(recovery.moment, disposition::v1),
        );
        let reasons = json::decode_saved(&file.record)
            .map_or_else(|it| vec![it.to_string()], |it| draft.unmet_reference_claims(&it));
        faults.extend(reasons.iter().map(|reason| format!("assessment.json: {reason}")));
    }
    planned(audit, &recovery.manifest.record, recovery.manifest.sha256())
}
