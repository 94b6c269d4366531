//! Plans a recovery in the reference collector's format.

use super::collector;
use crate::base::{Digest, codes, json};
use crate::format::{Manifest, RecoveryId};
use crate::recovery::advice::next_steps;
use crate::recovery::assessment::AssessmentDraft;
use crate::recovery::binding::{artifacts_now, inventories};
use crate::recovery::checked::CheckedStore;
use crate::recovery::general_v1;
use crate::recovery::outcome::{RecoveryPlan, RecoveryRefusal, treated};
use crate::recovery::plan_general::general_alternative;
use crate::recovery::request::RecoveryRequest;
use crate::recovery::typed_inputs::has_unquoted_amount;
use crate::report::{NextStep, RecoveryOutcome};

pub fn plan_reference(
    checked: &CheckedStore,
    request: &RecoveryRequest,
) -> Result<RecoveryPlan, RecoveryRefusal> {
    let needs_general = |reason: &str| {
        let steps = general_alternative(checked, request)
            .map_or_else(|| next_steps(checked, &request.paths), |step| vec![step]);
        RecoveryRefusal::from(
            codes::NEEDS_GENERAL.says(format!("the reference format cannot record this: {reason}")),
        )
        .then(steps)
    };
    if let Some(reason) = collector::misfit(&checked.audit) {
        return Err(needs_general(&reason));
    }
    if request.options.instruction.is_some() {
        let message = "--instruction is for the general format; this incident fits the reference format, which keeps the collector working";
        return Err(RecoveryRefusal::from(codes::NEEDS_GENERAL.says(message))
            .then(next_steps(checked, &request.paths))
            .then(general_alternative(checked, request)));
    }
    let (Some(owner), Some(assessment), Some(successor)) =
        (&request.owner, &request.assessment, request.options.successor)
    else {
        let needed = codes::DECISION_NEEDED
            .says("the reference format needs --owner, --assessment and --successor");
        return Err(
            RecoveryRefusal::from(needed.hint(SUCCESSOR)).then(next_steps(checked, &request.paths))
        );
    };
    if [&owner.bytes, &assessment.bytes].iter().any(|bytes| has_unquoted_amount(bytes)) {
        let finding = codes::DECISION_INVALID
            .says("the reference collector takes new_allocation_usd only as text");
        return Err(finding.hint("write it as \"0\", with its quotes, in both files").into());
    }
    let unfinished = general_v1::unfinished_at(&checked.audit, checked.timeline().now());
    let mut objections = general_v1::objections(&checked.audit, &unfinished, &owner.record);
    objections
        .extend(collector::check_owner(&owner.record).err().filter(|_| objections.is_empty()));
    RecoveryRefusal::unless_empty(&codes::DECISION_INVALID, objections)?;
    let draft = AssessmentDraft::at(&checked.audit, checked.timeline().now(), &unfinished);
    RecoveryRefusal::unless_empty(
        &codes::ASSESSMENT_REFUSED,
        draft.contradictions(&assessment.record),
    )?;
    RecoveryRefusal::unless_empty(
        &codes::ASSESSMENT_REFUSED,
        draft.unmet_reference_claims(&assessment.record),
    )?;

    let id = RecoveryId::Collector;
    refuse_strays(checked, request)?;
    let supplied = [&owner.bytes, &assessment.bytes].map(Digest::of);
    let manifest = collector::manifest(
        &checked.audit,
        checked.timeline().now(),
        artifacts_now(&checked.audit, &checked.recoveries, id),
        supplied,
    )
    .map_err(|it| needs_general(&it))?;
    let bytes = json::canonical(&manifest);
    let manifest = Manifest::Collector(manifest);
    let additions = request
        .fill(collector::additions(&checked.audit, &manifest, Digest::of(&bytes)), Some(&bytes))
        .map_err(|_| {
            codes::DECISION_INVALID
                .says(format!("--successor is {successor}, the protocol that has just stopped"))
                .hint(SUCCESSOR)
        })?;
    let other_words = checked
        .recoveries
        .repair_words()
        .filter(|words| *words != owner.record.exact_owner_instruction);
    if let Some(words) = other_words {
        return Err(codes::WORDS_DIFFER
            .says(format!("the reference collector accepts only these words: \"{words}\""))
            .into());
    }
    Ok(RecoveryPlan {
        slots: treated(&manifest),
        ..RecoveryPlan::new(RecoveryOutcome::Recorded, Some(id), additions)
    })
}

pub fn refuse_strays(
    checked: &CheckedStore,
    request: &RecoveryRequest,
) -> Result<(), RecoveryRefusal> {
    let id = RecoveryId::Collector;
    let strays = checked
        .evidence
        .set_aside
        .strays
        .iter()
        .filter(|path| inventories(id, path) || path.starts_with(&id.folder()));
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

const SUCCESSOR: &str =
    "--successor is the new protocol file that the next segment will run under, or its SHA-256";
