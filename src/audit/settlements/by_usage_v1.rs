//! What a provider's usage report proves about held calls. Stored settlements are derived again by
//! these rules, so they are frozen: a change needs a new settlement version.
//!
//! For each model with held calls:
//! 1. Take a span of whole buckets that covers those calls, from their reservations to well past
//!    their ends.
//! 2. Add up the report's tokens in it, under every name that the model may be listed by.
//! 3. Subtract the answered calls that certainly lie within it.
//! 4. Price what is left at the dearest recorded rates. That is the most that the held calls can
//!    have cost together.
//!
//! Every doubt leaves more in step 4, never less. Other traffic on the key stays in, and so does an
//! answered call that lies across the span's edge. The span is widened to avoid such calls.

use std::collections::{BTreeMap, BTreeSet};

use super::metered::{self, MeteredCall};
use crate::audit::timeline::Timeline;
use crate::base::{Label, Money, Time, count, label};
use crate::format::{Embedded, HeldCall, HoldGroup, RecordedRates, ReportedTokens, UsageReport};
use crate::rules::SettledHolds;

/// A provider goes on with a call that its client has lost, and may count it when it ends.
const AFTERMATH_SECONDS: u32 = 600;
/// How far the provider's clock may be from ours, at an edge inside the report.
const CLOCK_SECONDS: u32 = 60;
const WHY_TOO_LITTLE: &str = "it lags behind, or is for another key";
/// A call that is held with one of these was answered, though its usage is of no use.
const ANSWERED_CLASSES: [&str; 3] =
    ["MissingUsageError", "ContradictoryUsageError", "UnpricedFeatureError"];

#[derive(Default)]
pub struct UsageProof {
    pub groups: Vec<HoldGroup>,
    /// For each model whose holds stay as they are, why.
    pub unproved: Vec<String>,
    /// When the last of the groups' calls ended.
    pub last_call_at: Option<Time>,
    /// Where those calls went, if that is not the provider itself.
    pub other_upstreams: BTreeSet<String>,
}

enum Outcome {
    Lowered(HoldGroup),
    Unproved(String),
}

/// `segments` and `now` are those of the settlement. `Err` says why the report proves nothing.
pub fn prove(
    timeline: &Timeline,
    pages: &[Embedded],
    segments: u32,
    now: Time,
    before: &SettledHolds,
) -> Result<UsageProof, String> {
    let report = UsageReport::decode(pages.iter().map(|page| &page.0[..]))?;
    if let Some(open) = timeline.segments.iter().take(segments as usize).find(|it| !it.seal_holds) {
        return Err(format!("{} is not sealed; record a recovery first", open.path()));
    }
    let mut calls = metered::calls(timeline, report.provider, segments, now);
    // Where some calls went to the provider itself, the report is about those.
    let is_direct = |it: &MeteredCall| {
        it.upstream.is_some_and(|url| {
            url.split('/').nth(2) == Some(&format!("api.{}.com", report.provider))
        })
    };
    if calls.iter().any(is_direct) {
        calls.retain(is_direct);
    }
    let mut held = BTreeMap::<Label, Vec<&MeteredCall>>::new();
    for it in calls.iter().filter(|it| it.call.is_unresolved()) {
        if !before.is_closed(label(&it.segment.path()), it.call.index) {
            held.entry(it.call.names.model).or_default().push(it);
        }
    }
    let mut proof = UsageProof::default();
    for (model, held) in held {
        match prove_model(&report, &calls, model, &held, before)? {
            Outcome::Lowered(group) => {
                proof.groups.push(group);
                proof.last_call_at = proof.last_call_at.max(held.iter().map(|it| it.until).max());
                let others = held.iter().filter(|it| !is_direct(it)).filter_map(|it| it.upstream);
                proof.other_upstreams.extend(others.map(String::from));
            }
            Outcome::Unproved(why) => proof.unproved.push(format!("for {model}, {why}")),
        }
    }
    match (proof.groups.is_empty(), proof.unproved.is_empty()) {
        (false, _) => Ok(proof),
        (true, true) => Err(format!(
            "no call that went to {} is still held in this store's own ledgers; to correct an earlier settlement, settle its calls by hand with --replace",
            report.provider
        )),
        (true, false) => {
            Err(format!("the usage report lowers no hold: {}", proof.unproved.join("; ")))
        }
    }
}

fn prove_model(
    report: &UsageReport,
    calls: &[MeteredCall],
    model: Label,
    held: &[&MeteredCall],
    before: &SettledHolds,
) -> Result<Outcome, String> {
    let unproved = |why: &str| Ok(Outcome::Unproved(why.to_owned()));
    let asked_for = calls.iter().filter(|it| it.call.names.model == model);
    let names: BTreeSet<_> = asked_for.map(|it| it.listed_model()).chain([model]).collect();
    let is_known = |name: &str| names.iter().any(|known| **known == name);
    let is_model = |name: &str| is_known(name) || is_dated(name, &model);
    if !report.buckets.iter().flat_map(|bucket| &bucket.rows).any(|(name, _)| is_known(name)) {
        return unproved("it has no row under that name, or under one that its replies gave");
    }
    let answered: Vec<_> =
        calls.iter().filter(|it| it.tokens.is_some() && is_model(&it.listed_model())).collect();
    let (from, until) = span(report, held, &answered)?;
    let is_elsewhere = |it: &&MeteredCall| it.upstream != held[0].upstream;
    let within = lying_within(&answered, from, until);
    if within.iter().chain(held).any(is_elsewhere) {
        return unproved("the calls went to several upstreams, and a usage report covers only one");
    }
    // The span may hold no answered call, and then only the rest of the report shows a wrong key.
    let (start, end) = report_ends(report);
    let mut covered = lying_within(&answered, start.plus_seconds(CLOCK_SECONDS), end);
    covered.retain(|it| !is_elsewhere(it) && it.until.plus_seconds(CLOCK_SECONDS) < end);
    left_over(model, shown(report, is_model, start, end), &covered)?;

    let left = left_over(model, shown(report, is_model, from, until), &within)?;
    if left.input == 0 && held.iter().any(|it| was_accepted(it)) {
        return Err(format!(
            "the usage report shows less of {model} than was answered: it lacks a held call that the provider began to answer; {WHY_TOO_LITTLE}"
        ));
    }
    let ceiling_usd = match (
        left.input,
        left.output,
        rates(model, held).filter(|rates| are_dear_enough(rates, &answered)),
    ) {
        (0, 0, _) => Money::ZERO,
        (.., Some(rates)) => price(left, &rates),
        _ => {
            return unproved(
                "it shows tokens beyond the answered calls, and the store has no rates that bound their cost",
            );
        }
    };
    let held_call = |it: &&MeteredCall| HeldCall {
        ledger: label(&it.segment.path()),
        ledger_sha256: it.segment.sha256(),
        index: it.call.index,
        reservation_usd: it.call.reservation.clone(),
    };
    let calls: Vec<_> = held.iter().map(held_call).collect();
    if ceiling_usd >= before.held_for(&calls) {
        return unproved(
            "after the answered calls are subtracted, more is left than is held; the key probably had other traffic",
        );
    }
    Ok(Outcome::Lowered(HoldGroup {
        model,
        calls,
        from,
        until,
        input_tokens: left.input,
        output_tokens: left.output,
        ceiling_usd,
    }))
}

fn lying_within<'a>(
    calls: &[&'a MeteredCall<'a>],
    from: Time,
    until: Time,
) -> Vec<&'a MeteredCall<'a>> {
    calls.iter().copied().filter(|it| from <= it.from && it.until < until).collect()
}

fn report_ends(report: &UsageReport) -> (Time, Time) {
    let start = report.buckets.first().map_or(Time::END, |bucket| bucket.from);
    (start, report.buckets.last().map_or(Time::START, |bucket| bucket.until))
}

/// The report's tokens of one model, between two edges.
fn shown(
    report: &UsageReport,
    is_model: impl Fn(&str) -> bool,
    from: Time,
    until: Time,
) -> ReportedTokens {
    let buckets =
        report.buckets.iter().filter(|bucket| from <= bucket.from && bucket.until <= until);
    let rows = buckets.flat_map(|bucket| &bucket.rows).filter(|(name, _)| is_model(name));
    rows.fold(ReportedTokens::NONE, |sum, (_, tokens)| sum.plus(*tokens))
}

fn as_reported(call: &MeteredCall) -> ReportedTokens {
    call.tokens.map_or(ReportedTokens::NONE, |tokens| ReportedTokens {
        input: tokens.input.into(),
        cache_reads: tokens.cache_reads.into(),
        cache_writes: Some(tokens.cache_writes.into()),
        output: tokens.output.into(),
    })
}

/// What the report shows beyond the answered calls. `Err` if it shows less than those.
fn left_over(
    model: Label,
    shown: ReportedTokens,
    answered: &[&MeteredCall],
) -> Result<ReportedTokens, String> {
    let known = answered.iter().fold(ReportedTokens::NONE, |sum, call| sum.plus(as_reported(call)));
    subtract(shown, known).ok_or_else(|| format!(
            "the usage report shows less of {model} than was answered: {} tokens in and {} out, where {} alone had {} and {}; {WHY_TOO_LITTLE}",
            shown.input,
            shown.output,
            count(answered.len(), "answered call"),
            known.input,
            known.output
    ))
}

/// Whether the provider began to answer a held call, and so must have counted it.
fn was_accepted(held: &MeteredCall) -> bool {
    let Some(line) = &held.call.details else { return false };
    line.http_status.is_some_and(|status| (200..300).contains(&status))
        || line.error_class.is_some_and(|class| ANSWERED_CLASSES.contains(&class.as_str()))
}

/// False if some call cost more than these rates give, as when a dearer model answered it.
fn are_dear_enough(rates: &[&RecordedRates], answered: &[&MeteredCall]) -> bool {
    answered.iter().all(|it| it.call.cost <= Some(price(as_reported(it), rates)))
}

/// Whether `name` is the model's, with a date after it.
fn is_dated(name: &str, model: &str) -> bool {
    let date = name.strip_prefix(model).and_then(|rest| rest.strip_prefix('-'));
    date.is_some_and(|date| {
        date.len() >= 4 && date.bytes().all(|it| it == b'-' || it.is_ascii_digit())
    })
}

/// The nearest edges of buckets around the held calls that no answered call lies across, or else the
/// report's own start and end.
fn span(
    report: &UsageReport,
    held: &[&MeteredCall],
    answered: &[&MeteredCall],
) -> Result<(Time, Time), String> {
    let needed_from = held.iter().map(|it| it.from).min().unwrap_or(Time::START);
    let needed_until =
        held.iter().map(|it| it.until).max().unwrap_or(Time::END).plus_seconds(AFTERMATH_SECONDS);
    let edges: Vec<_> = report
        .buckets
        .iter()
        .map(|it| it.from)
        .chain(report.buckets.last().map(|it| it.until))
        .collect();
    let (start, end) = report_ends(report);
    if start > needed_from || end < needed_until {
        return Err(format!(
            "the usage report runs from {start} to {end}, and must cover {needed_from} to {needed_until}"
        ));
    }
    let mut is_crossed = vec![false; edges.len()];
    for it in answered {
        let first = edges.partition_point(|edge| edge.plus_seconds(CLOCK_SECONDS) <= it.from);
        let last = edges.partition_point(|edge| *edge <= it.until.plus_seconds(CLOCK_SECONDS));
        is_crossed.get_mut(first..last).unwrap_or_default().fill(true);
    }
    let clear = || {
        edges.iter().zip(&is_crossed).filter(|(_, is_crossed)| !**is_crossed).map(|(edge, _)| *edge)
    };
    let from = clear().rfind(|edge| edge.plus_seconds(CLOCK_SECONDS) <= needed_from);
    Ok((from.unwrap_or(start), clear().find(|edge| *edge >= needed_until).unwrap_or(end)))
}

/// `None` if the report shows less than is known.
fn subtract(shown: ReportedTokens, known: ReportedTokens) -> Option<ReportedTokens> {
    let input = shown.input.checked_sub(known.input)?;
    let cache_reads = shown.cache_reads.saturating_sub(known.cache_reads).min(input);
    let writes = shown
        .cache_writes
        .zip(known.cache_writes)
        .and_then(|(shown, known)| shown.checked_sub(known));
    let cache_writes = writes.map(|writes| writes.min(input - cache_reads));
    Some(ReportedTokens {
        input,
        cache_reads,
        cache_writes,
        output: shown.output.checked_sub(known.output)?,
    })
}

/// The model's rates in each ledger that holds one of the calls. `None` if one has none, or if
/// calls to it may bring fees that tokens do not show.
fn rates<'a>(model: Label, held: &[&'a MeteredCall]) -> Option<Vec<&'a RecordedRates>> {
    let of_call = |it: &&'a MeteredCall| {
        let in_ledger = it
            .segment
            .account()?
            .rates_of(it.call)
            .filter(|_| it.call.names.model == model)
            .map(|from| &from.rates);
        let rates = in_ledger
            .or_else(|| it.segment.native_operator()?.protocol.prices.get(model.as_str()))?;
        (!rates.keys().any(|name| name.ends_with("_usd"))).then_some(rates)
    };
    held.iter().map(of_call).collect()
}

/// A report does not say which tier a call had, so each kind of token gets its dearest rate.
fn price(tokens: ReportedTokens, rates: &[&RecordedRates]) -> Money {
    let is_reachable = |name: &str| {
        let thousands =
            name.split_once("_above_").and_then(|(_, rest)| rest.split_once('k')?.0.parse().ok());
        thousands.is_none_or(|thousands: u64| thousands.saturating_mul(1000) < tokens.input)
    };
    let dearest = |starts: &[&str]| {
        let named = rates
            .iter()
            .copied()
            .flatten()
            .filter(|(name, _)| starts.iter().any(|it| name.starts_with(it)));
        named
            .filter(|(name, _)| is_reachable(name))
            .map(|(_, rate)| rate.clone())
            .max()
            .unwrap_or_default()
    };
    let uncached = tokens.input - tokens.cache_reads;
    let writes = tokens.cache_writes.unwrap_or(uncached);
    let parts = [
        (uncached - writes, dearest(&["input_"])),
        (writes, dearest(&["input_", "cache_write"])),
        // A surcharged input rate stands in for a cache read that has none of its own.
        (tokens.cache_reads, dearest(&["cache_read", "input_per_mtok_"])),
        (tokens.output, dearest(&["output_", "reasoning_"])),
    ];
    parts.into_iter().map(|(count, rate)| rate.times(&Money::millionths(count.into()))).sum()
}
