//! `verify` and `recover`, for people.

use super::page::{Page, Tone};
use super::print::View;
use crate::base::{Severity, count, place};
use crate::format::Treatment;
use crate::report::{RecoveryOutcome, RecoveryReport, Verification};
use crate::run::{ReviewItem, Verdict};

const REVIEW_ITEMS_MAX: usize = 6;
const ADDED_MAX: usize = 40;

/// The verdict, in one sentence.
pub fn verdict(report: &Verification) -> String {
    let of =
        |severity| report.findings.iter().filter(|finding| finding.severity == severity).count();
    match report.verdict {
        Verdict::Sound => "Sound: every check passed, and nothing is left to settle.".into(),
        Verdict::Open => format!(
            "Open: the evidence is intact, with {} left to settle.",
            count(of(Severity::Open), "thing")
        ),
        Verdict::Damaged => format!("Damaged: {} found.", count(of(Severity::Error), "fault")),
        Verdict::Running => {
            "Running: a writer is still at work, so there is no verdict yet.".into()
        }
    }
}

pub fn review_line(item: &ReviewItem) -> String {
    let key = item.key.map_or(String::new(), |key| format!("{key}: "));
    let place =
        item.path.as_ref().map_or(String::new(), |path| format!(" ({})", place(path, item.line)));
    format!("{key}{}{place}", item.detail)
}

impl View for Verification {
    const SCHEMA: &'static str = "attestor-verify@1";

    fn text(&self, page: &mut Page) {
        let failed = self.gates.iter().filter(|gate| !gate.passed).count();
        if failed > 0 {
            page.headline(Tone::Bad, &format!("Failed: {} did not pass.", count(failed, "gate")));
        }
        page.headline(Tone::of(self.verdict), &verdict(self));
        page.line(&format!(
            "Checked {}: {}, {} of {} done, {}, {}.",
            count(self.files, "file"),
            count(self.events, "event"),
            self.rows_complete,
            count(self.slots, "slot"),
            count(self.ledgers, "ledger"),
            count(self.recoveries, "recovery"),
        ));
        if let Some(attestation) = &self.attestation {
            let signed = attestation
                .signer
                .as_ref()
                .map_or(String::new(), |signer| format!(", signed by {signer},"));
            let outcome = if attestation.holds {
                "holds: no attested byte has changed"
            } else {
                "does not hold"
            };
            page.line(&format!("The attestation{signed} {outcome}."));
        }
        if !self.gates.is_empty() {
            page.heading("Gates");
        }
        for gate in &self.gates {
            page.item(&format!(
                "{} {}: {}",
                if gate.passed { "passed" } else { "FAILED" },
                gate.name,
                gate.detail
            ));
        }
        page.findings(&self.findings);
        if !self.review.is_empty() {
            page.heading("For a person to review");
        }
        for group in self.review.chunk_by(|a, b| a.kind == b.kind) {
            page.item(&format!("{} ({})", group[0].kind.title(), group.len()));
            group.iter().take(REVIEW_ITEMS_MAX).for_each(|item| page.detail(&review_line(item)));
            if group.len() > REVIEW_ITEMS_MAX {
                page.detail(&format!(
                    "and {} more; --json lists them all",
                    group.len() - REVIEW_ITEMS_MAX
                ));
            }
        }
        page.next(&self.next);
    }
}

impl View for RecoveryReport {
    const SCHEMA: &'static str = "attestor-recover@1";

    fn text(&self, page: &mut Page) {
        let (folder, files) =
            (self.recovery.as_deref().unwrap_or_default(), count(self.added.len(), "file"));
        let (tone, answer) = match self.outcome {
            RecoveryOutcome::Refused => (Tone::Bad, "Refused: nothing was written.".into()),
            RecoveryOutcome::NothingToDo => {
                (Tone::Good, "Nothing to recover: nothing was written.".into())
            }
            RecoveryOutcome::Repeated => {
                (Tone::Good, format!("Already recovered, in {folder}: nothing was written."))
            }
            _ if self.dry_run => (
                Tone::Plain,
                format!("Dry run: {files} would be added, for the recovery in {folder}."),
            ),
            RecoveryOutcome::Recorded => (
                Tone::Good,
                format!("Recovered, in {folder}: {files} added, and no original changed."),
            ),
            RecoveryOutcome::Finished => (
                Tone::Good,
                format!("Finished the interrupted recovery in {folder}: {files} added."),
            ),
        };
        page.headline(tone, &answer);
        if !self.slots.is_empty() {
            page.blank();
            let rows = self.slots.iter().take(ADDED_MAX).map(|slot| {
                let treatment = match slot.treatment {
                    Treatment::Permit => "one new attempt, proved safe",
                    Treatment::Complete => "row checked and completed",
                    Treatment::Resend => "one new attempt, by decision",
                    Treatment::Leave => "left as it is",
                };
                vec![slot.key.to_string(), slot.disposition.to_string(), treatment.into()]
            });
            page.table(&["slot", "disposition", "recovery"], rows);
            page.more(self.slots.len(), ADDED_MAX);
        }
        if !self.added.is_empty() {
            page.heading("New files");
        }
        self.added.iter().take(ADDED_MAX).for_each(|path| page.item(path));
        page.more(self.added.len(), ADDED_MAX);
        page.findings(&self.findings);
        page.next(&self.next);
    }
}
