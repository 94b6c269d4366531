//! `slots` and `explain`, for people.

use std::collections::BTreeMap;

use super::page::{Page, Tone};
use super::parts::text_or;
use super::print::View;
use super::table::Table;
use crate::base::{count, place};
use crate::format::{Action, Disposition};
use crate::report::{Explanation, Proof, SlotsReport, UnfinishedSlot};

/// How many steps of a slot's story a brief page shows.
const EPISODES_SHOWN: usize = 14;

fn cited(proof: &Proof) -> String {
    format!("{}: {}", place(&proof.path, proof.line), proof.fact)
}

fn state(state: Option<Action>) -> String {
    text_or(state, "not started")
}

/// The answer to "what finished?", in one sentence.
pub fn progress(report: &SlotsReport) -> String {
    if let Some(runs) = &report.runs {
        return super::commands::progress(runs, report.jobs.as_deref());
    }
    let done = format!("{} of {} done", report.rows_complete, count(report.slots, "slot"));
    let mut kinds = BTreeMap::<Disposition, usize>::new();
    let stopped: Vec<_> = report.unfinished.iter().filter(|slot| !slot.running).collect();
    stopped.iter().for_each(|slot| *kinds.entry(slot.disposition).or_default() += 1);
    let kinds: Vec<_> = kinds.iter().map(|(kind, slots)| format!("{slots} {kind}")).collect();
    let waiting = report.slots.saturating_sub(report.rows_complete + report.unfinished.len());
    let waiting = if waiting > 0 { format!(", {waiting} yet to run") } else { String::new() };
    let done = match report.unfinished.len() - stopped.len() {
        0 => done,
        running => format!("{done}, {running} running"),
    };
    match stopped.len() {
        0 => format!("{done}{waiting}, none unfinished."),
        unfinished => format!("{done}{waiting}, {unfinished} unfinished: {}.", kinds.join(", ")),
    }
}

impl View for SlotsReport {
    const SCHEMA: &'static str = "attestor-slots@1";

    fn text(&self, page: &mut Page) {
        page.caveat(self.verdict, "do not rely on this list to run anything again");
        page.headline(Tone::good_if(self.unfinished.is_empty()), &progress(self));
        self.runs.iter().for_each(|runs| super::commands::tables(page, runs, self.jobs.as_deref()));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for slot in &self.unfinished {
            let disposition = Some(slot.disposition).filter(|_| !slot.running);
            groups.entry((disposition, &slot.next)).or_default().push(slot);
        }
        for ((disposition, advice), slots) in groups {
            page.heading(&format!(
                "{} ({}): {advice}",
                text_or(disposition, "running"),
                slots.len()
            ));
            page.entries(slots, with_proof);
        }
        if !self.all.is_empty() {
            page.blank();
            let mut table = Table::new(["slot", "state", ">attempts", "disposition"]);
            let running: foldhash::HashSet<_> =
                self.unfinished.iter().filter(|it| it.running).map(|it| it.key).collect();
            for slot in &self.all {
                let disposition = if running.contains(&slot.key) {
                    "running".into()
                } else {
                    text_or(slot.disposition, "")
                };
                table.row([&slot.key, &state(slot.state), &slot.attempts, &disposition]);
            }
            page.whole_table(table);
        }
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}

fn with_proof(page: &mut Page, slot: &UnfinishedSlot) {
    page.item(&slot.key.to_string());
    if slot.running {
        return;
    }
    // The last proof is the one that decides.
    page.last(1, &slot.proof).iter().for_each(|proof| page.detail(&cited(proof)));
}

impl View for Explanation {
    const SCHEMA: &'static str = "attestor-explain@1";

    fn text(&self, page: &mut Page) {
        let standing = match (self.disposition, self.state) {
            (Some(disposition), _) if self.running => {
                format!("is running; a stop now would leave it {disposition}")
            }
            (Some(disposition), _) => format!("is {disposition}"),
            (_, Some(permit)) if permit.is_permit() => {
                format!("has a permit for one more attempt: its last event is `{permit}`")
            }
            (_, last) => format!("is {}", state(last)),
        };
        let tone = Tone::good_if(self.disposition.is_none());
        page.headline(tone, &format!("{} {standing}.", self.key));
        self.rule.iter().for_each(|rule| page.line(&format!("Why: {rule}.")));
        self.next.iter().for_each(|next| page.line(&format!("Next: {next}.")));
        // The end of a long story is what explains the slot's state.
        let shown = page.last(EPISODES_SHOWN, &self.story);
        let heading = match self.story.len() - shown.len() {
            0 => "What happened, in order".to_owned(),
            skipped => format!("What happened, after {}", count(skipped, "earlier step")),
        };
        let story = shown.iter().map(|it| format!("{:8} {}", it.kind, cited(&it.proof)));
        page.list("Proof", self.proof.iter().map(cited));
        page.list(&heading, story);
        page.side_findings(&self.findings);
        page.next(&self.next_steps);
    }
}
