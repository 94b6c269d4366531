//! `recover`, for people.

use super::page::{Page, Tone};
use super::print::View;
use super::table::Table;
use super::verification::seals;
use crate::base::count;
use crate::format::Treatment;
use crate::report::RecoveryOutcome::{Finished, NothingToDo, Recorded, Refused, Repeated};
use crate::report::RecoveryReport;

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
            Recorded => format!(
                "Recovered: {files} added, and no original changed. The record is in {folder}."
            ),
            Finished => format!("Finished the interrupted recovery in {folder}: {files} added."),
        };
        let tone = match self.outcome {
            Refused => Tone::Bad,
            Recorded | Finished if self.dry_run => Tone::Plain,
            _ => Tone::Good,
        };
        page.headline(tone, &answer);
        if let Some(successor) = self.successor_sha256 {
            page.line(&format!("Successor protocol: {successor}"));
        }
        if !self.slots.is_empty() {
            page.blank();
            let mut table = Table::new(["slot", "what happened", "now"]);
            for slot in &self.slots {
                let treatment = match slot.treatment {
                    Treatment::Permit | Treatment::Resend if self.is_past_deadline => {
                        "cannot run again: the deadline has passed"
                    }
                    Treatment::Permit => "may run again: proved safe",
                    Treatment::Complete => "done: its result was found and checked",
                    Treatment::Resend => "may run again: the owner's decision",
                    Treatment::Leave => "left as it is",
                };
                table.row([&slot.key, &slot.disposition, &treatment]);
            }
            page.table(table);
        }
        seals(page, &self.seals);
        page.list("New files", &self.added);
        page.findings(&self.findings);
        page.next(&self.next);
    }
}
