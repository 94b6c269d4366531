//! What a task spent. Each witness stands for a ledger.

use std::collections::BTreeMap;

use super::next;
use crate::base::Money;
use crate::format::Outcome;
use crate::inspect::evidence::LogEnding;
use crate::inspect::judge::{CallStanding, CountedCall, Task};
use crate::report::{
    Attribution, CallView, ChargeGroup, LedgerView, Reconciliation, SealState, TokenTotals,
};
use crate::store::File;

/// `None` unless every answered call has its cost.
pub fn reported<'a>(calls: impl IntoIterator<Item = &'a CountedCall<'a>>) -> Option<Money> {
    calls.into_iter().filter(|call| call.is_answered()).map(CountedCall::cost).sum()
}

fn held(task: &Task, unknown: usize) -> Option<Money> {
    Some(task.call_usd_max?.times(&Money::new(unknown.try_into().ok()?, 0)))
}

pub fn reconcile(task: &Task) -> Reconciliation {
    let (answered, unknown): (Vec<_>, Vec<_>) = task.calls.iter().partition(|it| it.is_answered());
    let (reported_usd, held_usd) = (reported(&task.calls), held(task, unknown.len()));
    // It is called the most that the bill can be, so every call must have been counted.
    let exposure = reported_usd.as_ref().zip(held_usd.as_ref()).filter(|_| task.complete);
    let mut tokens = TokenTotals::default();
    for usage in answered.iter().filter_map(|call| call.usage) {
        tokens.input = tokens.input.saturating_add(usage.input);
        tokens.output = tokens.output.saturating_add(usage.output);
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    task.calls.iter().for_each(|call| groups.entry(call.attribution).or_default().push(call));
    let charges = groups.into_iter().map(|(attribution, calls)| ChargeGroup {
        attribution,
        calls: calls.len(),
        reported_usd: reported(calls),
    });
    let leftovers = answered.iter().filter(|call| call.attribution != Attribution::Row);
    Reconciliation {
        verdict: task.verdict(),
        ledgers: ledgers(task),
        exposure_usd: exposure.map(|(reported, held)| reported + held),
        reported_usd,
        held_usd,
        parents: Vec::new(),
        unread_parents_usd: None,
        allowance_usd: None,
        remaining_usd: None,
        calls_answered: answered.len(),
        calls_unknown: unknown.len(),
        tokens: Some(tokens),
        charges: charges.collect(),
        replayed_usd: None,
        uncertain_calls: unknown.iter().map(|it| call(task, it)).collect(),
        leftovers: leftovers.map(|it| call(task, it)).collect(),
        next: next::keep(task).into_iter().chain(next::slots(task)).collect(),
        findings: task.findings.clone(),
    }
}

fn ledgers(task: &Task) -> Vec<LedgerView> {
    let logs = task.evidence.logs.iter().map(|log| match log.ending {
        LogEnding::None => (&log.file, SealState::Unsealed),
        LogEnding::Own => (&log.file, SealState::Original),
        LogEnding::Recovered => (&log.file, SealState::Derived),
    });
    let buffers = task.evidence.buffers.iter().map(|buffer| &buffer.file);
    let traces = task.evidence.traces.iter().map(|trace| &trace.file);
    let used = |file: &&File| task.evals.iter().any(|eval| eval.trace.file.path == file.path);
    let rest = buffers.chain(traces.filter(used)).map(|file| (file, SealState::Unsealed));
    let ledgers = logs.chain(rest).map(|(file, seal)| {
        let calls = || task.calls.iter().filter(|call| call.witness == &*file.path);
        let unresolved: Vec<_> =
            calls().filter(|it| !it.is_answered()).map(|it| it.index).collect();
        LedgerView {
            name: file.path.to_string(),
            sha256: file.sha256,
            calls: calls().count(),
            reported_usd: reported(calls()),
            held_usd: held(task, unresolved.len()),
            unresolved,
            seal,
            torn_bytes: None,
        }
    });
    ledgers.collect()
}

pub fn call(task: &Task, call: &CountedCall) -> CallView {
    // Inspect keeps only an error's message, which may quote a prompt.
    let (outcome, class) = match call.standing {
        CallStanding::Answered => (Outcome::Completed, None),
        CallStanding::Pending => (Outcome::Reserved, None),
        CallStanding::TraceOnly => (Outcome::Reserved, Some("trace-only")),
        CallStanding::Error => (Outcome::Uncertain, Some("failed-or-cancelled")),
        CallStanding::Unmetered => (Outcome::Uncertain, Some("usage-missing")),
        CallStanding::CostMissing => (Outcome::Uncertain, Some("cost-missing")),
    };
    let (provider, model) = match call.model.map(|model| model.as_ref().as_str()) {
        Some(name) => {
            name.split_once('/').map_or((None, Some(name)), |it| (Some(it.0), Some(it.1)))
        }
        None => (None, None),
    };
    CallView {
        ledger: call.witness.into(),
        line: call.line,
        index: call.index,
        key: call.key,
        stage: None,
        provider: provider.map(Into::into),
        model: model.map(Into::into),
        request_sha256: None,
        request_id: call.request_id.map(Into::into),
        not_before: call.at,
        outcome,
        reservation_usd: task.call_usd_max.filter(|_| !call.is_answered()).cloned(),
        cost_usd: call.cost().cloned(),
        unbilled: false,
        error_class: class.map(Into::into),
        http_status: None,
        provider_code: None,
        input_tokens: call.usage.map(|usage| usage.input),
        output_tokens: call.usage.map(|usage| usage.output),
        attribution: call.attribution,
    }
}
