//! Turns an audit into report values.

mod banks;
mod later;
mod money;
mod provenance;
mod review;
mod slots;
mod story;

pub use self::money::reconcile_bare;
use super::Audit;
use crate::report::{
    BanksReport, CallView, Claims, EventView, Examined, Explanation, NextStep, Reconciliation,
    RowView, Since, SlotView, SlotsReport, Verification,
};
use crate::store::File;
use crate::store::HoldsFiles;

pub struct StoreViews<'a> {
    pub audit: &'a Audit<'a>,
    /// The store and its `--parents` as the user gave them, for the commands that are suggested.
    pub arguments: String,
}

impl StoreViews<'_> {
    fn command(&self, name: &str, rest: &str) -> String {
        format!("attestor {name} {} {rest}", self.arguments).trim_end().to_owned()
    }

    pub fn banks(&self) -> BanksReport {
        banks::report(self.audit)
    }

    pub fn next_steps(&self) -> Vec<NextStep> {
        slots::next_steps(self)
    }
}

impl Examined for StoreViews<'_> {
    fn reconciliation(&self) -> Reconciliation {
        money::reconcile(self.audit)
    }

    fn slots(&self) -> SlotsReport {
        slots::report(self)
    }

    fn matrix(&self) -> Vec<SlotView> {
        slots::matrix(self.audit)
    }

    fn explanation(&self, slot: &str) -> anyhow::Result<Explanation> {
        story::explain(self.audit, slot)
    }

    fn verification(&self) -> Verification {
        let (audit, evidence) = (self.audit, self.audit.evidence);
        Verification {
            verdict: audit.verdict(),
            files: audit.files.len(),
            events: evidence.events.len(),
            history_sha256: evidence.history_head(evidence.history_events()),
            slots: audit.plan.slots.len(),
            rows_complete: audit.history.done(),
            ledgers: money::ledgers(audit).count(),
            recoveries: audit.recoveries.len(),
            attestation: None,
            gates: Vec::new(),
            review: review::list(audit),
            next: self.next_steps(),
            findings: audit.findings.clone(),
        }
    }

    fn calls(&self) -> Vec<CallView> {
        money::calls(self.audit, |_, _| true)
    }

    fn events(&self) -> Vec<EventView> {
        let events = self.audit.evidence.events.iter().map(|event| EventView {
            index: event.index,
            sha256: Some(event.sha256()),
            recorded_at: Some(event.recorded_at),
            key: event.change.key,
            action: event.change.action,
            error_class: event.change.failure.map(|failure| failure.class.to_string()),
            source_sha256: event.change.source.as_deref().copied(),
        });
        events.collect()
    }

    fn rows(&self) -> Vec<RowView> {
        provenance::rows(self.audit)
    }

    fn files(&self) -> Vec<&File> {
        self.audit.files.clone()
    }

    fn since(&self, existed: &dyn Fn(&str) -> bool) -> Option<Since> {
        let mut evidence = self.audit.evidence.clone();
        evidence.keep(existed);
        let then = Audit::of(&evidence);
        let claims = Claims::of(&StoreViews { audit: &then, arguments: String::new() });
        Some(Since { claims, explained: later::files(self.audit, then.now()) })
    }
}
