//! What planning gives: files to add, or a refusal that says what would work.

use super::addition::Addition;
use crate::base::{Code, Digest, Exit, Finding, codes};
use crate::format::{Manifest, RecoveryId, Treatment};
use crate::report::{NextStep, RecoveryOutcome, RecoveryReport, SealView, TreatedSlot};

pub struct RecoveryPlan {
    pub outcome: RecoveryOutcome,
    pub recovery: Option<RecoveryId>,
    pub additions: Vec<Addition>,
    pub slots: Vec<TreatedSlot>,
    pub seals: Vec<SealView>,
    pub successor: Option<Digest>,
    pub is_past_deadline: bool,
    pub warnings: Vec<Finding>,
    pub next: Vec<NextStep>,
}

pub struct RecoveryRefusal {
    pub findings: Vec<Finding>,
    pub next: Vec<NextStep>,
}

impl RecoveryPlan {
    pub fn new(
        outcome: RecoveryOutcome,
        recovery: Option<RecoveryId>,
        additions: Vec<Addition>,
    ) -> Self {
        Self {
            outcome,
            recovery,
            additions,
            slots: Vec::new(),
            seals: Vec::new(),
            successor: None,
            is_past_deadline: false,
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
            seals: self.seals,
            successor_sha256: self.successor,
            is_past_deadline: self.is_past_deadline,
            next: if dry_run { Vec::new() } else { self.next },
            findings: self.warnings,
        }
    }
}

impl From<Finding> for RecoveryRefusal {
    fn from(finding: Finding) -> Self {
        Self { findings: vec![finding], next: Vec::new() }
    }
}

impl RecoveryRefusal {
    pub fn unless_empty(code: &Code, reasons: Vec<String>) -> Result<(), Self> {
        let findings: Vec<_> = reasons.into_iter().map(|reason| code.says(reason)).collect();
        if findings.is_empty() { Ok(()) } else { Err(Self { findings, next: Vec::new() }) }
    }

    pub fn then(mut self, steps: impl IntoIterator<Item = NextStep>) -> Self {
        self.next.extend(steps);
        self
    }

    pub fn exit(&self) -> Exit {
        let usage = self.findings.iter().any(|finding| finding.code == codes::DECISION_NEEDED.name);
        if usage { Exit::Unable } else { Exit::Failed }
    }

    pub fn report(self, dry_run: bool) -> RecoveryReport {
        let nothing = RecoveryPlan::new(RecoveryOutcome::Refused, None, Vec::new()).report(dry_run);
        RecoveryReport { findings: self.findings, next: self.next, ..nothing }
    }
}

pub fn treated(manifest: &Manifest) -> Vec<TreatedSlot> {
    use crate::format::Disposition::{PreparationFailed, Unsent};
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
