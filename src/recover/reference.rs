//! Plans a recovery in the reference collector's format.

use super::general::general_alternative;
use super::outcome::{RecoveryPlan, RecoveryRefusal, treated, usual_steps};
use super::request::RecoveryRequest;
use crate::audit::Audit;
use crate::audit::claims::AssessmentDraft;
use crate::audit::recoveries::{self, collector, general};
use crate::base::{Digest, codes, json};
use crate::format::{Manifest, RecoveryId};
use crate::report::{NextStep, RecoveryOutcome};

pub fn plan_reference(
    audit: &Audit,
    request: &RecoveryRequest,
) -> Result<RecoveryPlan, RecoveryRefusal> {
    let needs_general = |reason: &str| {
        let steps = general_alternative(audit, request)
            .map_or_else(|| usual_steps(audit, request), |step| vec![step]);
        RecoveryRefusal::from(
            codes::NEEDS_GENERAL.says(format!("the reference format cannot record this: {reason}")),
        )
        .then(steps)
    };
    if let Some(reason) = collector::misfit(audit) {
        return Err(needs_general(&reason));
    }
    if request.spoken {
        let message = "--instruction is for the general format; this incident fits the reference format, which keeps the collector working";
        return Err(RecoveryRefusal::from(codes::NEEDS_GENERAL.says(message))
            .then(usual_steps(audit, request))
            .then(general_alternative(audit, request)));
    }
    let (Some(owner), Some(assessment), Some(successor)) =
        (&request.owner, &request.assessment, request.successor)
    else {
        let needed = codes::DECISION_NEEDED
            .says("the reference format needs --owner, --assessment and --successor");
        return Err(RecoveryRefusal::from(needed.hint(SUCCESSOR)).then(usual_steps(audit, request)));
    };
    let mut objections = general::objections(audit, &audit.unfinished, &owner.record);
    objections
        .extend(collector::check_owner(&owner.record).err().filter(|_| objections.is_empty()));
    RecoveryRefusal::unless_empty(&codes::DECISION_INVALID, objections)?;
    let shown = AssessmentDraft::at(audit, audit.now(), &audit.unfinished);
    RecoveryRefusal::unless_empty(
        &codes::ASSESSMENT_REFUSED,
        shown.contradictions(&assessment.record),
    )?;
    RecoveryRefusal::unless_empty(
        &codes::ASSESSMENT_REFUSED,
        shown.unmet_reference_claims(&assessment.record),
    )?;

    let id = RecoveryId::Collector;
    refuse_strays(audit, request)?;
    let supplied = [&owner.bytes, &assessment.bytes].map(Digest::of);
    let manifest =
        collector::manifest(audit, audit.now(), recoveries::artifacts_now(audit, id), supplied)
            .map_err(|it| needs_general(&it))?;
    let bytes = json::canonical(&manifest);
    let manifest = Manifest::Collector(manifest);
    let additions = request
        .fill(collector::additions(audit, &manifest, Digest::of(&bytes)), &[&bytes])
        .map_err(|_| {
            codes::DECISION_INVALID
                .says(format!("--successor is {successor}, the protocol that has just stopped"))
                .hint(SUCCESSOR)
        })?;
    Ok(RecoveryPlan {
        slots: treated(&manifest),
        ..RecoveryPlan::new(RecoveryOutcome::Recorded, Some(id), additions)
    })
}

pub fn refuse_strays(audit: &Audit, request: &RecoveryRequest) -> Result<(), RecoveryRefusal> {
    let id = RecoveryId::Collector;
    let strays = audit
        .evidence
        .set_aside
        .strays
        .iter()
        .filter(|path| recoveries::inventories(id, path) || path.starts_with(&id.folder()));
    let findings: Vec<_> = strays
        .map(|path| {
            codes::STRAY_BLOCKS
                .at(path, "the reference collector would refuse the store with this in it")
        })
        .collect();
    if !findings.is_empty() {
        return Err(RecoveryRefusal {
            findings,
            next: vec![NextStep::run("Once it is moved:", request.command())],
        });
    }
    Ok(())
}

const SUCCESSOR: &str = "--successor is the SHA-256 of the new protocol file that the next segment will run under: `sha256sum FILE`";
