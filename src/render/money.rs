//! `reconcile`, for people.

use super::page::{Page, Tone};
use super::parts::text_or;
use super::print::View;
use super::table::Table;
use crate::base::Meant::{About, AtLeast, AtMost};
use crate::base::{Dollars, Money, count, number_ranges, place};
use crate::format::Outcome;
use crate::report::{
    Attribution, CallView, LedgerView, MoneyTotals, RatesView, Reconciliation, Subtotal,
    TokenTotals, Verdict,
};

/// The answer to "what was spent?".
pub fn spend(totals: &MoneyTotals, dollars: Dollars) -> String {
    let answered = count(totals.calls_answered, "answered call");
    let mut spent = match (&totals.reported_usd, totals.calls_may_be_missing) {
        (Some(spent), false) if totals.is_lower_bound() => {
            format!("Spent at least {} on {answered}", dollars.of(spent, AtLeast))
        }
        (Some(spent), false) => format!("Spent {} on {answered}", dollars.about(spent)),
        (Some(spent), true) => {
            format!(
                "Calls may be missing. Spent at least {} on {answered}",
                dollars.of(spent, AtLeast)
            )
        }
        (None, false) => format!("Made {answered}, at a cost that is not recorded"),
        (None, true) => {
            format!("Calls may be missing. Made {answered}, at a cost that is not recorded")
        }
    };
    if totals.settled_usd.is_positive() {
        spent += &format!(
            ", and {} on calls that were settled later",
            dollars.about(&totals.settled_usd)
        );
    }
    let calls = count(totals.calls_unknown, "call");
    let unknown = match totals.calls_in_flight {
        0 if totals.lines_outstanding == totals.calls_unknown => {
            format!("{} of open batches", count(totals.lines_outstanding, "line"))
        }
        0 => format!("{calls} of unknown outcome"),
        all if all == totals.calls_unknown => format!("{calls} still running"),
        some => format!("{calls}, {some} of them still running"),
    };
    match &totals.held_usd {
        _ if totals.calls_unknown == 0 => format!("{spent}. Nothing is held."),
        Some(held) => format!("{spent}. Another {} is held for {unknown}.", dollars.at_most(held)),
        None => format!("{spent}. Nothing bounds the cost of {unknown}."),
    }
}

/// The lines that say how high the bill can be.
pub fn ceiling(totals: &MoneyTotals, verdict: Verdict, dollars: Dollars) -> Vec<String> {
    let Some(most) = totals.ceiling(verdict) else {
        return blind_spots(totals).into_iter().collect();
    };
    // Rounding one amount in two ways would suggest that there are two.
    if totals.is_whole_bill() {
        return vec!["At the recorded prices, that is the whole bill.".into()];
    }
    let what =
        if totals.blind_spots.is_empty() { "the bill is" } else { "the calls on record cost" };
    let exposure =
        format!("At the recorded prices, {what} at most {} (the exposure).", dollars.at_most(most));
    let parents = totals.unread_parents_usd.as_ref().map(|unread| {
        format!(
            "That includes up to {} for earlier runs, whose ledgers were not read.",
            dollars.at_most(unread)
        )
    });
    [exposure].into_iter().chain(parents).chain(blind_spots(totals)).collect()
}

pub fn blind_spots(totals: &MoneyTotals) -> Option<String> {
    let spots: Vec<_> = totals.blind_spots.iter().map(|spot| spot.words(5)).collect();
    let start =
        if totals.is_lower_bound() { "Nothing bounds the bill" } else { "The bill may differ" };
    (!spots.is_empty()).then(|| format!("{start}: {}.", spots.join("; ")))
}

pub fn allowance(report: &Reconciliation, dollars: Dollars) -> Option<String> {
    let left = report.remaining_usd.as_ref()?;
    let allowance = Dollars::Exact.about(report.allowance_usd.as_ref()?);
    let scope = if report.parents.is_empty() {
        ""
    } else {
        " Earlier runs (parents) do not count against it."
    };
    Some(match left.is_negative() {
        true => format!(
            "The {allowance} allowance is exceeded by {}.{scope}",
            dollars.at_most(&(&Money::ZERO - left))
        ),
        false => format!("{} is left of the {allowance} allowance.{scope}", dollars.at_least(left)),
    })
}

impl View for Reconciliation {
    const SCHEMA: &'static str = "attestor-reconcile@1";

    fn text(&self, page: &mut Page) {
        let dollars = page.dollars();
        page.caveat(self.verdict, "these figures may be wrong");
        let totals = &self.totals;
        let is_certain =
            totals.calls_unknown == 0 && self.verdict.is_intact() && !totals.is_lower_bound();
        page.headline(Tone::good_if(is_certain), &spend(totals, dollars));
        for line in
            ceiling(totals, self.verdict, dollars).into_iter().chain(allowance(self, dollars))
        {
            page.line(&line);
        }
        if let Some(tokens) = self.tokens {
            let (input, output) = (tokens.input, tokens.output);
            let cached = match tokens.cached_input {
                0 => String::new(),
                cached => format!(" ({cached} of them cached)"),
            };
            page.line(&format!(
                "The answered calls used {input} input tokens{cached} and {output} output tokens."
            ));
        }
        if let Some(jobs) = self.jobs.as_ref().filter(|jobs| !jobs.is_empty()) {
            super::commands::jobs_table(page, jobs);
        }
        subtotals(page, "task", &self.by_task);
        match self.jobs {
            Some(_) if !self.by_model.is_empty() => subtotal_table(page, "model", &self.by_model),
            _ => subtotals(page, "model", &self.by_model),
        }
        subtotals(page, "host", &self.by_host);
        if !self.by_model.is_empty() && page.wants_detail() {
            tokens_and_rates(page, &self.by_model, &self.rates);
        }
        self.ledger_table(page);
        self.unrounded_total(page);
        page.list(
            "Settled later",
            self.settlements.iter().map(|it| format!("{}, {}", it.path, it.detail)),
        );
        self.purposes(page);
        page.list("Open batches", self.batches.iter().map(|batch| batch.words(dollars)));
        self.uncertain(page);
        self.leftover_table(page);
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}

/// One group alone would only repeat the totals.
fn subtotals(page: &mut Page, heading: &'static str, groups: &[Subtotal]) {
    if groups.len() > 1 {
        subtotal_table(page, heading, groups);
    }
}

fn subtotal_table(page: &mut Page, heading: &'static str, groups: &[Subtotal]) {
    let columns = page
        .dollars()
        .columns(groups.iter().flat_map(|it| [&it.reported_usd, &it.held_usd]).flatten());
    let mut table = Table::new([heading, ">answered", ">spent $", ">unknown", ">held $"]);
    for group in groups {
        let spent = columns.cell(group.reported_usd.as_ref(), About);
        let held = columns.cell(group.held_usd.as_ref(), AtMost);
        table.row([&group.name, &group.calls_answered, &spent, &group.calls_unknown, &held]);
    }
    page.blank();
    page.table(table);
}

/// The rates, as `input 2.5, output 10`. The plain ones come first.
pub fn rate_list(view: &RatesView) -> String {
    let mut rates: Vec<_> = view.rates.iter().collect();
    rates.sort_by_key(|(name, _)| !matches!(name.as_str(), "input_per_mtok" | "output_per_mtok"));
    let shown = rates.iter().map(|(name, rate)| {
        let unit = if name.contains("_per_mtok") { "" } else { " each" };
        let name = name.replace("_per_mtok", "").replace("_usd", "").replace('_', " ");
        format!("{name} ${}{unit}", rate.denoised())
    });
    shown.collect::<Vec<_>>().join(", ")
}

/// The model, and where and when these rates applied.
pub fn rate_scope(view: &RatesView) -> String {
    let host = view.host.as_ref().map_or(String::new(), |host| format!(" at {host}"));
    let noun = if view.runs.len() == 1 { "run" } else { "runs" };
    let batch = if view.batch { " in a batch" } else { "" };
    format!("{}{host}{batch}, in {noun} {}", view.model, number_ranges(&view.runs))
}

/// All that an auditor needs to work the spend out again.
pub fn tokens_and_rates(page: &mut Page, by_model: &[Subtotal], rates: &[RatesView]) {
    if by_model.iter().any(|model| model.tokens.is_some()) {
        let mut table = Table::new(["model", ">input tokens", ">of them cached", ">output tokens"]);
        for model in by_model {
            let tokens = |side: fn(TokenTotals) -> u64| text_or(model.tokens.map(side), "unknown");
            let (input, output) = (tokens(|it| it.input), tokens(|it| it.output));
            table.row([&model.name, &input, &tokens(|it| it.cached_input), &output]);
        }
        page.blank();
        page.table(table);
    }
    if !rates.is_empty() {
        page.heading("Rates, for a million tokens");
        page.entries(rates, |page, view| {
            page.item(&format!("{}: {}", rate_scope(view), rate_list(view)));
            page.detail(&format!("from {}", view.origin()));
        });
    }
}

impl Reconciliation {
    fn ledger_table(&self, page: &mut Page) {
        // The tables by job or task, and by model, say more than one by file.
        if (self.by_task.len() > 1 || self.jobs.is_some()) && !page.wants_detail() {
            return;
        }
        let amounts = self.ledgers.iter().flat_map(|it| [&it.reported_usd, &it.held_usd]);
        let columns = page.dollars().columns(amounts.flatten());
        let is_current =
            self.settlements.is_empty() && !self.ledgers.iter().any(LedgerView::has_late_outcomes);
        let held = if is_current { ">held $" } else { ">held when sealed $" };
        let mut table = Table::new(["ledger", ">calls", ">spent $", held, "seal"]);
        // The newest is the one that stopped, so it must not be among those left out.
        for ledger in self.ledgers.iter().rev() {
            let spent = columns.cell(ledger.reported_usd.as_ref(), About);
            let held = columns.cell(ledger.held_usd.as_ref(), AtMost);
            table.row([&ledger.name, &ledger.calls, &spent, &held, &ledger.seal]);
        }
        if self.ledgers.len() > 1 {
            let calls: usize = self.ledgers.iter().map(|ledger| ledger.calls).sum();
            let held: Option<Money> = self.ledgers.iter().map(|it| it.held_usd.as_ref()).sum();
            let meant = if self.totals.is_lower_bound() { AtLeast } else { About };
            let spent = columns.cell(self.totals.reported_usd.as_ref(), meant);
            table.total([&"total", &calls, &spent, &columns.cell(held.as_ref(), AtMost), &""]);
        }
        page.blank();
        page.table(table);
    }

    /// The one figure that people compare with other books. Inspect AI's costs are floats, and so
    /// have no exact digits worth showing.
    fn unrounded_total(&self, page: &mut Page) {
        let Some(spent) = self.totals.reported_usd.as_ref().filter(|_| self.by_task.is_empty())
        else {
            return;
        };
        let exact = Dollars::Exact.about(spent);
        if page.dollars().about(spent) != exact {
            page.item(&format!("Before rounding, the total spent is {exact}."));
        }
    }

    fn purposes(&self, page: &mut Page) {
        if let Some(runs) = &self.runs {
            return super::commands::runs_table(page, runs);
        }
        if self.charges.iter().all(|group| group.attribution == Attribution::Outside) {
            return;
        }
        let columns = page.dollars().columns(self.charges.iter().flat_map(|it| &it.reported_usd));
        let mut table = Table::new(["paid for", ">calls", ">spent $"]);
        for group in &self.charges {
            let purpose = match group.attribution {
                Attribution::Row => "finished slots",
                Attribution::Interrupted => "attempts that gave no result",
                Attribution::Retry => "failed calls in slots that still finished",
                Attribution::Outside => "other work of earlier runs",
                Attribution::Command => "the wrapped command",
                Attribution::Unmatched => "unexplained",
            };
            table.row([&purpose, &group.calls, &columns.cell(group.reported_usd.as_ref(), About)]);
        }
        page.blank();
        page.whole_table(table);
        if let Some(replayed) = self.replayed_usd.as_ref().filter(|usd| usd.is_positive())
            && page.wants_detail()
        {
            let saved = page.dollars().about(replayed);
            page.item(&format!(
                "Slots that shared a preparation saved {saved}. That is in no total."
            ));
        }
    }

    fn uncertain(&self, page: &mut Page) {
        let calls: Vec<_> = self
            .uncertain_calls
            .iter()
            .filter(|call| !call.in_flight && !call.is_outstanding())
            .collect();
        if !calls.is_empty() {
            page.heading("Calls of unknown outcome, to look up on the invoice");
            page.entries(calls.into_iter().rev(), uncertain_call);
        }
    }

    fn leftover_table(&self, page: &mut Page) {
        if self.leftovers.is_empty() || !page.wants_detail() {
            return;
        }
        page.heading("Calls that were paid for, and are in no result");
        let columns = page.dollars().columns(self.leftovers.iter().flat_map(|it| &it.cost_usd));
        let mut table = Table::new(["where", ">call", ">cost $", "slot"]);
        for call in &self.leftovers {
            let (place, slot) = (place(call.ledger, call.line), text_or(call.key, "unknown"));
            table.row([&place, &call.index, &columns.cell(call.cost_usd.as_ref(), About), &slot]);
        }
        page.table(table);
    }
}

fn uncertain_call(page: &mut Page, call: &CallView) {
    let model: Vec<_> = [call.provider, call.model].into_iter().flatten().collect();
    let facts = [
        Some(model.join("/")).filter(|model| !model.is_empty()),
        call.reservation_usd.as_ref().map(|held| format!("{} held", page.dollars().at_most(held))),
        Some(call.error_class.clone().unwrap_or_else(|| match call.outcome {
            Outcome::Reserved => "no outcome recorded".into(),
            _ => "uncertain, with no cause recorded".into(),
        })),
        call.http_status.map(|status| format!("HTTP {status}")),
        call.provider_code.clone(),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    page.item(&format!(
        "{} call {}: {}",
        place(call.ledger, call.line),
        call.index,
        facts.join(", ")
    ));
    let when = call.not_before.map(|time| format!("sent no earlier than {time}"));
    let slot_and_time: Vec<_> =
        call.key.map(|key| format!("slot {key}")).into_iter().chain(when).collect();
    let ids: Vec<_> = call.ids().map(String::as_str).collect();
    let details = [
        Some(slot_and_time.join(", ")).filter(|text| !text.is_empty()),
        call.request_sha256
            .filter(|_| page.wants_detail())
            .map(|digest| format!("request sha256 {digest}")),
        call.client_request_id.as_ref().map(|id| format!("sent with X-Client-Request-Id {id}")),
        Some(format!("the provider's id: {}", ids.join(", "))).filter(|_| !ids.is_empty()),
        call.settlement
            .as_ref()
            .map(|path| format!("{path} lowered what is held for it and others together")),
        call.batch.map(|id| format!("a line of batch {id}")),
        call.served_model.map(|model| format!("answered by {model}")),
        (call.host.map(|host| format!("sent to {host}")))
            .or(call.upstream.map(|variable| format!("sent to the upstream of {variable}"))),
    ];
    details.iter().flatten().for_each(|detail| page.detail(detail));
}
