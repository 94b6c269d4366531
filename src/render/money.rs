//! `reconcile`, for people.

use super::page::{Page, Table, Tone};
use super::parts::text_or;
use super::print::View;
use crate::base::{Money, count, place};
use crate::format::Outcome;
use crate::report::Reconciliation;
use crate::run::Subtotal;
use crate::run::{Attribution, Verdict};

/// Calls of one kind that are shown before the rest are counted.
const CALLS_MAX: usize = 50;

pub fn amount(money: &Option<Money>) -> String {
    text_or(money.as_ref().map(Money::for_people), "unknown")
}

/// The answer to "what was spent?", in one sentence.
pub fn spend(report: &Reconciliation) -> String {
    let unknown = count(report.calls_unknown, "call");
    let answered = count(report.calls_answered, "answered call");
    let caveat = if report.calls_may_be_missing { "Calls may be missing. " } else { "" };
    let spent = match report.reported_usd.as_ref().map(Money::for_people) {
        Some(reported) => format!("{caveat}Spent ${reported} on {answered}"),
        None => format!("{caveat}{answered} at a cost that is not recorded"),
    };
    let spent = match report.settlements.is_empty() {
        true => spent,
        false => {
            format!("{spent}, and ${} on held calls that were settled since", report.settled_usd)
        }
    };
    let unknown = match report.uncertain_calls.iter().filter(|call| call.in_flight).count() {
        0 => format!("{unknown} of unknown outcome"),
        all if all == report.calls_unknown => format!("{unknown} still running"),
        some => format!("{unknown}, of which {some} still running"),
    };
    match &report.held_usd {
        _ if report.calls_unknown == 0 => format!("{spent}; nothing is held."),
        Some(held) => format!("{spent}; ${held} is held for {unknown}."),
        None => format!("{spent}, and an unknown amount on {unknown}."),
    }
}

impl View for Reconciliation {
    const SCHEMA: &'static str = "attestor-reconcile@1";

    fn text(&self, page: &mut Page) {
        page.caveat(self.verdict, "these figures may be wrong");
        let settled =
            self.calls_unknown == 0 && self.verdict <= Verdict::Open && !self.calls_may_be_missing;
        page.headline(Tone::good_if(settled), &spend(self));
        if let Some(unread) = &self.unread_parents_usd {
            page.line(&format!("Parent ledgers that were not read add ${unread}, spent or held."));
        }
        if let Some(exposure) = self.exposure_usd.as_ref().map(Money::for_people) {
            page.line(&format!(
                "Exposure, the most that the bill can be at these prices: ${exposure}"
            ));
        }
        if let (Some(left), Some(allowance)) = (&self.remaining_usd, &self.allowance_usd) {
            let whose = if self.parents.is_empty() { "" } else { "segments' " };
            page.line(&format!("Left of the {whose}${allowance} allowance: ${left}"));
        }
        if let Some(tokens) = self.tokens {
            let (input, output) = (tokens.input, tokens.output);
            let cached = match tokens.cached_input {
                0 => String::new(),
                cached => format!(" ({cached} of them cached)"),
            };
            page.line(&format!("Tokens of the answered calls: {input} in{cached}, {output} out"));
        }
        subtotals(page, "task", &self.by_task);
        subtotals(page, "model", &self.by_model);
        page.blank();
        let mut table = Table::new(["ledger", ">calls", ">reported $", ">held $", "seal"]);
        for ledger in self.ledgers.iter().take(CALLS_MAX) {
            let (reported, held) = (amount(&ledger.reported_usd), amount(&ledger.held_usd));
            table.row([&ledger.name, &ledger.calls, &reported, &held, &ledger.seal]);
        }
        let calls: usize = self.ledgers.iter().map(|ledger| ledger.calls).sum();
        let sealed_held: Option<Money> = self.ledgers.iter().map(|it| it.held_usd.as_ref()).sum();
        table.row([&"total", &calls, &amount(&self.reported_usd), &amount(&sealed_held), &""]);
        page.table(table);
        page.more(self.ledgers.len(), CALLS_MAX);
        page.list(
            "Settled since",
            self.settlements.iter().map(|it| format!("{}, {}", it.path, it.detail)),
        );
        self.attributions(page);
        self.uncertain(page);
        if !self.leftovers.is_empty() {
            page.heading("Leftover charges, which are in no row");
            let mut table = Table::new(["where", ">call", ">cost $", "slot"]);
            for call in self.leftovers.iter().take(CALLS_MAX) {
                let (place, slot) = (place(call.ledger, call.line), text_or(call.key, "unknown"));
                table.row([&place, &call.index, &amount(&call.cost_usd), &slot]);
            }
            page.table(table);
            page.more(self.leftovers.len(), CALLS_MAX);
        }
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}

/// One group alone would only repeat the totals.
fn subtotals(page: &mut Page, heading: &'static str, groups: &[Subtotal]) {
    if groups.len() < 2 {
        return;
    }
    let mut table = Table::new([heading, ">answered", ">reported $", ">unknown", ">held $"]);
    for group in groups.iter().take(CALLS_MAX) {
        let (reported, held) = (amount(&group.reported_usd), amount(&group.held_usd));
        table.row([&group.name, &group.calls_answered, &reported, &group.calls_unknown, &held]);
    }
    page.blank();
    page.table(table);
    page.more(groups.len(), CALLS_MAX);
}

impl Reconciliation {
    fn attributions(&self, page: &mut Page) {
        if let Some(runs) = &self.runs {
            return super::commands::table(page, runs);
        }
        if self.charges.iter().all(|group| group.attribution == Attribution::Outside) {
            return;
        }
        page.blank();
        let mut table = Table::new(["paid for", ">calls", ">reported $"]);
        for group in &self.charges {
            let purpose = match group.attribution {
                Attribution::Row => "finished rows",
                Attribution::Interrupted => "attempts that ended without a row",
                Attribution::Retry => "failed calls that an attempt outlived",
                Attribution::Outside => "the parent runs' other work",
                Attribution::Command => "the wrapped command",
                Attribution::Unmatched => "nothing that the evidence shows",
            };
            table.row([&purpose, &group.calls, &amount(&group.reported_usd)]);
        }
        page.table(table);
        if let Some(replayed) = self.replayed_usd.as_ref().filter(|usd| usd.is_positive()) {
            page.item(&format!(
                "Rows also show ${replayed} of replayed preparation, which is not a charge."
            ));
        }
    }

    fn uncertain(&self, page: &mut Page) {
        let calls: Vec<_> = self.uncertain_calls.iter().filter(|call| !call.in_flight).collect();
        if !calls.is_empty() {
            page.heading("Calls of unknown outcome, to look up on the invoice");
        }
        for call in calls.iter().take(CALLS_MAX) {
            let model: Vec<_> = [call.provider, call.model].into_iter().flatten().collect();
            let facts = [
                Some(model.join("/")).filter(|model| !model.is_empty()),
                call.reservation_usd.as_ref().map(|held| format!("${held} held")),
                Some(call.error_class.clone().unwrap_or_else(|| match call.outcome {
                    Outcome::Reserved => "no outcome recorded".into(),
                    _ => "uncertain, with no cause recorded".into(),
                })),
                call.http_status.map(|status| format!("HTTP {status}")),
                call.provider_code.clone(),
            ];
            let facts: Vec<_> = facts.into_iter().flatten().collect();
            let place = place(call.ledger, call.line);
            page.item(&format!("{place} call {}: {}", call.index, facts.join(", ")));
            let when = call.not_before.map_or(String::new(), |time| format!(", not before {time}"));
            let ids: Vec<_> =
                call.request_id.iter().chain(&call.provider_ids).map(String::as_str).collect();
            let details = [
                call.key
                    .map(|key| format!("slot {key}{when}"))
                    .or(call.not_before.map(|time| format!("not sent before {time}"))),
                call.request_sha256.map(|digest| format!("request sha256 {digest}")),
                call.client_request_id
                    .as_ref()
                    .map(|id| format!("sent with X-Client-Request-Id {id}")),
                Some(format!("the provider's id: {}", ids.join(", "))).filter(|_| !ids.is_empty()),
                call.settlement
                    .as_ref()
                    .map(|path| format!("it shares the lower ceiling in {path}")),
                call.served_model.map(|model| format!("answered by {model}")),
                call.upstream.map(|variable| format!("sent to the upstream of {variable}")),
            ];
            details.iter().flatten().for_each(|detail| page.detail(detail));
        }
        page.more(calls.len(), CALLS_MAX);
    }
}
