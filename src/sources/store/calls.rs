//! A store's ledgers and calls, parents first.

use std::collections::BTreeMap;

use super::fence;
use crate::audit::Audit;
use crate::base::{Dollars, Money, Time, count, label, text_of};
use crate::format::{CallId, HoldGroup, HoldSettlement, Outcome, SettlementBasis, layout};
use crate::report::{
    Attribution, CallView, OpenBatch, ParentName, RatesView, SealState, SettlementView, Spending,
};
use crate::rules::{Batch, Call};
use crate::sources::ledgers::{call_view, run_calls, run_ledger};
use crate::store::{Ledger, Stored};

fn parent_ledgers<'e>(audit: &Audit<'e>) -> impl Iterator<Item = &'e Stored<Ledger>> + use<'e> {
    audit.evidence.parents.iter().flat_map(|parents| parents.ledgers.iter().flatten())
}

pub fn spending(audit: &Audit) -> Spending {
    let parents = parent_ledgers(audit).map(|ledger| run_ledger(ledger, SealState::Parent));
    let segments =
        audit.timeline.segments.iter().filter_map(|it| Some(run_ledger(it.ledger()?, it.seal)));
    let anchor = &audit.evidence.budget.anchor;
    let anchored = anchor.iter().flat_map(|anchor| &anchor.record.parents);
    // The anchor vouches for the parents' sum, so whatever part of it was not read is known too.
    let prior =
        anchor.as_ref().map_or(&audit.plan.prior_exposure, |it| &it.record.prior_exposure_usd);
    let read: Money = parent_ledgers(audit).map(|ledger| ledger.record.account.exposure()).sum();
    let unread = if read.is_positive() { prior - &read } else { prior.clone() };
    let rows = audit.timeline.rows.iter().flatten();
    let was_read = |ledger: &str| audit.evidence.ledger_named(ledger).is_some();
    Spending {
        ledgers: parents.chain(segments).collect(),
        parents: anchored
            .map(|it| ParentName { name: it.name.clone(), sha256: it.sha256 })
            .collect(),
        blind_spots: fence::blind_spots(audit),
        unvouched: fence::unvouched(audit),
        hosts: fence::hosts(audit),
        rates: rates(audit),
        unread_parents: Some(unread).filter(Money::is_positive),
        allowance: Some(audit.evidence.allowance().clone()),
        remaining: Some(audit.timeline.remaining()),
        replayed: Some(rows.map(|row| &row.record.attributed_cost - &row.record.cost()).sum()),
        settlements: audit
            .evidence
            .settlements
            .iter()
            .map(|it| settlement_view(it.path(), &it.record))
            .collect(),
        settled: audit.timeline.holds.settled(was_read),
        released: audit.timeline.holds.released(was_read),
        lowered_holds: audit.timeline.holds.parts_of_ceilings(),
        released_late: (!audit.timeline.batches.late.is_empty())
            .then(|| audit.timeline.released_late()),
        batches: open_batches(audit),
        ..Spending::default()
    }
}

fn open_batches(audit: &Audit) -> Vec<OpenBatch> {
    let batches = &audit.timeline.batches.all;
    let held_for = |batch: &Batch| {
        let is_outstanding =
            |id: &CallId| batches.line(*id).is_some_and(|it| it.state.is_outstanding());
        let call = |id: CallId| audit.evidence.ledger(id.segment)?.record.account.call(id.call);
        batch.bought_calls().filter(is_outstanding).filter_map(call).map(|it| &it.reservation).sum()
    };
    batches.list.iter().filter_map(|batch| OpenBatch::of(batch, || held_for(batch))).collect()
}

/// Runs that booked a model at the same rates, from the same source, share an entry.
fn rates(audit: &Audit) -> Vec<RatesView> {
    let mut runs_by_rates = BTreeMap::<_, Vec<u32>>::new();
    for segment in &audit.timeline.segments {
        let own_prices = segment.native_operator().map(|it| &it.protocol.prices);
        for ((model, host), changes) in segment.account().into_iter().flat_map(|it| &it.rates) {
            let own = own_prices.and_then(|prices| prices.get(model.as_str()));
            let own: Vec<_> = own.into_iter().flat_map(|rates| rates.keys().cloned()).collect();
            for from in changes {
                let key = (
                    *model,
                    *host,
                    from.are_batch_rates,
                    &from.rates,
                    own.clone(),
                    from.list_sha256,
                );
                runs_by_rates.entry(key).or_default().push(segment.number);
            }
        }
    }
    let mut views = Vec::new();
    for ((model, host, batch, rates, set_by_operator, price_list_sha256), mut runs) in runs_by_rates
    {
        runs.dedup();
        views.push(RatesView {
            model: model.to_string(),
            host: host.map(|host| host.to_string()),
            batch,
            rates: rates.clone(),
            set_by_operator,
            price_list_sha256,
            runs,
        });
    }
    views
}

pub fn all<'a>(audit: &'a Audit) -> impl Iterator<Item = CallView> + 'a {
    let parents = parent_ledgers(audit).enumerate().flat_map(|(position, ledger)| {
        let imported = audit.imported.values().filter(|(ledger, _)| *ledger == position);
        let in_rows: foldhash::HashSet<_> = imported.flat_map(|(_, calls)| calls).collect();
        run_calls(ledger).map(move |(call, run_call)| match in_rows.contains(&call.index) {
            true => CallView { attribution: Attribution::Row, ..run_call },
            false => run_call,
        })
    });
    let segments = audit.timeline.segments.iter().zip(&audit.attributions).flat_map(
        move |(segment, attributions)| {
            let calls = segment.ledger().into_iter().flat_map(run_calls).zip(attributions);
            calls.map(move |((call, view), &attribution)| CallView {
                attribution,
                ..with_stores_facts(audit, segment.number, call, view)
            })
        },
    );
    parents.chain(segments).map(|call| {
        let is_unresolved = call.outcome.is_unresolved();
        match is_unresolved
            .then(|| audit.timeline.holds.call(label(call.ledger), call.index))
            .flatten()
        {
            Some(settled) => CallView {
                settlement: Some(layout::settlement(settled.settlement)),
                settled_usd: settled.cost.clone(),
                ..call
            },
            None => call,
        }
    })
}

/// Adds what other files than the call's own ledger say of it.
fn with_stores_facts(audit: &Audit, segment: u32, call: &Call, view: CallView) -> CallView {
    let batches = &audit.timeline.batches;
    let late = batches.booked_late(segment, call);
    let view = match late {
        Some(late) => CallView {
            line: view.line,
            host: view.host,
            booked_in: Some(text_of(label(&layout::ledger(late.segment)))),
            ..call_view(view.ledger, late.call)
        },
        None => view,
    };
    let ended = late.map_or(call, |late| late.call);
    let terminal = audit.evidence.terminal(segment, call.index);
    let tokens = terminal.map_or(ended.tokens, |it| it.record.tokens);
    let line = call
        .is_batch_line
        .then(|| batches.all.line(CallId { segment, call: call.index }))
        .flatten();
    let batch = line.map(|line| text_of(label(&batches.all.list[line.buyer].submission.id)));
    CallView {
        not_before: call.reserved_at.or_else(|| attempt_began(audit, segment, call)),
        input_tokens: tokens.map(|it| it.input.into()),
        cached_input_tokens: tokens.map(|it| it.cache_reads.into()),
        output_tokens: tokens.map(|it| it.output.into()),
        in_flight: call.outcome == Outcome::Reserved
            && batch.is_none()
            && audit.timeline.is_live(segment),
        batch,
        ..view
    }
}

pub fn settlement_view(path: &str, settlement: &HoldSettlement) -> SettlementView {
    let group = |group: &HoldGroup| {
        let calls = format!("{} to {}", count(group.calls.len(), "held call"), group.model);
        let span = format!("usage from {} to {}", group.from, group.until);
        match group.ceiling_usd.is_positive() {
            true => format!("{calls} cost at most ${} together ({span})", group.ceiling_usd),
            false => format!("{calls} cost nothing ({span})"),
        }
    };
    let detail = match &settlement.basis {
        SettlementBasis::ByHand { call, cost_usd } => {
            format!(
                "by hand: call {} of {} cost ${cost_usd}, where {} had been held",
                call.index,
                call.ledger,
                Dollars::Exact.at_most(&call.reservation_usd)
            )
        }
        SettlementBasis::ByStatus { status, calls, cost_usd } => format!(
            "by hand: {} that ended in HTTP {status}, at ${cost_usd} each",
            count(calls.len(), "call")
        ),
        SettlementBasis::ByBatch { id, calls, cost_usd } => format!(
            "by hand: {} of batch {id}, at ${cost_usd} each",
            count(calls.len(), "outstanding line")
        ),
        SettlementBasis::ByUsage(groups) => format!(
            "by a usage report: {}",
            groups.iter().map(group).collect::<Vec<_>>().join("; ")
        ),
    };
    SettlementView {
        path: path.to_owned(),
        recorded_at: settlement.recorded_at,
        owner_words: settlement.exact_owner_instruction.clone(),
        by_hand: !matches!(settlement.basis, SettlementBasis::ByUsage(_)),
        calls: settlement.calls().len(),
        detail,
    }
}

fn attempt_began(audit: &Audit, segment: u32, call: &Call) -> Option<Time> {
    let attempt = audit
        .timeline
        .attempts
        .of(audit.plan.id(call.slot?)?)
        .iter()
        .find(|it| it.ledgers.contains(&segment))?;
    Some(audit.evidence.event(attempt.started)?.record.recorded_at)
}
