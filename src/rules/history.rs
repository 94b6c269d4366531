//! The state machine of slots: which event may follow which, and which bank an attempt runs under.
//!
//! That a permit is really granted by the manifest which it names is the recovery checks' job.

use crate::base::Digest;
use crate::format::{Action, BankName, Change, Dialect, Generation, Plan, SlotId, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BankState {
    Absent,
    /// Only a native bank says which attempt began it.
    Pending {
        started_event: Option<u32>,
    },
    Finished,
}

/// One of a slot's events.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub event: u32,
    pub action: Action,
    /// The scenario's bank once the event had happened.
    pub generation: Generation,
    /// A preparation that was cancelled or timed out, which alone may be replaced unasked.
    interrupted: bool,
}

#[derive(Clone)]
pub struct History {
    steps: Vec<Vec<Step>>,
    generations: Vec<Generation>,
    /// The row that each `importing` slot announced.
    importing: foldhash::HashMap<SlotId, Digest>,
    /// The slots that failed again after their bounded replacement.
    failed_again: foldhash::HashSet<SlotId>,
}

impl History {
    pub fn new(plan: &Plan) -> Self {
        Self {
            steps: vec![Vec::new(); plan.slots.len()],
            generations: vec![Generation::First; plan.scenarios.len()],
            importing: Default::default(),
            failed_again: Default::default(),
        }
    }

    pub fn steps(&self, slot: SlotId) -> &[Step] {
        &self.steps[slot]
    }

    pub fn state(&self, slot: SlotId) -> Option<Action> {
        self.steps[slot].last().map(|step| step.action)
    }

    /// The slot's last step in the first `events` events.
    pub fn step_at(&self, slot: SlotId, events: u32) -> Option<Step> {
        self.steps[slot].iter().rfind(|step| step.event <= events).copied()
    }

    pub fn starts(&self) -> usize {
        self.steps.iter().flatten().filter(|step| step.action == Action::Started).count()
    }

    pub fn done(&self) -> usize {
        (0..self.steps.len()).filter(|slot| self.state(*slot).is_some_and(Action::is_done)).count()
    }

    /// The bank that the slot's next attempt would run under.
    pub fn bank(&self, plan: &Plan, slot: SlotId) -> BankName {
        let scenario = plan.scenario_of(slot);
        BankName { scenario: plan.scenarios[scenario], generation: self.generations[scenario] }
    }

    /// Whether the slot may start next. A pending bank that names no attempt is in the way too.
    pub fn may_start(&self, plan: &Plan, slot: SlotId, bank: BankState) -> bool {
        let start = Change::new(plan.slots[slot], Action::Started);
        !matches!(bank, BankState::Pending { .. })
            && self.check(plan, slot, u32::MAX, &start, bank).is_ok()
    }

    /// Whether `change` may be event number `index`. `bank` is the state of [`Self::bank`].
    pub fn check(
        &self,
        plan: &Plan,
        slot: SlotId,
        index: u32,
        change: &Change,
        bank: BankState,
    ) -> Result<(), String> {
        use Action::*;
        let (action, from) = (change.action, self.state(slot));
        let native = plan.dialect == Dialect::Native;
        let follows = match action {
            Started => from.is_none_or(Action::is_permit),
            Completed | Failed | ProvedRetry => from == Some(Started),
            OwnerResend => matches!(from, Some(Started | Failed | ParentFailed)),
            Released => native && from == Some(Started),
            _ if native => false,
            Importing | ParentFailed => from.is_none(),
            Imported => from == Some(Importing),
            Replacement => from.is_some_and(Action::is_failure),
            BoundedReplacement | FormationRepair => from == Some(Failed),
            CollectorRepair => from == Some(Started),
        };
        if !follows {
            return Err(match from {
                Some(from) => format!("`{action}` cannot follow `{from}`"),
                None => format!("`{action}` cannot be a slot's first event"),
            });
        }
        let broken = match bank {
            BankState::Pending { started_event: Some(owner) }
                if action == Started && owner < index =>
            {
                Some("another attempt left the scenario's preparation unfinished")
            }
            _ if native => None,
            _ => self.broken_reference_condition(plan, slot, change),
        };
        broken.map_or(Ok(()), |condition| Err(format!("`{action}` is not allowed: {condition}")))
    }

    fn broken_reference_condition(
        &self,
        plan: &Plan,
        slot: SlotId,
        change: &Change,
    ) -> Option<&'static str> {
        use Action::*;
        let siblings = || {
            plan.family(slot).filter(|other| *other != slot).filter_map(|other| self.state(other))
        };
        let had = |slot: SlotId, action| self.steps[slot].iter().any(|step| step.action == action);
        let replaced = || plan.family(slot).any(|slot| had(slot, Replacement));
        let interrupted = self.steps[slot].last().is_some_and(|step| step.interrupted);
        Some(match change.action {
            Imported if self.importing.get(&slot) != change.result.as_ref() => {
                "it is not the announced row"
            }
            Started if siblings().any(|state| state == Started || state.is_failure()) => {
                "another slot of the scenario is running or has failed"
            }
            Started if !self.failed_again.is_empty() => {
                "a slot failed after its bounded replacement"
            }
            ParentFailed if !is_interrupted_preparation(change) => {
                "it is not an interrupted preparation"
            }
            Replacement if !interrupted => "the failure was not an interrupted preparation",
            Replacement if replaced() => "the scenario has had its one replacement",
            Replacement if !siblings().all(Action::is_permit) => {
                "another slot of the scenario has run"
            }
            BoundedReplacement | FormationRepair | CollectorRepair if had(slot, change.action) => {
                "the slot has had this permit"
            }
            BoundedReplacement if interrupted && plan.is_first(slot) && !replaced() => {
                "the scenario has had no replacement"
            }
            BoundedReplacement if interrupted && siblings().next().is_some() => {
                "another slot of the scenario has events"
            }
            FormationRepair if !had(slot, BoundedReplacement) => {
                "the slot has had no bounded replacement"
            }
            ParentFailed | FormationRepair if siblings().next().is_some() => {
                "another slot of the scenario has events"
            }
            _ => return None,
        })
    }

    /// Takes the event into the history, legal or not, so that one fault does not hide the rest.
    pub fn record(
        &mut self,
        plan: &Plan,
        slot: SlotId,
        index: u32,
        change: &Change,
        bank: BankState,
    ) {
        use Action::*;
        let action = change.action;
        let opened = match action {
            Replacement => Generation::Replacement,
            BoundedReplacement if plan.is_first(slot) => Generation::FinalReplacement,
            FormationRepair if plan.is_first(slot) => Generation::DeadlineRepair,
            CollectorRepair if plan.is_first(slot) => Generation::TerminalRepair,
            ProvedRetry | OwnerResend | Released if bank != BankState::Finished => {
                Generation::Permit(index)
            }
            _ => Generation::First,
        };
        let generation = &mut self.generations[plan.scenario_of(slot)];
        *generation = opened.max(*generation);

        match change.result {
            Some(row) if action == Importing => self.importing.insert(slot, row),
            _ => self.importing.remove(&slot),
        };
        let steps = &mut self.steps[slot];
        if action == Failed && steps.iter().any(|step| step.action == BoundedReplacement) {
            self.failed_again.insert(slot);
        } else {
            self.failed_again.remove(&slot);
        }
        if steps.is_empty() {
            // Nearly every slot has two events.
            steps.reserve_exact(2);
        }
        let interrupted = is_interrupted_preparation(change);
        steps.push(Step { event: index, action, generation: *generation, interrupted });
    }
}

fn is_interrupted_preparation(change: &Change) -> bool {
    change
        .failure
        .is_some_and(|failure| failure.stage == Stage::Formation && failure.class.is_interrupt())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::format::{ErrorClass, Failure};
    use crate::testing;

    const ACTIONS: [Action; 13] = {
        use Action::*;
        [
            Importing,
            Imported,
            Started,
            Completed,
            Failed,
            ParentFailed,
            Replacement,
            BoundedReplacement,
            FormationRepair,
            CollectorRepair,
            ProvedRetry,
            OwnerResend,
            Released,
        ]
    };

    proptest! {
        #![proptest_config(testing::seeded())]

        /// Whatever is tried, the accepted events never send a slot twice on one permit.
        #[test]
        fn a_permit_is_used_once(native: bool, tries in prop::collection::vec((0..8_usize, 0..16_usize), 0..300)) {
            let plan = Plan::decode(&if native { testing::native_plan(4, 2, "1") } else { testing::reference_plan(2) }).unwrap();
            let mut history = History::new(&plan);
            for (index, (slot, pick)) in (1..).zip(tries) {
                let action = ACTIONS.get(pick).copied().unwrap_or(Action::Started);
                let failure = Failure { stage: Stage::Formation, class: ErrorClass::Timeout };
                let change = Change::new(plan.slots[slot], action).result(Digest::of("row"));
                let change = if action.is_failure() { change.failure(failure) } else { change };
                if history.check(&plan, slot, index, &change, BankState::Absent).is_ok() {
                    let before = history.bank(&plan, slot);
                    prop_assert!(!history.state(slot).is_some_and(Action::is_done));
                    history.record(&plan, slot, index, &change, BankState::Absent);
                    prop_assert!(!(native && action.is_permit()) || history.bank(&plan, slot) != before);
                }
            }
            for slot in 0..8 {
                let count = |test: fn(Action) -> bool| history.steps(slot).iter().filter(|step| test(step.action)).count();
                prop_assert!(count(|action| action == Action::Started) <= 1 + count(Action::is_permit));
                prop_assert!(count(|action| action == Action::Replacement) <= 1);
            }
        }
    }
}
