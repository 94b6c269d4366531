//! `reconcile`, for people.

use super::page::{Page, Tone};
use super::print::View;
use crate::base::{Money, count, place};
use crate::report::Reconciliation;
use crate::run::{Attribution, RunCall, Verdict};

/// Calls of one kind that are shown before the rest are counted.
const CALLS_MAX: usize = 50;

pub fn amount(money: &Option<Money>) -> String {
    money.as_ref().map_or("unknown".into(), Money::to_string)
}

/// The answer to "what was spent?", in one sentence.
pub fn spend(report: &Reconciliation) -> String {
    let unknown = count(report.calls_unknown, "call");
    let spent = match &report.reported_usd {
        Some(reported) => {
            format!("Spent ${reported} on {}", count(report.calls_answered, "answered call"))
        }
        None => format!(
            "{} at a cost that is not recorded",
            count(report.calls_answered, "answered call")
        ),
    };
    let spent =
        if report.calls_may_be_missing { format!("Calls may be missing. {spent}") } else { spent };
    match &report.held_usd {
        _ if report.calls_unknown == 0 => format!("{spent}; nothing is held."),
        Some(held) => format!("{spent}; ${held} is held for {unknown} of unknown outcome."),
        None => format!("{spent}, and an unknown amount on {unknown} of unknown outcome."),
    }
}

impl View for Reconciliation {
    const SCHEMA: &'static str = "attestor-reconcile@1";

    fn text(&self, page: &mut Page) {
        page.caveat(self.verdict, "these figures may be wrong");
        let settled =
            self.calls_unknown == 0 && self.verdict <= Verdict::Open && !self.calls_may_be_missing;
        page.headline(if settled { Tone::Good } else { Tone::Caution }, &spend(self));
        if let Some(unread) = &self.unread_parents_usd {
            page.line(&format!("Parent ledgers that were not read add ${unread}, spent or held."));
        }
        if let Some(exposure) = &self.exposure_usd {
            page.line(&format!(
                "Exposure, the most that the bill can be at these prices: ${exposure}"
            ));
        }
        if let (Some(left), Some(allowance)) = (&self.remaining_usd, &self.allowance_usd) {
            page.line(&format!("Left of the segments' ${allowance} allowance: ${left}"));
        }
        if let Some(tokens) = self.tokens {
            page.line(&format!(
                "Tokens of the answered calls: {} in, {} out",
                tokens.input, tokens.output
            ));
        }
        page.blank();
        let rows = self.ledgers.iter().map(|it| {
            vec![
                it.name.clone(),
                it.calls.to_string(),
                amount(&it.reported_usd),
                amount(&it.held_usd),
                it.seal.to_string(),
            ]
        });
        let calls = self.ledgers.iter().map(|ledger| ledger.calls).sum::<usize>().to_string();
        let total = vec![
            "total".into(),
            calls,
            amount(&self.reported_usd),
            amount(&self.held_usd),
            String::new(),
        ];
        page.table(&["ledger", ">calls", ">reported $", ">held $", "seal"], rows.chain([total]));
        self.attributions(page);
        self.uncertain(page);
        if !self.leftovers.is_empty() {
            page.heading("Leftover charges, which are in no row");
            let row = |call: &RunCall| {
                let slot = call.key.map_or("unknown".into(), |key| key.to_string());
                vec![
                    place(call.ledger, call.line),
                    call.index.to_string(),
                    amount(&call.cost_usd),
                    slot,
                ]
            };
            page.table(
                &["where", ">call", ">cost $", "slot"],
                self.leftovers.iter().take(CALLS_MAX).map(row),
            );
            page.more(self.leftovers.len(), CALLS_MAX);
        }
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}

impl Reconciliation {
    fn attributions(&self, page: &mut Page) {
        if self.charges.iter().all(|group| group.attribution == Attribution::Outside) {
            return;
        }
        page.blank();
        let rows = self.charges.iter().map(|group| {
            let purpose = match group.attribution {
                Attribution::Row => "finished rows",
                Attribution::Interrupted => "attempts that ended without a row",
                Attribution::Retry => "failed calls that an attempt outlived",
                Attribution::Outside => "the parent runs' other work",
                Attribution::Unmatched => "nothing that the evidence shows",
            };
            vec![purpose.into(), group.calls.to_string(), amount(&group.reported_usd)]
        });
        page.table(&["paid for", ">calls", ">reported $"], rows);
        if let Some(replayed) = self.replayed_usd.as_ref().filter(|replayed| replayed.is_positive())
        {
            page.item(&format!(
                "Rows also show ${replayed} of replayed preparation, which is not a charge."
            ));
        }
    }

    fn uncertain(&self, page: &mut Page) {
        if !self.uncertain_calls.is_empty() {
            page.heading("Calls of unknown outcome, to look up on the invoice");
        }
        for call in self.uncertain_calls.iter().take(CALLS_MAX) {
            let model: Vec<_> = [call.provider, call.model].into_iter().flatten().collect();
            let facts = [
                Some(model.join("/")).filter(|model| !model.is_empty()),
                call.reservation_usd.as_ref().map(|held| format!("${held} held")),
                Some(call.error_class.clone().unwrap_or_else(|| "never settled".into())),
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
            let when = call.not_before.map_or(String::new(), |time| format!(", not before {time}"));
            call.key.iter().for_each(|key| page.detail(&format!("slot {key}{when}")));
            call.request_sha256
                .iter()
                .for_each(|digest| page.detail(&format!("request sha256 {digest}")));
            call.request_id.iter().for_each(|id| page.detail(&format!("request id {id}")));
        }
        page.more(self.uncertain_calls.len(), CALLS_MAX);
    }
}
