//! A budget, which caps several stores together. It is no evidence: each store verifies without it.

use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};

use crate::base::{Digest, Money, version};

version!(SharedBudgetVersion = "attestor-budget@1");

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SharedBudget {
    pub version: SharedBudgetVersion,
    pub allowance_usd: Money,
    /// None is ever removed, since its money is gone even if its store is.
    pub shares: Vec<StoreShare>,
}

/// What one store has entered.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreShare {
    /// Where the store last was.
    pub path: Utf8PathBuf,
    /// The operator record of the run that entered it. With `calls`, it tells the store from an older copy of it.
    pub run_sha256: Digest,
    /// How many calls that run's ledger had on disk by then.
    pub calls: usize,
    /// Never less than the store's exposure.
    pub entered_usd: Money,
    /// The part that the run may still give back: what its calls in flight reserved, and its headroom.
    pub returnable_usd: Money,
}

/// What a run records about its budget.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BudgetTerms {
    /// It is absolute.
    pub path: Utf8PathBuf,
    /// The store was given no allowance of its own, so it takes the budget's amount.
    pub sets_allowance: bool,
}
