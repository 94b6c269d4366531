//! `status` and `budget`, for people.

use super::page::{Page, Tone};
use super::print::View;
use super::table::Table;
use crate::base::{Dollars, Meant, Money};
use crate::report::{BudgetReport, RunCallCounts, StatusReport};

impl View for StatusReport {
    const SCHEMA: &'static str = "attestor-status@1";

    fn text(&self, page: &mut Page) {
        let dollars = page.dollars();
        let job = self.job.as_ref().map_or(String::new(), |name| format!(", of job {name},"));
        let (tone, state) = match self.run {
            0 => (Tone::Plain, "Nothing has run yet.".into()),
            run if self.was_cut_off => {
                (Tone::Caution, format!("Run {run}{job} was cut off when attestor stopped."))
            }
            run if self.running => (Tone::Good, format!("Run {run}{job} is going.")),
            run => (Tone::Plain, format!("Run {run}{job} has ended.")),
        };
        page.headline(tone, &state);
        let RunCallCounts { bought, replayed, in_flight, waiting, refused } = self.calls;
        let counts = [
            (Some(bought), "bought"),
            (replayed, "replayed"),
            (Some(in_flight), "in flight"),
            (waiting, "waiting"),
            (refused, "refused"),
        ];
        let counts: Vec<_> = counts
            .iter()
            .filter_map(|(calls, what)| Some(format!("{} {what}", (*calls)?)))
            .collect();
        let if_any = |amount: &Money, what: &str| {
            amount.is_positive().then(|| format!("{} {what}", dollars.at_most(amount)))
        };
        let allowance = Dollars::Exact.about(&self.allowance_usd);
        let left_of = |left: &Money, cap: &str| {
            format!("{} of {cap}", dollars.at_least(left.max(&Money::ZERO)))
        };
        let lines = [
            ("calls", (self.run > 0).then(|| counts.join(", "))),
            (
                "spent",
                Some(format!(
                    "{} in the whole store",
                    dollars.about(&(&self.reported_usd + &self.settled_usd))
                )),
            ),
            ("reserved", if_any(&self.in_flight_usd, "for the calls in flight")),
            ("held", if_any(&self.held_usd, "for calls whose cost is not known")),
            ("stops at", self.stop_at_usd.as_ref().map(|stop| Dollars::Exact.about(stop))),
            (
                "left",
                (!self.follows_budget)
                    .then(|| left_of(&self.remaining_usd, &format!("the {allowance} allowance"))),
            ),
            (
                "left",
                self.budget_remaining_usd
                    .as_ref()
                    .map(|left| left_of(left, "the budget, for all of its stores")),
            ),
        ];
        for (name, figure) in lines {
            figure.inspect(|figure| page.item(&format!("{name:9} {figure}")));
        }
        page.findings(&self.findings);
    }
}

impl View for BudgetReport {
    const SCHEMA: &'static str = "attestor-budget-report@1";

    fn text(&self, page: &mut Page) {
        let (dollars, amount) = (page.dollars(), Dollars::Exact.about(&self.allowance_usd));
        let headline = match self.remaining_usd.is_negative() {
            true => format!(
                "The stores are {} over the {amount} budget, so they buy nothing more.",
                dollars.at_most(&(&Money::ZERO - &self.remaining_usd))
            ),
            false => {
                format!("{} is left of the {amount} budget.", dollars.at_least(&self.remaining_usd))
            }
        };
        page.headline(Tone::good_if(self.remaining_usd.is_positive()), &headline);
        if self.stores.is_empty() {
            return page
                .line("No store draws on it yet. Name it to `attestor run`, with --budget.");
        }
        let columns = dollars.columns(self.stores.iter().map(|store| &store.exposure_usd));
        let mut table = Table::new([">spent or held $", "running", "store"]);
        for store in self.stores.iter().rev() {
            let running = if store.running { "yes" } else { "no" };
            table.row([
                &columns.cell(Some(&store.exposure_usd), Meant::AtMost),
                &running,
                &store.path,
            ]);
        }
        page.blank();
        page.table(table);
    }
}
