//! Gathers the passes' findings, and puts them in the order in which a reader wants them.

use std::collections::BTreeSet;

use crate::base::{Code, Digest, Finding, Severity, codes, count};
use crate::format::layout;
use crate::store::Evidence;

/// Damage that shows in a file, or between files that are read in a safe order. All other faults
/// may only mean that a live writer was ahead of the reader.
const CERTAIN_WHILE_RUNNING: [&Code; 7] = [
    &codes::FILE_CHANGED,
    &codes::FILE_MALFORMED,
    &codes::FILE_IRREGULAR,
    &codes::CHAIN_BROKEN,
    &codes::SEAL_MISMATCH,
    &codes::LEDGER_LACKS_CALL,
    &codes::PARENT_MISSING,
];

pub struct Findings<'e> {
    evidence: &'e Evidence,
    list: Vec<Finding>,
    /// Files that have been called missing or changed. Once is enough.
    blamed: BTreeSet<String>,
}

impl<'e> Findings<'e> {
    pub fn new(evidence: &'e Evidence) -> Self {
        let set_aside = &evidence.set_aside;
        Self { evidence, list: set_aside.findings.clone(), blamed: set_aside.unusable.clone() }
    }

    pub fn add(&mut self, finding: Finding) {
        self.list.push(finding);
    }

    pub fn extend(&mut self, findings: impl IntoIterator<Item = Finding>) {
        self.list.extend(findings);
    }

    /// Adds a finding unless `holds`, and returns `holds`.
    pub fn require(&mut self, holds: bool, code: &Code, path: &str, message: &str) -> bool {
        if !holds {
            self.add(code.at(path, message));
        }
        holds
    }

    pub fn missing(&mut self, path: &str, why: impl Into<String>) {
        self.blame(&codes::FILE_MISSING, path, why);
    }

    pub fn changed(&mut self, path: &str, why: impl Into<String>) {
        self.blame(&codes::FILE_CHANGED, path, why);
    }

    /// Checks the last event of a history that `source` binds.
    pub fn bound_history(&mut self, events: u32, head: Digest, source: &str) {
        match self.evidence.history_head(events) {
            None => self.missing(
                &layout::event(events),
                format!("{source} records the events up to this one"),
            ),
            Some(digest) if digest != head && events > 0 => self.changed(
                &layout::event(events),
                format!("{source} records other events than these"),
            ),
            Some(_) => (),
        }
    }

    fn blame(&mut self, code: &Code, path: &str, why: impl Into<String>) {
        if self.blamed.insert(path.to_owned()) {
            self.add(code.at(path, why));
        }
    }

    pub fn finish(self) -> Vec<Finding> {
        let mut list = self.list;
        if self.evidence.running {
            let certain = |finding: &Finding| {
                CERTAIN_WHILE_RUNNING.iter().any(|code| code.name == finding.code)
            };
            list.retain(|finding| finding.severity == Severity::Note || certain(finding));
            list.push(
                codes::STORE_RUNNING
                    .says("the store is still being written, so files that seem to be missing were not counted as faults"),
            );
        }
        let rank = |finding: &Finding| codes::ALL.iter().position(|code| code.name == finding.code);
        list.sort_by_cached_key(|finding| {
            (finding.severity, rank(finding), finding.path.clone(), finding.line)
        });
        list.dedup();
        name_resaving(&mut list, self.evidence);
        list
    }
}

/// A converted file is only ever seen to mismatch. The likely cause goes first.
fn name_resaving(list: &mut Vec<Finding>, evidence: &Evidence) {
    let errors = list.iter().filter(|finding| finding.is_error());
    let damaged: BTreeSet<_> = errors.filter_map(|finding| finding.path.as_deref()).collect();
    let resaved: Vec<_> = evidence
        .set_aside
        .resaved
        .iter()
        .filter(|(path, _)| damaged.contains(path.as_str()))
        .collect();
    if let [(path, mark), others @ ..] = &resaved[..] {
        let scope = match others.len() {
            0 => "it has".to_owned(),
            others => format!("it and {} have", count(others, "other damaged file")),
        };
        let message = format!(
            "{scope} {}: an editor, Git or a text-mode transfer probably rewrote the bytes",
            mark.mark()
        );
        list.insert(0, codes::FILE_RESAVED.at(*path, message));
    }
}
