//! What a task spent. Each witness stands for a ledger.

use crate::base::{Money, label, text_of};
use crate::format::Outcome;
use crate::run::{RunCall, RunLedger, SealState, Spending, TokenTotals};
use crate::sources::inspect::evidence::LogEnding;
use crate::sources::inspect::judge::{CallStanding, CountedCall, Task};
use crate::store::File;

/// `None` unless every answered call has its cost.
pub fn reported<'a>(calls: impl IntoIterator<Item = &'a CountedCall<'a>>) -> Option<Money> {
    calls.into_iter().filter(|call| call.is_answered()).map(CountedCall::cost).sum()
}

fn held(task: &Task, unknown: usize) -> Option<Money> {
    Some(task.call_usd_max?.times(&Money::new(unknown.try_into().ok()?, 0)))
}

pub fn spending(task: &Task) -> Spending {
    let mut tokens = TokenTotals::default();
    for usage in task.calls.iter().filter(|call| call.is_answered()).filter_map(|call| call.usage) {
        tokens.input = tokens.input.saturating_add(usage.input);
        tokens.output = tokens.output.saturating_add(usage.output);
    }
    Spending {
        ledgers: ledgers(task),
        calls_may_be_missing: !task.complete,
        holds_are_supplied: true,
        tokens: Some(tokens),
        ..Spending::default()
    }
}

fn ledgers(task: &Task) -> Vec<RunLedger> {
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
        RunLedger {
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

pub fn call(task: &Task, call: &CountedCall) -> RunCall {
    // Inspect keeps only an error's message, which may quote a prompt.
    let (outcome, class) = match call.standing {
        CallStanding::Answered => (Outcome::Completed, None),
        CallStanding::Pending => (Outcome::Reserved, None),
        CallStanding::TraceOnly => (Outcome::Reserved, Some("trace-only")),
        CallStanding::Error => (Outcome::Uncertain, Some("failed-or-cancelled")),
        CallStanding::Unmetered => (Outcome::Uncertain, Some("usage-missing")),
        CallStanding::CostMissing => (Outcome::Uncertain, Some("cost-missing")),
    };
    let (provider, model) = match call.model.map(text_of) {
        Some(name) => {
            name.split_once('/').map_or((None, Some(name)), |it| (Some(it.0), Some(it.1)))
        }
        None => (None, None),
    };
    RunCall {
        ledger: text_of(label(call.witness)),
        line: call.line,
        index: call.index,
        key: call.key,
        stage: None,
        provider,
        model,
        request_sha256: None,
        request_id: call.request_id.map(Into::into),
        client_request_id: None,
        provider_ids: Vec::new(),
        served_model: None,
        upstream: None,
        not_before: call.at,
        outcome,
        reservation_usd: task.call_usd_max.filter(|_| !call.is_answered()).cloned(),
        cost_usd: call.cost().cloned(),
        in_flight: task.evidence.running && call.standing == CallStanding::Pending,
        unbilled: false,
        settlement: None,
        settled_usd: None,
        error_class: class.map(Into::into),
        http_status: None,
        provider_code: None,
        input_tokens: call.usage.map(|usage| usage.input),
        output_tokens: call.usage.map(|usage| usage.output),
        attribution: call.attribution,
    }
}
