//! `verify` and `recover`, for people.

use super::page::{Page, Table, Tone};
use super::print::View;
use crate::base::{Severity, count, place};
use crate::format::Treatment;
use crate::report::RecoveryOutcome::{Finished, NothingToDo, Recorded, Refused, Repeated};
use crate::report::{RecoveryReport, Verification};
use crate::run::{ReviewItem, Verdict};

const REVIEW_ITEMS_MAX: usize = 6;
const ADDED_MAX: usize = 40;

/// The verdict, in one sentence.
pub fn verdict(report: &Verification) -> String {
    let counted = |severity, noun| {
        count(report.findings.iter().filter(|it| it.severity == severity).count(), noun)
    };
    let (open, faults) = (counted(Severity::Open, "thing"), counted(Severity::Error, "fault"));
    match report.verdict {
        Verdict::Sound => "Sound: every check passed, and nothing is left to settle.".into(),
        Verdict::Open => format!("Open: the evidence is intact, with {open} left to settle."),
        Verdict::Damaged => format!("Damaged: {faults} found."),
        Verdict::Running => {
            "Running: a writer is still at work, so there is no verdict yet.".into()
        }
    }
}

pub fn review_line(item: &ReviewItem) -> String {
    let key = item.key.map_or(String::new(), |key| format!("{key}: "));
    let place = item.path.as_ref().map(|path| format!(" ({})", place(path, item.line)));
    format!("{key}{}{}", item.detail, place.unwrap_or_default())
}

impl View for Verification {
    const SCHEMA: &'static str = "attestor-verify@1";

    fn text(&self, page: &mut Page) {
        let failed = self.gates.iter().filter(|gate| !gate.passed).count();
        if failed > 0 {
            page.headline(Tone::Bad, &format!("Failed: {} did not pass.", count(failed, "gate")));
        }
        page.headline(Tone::of(self.verdict), &verdict(self));
        let work = match &self.runs {
            Some(runs) => count(runs.iter().map(|run| run.bought_calls).sum(), "call"),
            None => format!(
                "{}, {} of {} done",
                count(self.events, "event"),
                self.rows_complete,
                count(self.slots, "slot")
            ),
        };
        page.line(&format!(
            "Checked {}: {work}, {}, {}.",
            count(self.files, "file"),
            count(self.ledgers, "ledger"),
            count(self.recoveries, "recovery"),
        ));
        self.runs.iter().for_each(|runs| page.line(&super::commands::progress(runs)));
        if let Some(attestation) = &self.attestation {
            let signer = attestation.signer.as_ref();
            let signed = signer.map_or(String::new(), |signer| format!(", signed by {signer},"));
            let outcome = match attestation.holds {
                true => "holds: no attested byte has changed",
                false => "does not hold",
            };
            page.line(&format!("The attestation{signed} {outcome}."));
        }
        let gates = self.gates.iter().map(|gate| {
            let outcome = if gate.passed { "passed" } else { "FAILED" };
            format!("{outcome} {}: {}", gate.name, gate.detail)
        });
        page.list("Gates", gates);
        page.findings(&self.findings);
        if !self.review.is_empty() {
            page.heading("For a person to review");
        }
        for group in self.review.chunk_by(|a, b| a.kind == b.kind) {
            page.item(&format!("{} ({})", group[0].kind.title(), group.len()));
            group.iter().take(REVIEW_ITEMS_MAX).for_each(|item| page.detail(&review_line(item)));
            if group.len() > REVIEW_ITEMS_MAX {
                let more = group.len() - REVIEW_ITEMS_MAX;
                page.detail(&format!("and {more} more; --json lists them all"));
            }
        }
        page.next(&self.next);
    }
}

impl View for RecoveryReport {
    const SCHEMA: &'static str = "attestor-recover@1";

    fn text(&self, page: &mut Page) {
        let folder = self.recovery.as_deref().unwrap_or_default();
        let files = count(self.added.len(), "file");
        let answer = match self.outcome {
            Refused => "Refused: nothing was written.".into(),
            NothingToDo => "Nothing to recover: nothing was written.".into(),
            Repeated => format!("Already recovered, in {folder}: nothing was written."),
            _ if self.dry_run => {
                format!("Dry run: {files} would be added, for the recovery in {folder}.")
            }
            Recorded => format!("Recovered, in {folder}: {files} added, and no original changed."),
            Finished => format!("Finished the interrupted recovery in {folder}: {files} added."),
        };
        let tone = match self.outcome {
            Refused => Tone::Bad,
            Recorded | Finished if self.dry_run => Tone::Plain,
            _ => Tone::Good,
        };
        page.headline(tone, &answer);
        if !self.slots.is_empty() {
            page.blank();
            let mut table = Table::new(["slot", "disposition", "recovery"]);
            for slot in self.slots.iter().take(ADDED_MAX) {
                let treatment = match slot.treatment {
                    Treatment::Permit => "one new attempt, proved safe",
                    Treatment::Complete => "row checked and completed",
                    Treatment::Resend => "one new attempt, by decision",
                    Treatment::Leave => "left as it is",
                };
                table.row([&slot.key, &slot.disposition, &treatment]);
            }
            page.table(table);
            page.more(self.slots.len(), ADDED_MAX);
        }
        page.list("New files", self.added.iter().take(ADDED_MAX));
        page.more(self.added.len(), ADDED_MAX);
        page.findings(&self.findings);
        page.next(&self.next);
    }
}
