//! Decides what a recovery adds, or why it is refused. It is pure.

use super::Request;
use crate::audit::Audit;
use crate::audit::claims::Shown;
use crate::audit::recoveries::general::{self, Settlement};
use crate::audit::recoveries::{self, Addition, Content, Recovery, collector};
use crate::audit::views::StoreViews;
use crate::codes;
use crate::exit::Exit;
use crate::finding::{Code, Finding};
use crate::format::digest::Digest;
use crate::format::event::Action;
use crate::format::json;
use crate::format::layout::{self, RecoveryId};
use crate::format::manifest::{Embedded, GeneralManifest, GeneralVersion, Manifest, Treatment};
use crate::format::time::Time;
use crate::report::{NextStep, RecoveryOutcome, RecoveryReport, TreatedSlot, Verdict};

pub struct Plan {
    pub outcome: RecoveryOutcome,
    recovery: Option<RecoveryId>,
    pub additions: Vec<Addition>,
    slots: Vec<TreatedSlot>,
    warnings: Vec<Finding>,
    next: Vec<NextStep>,
}

pub struct Refusal {
    findings: Vec<Finding>,
    next: Vec<NextStep>,
}

impl Plan {
    fn new(
        outcome: RecoveryOutcome,
        recovery: Option<RecoveryId>,
        additions: Vec<Addition>,
    ) -> Self {
        Self {
            outcome,
            recovery,
            additions,
            slots: Vec::new(),
            warnings: Vec::new(),
            next: Vec::new(),
        }
    }

    pub fn report(self, dry_run: bool) -> RecoveryReport {
        RecoveryReport {
            outcome: self.outcome,
            dry_run,
            recovery: self.recovery.map(RecoveryId::folder),
            added: self.additions.into_iter().map(|addition| addition.path).collect(),
            slots: self.slots,
            next: if dry_run { Vec::new() } else { self.next },
            findings: self.warnings,
        }
    }
}

impl From<Finding> for Refusal {
    fn from(finding: Finding) -> Self {
        Self { findings: vec![finding], next: Vec::new() }
    }
}

impl Refusal {
    fn unless_empty(code: &Code, reasons: Vec<String>) -> Result<(), Self> {
        let findings: Vec<_> = reasons.into_iter().map(|reason| code.says(reason)).collect();
        if findings.is_empty() { Ok(()) } else { Err(Self { findings, next: Vec::new() }) }
    }

    fn then(mut self, steps: impl IntoIterator<Item = NextStep>) -> Self {
        self.next.extend(steps);
        self
    }

    pub fn exit(&self) -> Exit {
        let usage = self.findings.iter().any(|finding| finding.code == codes::DECISION_NEEDED.name);
        if usage { Exit::Unable } else { Exit::Failed }
    }

    pub fn report(self, dry_run: bool) -> RecoveryReport {
        let nothing = Plan::new(RecoveryOutcome::Refused, None, Vec::new()).report(dry_run);
        RecoveryReport { findings: self.findings, next: self.next, ..nothing }
    }
}

fn usual_steps(audit: &Audit, request: &Request) -> Vec<NextStep> {
    StoreViews { audit, arguments: request.arguments.clone() }.next_steps()
}

pub fn plan(audit: &Audit, request: &Request, now: Time) -> Result<Plan, Refusal> {
    if audit.verdict() == Verdict::Damaged {
        let mut refusal = Refusal::from(
            codes::STORE_DAMAGED.says("a recovery would put damaged evidence on record as sound"),
        );
        refusal
            .findings
            .extend(audit.findings.iter().filter(|finding| finding.is_error()).cloned());
        return Err(refusal);
    }
    let repeated = |it: &&Recovery| {
        it.id >= RecoveryId::Collector
            && request.owner.is_some()
            && request.agrees_with(it.manifest)
    };
    let mut plan =
        if let Some(recovery) = audit.recoveries.last().filter(|it| !it.unwritten.is_empty()) {
            finish(audit, request, recovery)?
        } else if let Some(recovery) = audit.recoveries.iter().rfind(repeated) {
            return repeat(audit, request, recovery);
        } else if !is_wanted(audit, request) {
            return Ok(Plan {
                next: usual_steps(audit, request),
                ..Plan::new(RecoveryOutcome::NothingToDo, None, Vec::new())
            });
        } else if request.general || audit.is_native() {
            plan_general(audit, request)?
        } else {
            plan_reference(audit, request)?
        };
    if let Some(expired) = audit.expires_at().filter(|expires_at| *expires_at < now) {
        let message =
            format!("the run's deadline passed at {expired}, so no successor can add a row");
        plan.warnings.push(codes::DEADLINE_PASSED.says(message));
    }
    if !audit.is_native() && plan.recovery.is_some_and(RecoveryId::is_general) {
        let message = "the reference collector cannot reopen the store after this, and `collect` does not continue it";
        plan.warnings.push(codes::COLLECTOR_CANNOT_REOPEN.says(message));
    }
    plan.next
        .push(NextStep::run("Check the result:", format!("attestor verify {}", request.arguments)));
    Ok(plan)
}

/// There is something to put on record, or the owner names slots.
fn is_wanted(audit: &Audit, request: &Request) -> bool {
    let resends = request.owner.as_ref().map(|owner| &owner.record).is_some_and(|owner| {
        !owner.resend.is_empty()
            || audit.unfinished.iter().any(|slot| owner.resend_all.contains(&slot.disposition))
    });
    resends || general::is_due(audit)
}

fn finish(audit: &Audit, request: &Request, recovery: &Recovery) -> Result<Plan, Refusal> {
    let refuse = |code: &Code, message: String| {
        Refusal::from(code.at(recovery.manifest.path(), message)).then(usual_steps(audit, request))
    };
    if recovery.id < RecoveryId::Collector {
        let finding = codes::RECOVERY_UNFINISHED.at(
            recovery.manifest.path(),
            "this recovery was interrupted, and is not of a kind that attestor makes",
        );
        return Err(finding.hint("finish it with the reference collector, which began it").into());
    }
    if recovery.id == RecoveryId::Collector {
        refuse_strays(audit, request)?;
    }
    let same_successor =
        request.successor.zip(recovery.successor()).is_none_or(|(given, bound)| given == bound);
    if !request.agrees_with(recovery.manifest) || !same_successor {
        return Err(refuse(
            &codes::RECOVERY_UNFINISHED,
            "this recovery was interrupted, and had other inputs".into(),
        ));
    }
    let additions = request.fill(recovery.unwritten.clone(), &[]).map_err(|path| {
        refuse(
            &codes::DECISION_NEEDED,
            format!("writing {path} needs the inputs that this recovery was begun with"),
        )
    })?;
    let slots = treated(&recovery.manifest.record);
    Ok(Plan { slots, ..Plan::new(RecoveryOutcome::Finished, Some(recovery.id), additions) })
}

fn repeat(audit: &Audit, request: &Request, recovery: &Recovery) -> Result<Plan, Refusal> {
    let later_events = audit.evidence.events.iter().skip(recovery.cut.events as usize);
    let failed = later_events
        .filter(|event| event.change.action == Action::Failed)
        .map(|event| event.path().to_owned());
    // A segment that reported, yet left an attempt open, has stopped too.
    let later = audit.attempts.all().iter().filter(|attempt| attempt.started > recovery.cut.events);
    let open =
        later.filter(|attempt| attempt.end.is_none()).map(|attempt| layout::event(attempt.started));
    let stopped = audit
        .segments
        .iter()
        .skip(recovery.cut.ledgers as usize)
        .filter(|segment| segment.report.is_none());
    if let Some(path) = failed.chain(stopped.map(|segment| segment.path())).chain(open).next() {
        let message = format!(
            "this decision was used in {}, and a successor has since failed or stopped",
            recovery.id.folder()
        );
        return Err(Refusal::from(codes::DECISION_CONSUMED.at(path, message))
            .then(usual_steps(audit, request)));
    }
    let mut plan = Plan::new(RecoveryOutcome::Repeated, Some(recovery.id), Vec::new());
    if request.successor.is_some() && request.successor != recovery.successor() {
        plan.warnings.push(
            codes::SUCCESSOR_IGNORED
                .at(recovery.manifest.path(), "it was recorded with another successor"),
        );
    }
    Ok(plan)
}

fn treated(manifest: &Manifest) -> Vec<TreatedSlot> {
    use crate::format::decision::Disposition::{PreparationFailed, Unsent};
    match manifest {
        Manifest::Collector(it) => [(it.formation_key, PreparationFailed), (it.reader_key, Unsent)]
            .map(|(key, disposition)| TreatedSlot {
                key,
                disposition,
                treatment: Treatment::Permit,
            })
            .into(),
        Manifest::General(it) => it
            .slots
            .iter()
            .map(|it| TreatedSlot {
                key: it.key,
                disposition: it.disposition,
                treatment: it.treatment,
            })
            .collect(),
        Manifest::Bounded(_) | Manifest::Repair(_) => Vec::new(),
    }
}

/// The same request in the general format, if it would be granted: as it is, or else with the
/// drafted assessment in place of one whose counts are wrong.
fn general_alternative(audit: &Audit, request: &Request) -> Option<NextStep> {
    let same = Request { general: !audit.is_native(), ..request.clone() };
    let stopped = request.assessment.as_ref().is_none_or(|it| {
        it.record.original_process_gone != Some(false) && it.record.paid_work_active != Some(true)
    });
    let drafted = stopped.then(|| Request { assessment: None, ..same.clone() });
    let granted = [Some(same), drafted]
        .into_iter()
        .flatten()
        .find(|request| general_manifest(audit, request).is_ok())?;
    Some(NextStep::run("This would be granted:", granted.command()))
}

fn plan_reference(audit: &Audit, request: &Request) -> Result<Plan, Refusal> {
    let needs_general = |reason: &str| {
        let steps = general_alternative(audit, request)
            .map_or_else(|| usual_steps(audit, request), |step| vec![step]);
        Refusal::from(
            codes::NEEDS_GENERAL.says(format!("the reference format cannot record this: {reason}")),
        )
        .then(steps)
    };
    if let Some(reason) = collector::misfit(audit) {
        return Err(needs_general(&reason));
    }
    if request.spoken {
        let message = "--instruction is for the general format; this incident fits the reference format, which keeps the collector working";
        return Err(Refusal::from(codes::NEEDS_GENERAL.says(message))
            .then(usual_steps(audit, request))
            .then(general_alternative(audit, request)));
    }
    let (Some(owner), Some(assessment), Some(successor)) =
        (&request.owner, &request.assessment, request.successor)
    else {
        let needed = codes::DECISION_NEEDED
            .says("the reference format needs --owner, --assessment and --successor");
        return Err(Refusal::from(needed.hint(SUCCESSOR)).then(usual_steps(audit, request)));
    };
    let mut objections = general::objections(audit, &audit.unfinished, &owner.record);
    objections
        .extend(collector::check_owner(&owner.record).err().filter(|_| objections.is_empty()));
    Refusal::unless_empty(&codes::DECISION_INVALID, objections)?;
    let shown = Shown::at(audit, audit.now(), &audit.unfinished);
    Refusal::unless_empty(&codes::ASSESSMENT_REFUSED, shown.contradictions(&assessment.record))?;
    Refusal::unless_empty(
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
    Ok(Plan {
        slots: treated(&manifest),
        ..Plan::new(RecoveryOutcome::Recorded, Some(id), additions)
    })
}

fn refuse_strays(audit: &Audit, request: &Request) -> Result<(), Refusal> {
    let id = RecoveryId::Collector;
    let strays = audit
        .evidence
        .residue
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
        return Err(Refusal {
            findings,
            next: vec![NextStep::run("Once it is moved:", request.command())],
        });
    }
    Ok(())
}

const SUCCESSOR: &str = "--successor is the SHA-256 of the new protocol file that the next segment will run under: `sha256sum FILE`";

fn general_manifest(
    audit: &Audit,
    request: &Request,
) -> Result<(GeneralManifest, Settlement), Refusal> {
    let Some(owner) = &request.owner else {
        return Err(codes::DECISION_NEEDED
            .says("a recovery needs the owner's decision, as --instruction TEXT or --owner FILE")
            .into());
    };
    let (cut, number) = (audit.now(), general::next_number(audit));
    Refusal::unless_empty(
        &codes::DECISION_INVALID,
        general::objections(audit, &audit.unfinished, &owner.record),
    )?;
    let shown = Shown::at(audit, cut, &audit.unfinished);
    let assessment = match &request.assessment {
        Some(supplied) => {
            Refusal::unless_empty(
                &codes::ASSESSMENT_REFUSED,
                shown.contradictions(&supplied.record),
            )?;
            supplied.bytes.clone()
        }
        None => json::pretty(&shown.draft),
    };
    let id = RecoveryId::General(number);
    let artifacts = recoveries::artifacts_now(audit, id);
    let settlement = Settlement::of(audit, id, cut, &artifacts, &audit.unfinished, &owner.record);
    let manifest = GeneralManifest {
        version: GeneralVersion::V1,
        number,
        plan_sha256: audit.plan.sha256,
        history_events: cut.events,
        history_sha256: audit.evidence.history_head(cut.events).unwrap_or_default(),
        ledgers: cut.ledgers,
        artifacts,
        owner_sha256: Digest::of(&owner.bytes),
        owner_base64: Embedded(owner.bytes.clone()),
        assessment_sha256: Digest::of(&assessment),
        assessment_base64: Embedded(assessment),
        successor_protocol_sha256: request.successor,
        slots: settlement.slots.clone(),
        segments: settlement.segments.clone(),
        acknowledged: settlement.acknowledged.clone(),
    };
    Ok((manifest, settlement))
}

fn plan_general(audit: &Audit, request: &Request) -> Result<Plan, Refusal> {
    let (manifest, settlement) = general_manifest(audit, request).map_err(|refusal| {
        match general_alternative(audit, request) {
            Some(step) => refusal.then([step]),
            None if request.assessment.is_none() => refusal.then(usual_steps(audit, request)),
            None => refusal,
        }
    })?;
    let (id, bytes) = (RecoveryId::General(manifest.number), json::canonical(&manifest));
    let rest = settlement.additions(audit, &manifest, Digest::of(&bytes));
    let mut additions =
        vec![Addition { path: id.path(layout::MANIFEST), content: Content::Bytes(bytes) }];
    additions.extend(rest);
    Ok(Plan {
        slots: treated(&Manifest::General(manifest)),
        ..Plan::new(RecoveryOutcome::Recorded, Some(id), additions)
    })
}
