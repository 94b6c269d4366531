//! `collect` and `banks`, for people.

use super::page::Page;
use super::page::Tone::{self, Bad, Caution, Good};
use super::parts::{table_id, text_or};
use super::print::View;
use super::table::Table;
use crate::base::count;
use crate::report::{BankStanding, BanksReport, CollectOutcome, CollectReport, SegmentTally, Stop};

fn stopped(stop: Stop) -> (Tone, &'static str) {
    match stop {
        Stop::Limit => (Good, "Stopped at --limit"),
        Stop::Failures => (Caution, "Stopped, because too many slots failed"),
        Stop::Allowance => (Caution, "Stopped, because the allowance cannot cover another call"),
        Stop::WorkerChanged => (Caution, "Stopped, because the worker was edited"),
        Stop::Deadline => (Caution, "Stopped at the run's deadline"),
        Stop::Overrun => (Bad, "Stopped, because a call cost more than its reservation"),
        Stop::Interrupted => (Caution, "Interrupted, with everything on record"),
        Stop::Aborted => (Bad, "Stopped at once"),
    }
}

impl View for CollectReport {
    const SCHEMA: &'static str = "attestor-collect@1";

    fn text(&self, page: &mut Page) {
        let (tone, answer) = match (self.outcome, self.stopped_by) {
            (CollectOutcome::Refused | CollectOutcome::Busy, _) => {
                (Bad, "Refused: nothing was sent")
            }
            (CollectOutcome::Complete, _) => (Good, "Complete"),
            (_, Some(stop)) => stopped(stop),
            (_, None) => (Caution, "Nothing more can run until you decide"),
        };
        match self.store.as_ref().filter(|_| self.outcome != CollectOutcome::Refused) {
            None => page.headline(tone, &format!("{answer}.")),
            Some(store) => {
                let slots = count(store.slots, "slot");
                let mut progress = format!("{} of {slots} done", store.rows_complete);
                if store.unfinished > 0 {
                    progress += &format!(", {} unfinished", store.unfinished);
                }
                page.headline(tone, &format!("{answer}: {progress}."));
                let dollars = page.dollars();
                let settled = if store.settled_usd.is_positive() { " or settled" } else { "" };
                page.line(&format!(
                    "In all, {} is spent{settled}, {} is held, and {} is left.",
                    dollars.about(&(&store.reported_usd + &store.settled_usd)),
                    dollars.at_most(&store.held_usd),
                    dollars.at_least(&store.remaining_usd)
                ));
            }
        }
        let SegmentTally { started, completed, failed, released } = self.segment;
        if started > 0 {
            let released = match released {
                0 => String::new(),
                slots => format!(", {slots} stopped early and will run again"),
            };
            let started = count(started, "slot");
            page.line(&format!(
                "This run started {started}: {completed} completed, {failed} failed{released}."
            ));
        }
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}

impl View for BanksReport {
    const SCHEMA: &'static str = "attestor-banks@1";

    fn text(&self, page: &mut Page) {
        page.caveat(self.verdict, "this list may be wrong");
        let pending = self.banks.iter().filter(|bank| bank.state == BankStanding::Pending).count();
        let refusing = self.banks.iter().filter(|bank| bank.refusals > 0).count();
        let banks = count(self.banks.len(), "bank");
        let headline = format!(
            "{banks}: {pending} unfinished, {refusing} with a reply that hit the token limit."
        );
        page.headline(Tone::Plain, &headline);
        if !self.banks.is_empty() {
            page.blank();
            let headings =
                ["scenario", ">state", ">version", ">calls", ">at limit", ">rows", "bank"];
            let mut table = Table::new(headings);
            for bank in &self.banks {
                let (version, rows) = (text_or(bank.version, ""), bank.rows.len());
                let (calls, refusals) = (bank.calls, bank.refusals);
                let id = table_id(bank.sha256);
                table.row([&bank.scenario, &bank.state, &version, &calls, &refusals, &rows, &id]);
            }
            page.table(table);
        }
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}
