//! Pieces that several reports' pages share.

use std::fmt::Display;

use super::page::{Page, Tone};
use crate::base::{Digest, Finding, codes, place};
use crate::report::{NextStep, Verdict};

/// How many findings with one code a brief page shows. Errors get more, since each names a file.
const ERRORS_SHOWN: usize = 4;
const OTHERS_SHOWN: usize = 2;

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
            Verdict::Running => (Tone::Caution, "The run is still going"),
            Verdict::Sound | Verdict::Open => return,
        };
        self.headline(tone, &format!("{cause}: {consequence}."));
    }

    /// Lists findings by code. No code is ever left out, and findings share a hint where they can.
    pub fn findings(&mut self, findings: &[Finding]) {
        if !findings.is_empty() {
            self.heading("Findings");
        }
        for group in findings.chunk_by(|a, b| a.code == b.code) {
            let brief = if group[0].is_error() { ERRORS_SHOWN } else { OTHERS_SHOWN };
            let is_whole = group.len() <= brief || self.wants_detail();
            let shown = if is_whole { group } else { &group[..brief] };
            for (index, finding) in shown.iter().enumerate() {
                let place = finding.path.as_ref().map(|path| place(path, finding.line) + ": ");
                let Finding { severity, code, message, .. } = finding;
                self.item(&format!("{severity} [{code}] {}{message}", place.unwrap_or_default()));
                let next = shown.get(index + 1);
                if next.is_none() && !is_whole {
                    self.item(&format!("... and {} more [{code}]", group.len() - brief));
                }
                if next.is_none_or(|next| next.hint != finding.hint) {
                    self.hint(&finding.hint);
                }
            }
        }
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

    pub fn next(&mut self, steps: &[NextStep]) {
        for step in steps {
            self.blank();
            self.line(&step.why);
            step.command.iter().for_each(|command| self.command(&command.to_string()));
        }
    }
}
