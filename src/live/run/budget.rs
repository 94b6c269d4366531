//! Which budget a run draws on, and whether that also sets the store's allowance.

use anyhow::Result;
use camino::Utf8Path;

use super::codes;
use crate::audit::Audit;
use crate::base::{Finding, Money};
use crate::format::BudgetTerms;
use crate::store::{self, BUDGET_PATIENCE};

pub struct ChosenBudget {
    pub terms: BudgetTerms,
    pub amount: Money,
}

/// The budget that was `given`, or else the one that the store remembers.
pub fn choose(
    audit: &Audit,
    given: Option<&Utf8Path>,
    has_own_allowance: bool,
) -> Result<Option<ChosenBudget>, Finding> {
    let last = audit.timeline.segments.iter().rev().find_map(|it| it.native_operator());
    let remembered = last.and_then(|it| it.protocol.budget.as_ref());
    let Some(path) = given.or(remembered.map(|it| it.path.as_path())) else { return Ok(None) };
    let amount = amount_of(path)?;
    // An allowance that the owner once chose is a cap, which a line without `--allowance` must not lift.
    let came_from_budget = match last {
        Some(_) => remembered.is_some_and(|it| it.sets_allowance),
        None => *audit.evidence.allowance() == amount,
    };
    let path = path
        .canonicalize_utf8()
        .map_err(|cause| codes::BUDGET_UNUSABLE.says(format!("{path}: {cause}")))?;
    let terms = BudgetTerms { path, sets_allowance: came_from_budget && !has_own_allowance };
    Ok(Some(ChosenBudget { terms, amount }))
}

pub fn amount_of(path: &Utf8Path) -> Result<Money, Finding> {
    // This takes the lock that a write needs, and so shows whether the run could buy.
    store::update_budget(path, BUDGET_PATIENCE, |budget| Ok(budget.allowance_usd.clone()))
        .map_err(|cause| codes::BUDGET_UNUSABLE.says(format!("{cause:#}")))
}
