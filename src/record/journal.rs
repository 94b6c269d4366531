//! Appends events to a store's history.

use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;

use crate::audit::Audit;
use crate::base::{Digest, Time};
use crate::format::{BankName, Change, Event, Plan, SlotId, layout};
use crate::rules::{BankState, History};
use crate::store::Writer;

pub struct Journal {
    pub writer: Writer,
    pub plan: Plan,
    pub history: History,
    pub(super) events: u32,
    pub head: Digest,
    /// With the digest of each finished bank.
    pub(super) banks: HashMap<BankName, (BankState, Option<Digest>)>,
}

impl Journal {
    /// `audit` must have been made while the writer's locks were held.
    pub fn resume(audit: &Audit, writer: Writer) -> Self {
        let (evidence, events) = (audit.evidence, audit.now().events);
        let banks = evidence.banks.iter().map(|(name, files)| {
            (*name, (files.state(), files.finished.as_ref().map(|bank| bank.sha256())))
        });
        Self {
            writer,
            plan: audit.plan.clone(),
            history: audit.history.clone(),
            events,
            head: evidence.history_head(events).unwrap_or_default(),
            banks: banks.collect(),
        }
    }

    pub fn bank_state(&self, slot: SlotId) -> BankState {
        self.banks
            .get(&self.history.bank(&self.plan, slot))
            .map_or(BankState::Absent, |(state, _)| *state)
    }

    pub fn may_start(&self, slot: SlotId) -> bool {
        self.history.may_start(&self.plan, slot, self.bank_state(slot))
    }

    /// Returns the new event's index.
    pub fn append(&mut self, change: Change, recorded_at: Time) -> Result<u32> {
        let (key, index) = (change.key, self.events + 1);
        let slot = self.plan.id(key).with_context(|| format!("{key} is not in the plan"))?;
        let bank = self.bank_state(slot);
        self.history
            .check(&self.plan, slot, index, &change, bank)
            .map_err(|reason| anyhow!("{key}: {reason}"))?;
        let event = Event { index, previous: self.head, recorded_at, change };
        let bytes = event.encode();
        self.writer.publish(&layout::event(index), &bytes)?;
        self.history.record(&self.plan, slot, index, &event.change, bank);
        (self.events, self.head) = (index, Digest::of(bytes));
        Ok(index)
    }
}
