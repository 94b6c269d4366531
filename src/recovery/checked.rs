//! [`CheckedStore`]: the audit and the recoveries together, which is all that is known of a store.

use super::stored::Recoveries;
use super::{check, general_v1};
use crate::audit::{Audit, Findings, Timeline};
use crate::base::{Finding, Time, codes};
use crate::format::Plan;
use crate::report::Verdict;
use crate::store::Evidence;

pub struct CheckedStore<'e> {
    pub evidence: &'e Evidence,
    pub plan: &'e Plan,
    pub audit: Audit<'e>,
    pub recoveries: Recoveries<'e>,
    /// Worst first.
    pub findings: Vec<Finding>,
}

impl<'e> CheckedStore<'e> {
    pub fn of(evidence: &'e Evidence) -> Self {
        let mut found = Findings::new(evidence);
        let audit = Audit::of(evidence, &mut found);
        let recoveries = check::all(&audit, &mut found);
        Self { evidence, plan: audit.plan, audit, recoveries, findings: found.finish() }
    }

    pub fn timeline(&self) -> &Timeline<'e> {
        &self.audit.timeline
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::of(&self.findings, self.evidence.running)
    }

    /// How many ledgers of earlier runs the store continues.
    pub fn parent_ledgers(&self) -> usize {
        self.evidence.budget.anchor.as_ref().map_or(0, |anchor| anchor.record.parents.len())
    }

    /// It has parent ledgers, and no folder was given to look for them in.
    pub fn lacks_parents(&self) -> bool {
        self.parent_ledgers() > 0 && self.evidence.parents.is_none()
    }

    /// The store's deadline, if it has passed.
    pub fn passed_deadline(&self, now: Time) -> Option<Time> {
        self.evidence.expires_at().filter(|expires_at| *expires_at < now)
    }

    /// Whether there is something to put on record even if the owner resends nothing.
    pub fn needs_recovery(&self) -> bool {
        general_v1::is_due(&self.audit, &self.recoveries)
    }

    /// Why nothing is added to a damaged store, followed by the damage. `None` if there is none.
    pub fn damage(&self, consequence: &str) -> Option<Vec<Finding>> {
        let errors = self.findings.iter().filter(|finding| finding.is_error()).cloned();
        let refusal = std::iter::once(codes::STORE_DAMAGED.says(consequence));
        (self.verdict() == Verdict::Damaged).then(|| refusal.chain(errors).collect())
    }
}
