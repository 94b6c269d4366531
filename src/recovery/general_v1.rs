//! The rules of `attestor-recovery@1`, attestor's own kind of recovery, for any incident.
//!
//! They are frozen. What [`GeneralRecovery::of`] derives is stored, and every later release derives it
//! again and compares. So it holds no wording, and a change to what it gives needs a new manifest
//! version in a file of its own. The stored recoveries in `testdata/` guard this.

use super::addition::{Addition, Content, event_count};
use super::assessment::AssessmentDraft;
use super::derived::Derived;
use super::stored::{Expected, Recoveries, StoredRecovery};
use crate::audit::{Attempt, Audit, Segment, Unfinished};
use crate::base::{Digest, Money, json};
use crate::format::{
    Acknowledgement, Action, Artifacts, Change, DerivedReport, Disposition, GeneralManifest,
    Irregularity, Moment, OwnerDecision, Receipt, RecoveryId, SegmentEntry, SlotEntry, Treatment,
    layout,
};
use crate::rules::disposition;

/// What a recovery does, given the evidence at its moment and the owner's decision.
pub struct GeneralRecovery {
    pub slots: Vec<SlotEntry>,
    pub segments: Vec<SegmentEntry>,
    pub acknowledged: Vec<Acknowledgement>,
    derived: Vec<(Derived, DerivedReport)>,
}

/// The unfinished slots as this version judges them.
pub fn unfinished_at(audit: &Audit, moment: Moment) -> Vec<Unfinished> {
    audit.unfinished_at(moment, disposition::v1)
}

/// It goes by today's rule, since nothing is stored of this answer.
pub fn is_due(audit: &Audit, before: &Recoveries) -> bool {
    audit.unfinished.iter().any(|slot| treatment(slot.disposition, false) != Treatment::Leave)
        || !lacking_reports(audit, before, audit.timeline.now()).is_empty()
        || !unacknowledged(audit, before, audit.timeline.now()).is_empty()
}

fn treatment(disposition: Disposition, named_by_owner: bool) -> Treatment {
    match disposition {
        Disposition::ResultRetained => Treatment::Complete,
        Disposition::Unsent | Disposition::PreparationFailed => Treatment::Permit,
        _ if named_by_owner => Treatment::Resend,
        _ => Treatment::Leave,
    }
}

/// Why a recovery cannot carry out this decision.
pub fn objections(audit: &Audit, unfinished: &[Unfinished], owner: &OwnerDecision) -> Vec<String> {
    let mut reasons = Vec::new();
    if owner.exact_owner_instruction.trim().is_empty() {
        reasons.push("the owner's instruction is blank".into());
    }
    if owner.new_allocation_usd != Money::ZERO {
        reasons
            .push("new_allocation_usd must be \"0\", because a recovery allocates nothing".into());
    }
    let judged: foldhash::HashMap<_, _> =
        unfinished.iter().map(|it| (audit.plan.slots[it.slot], it.disposition)).collect();
    reasons.extend(owner.resend.iter().filter_map(|key| match judged.get(key) {
        Some(disposition) if disposition.needs_owner() => None,
        Some(disposition) => Some(format!(
            "{key} is {disposition}; only failed, sent-unknown and answer-lost slots can be resent"
        )),
        None => Some(format!("{key} is not an unfinished slot, so it cannot be resent")),
    }));
    let unfit = owner.resend_all.iter().filter(|disposition| !disposition.needs_owner());
    reasons.extend(
        unfit.map(|disposition| format!("{disposition} slots cannot be resent; only failed, sent-unknown and answer-lost ones can")),
    );
    reasons
}

impl GeneralRecovery {
    pub fn of(
        audit: &Audit,
        before: &Recoveries,
        id: RecoveryId,
        moment: Moment,
        artifacts: &Artifacts,
        unfinished: &[Unfinished],
        owner: &OwnerDecision,
    ) -> Self {
        let named: foldhash::HashSet<_> = owner.resend.iter().collect();
        let entry = |slot: &Unfinished| {
            let (key, disposition) = (audit.plan.slots[slot.slot], slot.disposition);
            let treatment = treatment(
                disposition,
                named.contains(&key) || owner.resend_all.contains(&disposition),
            );
            SlotEntry {
                key,
                state: slot.step.action,
                event: slot.step.event,
                disposition,
                treatment,
            }
        };
        let lacking = lacking_reports(audit, before, moment).into_iter();
        let derived: Vec<_> = lacking
            .map(|(segment, attempts)| Derived::of(audit, id, moment, segment, attempts))
            .collect();
        let segments = derived.iter().filter_map(|(report, content)| {
            let (segment, seal) =
                (audit.timeline.segment(report.segment)?, layout::seal(report.segment));
            Some(SegmentEntry {
                ledger_file: segment.path(),
                ledger_sha256: segment.sha256(),
                report_sha256: json::presorted_sha256(content),
                derives_seal: !artifacts.contains_key(&seal) && !before.lists(&seal),
            })
        });
        Self {
            slots: unfinished.iter().map(entry).collect(),
            segments: segments.collect(),
            acknowledged: unacknowledged(audit, before, moment),
            derived,
        }
    }

    /// What the recovery adds after its manifest, in write order. The seals come after the events,
    /// so that no ledger looks closed until its slots are on record.
    pub fn additions(self, audit: &Audit, manifest: &GeneralManifest, sha256: Digest) -> Expected {
        let id = RecoveryId::General(manifest.number);
        let file = |path, bytes: &[u8]| Addition::new(path, Content::Bytes(bytes.to_vec()));
        let mut additions = vec![
            file(id.path(layout::OWNER), &manifest.owner_base64.0),
            file(id.path(layout::ASSESSMENT), &manifest.assessment_base64.0),
        ];
        let mut derived = Vec::new();
        for (report, content) in self.derived {
            additions
                .push(Addition::new(id.derived_report(report.segment), Content::Report(content)));
            derived.push(report);
        }
        let unopened =
            manifest.acknowledged.iter().filter(|entry| entry.kind == Irregularity::NoLedger);
        additions.extend(unopened.map(|entry| file(entry.path.clone(), b"")));
        let change = |slot: &SlotEntry| {
            let change = |action| Change::new(slot.key, action).source(sha256);
            match slot.treatment {
                Treatment::Permit => Some(change(Action::ProvedRetry)),
                Treatment::Resend => Some(change(Action::OwnerResend)),
                Treatment::Complete => {
                    let row = audit.plan.id(slot.key).and_then(|slot| audit.timeline.rows[slot]);
                    Some(
                        change(Action::Completed)
                            .result(row.map(|row| row.sha256()).unwrap_or_default()),
                    )
                }
                Treatment::Leave => None,
            }
        };
        let moment = Moment { events: manifest.history_events, ledgers: manifest.ledgers };
        additions.extend(Addition::events(moment, manifest.slots.iter().filter_map(change)));
        let sealed = manifest.segments.iter().filter(|entry| entry.derives_seal);
        let segments = sealed
            .filter_map(|entry| audit.timeline.segment(layout::segment_of(&entry.ledger_file)?));
        additions.extend(
            segments.map(|segment| file(layout::seal(segment.number), &segment.seal_bytes())),
        );
        let history_events = moment.events.saturating_add(event_count(&additions));
        let receipt =
            Receipt { manifest_sha256: sha256, history_events, history_sha256: Digest::default() };
        additions.push(Addition::new(id.path(layout::RECEIPT), Content::Receipt(receipt)));
        Expected { additions, derived }
    }
}

/// A stopped segment's report lists all its attempts. Where a segment did report, only the rows
/// that it did not vouch for are listed.
fn lacking_reports<'a>(
    audit: &'a Audit,
    before: &Recoveries,
    moment: Moment,
) -> Vec<(&'a Segment<'a>, Vec<&'a Attempt<'a>>)> {
    let mut lacking = vec![Vec::<&Attempt>::new(); audit.timeline.segments.len()];
    for attempt in
        audit.timeline.attempts_until(moment).filter(|attempt| !before.is_reported(attempt))
    {
        if let Some(segment) = attempt.segment.and_then(|number| audit.timeline.segment(number))
            && (before.lacks_report(segment) || audit.timeline.row_of(attempt).is_some())
        {
            lacking[segment.number as usize - 1].push(attempt);
        }
    }
    let segments = audit.timeline.segments.iter().zip(lacking).take(moment.ledgers as usize);
    segments
        .filter(|(segment, attempts)| before.lacks_report(segment) || !attempts.is_empty())
        .collect()
}

fn unacknowledged(audit: &Audit, before: &Recoveries, moment: Moment) -> Vec<Acknowledgement> {
    let ledgers = audit
        .timeline
        .segments
        .iter()
        .take(moment.ledgers as usize)
        .flat_map(|segment| segment.irregularities());
    let torn = audit
        .timeline
        .attempts_until(moment)
        .filter(|it| audit.timeline.own_bank(it).is_some_and(|bank| bank.torn));
    let banks = torn.map(|attempt| Acknowledgement {
        kind: Irregularity::TornBank,
        path: attempt.bank(audit.plan).path(),
    });
    let earlier = || before.list.iter().flat_map(|it| it.stored.manifest.record.acknowledged());
    let mut all: Vec<_> =
        ledgers.chain(banks).filter(|entry| !earlier().any(|known| known == entry)).collect();
    all.sort();
    all
}

pub fn expected(
    audit: &Audit,
    before: &Recoveries,
    recovery: &StoredRecovery,
    stored: &GeneralManifest,
    faults: &mut Vec<String>,
) -> Expected {
    let (owner_bytes, assessment_bytes) = (&stored.owner_base64.0, &stored.assessment_base64.0);
    let sha256 = recovery.manifest.sha256();
    let manifest = Addition::new(recovery.id.path(layout::MANIFEST), Content::Supplied(sha256));
    let (Ok(owner), Ok(assessment)) =
        (json::decode_saved(owner_bytes), json::decode_saved(assessment_bytes))
    else {
        faults.push("the decision or the assessment that it embeds cannot be read".into());
        return Expected { additions: vec![manifest], derived: Vec::new() };
    };
    let unfinished = unfinished_at(audit, recovery.moment);
    faults.extend(objections(audit, &unfinished, &owner));
    faults.extend(
        AssessmentDraft::at(audit, recovery.moment, &unfinished).contradictions(&assessment),
    );
    let derived = GeneralRecovery::of(
        audit,
        before,
        recovery.id,
        recovery.moment,
        &stored.artifacts,
        &unfinished,
        &owner,
    );
    let checks = [
        (recovery.id == RecoveryId::General(stored.number), "its number differs from its folder's"),
        (
            [owner_bytes, assessment_bytes].map(Digest::of) == recovery.manifest.record.supplied(),
            "the decision or the assessment inside it does not match its recorded digest",
        ),
        (
            derived.slots == stored.slots,
            "its slots and their dispositions do not match the evidence",
        ),
        (
            derived.segments == stored.segments,
            "the segment reports and seals that it derived do not match the evidence",
        ),
        (
            derived.acknowledged == stored.acknowledged,
            "the cut files and overruns that it lists do not match the evidence",
        ),
    ];
    faults.extend(checks.iter().filter(|(holds, _)| !holds).map(|(_, fault)| fault.to_string()));
    let mut expected = derived.additions(audit, stored, sha256);
    expected.additions.insert(0, manifest);
    expected
}
