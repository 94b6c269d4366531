//! Appends events to a store's history, and keeps track of the banks that the events depend on.

use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use foldhash::HashMap;
use serde_json::Value;

use crate::audit::Audit;
use crate::base::{Digest, Time, json};
use crate::format::{Action, BankFile, BankName, Change, Event, Plan, SlotId, layout};
use crate::rules::{BankState, History};
use crate::store::{self, Writer};

/// A finished bank, with its replies.
pub struct FinishedBank {
    pub sha256: Digest,
    pub bank: BankFile<Value>,
}

pub struct Journal {
    pub writer: Rc<Writer>,
    pub plan: Plan,
    pub history: History,
    pub(super) events: u32,
    pub head: Digest,
    /// With the digest of each finished bank.
    pub banks: HashMap<BankName, (BankState, Option<Digest>)>,
}

impl Journal {
    /// `audit` must have been made while the writer's locks were held.
    pub fn resume(audit: &Audit, writer: Writer) -> Self {
        let (evidence, events) = (audit.evidence, audit.timeline.now().events);
        let banks = evidence.banks.iter().map(|(name, files)| {
            (*name, (files.state(), files.finished.as_ref().map(|bank| bank.sha256())))
        });
        Self {
            writer: writer.into(),
            plan: audit.plan.clone(),
            history: audit.timeline.history.clone(),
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

    /// The scenario's finished bank, if it has one.
    pub fn finished_bank(&self, slot: SlotId) -> Result<Option<FinishedBank>> {
        let name = self.history.bank(&self.plan, slot);
        let Some(&(_, Some(sha256))) = self.banks.get(&name) else { return Ok(None) };
        let bytes = store::read_again(self.writer.root(), &name.path(), sha256)?;
        let bank =
            json::decode(&bytes).with_context(|| format!("cannot replay {}", name.path()))?;
        Ok(Some(FinishedBank { sha256, bank }))
    }

    /// What a scenario's bank names as its identity.
    pub fn bank_identity(&self, slot: SlotId) -> Digest {
        Digest::of(json::canonical(&(self.plan.sha256, self.plan.slots[slot].scenario())))
    }

    /// Writes the row, and then the event that completes the slot. Returns the row's digest.
    pub fn complete(&mut self, slot: SlotId, row: &[u8]) -> Result<Digest> {
        let (key, sha256) = (self.plan.slots[slot], Digest::of(row));
        self.writer.publish(&layout::row(key, sha256), row)?;
        self.append(Change::new(key, Action::Completed).result(sha256), Time::now())?;
        Ok(sha256)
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
