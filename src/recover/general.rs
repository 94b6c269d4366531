//! Plans a recovery in the general format.

use super::outcome::{RecoveryPlan, RecoveryRefusal, treated, usual_steps};
use super::request::RecoveryRequest;
use crate::audit::Audit;
use crate::audit::claims::AssessmentDraft;
use crate::audit::recoveries::general::{self, GeneralRecovery};
use crate::audit::recoveries::{self, Addition, Content};
use crate::base::{Digest, codes, json};
use crate::format::{
    Assessment, Embedded, GeneralManifest, GeneralVersion, Manifest, RecoveryId, layout,
};
use crate::report::{NextStep, RecoveryOutcome};

fn general_manifest(
    audit: &Audit,
    request: &RecoveryRequest,
) -> Result<(GeneralManifest, GeneralRecovery), RecoveryRefusal> {
    let Some(owner) = &request.owner else {
        return Err(codes::DECISION_NEEDED
            .says("a recovery needs the owner's decision, as --instruction TEXT or --owner FILE")
            .into());
    };
    let (moment, number) = (audit.now(), general::next_number(audit));
    RecoveryRefusal::unless_empty(
        &codes::DECISION_INVALID,
        general::objections(audit, &audit.unfinished, &owner.record),
    )?;
    let shown = AssessmentDraft::at(audit, moment, &audit.unfinished);
    let assessment = match &request.assessment {
        Some(supplied) => {
            RecoveryRefusal::unless_empty(
                &codes::ASSESSMENT_REFUSED,
                shown.contradictions(&supplied.record),
            )?;
            supplied.bytes.clone()
        }
        None => json::pretty(&shown.draft),
    };
    let id = RecoveryId::General(number);
    let artifacts = recoveries::artifacts_now(audit, id);
    let derived =
        GeneralRecovery::of(audit, id, moment, &artifacts, &audit.unfinished, &owner.record);
    let manifest = GeneralManifest {
        version: GeneralVersion::V1,
        number,
        plan_sha256: audit.plan.sha256,
        history_events: moment.events,
        history_sha256: audit.evidence.history_head(moment.events).unwrap_or_default(),
        ledgers: moment.ledgers,
        artifacts,
        owner_sha256: Digest::of(&owner.bytes),
        owner_base64: Embedded(owner.bytes.clone()),
        assessment_sha256: Digest::of(&assessment),
        assessment_base64: Embedded(assessment),
        successor_protocol_sha256: request.successor,
        slots: derived.slots.clone(),
        segments: derived.segments.clone(),
        acknowledged: derived.acknowledged.clone(),
    };
    Ok((manifest, derived))
}

pub fn plan_general(
    audit: &Audit,
    request: &RecoveryRequest,
) -> Result<RecoveryPlan, RecoveryRefusal> {
    let (manifest, derived) = general_manifest(audit, request).map_err(|refusal| {
        match general_alternative(audit, request) {
            Some(step) => refusal.then([step]),
            None if request.assessment.is_none() => refusal.then(usual_steps(audit, request)),
            None => refusal,
        }
    })?;
    let (id, bytes) = (RecoveryId::General(manifest.number), json::canonical(&manifest));
    let rest = derived.additions(audit, &manifest, Digest::of(&bytes));
    let mut additions =
        vec![Addition { path: id.path(layout::MANIFEST), content: Content::Bytes(bytes) }];
    additions.extend(rest);
    Ok(RecoveryPlan {
        slots: treated(&Manifest::General(manifest)),
        ..RecoveryPlan::new(RecoveryOutcome::Recorded, Some(id), additions)
    })
}

/// The same request in the general format, if it would be granted: as it is, or else with the draft
/// for its assessment. That is never offered in place of the operator's own counts, or of a doubt
/// that the process has stopped, since those are warnings which the evidence cannot give.
pub fn general_alternative(audit: &Audit, request: &RecoveryRequest) -> Option<NextStep> {
    let same = RecoveryRequest { general: !audit.is_native(), ..request.clone() };
    let warns = request.assessment.as_ref().is_some_and(|supplied| {
        let weighty = Assessment {
            all_new_calls_have_completed_cost_records: None,
            original_terminal_response_retained: None,
            other_incomplete_reader: None,
            ..supplied.record.clone()
        };
        !AssessmentDraft::at(audit, audit.now(), &audit.unfinished)
            .contradictions(&weighty)
            .is_empty()
    });
    let drafted = (!warns).then(|| RecoveryRequest { assessment: None, ..same.clone() });
    let granted = [Some(same), drafted]
        .into_iter()
        .flatten()
        .find(|request| general_manifest(audit, request).is_ok())?;
    Some(NextStep::run("This would be granted:", granted.command()))
}
