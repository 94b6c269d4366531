//! What `slots` and `provenance` answer: what finished, what did not, and how that is known.

use schemars::JsonSchema;
use serde::Serialize;

use super::commands::CommandRun;
use super::model::Run;
use super::next::NextStep;
use super::slots::{RunRow, RunSlot, UnfinishedSlot};
use super::verdict::Verdict;
use crate::base::Finding;

#[derive(Serialize, JsonSchema)]
pub struct SlotsReport {
    pub verdict: Verdict,
    pub events: usize,
    pub slots: usize,
    pub rows_complete: usize,
    pub unfinished: Vec<UnfinishedSlot>,
    /// Every planned slot, with `--all`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub all: Vec<RunSlot>,
    /// Inspect AI only: the samples whose every epoch is safe to run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub safe_sample_ids: Option<Vec<String>>,
    /// Only for a store that `attestor run` made, which has no slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runs: Option<Vec<CommandRun>>,
    pub next: Vec<NextStep>,
    pub findings: Vec<Finding>,
}

impl SlotsReport {
    pub fn of(run: &Run, list_all: bool) -> Self {
        let progress = &run.progress;
        Self {
            verdict: run.verdict,
            events: progress.events,
            slots: progress.slots,
            rows_complete: progress.rows_complete,
            unfinished: progress.unfinished.clone(),
            all: if list_all { run.records.slots() } else { Vec::new() },
            safe_sample_ids: progress.safe_sample_ids.clone(),
            runs: run.progress.runs.clone(),
            next: run.next.after_slots.clone(),
            findings: run.findings.to_vec(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
pub struct ProvenanceReport {
    pub verdict: Verdict,
    pub rows: Vec<RunRow>,
    pub findings: Vec<Finding>,
}
