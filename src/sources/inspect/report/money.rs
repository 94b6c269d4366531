//! What the tasks spent. Each witness stands for a ledger.

use std::collections::BTreeMap;

use crate::base::{Label, Money, label, text_of};
use crate::format::Outcome;
use crate::report::{
    BlindSpot, BlindSpotKind, CallView, LedgerView, SealState, Spending, Subtotal, TokenTotals,
};
use crate::sources::inspect::evidence::LogEnding;
use crate::sources::inspect::judge::{CallStanding, CountedCall, JudgedTasks, Task};

/// `None` unless every answered call has its cost.
pub fn reported<'a>(calls: impl IntoIterator<Item = &'a CountedCall<'a>>) -> Option<Money> {
    calls.into_iter().filter(|call| call.is_answered()).map(CountedCall::cost).sum()
}

/// `None` unless every call of unknown outcome has a bound.
pub fn held<'a>(calls: impl IntoIterator<Item = &'a CountedCall<'a>>) -> Option<Money> {
    calls.into_iter().filter(|call| call.is_unknown()).map(|call| call.bound.as_ref()).sum()
}

fn tokens<'a>(calls: impl IntoIterator<Item = &'a CountedCall<'a>>) -> TokenTotals {
    let mut totals = TokenTotals::default();
    for usage in calls.into_iter().filter(|call| call.is_answered()).filter_map(|call| call.usage) {
        totals.input = totals.input.saturating_add(usage.tokens.input_tokens);
        totals.cached_input = totals.cached_input.saturating_add(usage.tokens.cached_input_tokens);
        totals.output = totals.output.saturating_add(usage.tokens.output_tokens);
    }
    totals
}

fn subtotal(name: &str, calls: &[&CountedCall]) -> Subtotal {
    let calls = || calls.iter().copied();
    Subtotal {
        name: name.to_owned(),
        calls_answered: calls().filter(|call| call.is_answered()).count(),
        calls_unknown: calls().filter(|call| call.is_unknown()).count(),
        reported_usd: reported(calls()),
        held_usd: held(calls()),
        tokens: Some(tokens(calls())),
    }
}

fn grouped<'a>(
    judged: &'a JudgedTasks<'a>,
    name: impl Fn(&CountedCall<'a>) -> &'a str,
) -> BTreeMap<&'a str, Vec<&'a CountedCall<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for call in judged.calls() {
        groups.entry(name(call)).or_default().push(call);
    }
    groups
}

pub fn spending<'a>(judged: &'a JudgedTasks<'a>) -> Spending {
    let of_task = |task: &Task| subtotal(&task.name, &task.calls.iter().collect::<Vec<_>>());
    let by_model = grouped(judged, |call| call.model.map_or("unknown", text_of));
    Spending {
        ledgers: ledgers(judged),
        calls_may_be_missing: judged.tasks.iter().any(|task| !task.complete),
        blind_spots: BlindSpot::of(
            BlindSpotKind::MissingRates,
            judged.tasks.iter().flat_map(models_with_long_caches),
        )
        .into_iter()
        .collect(),
        holds_are_supplied: true,
        tokens: Some(tokens(judged.calls())),
        by_task: judged.tasks.iter().map(of_task).collect(),
        by_model: by_model.iter().map(|(model, calls)| subtotal(model, calls)).collect(),
        ..Spending::default()
    }
}

/// A log does not say how long each cache was to last, and the list's usual rate is for five minutes.
/// Inspect asks for an hour when it is told to, and by itself once a sample has paused for longer than that.
fn models_with_long_caches(task: &Task) -> Vec<Label> {
    let mut times: Vec<_> = task.calls.iter().filter_map(|call| call.key.zip(call.at)).collect();
    times.sort_unstable();
    let has_paused =
        times.windows(2).any(|it| it[0].0 == it[1].0 && it[0].1.seconds_until(it[1].1) > 300);
    let may_be_long =
        has_paused || task.evidence.logs.iter().any(|log| log.record.spec.has_long_caches);
    let has_written =
        |call: &&CountedCall| call.usage.is_some_and(|it| it.tokens.cache_write_input_tokens > 0);
    let calls = task.calls.iter().filter(|call| may_be_long && call.is_priced_by_list());
    calls.filter(has_written).filter_map(|call| call.model).collect()
}

fn ledgers<'a>(judged: &'a JudgedTasks<'a>) -> Vec<LedgerView> {
    let tasks = || judged.tasks.iter();
    let logs = tasks().flat_map(|task| &task.evidence.logs).map(|log| match log.record.ending {
        LogEnding::None => (&log.file, SealState::Unsealed),
        LogEnding::Own => (&log.file, SealState::Original),
        LogEnding::Recovered => (&log.file, SealState::Derived),
    });
    let buffers = tasks().flat_map(|task| &task.evidence.buffers).map(|buffer| &buffer.file);
    let traces =
        tasks().flat_map(|task| &task.evals).map(|eval| (eval.trace.path(), &eval.trace.file));
    let traces: BTreeMap<_, _> = traces.collect();
    let rest = buffers.chain(traces.into_values()).map(|file| (file, SealState::Unsealed));
    let by_witness = grouped(judged, |call| call.witness);
    let has_bounds = judged.prices.call_usd_max.is_some() || judged.prices.list.is_some();
    let ledgers = logs.chain(rest).map(|(file, seal)| {
        let calls = || by_witness.get(&*file.path).into_iter().flatten().copied();
        LedgerView {
            name: file.path.to_string(),
            sha256: file.sha256,
            calls: calls().count(),
            reported_usd: reported(calls()),
            held_usd: held(calls()).filter(|_| has_bounds),
            unresolved: calls().filter(|call| call.is_unknown()).map(|call| call.index).collect(),
            seal,
            torn_bytes: None,
            released_usd: None,
        }
    });
    ledgers.collect()
}

pub fn call(task: &Task, call: &CountedCall) -> CallView {
    // Inspect keeps only an error's message, which may quote a prompt.
    let (outcome, class) = match call.standing {
        CallStanding::Answered => (Outcome::Completed, None),
        CallStanding::Refused => (Outcome::Completed, Some("refused")),
        CallStanding::Replayed => (Outcome::Completed, Some("replayed")),
        CallStanding::Retried => (Outcome::Uncertain, Some("retried-by-sdk")),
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
    CallView {
        ledger: text_of(label(call.witness)),
        line: call.line,
        index: call.index,
        key: call.key,
        stage: None,
        provider,
        model,
        request_sha256: None,
        request_id: call.response.and_then(|response| response.request_id.clone()),
        client_request_id: None,
        provider_ids: Vec::new(),
        answer_ids: Vec::new(),
        served_model: None,
        upstream: None,
        host: None,
        not_before: call.at,
        outcome,
        reservation_usd: call.bound.clone(),
        cost_usd: call.cost().cloned(),
        in_flight: task.evidence.running && call.standing == CallStanding::Pending,
        unbilled: matches!(call.standing, CallStanding::Refused | CallStanding::Replayed),
        batch: None,
        booked_in: None,
        settlement: None,
        settled_usd: None,
        error_class: class.map(Into::into),
        http_status: call
            .response
            .and_then(|response| response.status)
            .filter(|_| !call.is_answered()),
        provider_code: None,
        input_tokens: call.usage.map(|usage| usage.tokens.input_tokens),
        cached_input_tokens: call.usage.map(|usage| usage.tokens.cached_input_tokens),
        output_tokens: call.usage.map(|usage| usage.tokens.output_tokens),
        attribution: call.attribution,
    }
}
