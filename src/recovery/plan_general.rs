//! Plans a recovery in the general format.

use super::addition::{Addition, Content};
use super::advice::next_steps;
use super::assessment::AssessmentDraft;
use super::binding::artifacts_now;
use super::checked::CheckedStore;
use super::general_v1::{self, GeneralRecovery};
use super::outcome::{RecoveryPlan, RecoveryRefusal, treated};
use super::request::RecoveryRequest;
use crate::base::{Digest, codes, json};
use crate::format::{
    Assessment, Embedded, GeneralManifest, GeneralVersion, Manifest, RecoveryId, layout,
};
use crate::report::{NextStep, RecoverOptions, RecoveryOutcome};

fn general_manifest(
    checked: &CheckedStore,
    request: &RecoveryRequest,
) -> Result<(GeneralManifest, GeneralRecovery), RecoveryRefusal> {
    let Some(owner) = &request.owner else {
        return Err(codes::DECISION_NEEDED
            .says("a recovery needs the owner's decision, as --instruction TEXT or --owner FILE")
            .into());
    };
    let (moment, number) = (checked.timeline().now(), checked.recoveries.next_number());
    let unfinished = general_v1::unfinished_at(&checked.audit, moment);
    RecoveryRefusal::unless_empty(
        &codes::DECISION_INVALID,
        general_v1::objections(&checked.audit, &unfinished, &owner.record),
    )?;
    let draft = AssessmentDraft::at(&checked.audit, moment, &unfinished);
    let assessment = match &request.assessment {
        Some(supplied) => {
            RecoveryRefusal::unless_empty(
                &codes::ASSESSMENT_REFUSED,
                draft.contradictions(&supplied.record),
            )?;
            supplied.bytes.clone()
        }
        None => json::pretty(&draft.claims),
    };
    let id = RecoveryId::General(number);
    let artifacts = artifacts_now(&checked.audit, &checked.recoveries, id);
    let derived = GeneralRecovery::of(
        &checked.audit,
        &checked.recoveries,
        id,
        moment,
        &artifacts,
        &unfinished,
        &owner.record,
    );
    let manifest = GeneralManifest {
        version: GeneralVersion::V1,
        number,
        plan_sha256: checked.plan.sha256,
        history_events: moment.events,
        history_sha256: checked.evidence.history_head(moment.events).unwrap_or_default(),
        ledgers: moment.ledgers,
        artifacts,
        owner_sha256: Digest::of(&owner.bytes),
        owner_base64: Embedded(owner.bytes.clone()),
        assessment_sha256: Digest::of(&assessment),
        assessment_base64: Embedded(assessment),
        successor_protocol_sha256: request.options.successor,
        slots: derived.slots.clone(),
        segments: derived.segments.clone(),
        acknowledged: derived.acknowledged.clone(),
    };
    Ok((manifest, derived))
}

pub fn plan(
    checked: &CheckedStore,
    request: &RecoveryRequest,
) -> Result<RecoveryPlan, RecoveryRefusal> {
    let (manifest, derived) = general_manifest(checked, request).map_err(|refusal| {
        match general_alternative(checked, request) {
            Some(step) => refusal.then([step]),
            None if request.assessment.is_none() => {
                refusal.then(next_steps(checked, &request.paths))
            }
            None => refusal,
        }
    })?;
    let (id, bytes) = (RecoveryId::General(manifest.number), json::canonical(&manifest));
    let rest = derived.additions(&checked.audit, &manifest, Digest::of(&bytes)).additions;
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
pub fn general_alternative(checked: &CheckedStore, request: &RecoveryRequest) -> Option<NextStep> {
    let mut same = request.clone();
    same.options.general = !checked.timeline().is_native();
    let warns = request.assessment.as_ref().is_some_and(|supplied| {
        let weighty = Assessment {
            all_new_calls_have_completed_cost_records: None,
            original_terminal_response_retained: None,
            other_incomplete_reader: None,
            ..supplied.record.clone()
        };
        !AssessmentDraft::at(&checked.audit, checked.timeline().now(), &checked.audit.unfinished)
            .contradictions(&weighty)
            .is_empty()
    });
    let drafted = (!warns).then(|| RecoveryRequest {
        assessment: None,
        options: RecoverOptions { assessment: None, ..same.options.clone() },
        ..same.clone()
    });
    let granted = [Some(same), drafted]
        .into_iter()
        .flatten()
        .find(|request| general_manifest(checked, request).is_ok())?;
    Some(NextStep::run("With the owner's decision, this records the recovery:", granted.command()))
}
