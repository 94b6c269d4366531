//! Pieces that several reports' pages share.

use crate::base::Digest;
use std::fmt::Display;

use super::page::{Page, Tone};
use crate::base::{Finding, codes};
use crate::run::{NextStep, Verdict};

/// The value as text, or `absent` if there is none.
pub fn text_or(value: Option<impl Display>, absent: &str) -> String {
    value.map_or(absent.to_owned(), |value| value.to_string())
}

/// The start of a file's digest, which is how every table names that file.
pub fn table_id(digest: Digest) -> String {
    digest.short()[..6].to_owned()
}

impl Tone {
    pub fn good_if(good: bool) -> Self {
        if good { Self::Good } else { Self::Caution }
    }

    pub fn of(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Sound => Self::Good,
            Verdict::Open | Verdict::Running => Self::Caution,
            Verdict::Damaged => Self::Bad,
        }
    }
}

impl Page {
    /// Warns that the answer which follows cannot be relied on, if the verdict says so.
    pub fn caveat(&mut self, verdict: Verdict, consequence: &str) {
        let (tone, cause) = match verdict {
            Verdict::Damaged => (Tone::Bad, "The evidence is damaged"),
            Verdict::Running => (Tone::Caution, "A writer is still at work"),
            Verdict::Sound | Verdict::Open => return,
        };
        self.headline(tone, &format!("{cause}: {consequence}."));
    }

    /// Lists the findings, except the kinds that the report above them has already shown.
    pub fn side_findings(&mut self, findings: &[Finding]) {
        let shown = [
            &codes::SLOT_UNFINISHED,
            &codes::ROW_UNREPORTED,
            &codes::LEDGER_UNSEALED,
            &codes::OUTSIDE_STORE,
        ];
        let mut rest = findings.to_vec();
        rest.retain(|finding| shown.iter().all(|code| code.name != finding.code));
        self.findings(&rest);
    }

    /// Says how many entries of a list were left out, if any were.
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
