//! `collect` and `banks`, for people.

use super::page::{Page, Tone};
use super::print::View;
use crate::base::count;
use crate::format::layout;
use crate::report::{BankStanding, BanksReport, CollectOutcome, CollectReport, SegmentTally, Stop};

impl View for CollectReport {
    const SCHEMA: &'static str = "attestor-collect@1";

    fn text(&self, page: &mut Page) {
        let (tone, answer) = match (self.outcome, self.stopped_by) {
            (CollectOutcome::Refused | CollectOutcome::Busy, _) => {
                (Tone::Bad, "Refused: nothing was sent")
            }
            (CollectOutcome::Complete, _) => (Tone::Good, "Complete"),
            (_, Some(Stop::Limit)) => (Tone::Good, "Stopped at --limit"),
            (_, Some(Stop::Failures)) => (Tone::Caution, "Stopped, because too many slots failed"),
            (_, Some(Stop::Allowance)) => {
                (Tone::Caution, "Stopped, because the allowance cannot cover another call")
            }
            (_, Some(Stop::WorkerChanged)) => {
                (Tone::Caution, "Stopped, because the worker was edited")
            }
            (_, Some(Stop::Deadline)) => (Tone::Caution, "Stopped at the run's deadline"),
            (_, Some(Stop::Overrun)) => {
                (Tone::Bad, "Stopped, because a call cost more than its reservation")
            }
            (_, Some(Stop::Interrupted)) => (Tone::Caution, "Interrupted, with the books closed"),
            (_, Some(Stop::Aborted)) => (Tone::Bad, "Stopped at once"),
            (_, None) => (Tone::Caution, "Nothing more can run without the owner's decision"),
        };
        match self.store.as_ref().filter(|_| self.outcome != CollectOutcome::Refused) {
            None => page.headline(tone, &format!("{answer}.")),
            Some(store) => {
                let done =
                    format!("{} of {} done", store.rows_complete, count(store.slots, "slot"));
                let unfinished = if store.unfinished > 0 {
                    format!(", {} unfinished", store.unfinished)
                } else {
                    String::new()
                };
                page.headline(tone, &format!("{answer}: {done}{unfinished}."));
                page.line(&format!(
                    "In all ${} is spent, ${} is held, and ${} is left.",
                    store.reported_usd, store.held_usd, store.remaining_usd
                ));
            }
        }
        let SegmentTally { started, completed, failed, released } = self.segment;
        if started > 0 {
            page.line(&format!(
                "This run started {}: {completed} completed, {failed} failed, {released} released.",
                count(started, "slot")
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
        page.headline(
            Tone::Plain,
            &format!(
                "{}: {pending} pending, {refusing} with a refusal.",
                count(self.banks.len(), "bank")
            ),
        );
        if !self.banks.is_empty() {
            page.blank();
            let rows = self.banks.iter().map(|bank| {
                let name = layout::file_name(&bank.path);
                let file = name
                    .get(..6)
                    .zip(name.get(64..))
                    .map_or(name.to_owned(), |(start, end)| format!("{start}*{end}"));
                let version = bank.version.map(|version| version.to_string()).unwrap_or_default();
                let [calls, refusals, rows] =
                    [bank.calls, bank.refusals as usize, bank.rows.len()].map(|it| it.to_string());
                vec![
                    bank.scenario.clone(),
                    bank.state.to_string(),
                    version,
                    calls,
                    refusals,
                    rows,
                    file,
                ]
            });
            page.table(
                &["scenario", ">state", ">version", ">calls", ">refusals", ">rows", "file"],
                rows,
            );
        }
        page.side_findings(&self.findings);
    }
}
