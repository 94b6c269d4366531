//! What `status` and `budget` answer. Neither has checked any evidence.

use camino::Utf8Path;
use schemars::JsonSchema;
use serde::Serialize;

use crate::base::{Finding, Money};
use crate::format::{SharedBudget, layout};
use crate::rules::SettledHolds;
use crate::store::StoreGlance;

#[derive(Serialize, JsonSchema)]
pub struct StatusReport {
    pub running: bool,
    /// The number of the current or latest run. It is 0 before the first.
    pub run: usize,
    /// That run's.
    pub job: Option<String>,
    /// attestor stopped before it could close that run's books.
    pub was_cut_off: bool,
    /// This and the next are the whole store's.
    pub reported_usd: Money,
    pub settled_usd: Money,
    /// Without the calls in flight.
    pub held_usd: Money,
    /// What the calls in flight have reserved.
    pub in_flight_usd: Money,
    pub allowance_usd: Money,
    pub remaining_usd: Money,
    /// The allowance is only what the budget's amount was when the run began, so the budget says what is left.
    pub follows_budget: bool,
    /// No call is sent once spend and holds have reached this.
    pub stop_at_usd: Option<Money>,
    /// What is left of the store's budget. Null if it has none, or that cannot be read.
    pub budget_remaining_usd: Option<Money>,
    /// Of the current or latest run.
    pub calls: RunCallCounts,
    pub findings: Vec<Finding>,
}

/// A count is null if the run left no note of it.
#[derive(Serialize, JsonSchema)]
pub struct RunCallCounts {
    pub bought: usize,
    pub replayed: Option<usize>,
    pub in_flight: usize,
    pub waiting: Option<usize>,
    pub refused: Option<usize>,
}

impl StatusReport {
    /// Only in a native store does a settlement free any of the allowance.
    pub fn of(glance: &StoreGlance, is_native: bool) -> Self {
        let last = glance.runs.last().cloned().unwrap_or_default();
        let holds = SettledHolds::after(&glance.settlements);
        let is_own = |ledger: &str| layout::segment_of(ledger).is_some();
        let reported_usd: Money = glance.runs.iter().map(|it| &it.ledger.reported_usd).sum();
        let held: Money = glance.runs.iter().map(|it| &it.ledger.held_usd).sum();
        let left = &glance.allowance - &(&reported_usd + &held);
        let is_open = !glance.runs.is_empty() && !glance.is_last_sealed;
        let is_live = glance.is_held && is_open;
        let in_flight: Vec<_> = last.ledger.in_flight.values().filter(|_| is_live).collect();
        let in_flight_usd: Money = in_flight.iter().copied().sum();
        let noted = |count| (glance.has_note || glance.runs.is_empty()).then_some(count);
        let setup = glance.last_setup.as_ref();
        let job = setup.and_then(|it| it.job.as_ref());
        Self {
            running: glance.is_held,
            run: glance.runs.len(),
            job: job.map(|job| job.name.to_string()),
            was_cut_off: is_open && !is_live,
            settled_usd: holds.settled(is_own),
            held_usd: &(&held - &holds.released(is_own)) - &in_flight_usd,
            reported_usd,
            in_flight_usd,
            allowance_usd: glance.allowance.clone(),
            remaining_usd: if is_native { holds.remaining(left) } else { left },
            follows_budget: setup
                .and_then(|it| it.budget.as_ref())
                .is_some_and(|it| it.sets_allowance),
            stop_at_usd: setup.and_then(|it| it.stop_at_usd.clone()),
            budget_remaining_usd: None,
            calls: RunCallCounts {
                bought: last.ledger.bought,
                replayed: noted(last.replayed),
                in_flight: in_flight.len(),
                waiting: if is_live { noted(last.waiting) } else { Some(0) },
                refused: noted(last.refused),
            },
            findings: Vec::new(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct BudgetReport {
    pub allowance_usd: Money,
    /// The sum of the stores'.
    pub exposure_usd: Money,
    pub remaining_usd: Money,
    /// In the order in which they joined.
    pub stores: Vec<ShareView>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, JsonSchema)]
pub struct ShareView {
    /// Where the store was at its latest run.
    pub path: String,
    /// What the store has entered. That is a little above its exposure if it is running, or was killed.
    pub exposure_usd: Money,
    pub running: bool,
}

impl BudgetReport {
    pub fn of(budget: &SharedBudget, is_running: impl Fn(&Utf8Path) -> bool) -> Self {
        let stores = budget.shares.iter().enumerate().map(|(position, share)| ShareView {
            path: share.path.to_string(),
            exposure_usd: share.entered_usd.clone(),
            running: is_running(&share.path)
                && budget.shares[position + 1..].iter().all(|it| it.path != share.path),
        });
        Self {
            allowance_usd: budget.allowance_usd.clone(),
            exposure_usd: budget.entered(),
            remaining_usd: budget.remaining(),
            stores: stores.collect(),
            findings: Vec::new(),
        }
    }
}
