//! Pieces that several reports' pages share.

use super::page::{Page, Tone};
use crate::base::{Finding, codes};
use crate::run::{NextStep, Verdict};

impl Tone {
    pub fn of(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Sound => Self::Good,
            Verdict::Open | Verdict::Running => Self::Caution,
            Verdict::Damaged => Self::Bad,
        }
    }
}

impl Page {
    /// Comes before an answer that cannot be relied on.
    pub fn caveat(&mut self, verdict: Verdict, so: &str) {
        match verdict {
            Verdict::Damaged => {
                self.headline(Tone::Bad, &format!("The evidence is damaged: {so}."))
            }
            Verdict::Running => {
                self.headline(Tone::Caution, &format!("A writer is still at work: {so}."))
            }
            Verdict::Sound | Verdict::Open => (),
        }
    }

    /// Findings beside an answer, less those that such an answer already shows.
    pub fn side_findings(&mut self, findings: &[Finding]) {
        let shown = [
            &codes::SLOT_UNFINISHED,
            &codes::ROW_UNREPORTED,
            &codes::LEDGER_UNSEALED,
            &codes::OUTSIDE_STORE,
        ];
        let rest =
            findings.iter().filter(|finding| shown.iter().all(|code| code.name != finding.code));
        self.findings(&rest.cloned().collect::<Vec<_>>());
    }

    pub fn more(&mut self, total: usize, shown: usize) {
        if total > shown {
            self.item(&format!("and {} more; --json lists them all", total - shown));
        }
    }

    pub fn next(&mut self, steps: &[NextStep]) {
        for step in steps {
            self.blank();
            self.line(&step.why);
            step.command.iter().for_each(|command| self.command(&command.to_string()));
        }
    }
}
