//! `slots`, `explain` and `provenance`, for people.

use std::collections::BTreeMap;

use super::page::{Page, Tone};
use super::print::View;
use crate::base::{Digest, count, place};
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

pub fn state(state: Option<Action>) -> String {
    state.map_or("not started".into(), |state| state.to_string())
}

/// The answer to "what finished?", in one sentence.
pub fn progress(report: &SlotsReport) -> String {
    let done = format!("{} of {} done", report.rows_complete, count(report.slots, "slot"));
    let mut kinds = BTreeMap::<Disposition, usize>::new();
    report.unfinished.iter().for_each(|slot| *kinds.entry(slot.disposition).or_default() += 1);
    let kinds: Vec<_> = kinds.iter().map(|(kind, slots)| format!("{slots} {kind}")).collect();
    let waiting = match report.slots.saturating_sub(report.rows_complete + report.unfinished.len())
    {
        0 => String::new(),
        waiting => format!(", {waiting} yet to run"),
    };
    match report.unfinished.len() {
        0 => format!("{done}{waiting}, none unfinished."),
        unfinished => format!("{done}{waiting}, {unfinished} unfinished: {}.", kinds.join(", ")),
    }
}

impl View for SlotsReport {
    const SCHEMA: &'static str = "attestor-slots@1";

    fn text(&self, page: &mut Page) {
        page.caveat(self.verdict, "run nothing again on the strength of this");
        page.headline(
            if self.unfinished.is_empty() { Tone::Good } else { Tone::Caution },
            &progress(self),
        );
        for slot in self.unfinished.iter().take(SLOTS_MAX) {
            page.heading(&format!("{}  {}", slot.key, slot.disposition));
            // The last proof is the one that decides, so the middle is what gives way.
            let skipped = slot.proof.len().saturating_sub(PROOFS_MAX);
            for (position, proof) in slot.proof.iter().enumerate() {
                match position {
                    1 if skipped > 1 => {
                        page.item(&format!("({skipped} more; `attestor explain` lists them)"))
                    }
                    _ if skipped > 1 && (1..=skipped).contains(&position) => (),
                    _ => page.item(&cited(proof)),
                }
            }
            page.item(&format!("next: {}", slot.next));
        }
        page.more(self.unfinished.len(), SLOTS_MAX);
        if !self.all.is_empty() {
            page.blank();
            let rows = self.all.iter().map(|slot| {
                let disposition = slot.disposition.map(|it| it.to_string()).unwrap_or_default();
                vec![
                    slot.key.to_string(),
                    state(slot.state),
                    slot.attempts.to_string(),
                    disposition,
                ]
            });
            page.table(&["slot", "state", ">attempts", "disposition"], rows);
        }
        page.side_findings(&self.findings);
        page.next(&self.next);
    }
}

impl View for Explanation {
    const SCHEMA: &'static str = "attestor-explain@1";

    fn text(&self, page: &mut Page) {
        match (self.disposition, self.state) {
            (Some(disposition), _) => {
                page.headline(Tone::Caution, &format!("{} is {disposition}.", self.key))
            }
            (_, Some(permit)) if permit.is_permit() => {
                page.headline(
                    Tone::Good,
                    &format!("{} may run once more: it has a `{permit}` permit.", self.key),
                );
            }
            (_, last) => page.headline(Tone::Good, &format!("{} is {}.", self.key, state(last))),
        }
        self.rule.iter().for_each(|rule| page.line(&format!("Rule: {rule}.")));
        self.next.iter().for_each(|next| page.line(&format!("Next: {next}.")));
        if !self.story.is_empty() {
            page.heading("Story");
        }
        for episode in &self.story {
            page.item(&format!("{:8} {}", episode.kind, cited(&episode.proof)));
        }
        if !self.proof.is_empty() {
            page.heading("Proof");
        }
        self.proof.iter().for_each(|proof| page.item(&cited(proof)));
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
        let tone =
            if derived == 0 && self.verdict <= Verdict::Open { Tone::Good } else { Tone::Caution };
        page.headline(tone, &format!("{rows}: {derived} derived, {reported} reported by their segment, {imported} imported."));
        let mut groups = BTreeMap::<_, Vec<&RunRow>>::new();
        for row in &self.rows {
            groups
                .entry((row.basis, &row.ledger, &row.report, row.protocol_sha256))
                .or_default()
                .push(row);
        }
        for ((basis, ledger, report, protocol), rows) in groups.into_iter().rev() {
            let ledger = ledger.as_deref().unwrap_or("a ledger that was not read");
            let protocol = protocol.map_or("the parent run's protocol".into(), |it| {
                format!("protocol {}", it.short())
            });
            page.heading(&format!(
                "{} paid for in {ledger}, under {protocol}",
                count(rows.len(), "row")
            ));
            match report {
                Some(report) => page.line(&format!("Report: {report}")),
                None if basis == Basis::Derived => {
                    page.line("Report: none, until a recovery derives one")
                }
                None => (),
            }
            let cells = rows.iter().map(|row| {
                let digits = |digest: Digest| digest.short()[..6].to_owned();
                vec![
                    row.key.to_string(),
                    row.basis.to_string(),
                    runs(&row.events[row.events.len().saturating_sub(2)..]),
                    digits(row.result_sha256),
                    row.bank_sha256.map_or("none".into(), digits),
                    runs(&row.calls),
                    row.wall_seconds.map_or("missing".into(), |seconds| format!("{seconds:.1}")),
                ]
            });
            page.table(&["slot", ">basis", ">events", ">row", ">bank", "calls", ">seconds"], cells);
            rows.iter().for_each(|row| remarks(page, row));
        }
        page.side_findings(&self.findings);
    }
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
