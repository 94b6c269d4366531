//! `slots`, `explain` and `provenance`, for people.

use super::parts::table_id;
use std::collections::BTreeMap;

use super::page::{Page, Table, Tone};
use super::parts::text_or;
use super::print::View;
use crate::base::{count, place};
use crate::format::{Action, Disposition};
use crate::report::{ProvenanceReport, SlotsReport};
use crate::run::{Basis, Explanation, Proof, RunRow, Verdict};

/// Unfinished slots that are shown with their proof before the rest are counted.
const SLOTS_MAX: usize = 100;
/// Proofs of one slot; `explain` has the rest.
const PROOFS_MAX: usize = 8;

fn cited(proof: &Proof) -> String {
    format!("{}: {}", place(&proof.path, proof.line), proof.fact)
}

fn state(state: Option<Action>) -> String {
    text_or(state, "not started")
}

/// The answer to "what finished?", in one sentence.
pub fn progress(report: &SlotsReport) -> String {
    if let Some(runs) = &report.runs {
        return super::commands::progress(runs);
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
        page.caveat(self.verdict, "run nothing again on the strength of this");
        page.headline(Tone::good_if(self.unfinished.is_empty()), &progress(self));
        self.runs.iter().for_each(|runs| super::commands::table(page, runs));
        for slot in self.unfinished.iter().take(SLOTS_MAX) {
            if slot.running {
                page.heading(&format!("{}  running", slot.key));
                page.item(&format!("next: {}", slot.next));
                continue;
            }
            page.heading(&format!("{}  {}", slot.key, slot.disposition));
            let mut proofs: Vec<_> = slot.proof.iter().map(cited).collect();
            // The last proof is the one that decides, so a long list loses those after the first.
            let skipped = proofs.len().saturating_sub(PROOFS_MAX);
            if skipped > 1 {
                let note = format!("({skipped} more; `attestor explain` lists them)");
                proofs.splice(1..=skipped, [note]);
            }
            proofs.iter().for_each(|proof| page.item(proof));
            page.item(&format!("next: {}", slot.next));
        }
        page.more(self.unfinished.len(), SLOTS_MAX);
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
            page.table(table);
        }
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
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
                format!("may run once more: it has a `{permit}` permit")
            }
            (_, last) => format!("is {}", state(last)),
        };
        let tone = Tone::good_if(self.disposition.is_none());
        page.headline(tone, &format!("{} {standing}.", self.key));
        self.rule.iter().for_each(|rule| page.line(&format!("Rule: {rule}.")));
        self.next.iter().for_each(|next| page.line(&format!("Next: {next}.")));
        let story = self.story.iter().map(|it| format!("{:8} {}", it.kind, cited(&it.proof)));
        page.list("Story", story);
        page.list("Proof", self.proof.iter().map(cited));
        page.side_findings(&self.findings);
    }
}

/// `[3, 4, 5, 9]` as "3-5,9".
fn runs(numbers: &[u32]) -> String {
    let text = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(u32::to_string).collect(),
    });
    text.collect::<Vec<_>>().join(",")
}

impl View for ProvenanceReport {
    const SCHEMA: &'static str = "attestor-provenance@1";

    fn text(&self, page: &mut Page) {
        page.caveat(self.verdict, "these origins may be wrong");
        let [derived, reported, imported] = [Basis::Derived, Basis::Report, Basis::Import]
            .map(|basis| self.rows.iter().filter(|row| row.basis == basis).count());
        let rows = count(self.rows.len(), "row");
        let tone = Tone::good_if(derived == 0 && self.verdict <= Verdict::Open);
        page.headline(tone, &format!("{rows}: {derived} derived, {reported} reported by their segment, {imported} imported."));
        let mut groups = BTreeMap::<_, Vec<&RunRow>>::new();
        for row in &self.rows {
            let origin = (row.basis, &row.ledger, &row.report, row.protocol_sha256);
            groups.entry(origin).or_default().push(row);
        }
        for ((basis, ledger, report, protocol), rows) in groups.into_iter().rev() {
            let ledger = ledger.as_deref().unwrap_or("a ledger that was not read");
            let protocol = protocol.map(|digest| format!("protocol {}", digest.short()));
            let protocol = text_or(protocol, "the parent run's protocol");
            let total = count(rows.len(), "row");
            page.heading(&format!("{total} paid for in {ledger}, under {protocol}"));
            if let Some(report) = report {
                page.line(&format!("Report: {report}"));
            } else if basis == Basis::Derived {
                page.line("Report: none, until a recovery derives one");
            }
            page.table(row_table(&rows));
            rows.iter().for_each(|row| remarks(page, row));
        }
        page.side_findings(&self.findings);
    }
}

fn row_table(rows: &[&RunRow]) -> Table<7> {
    let mut table = Table::new(["slot", ">basis", ">events", ">row", ">bank", "calls", ">seconds"]);
    for row in rows {
        let events = runs(&row.events[row.events.len().saturating_sub(2)..]);
        let result = table_id(row.result_sha256);
        let bank = text_or(row.bank_sha256.map(table_id), "none");
        let seconds = text_or(row.wall_seconds.map(|seconds| format!("{seconds:.1}")), "missing");
        table.row([&row.key, &row.basis, &events, &result, &bank, &runs(&row.calls), &seconds]);
    }
    table
}

fn remarks(page: &mut Page, row: &RunRow) {
    if row.fallback == Some(true) {
        page.item(&format!("* {} was formed by a fallback, after a token-limit refusal", row.key));
    }
    for attempt in &row.earlier_attempts {
        let permit = attempt.permit.map_or(String::new(), |permit| format!("; then `{permit}`"));
        page.item(&format!(
            "* {} had an earlier attempt at event {}: {}, ${} spent, ${} held{permit}",
            row.key,
            attempt.started_event,
            count(attempt.calls, "call"),
            attempt.reported_usd,
            attempt.held_usd,
        ));
    }
}
