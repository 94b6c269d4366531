//! What was spent.

use crate::run::CommandRun;
use crate::run::SettlementView;
use crate::run::Subtotal;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::{Finding, Money};
use crate::run::{
    Attribution, NextStep, ParentName, Run, RunCall, RunLedger, TokenTotals, Verdict,
};

/// At the configured prices, the true bill lies between reported + settled and that plus held.
#[derive(Serialize, JsonSchema)]
pub struct Reconciliation {
    pub verdict: Verdict,
    /// Parents first.
    pub ledgers: Vec<RunLedger>,
    /// The parent ledgers that the anchor names, whether or not they were read.
    pub parents: Vec<ParentName>,
    /// What settled calls cost. Null where the evidence has no prices.
    pub reported_usd: Option<Money>,
    /// The most that the calls of unknown outcome can have cost. Null where nothing bounds them.
    pub held_usd: Option<Money>,
    /// What the owner has since settled held calls at.
    pub settled_usd: Money,
    /// Reported + settled + held + `unread_parents_usd`.
    pub exposure_usd: Option<Money>,
    /// The anchor's figure for parent ledgers that were not supplied.
    pub unread_parents_usd: Option<Money>,
    /// For the segments. Parents had allowances of their own.
    pub allowance_usd: Option<Money>,
    pub remaining_usd: Option<Money>,
    pub calls_answered: usize,
    pub calls_unknown: usize,
    /// Of the answered calls, where the evidence has them all.
    pub tokens: Option<TokenTotals>,
    /// Only for Inspect AI logs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_task: Vec<Subtotal>,
    /// Only for Inspect AI logs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_model: Vec<Subtotal>,
    /// What the calls paid for.
    pub charges: Vec<ChargeGroup>,
    /// What rows attribute to replayed banks. It was paid once, and is no part of any total.
    pub replayed_usd: Option<Money>,
    /// Those that a settlement has closed are left out.
    pub uncertain_calls: Vec<RunCall>,
    pub settlements: Vec<SettlementView>,
    /// Settled charges that are in no row.
    pub leftovers: Vec<RunCall>,
    /// Only for a store that `attestor run` made, which has no slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<Vec<CommandRun>>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
    /// Reported and held are only lower bounds. A finding says why.
    pub calls_may_be_missing: bool,
}

impl Reconciliation {
    pub fn of(run: &Run) -> Self {
        let (mut uncertain_calls, mut leftovers, mut calls_answered) = (Vec::new(), Vec::new(), 0);
        let mut groups = BTreeMap::new();
        for call in run.records.calls() {
            let attribution = call.attribution;
            let empty = ChargeGroup { attribution, calls: 0, reported_usd: Some(Money::ZERO) };
            let group = groups.entry(attribution).or_insert(empty);
            group.calls += 1;
            if call.outcome.is_unresolved() {
                uncertain_calls.extend(Some(call).filter(RunCall::is_held));
                continue;
            }
            let amounts = group.reported_usd.as_ref().zip(call.cost_usd.as_ref());
            group.reported_usd = amounts.map(|(sum, cost)| sum + cost);
            calls_answered += usize::from(call.is_answered());
            leftovers.extend(Some(call).filter(RunCall::is_leftover));
        }
        let spending = &run.spending;
        Self {
            verdict: run.verdict,
            ledgers: spending.ledgers.clone(),
            parents: spending.parents.clone(),
            reported_usd: spending.reported().figure(),
            held_usd: spending.held().figure(),
            exposure_usd: spending.exposure().exact(),
            unread_parents_usd: spending.unread_parents.clone(),
            allowance_usd: spending.allowance.clone(),
            remaining_usd: spending.remaining.clone(),
            calls_answered,
            calls_unknown: uncertain_calls.len(),
            tokens: spending.tokens,
            by_task: spending.by_task.clone(),
            by_model: spending.by_model.clone(),
            charges: groups.into_values().collect(),
            replayed_usd: spending.replayed.clone(),
            uncertain_calls,
            settlements: spending.settlements.clone(),
            settled_usd: spending.settled.clone(),
            leftovers,
            runs: run.progress.runs.clone(),
            next: run.next.after_totals.clone(),
            findings: run.findings.to_vec(),
            calls_may_be_missing: spending.calls_may_be_missing,
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ChargeGroup {
    pub attribution: Attribution,
    pub calls: usize,
    pub reported_usd: Option<Money>,
}
