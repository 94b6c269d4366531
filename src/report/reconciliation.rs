//! What `reconcile` answers: what was spent.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::commands::{CommandRun, JobView};
use super::model::Dossier;
use super::money::{
    Attribution, CallView, LedgerView, OpenBatch, ParentName, RatesView, SettlementView, Subtotal,
    Subtotals, TokenTotals,
};
use super::next::NextStep;
use super::totals::MoneyTotals;
use super::verdict::Verdict;
use crate::base::{Finding, Money};
use crate::format::ReachedHost;

#[derive(Serialize, JsonSchema)]
pub struct Reconciliation {
    pub verdict: Verdict,
    /// Parents first.
    pub ledgers: Vec<LedgerView>,
    /// The parent ledgers that the anchor names, whether or not they were read.
    pub parents: Vec<ParentName>,
    #[serde(flatten)]
    pub totals: MoneyTotals,
    /// For the segments. Parents had allowances of their own.
    pub allowance_usd: Option<Money>,
    pub remaining_usd: Option<Money>,

    /// Of the answered calls, where the evidence has them all.
    pub tokens: Option<TokenTotals>,
    /// Only for Inspect AI logs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub by_task: Vec<Subtotal>,
    /// Here and in `by_host`, what is held is before any usage report lowered it.
    pub by_model: Vec<Subtotal>,
    /// Only for the calls whose host is on record.
    pub by_host: Vec<Subtotal>,
    /// The rates that the calls were booked at, where the evidence records them.
    pub rates: Vec<RatesView>,
    /// Each host that a run reached, with its least watched treatment.
    pub hosts: Vec<ReachedHost>,
    /// What the calls paid for.
    pub charges: Vec<ChargeGroup>,
    /// What rows attribute to replayed banks. It was paid once, and is no part of any total.
    pub replayed_usd: Option<Money>,
    /// Those that a settlement has closed are left out.
    pub uncertain_calls: Vec<CallView>,
    /// Those with lines outstanding. The lines are among `uncertain_calls` too.
    pub batches: Vec<OpenBatch>,
    pub settlements: Vec<SettlementView>,
    /// Settled charges that are in no row.
    pub leftovers: Vec<CallView>,
    /// Only for a store that `attestor run` made, which has no slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<Vec<CommandRun>>,
    /// Those that the runs belong to, oldest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<Vec<JobView>>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

impl Reconciliation {
    pub fn of(dossier: &Dossier) -> Self {
        let mut totals = MoneyTotals::of(dossier);
        let mut uncertain_calls = Vec::new();
        let mut leftovers = Vec::new();
        let mut groups = BTreeMap::new();
        let mut by_model = Subtotals::default();
        let mut by_host = Subtotals::default();
        for call in dossier.records.calls() {
            totals.count(&call);
            by_model.add(call.model, &call);
            by_host.add(call.host, &call);
            let attribution = call.attribution;
            let empty = ChargeGroup { attribution, calls: 0, reported_usd: Some(Money::ZERO) };
            let group = groups.entry(attribution).or_insert(empty);
            group.calls += 1;
            if call.outcome.is_unresolved() {
                uncertain_calls.extend(Some(call).filter(CallView::is_held));
                continue;
            }
            let amounts = group.reported_usd.as_ref().zip(call.cost_usd.as_ref());
            group.reported_usd = amounts.map(|(sum, cost)| sum + cost);

            leftovers.extend(Some(call).filter(CallView::is_leftover));
        }
        let spending = &dossier.spending;
        Self {
            verdict: dossier.verdict,
            ledgers: spending.ledgers.clone(),
            parents: spending.parents.clone(),
            totals,
            allowance_usd: spending.allowance.clone(),
            remaining_usd: spending.remaining.clone(),

            tokens: spending.tokens,
            by_task: spending.by_task.clone(),
            by_model: spending.by_model_or(by_model),
            by_host: by_host.into_list(),
            rates: spending.rates.clone(),
            hosts: spending.hosts.clone(),
            charges: groups.into_values().collect(),
            replayed_usd: spending.replayed.clone(),
            uncertain_calls,
            batches: spending.batches.clone(),
            settlements: spending.settlements.clone(),

            leftovers,
            runs: dossier.progress.runs.clone(),
            jobs: dossier.progress.runs.as_ref().map(|_| dossier.progress.jobs.clone()),
            next: dossier.next.after_totals.clone(),
            findings: dossier.findings.to_vec(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ChargeGroup {
    pub attribution: Attribution,
    pub calls: usize,
    pub reported_usd: Option<Money>,
}
